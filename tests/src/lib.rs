//! What the scenarios, the simulation, the soak and the benchmark share.

mod admin;
mod authorizer;
pub mod awkward;
mod distant;
mod mirror;
pub mod pki;
mod program;
pub mod related;
mod relay;
pub mod simulation;

pub use admin::{Admin, client_of};
pub use authorizer::reviewing;
pub use distant::{Distant, Reviews, json_response};
pub use mirror::{Mirror, Versions, versions_held, versions_served};
pub use program::{Program, http_get};
pub use relay::{Greeting, Relay, front_that_demands_a_certificate};
use serde_json::{Value, json};

/// A ConfigMap with one value, which is also its `app` label.
pub fn config_map(namespace: &str, name: &str, app: &str) -> Value {
    let metadata = json!({"namespace": namespace, "name": name, "labels": {"app": app}});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"app": app}})
}

/// A Namespace.
pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// The definition of a namespaced custom resource in `v1` that takes any fields and has a status.
pub fn definition(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        },
    })
}

/// An object of a custom resource made with [`definition`].
pub fn custom(group: &str, kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}
