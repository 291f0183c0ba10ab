use std::{sync::Arc, time::Duration};

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube_client::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use kubecache::{
    Object, Store,
    controller::{FinalizerEvent, Requeue, finalizer},
};
use serde_json::json;

use crate::widget::{Widget, WidgetStatus};

pub(crate) const NAME: &str = "widget-operator";
pub(crate) const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const FINALIZER: &str = "example.com/pods";
/// A Widget that wants thousands of pods gets them over several reconciles, so that other Widgets are not
/// starved.
const MOST_CREATED_AT_ONCE: usize = 100;

pub(crate) struct Context {
    /// The cached client, which remembers its writes.
    pub(crate) client: Client,
    pub(crate) pods: Store<Pod>,
    pub(crate) secrets: Store<Secret>,
}

pub(crate) async fn reconcile(widget: Arc<Widget>, context: Arc<Context>) -> Result<Requeue> {
    let namespace = widget.namespace().unwrap_or_default();
    println!("reconciling {namespace}/{}", widget.name_any());
    let widgets = Api::namespaced(context.client.clone(), &namespace);
    let on_event = async |event| match event {
        FinalizerEvent::Apply(widget) => apply(&widget, &widgets, &context).await,
        FinalizerEvent::Cleanup(widget) => scale(&widget, 0, &context).await,
    };
    Ok(finalizer(&widgets, FINALIZER, widget, on_event).await?)
}

async fn apply(widget: &Widget, widgets: &Api<Widget>, context: &Context) -> Result<Requeue> {
    let (namespace, name) = (widget.namespace().unwrap_or_default(), widget.name_any());
    let config_map = json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"name": name, "labels": {MANAGED_BY: NAME}, "ownerReferences": [widget.controller_owner_ref(&())]},
        "data": {"replicas": widget.spec.replicas.to_string()},
    });
    let config_maps = Api::<ConfigMap>::namespaced(context.client.clone(), &namespace);
    config_maps.patch(&name, &PatchParams::apply(NAME).force(), &Patch::Apply(config_map)).await?;

    let requeue = scale(widget, widget.spec.replicas as usize, context).await?;

    let secret =
        widget.spec.secret.as_ref().map(|name| context.secrets.get(&namespace, name)).transpose()?.flatten();
    let status = WidgetStatus {
        observed_generation: widget.metadata.generation,
        secret_version: secret.map(|secret| secret.resource_version().into()),
    };
    if requeue.delay().is_none() && widget.status.as_ref() != Some(&status) {
        let patch = json!({"metadata": {"uid": widget.uid()}, "status": status});
        widgets.patch_status(&name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    }
    Ok(requeue)
}

/// Creates or deletes pods until the Widget has `wanted` of them.
async fn scale(widget: &Widget, wanted: usize, context: &Context) -> Result<Requeue> {
    let (namespace, uid) = (widget.namespace().unwrap_or_default(), widget.uid().unwrap_or_default());
    // A plain read could lack the pods that the last reconcile created, and they would be created again.
    let owned = context.pods.query().namespace(&namespace).owner(&uid).consistent().await?.list()?;
    let mut alive: Vec<_> = owned.into_iter().filter(|pod| pod.deleted_at().is_none()).collect();
    alive.sort_by_key(Object::created_at);

    let pods = Api::<Pod>::namespaced(context.client.clone(), &namespace);
    for surplus in alive.iter().skip(wanted) {
        match pods.delete(surplus.name(), &DeleteParams::default()).await {
            Err(kube_client::Error::Api(status)) if status.code == 404 => {}
            deleted => drop(deleted?),
        }
    }
    let missing = wanted.saturating_sub(alive.len());
    let pod: Pod = serde_json::from_value(json!({
        "metadata": {
            "generateName": format!("{}-", widget.name_any()),
            "labels": {MANAGED_BY: NAME},
            "ownerReferences": [widget.controller_owner_ref(&())],
        },
        "spec": {"containers": [{"name": "main", "image": "registry.example/widget"}]},
    }))?;
    for _ in 0..missing.min(MOST_CREATED_AT_ONCE) {
        pods.create(&PostParams::default(), &pod).await?;
    }
    Ok(if missing > MOST_CREATED_AT_ONCE { Requeue::after(Duration::ZERO) } else { Requeue::await_change() })
}
