use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Some pods, and a ConfigMap.
#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
#[kube(crates(kube_core = "kube_core"))]
pub(crate) struct WidgetSpec {
    /// How many pods it has.
    pub(crate) replicas: u32,
    /// A Secret in its namespace, whose version the status tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) secret: Option<String>,
}

/// What the operator has last seen.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WidgetStatus {
    /// The generation that the pods and the ConfigMap are for.
    pub(crate) observed_generation: Option<i64>,
    /// The resourceVersion of the Secret, if that exists.
    pub(crate) secret_version: Option<String>,
}
