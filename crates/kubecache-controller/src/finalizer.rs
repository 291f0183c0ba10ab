use std::{fmt::Debug, sync::Arc};

use kube_client::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use kubecache_store::CallbackError;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Requeue;

/// Tells the closure of [`finalizer`] whether to reconcile the object or to clean up after it.
#[derive(Debug)]
pub enum FinalizerEvent<K> {
    /// Reconcile the object. It already has the finalizer, so whatever you create for it will be cleaned up.
    Apply(Arc<K>),
    /// The object is being deleted. Return [`Requeue::await_change`] when the clean-up is complete, which
    /// removes the finalizer. Return [`Requeue::after`] to keep the finalizer and be called again.
    Cleanup(Arc<K>),
}

/// Why [`finalizer`] failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FinalizerError {
    /// The closure failed.
    #[error("{0}")]
    Reconcile(#[source] CallbackError),
    /// The finalizer could not be added. Nothing else was done.
    #[error("cannot add the finalizer: {0}")]
    Add(#[source] kube_client::Error),
    /// The finalizer could not be removed, so the clean-up will run again.
    #[error("cannot remove the finalizer: {0}")]
    Remove(#[source] kube_client::Error),
}

/// Manages the finalizer `name`, so that `object` is not removed until you have cleaned up after it. Call it
/// from your reconciler.
///
/// It adds the finalizer before the first [`Apply`](FinalizerEvent::Apply), and removes it after a successful
/// [`Cleanup`](FinalizerEvent::Cleanup). The clean-up may run more than once, so it must be idempotent. Other
/// finalizers are left alone.
///
/// ```
/// use std::sync::Arc;
///
/// use k8s_openapi::api::core::v1::Pod;
/// use kube_client::{Api, ResourceExt};
/// use kubecache::CallbackError;
/// use kubecache::controller::{FinalizerEvent, Requeue, finalizer};
///
/// async fn handle(event: FinalizerEvent<Pod>) -> Result<Requeue, CallbackError> {
///     match event {
///         FinalizerEvent::Apply(_pod) => { /* Create its DNS record. */ }
///         FinalizerEvent::Cleanup(_pod) => { /* Delete the record, if it exists. */ }
///     }
///     Ok(Requeue::await_change())
/// }
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// # let metadata = serde_json::json!({"namespace": "shop", "name": "web"});
/// # api.apply(serde_json::json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}))?;
/// let pods = Api::<Pod>::namespaced(api.client(), "shop");
/// let _ = finalizer(&pods, "example.com/dns", Arc::new(pods.get("web").await?), handle).await?;
///
/// pods.delete("web", &Default::default()).await?;
/// let terminating = pods.get("web").await?;
/// assert_eq!(terminating.finalizers(), ["example.com/dns"]);
///
/// let _ = finalizer(&pods, "example.com/dns", Arc::new(terminating), handle).await?;
/// assert!(pods.get_opt("web").await?.is_none());
/// # Ok(())
/// # }
/// ```
///
/// # Errors
/// If the closure fails, or the patch that adds or removes the finalizer does. The patch fails if the
/// object's finalizers have changed or the object was recreated; the next reconcile then sees that change.
pub async fn finalizer<K, Done, E>(
    api: &Api<K>,
    name: &str,
    object: Arc<K>,
    reconcile: impl FnOnce(FinalizerEvent<K>) -> Done,
) -> Result<Requeue, FinalizerError>
where
    K: Resource + Clone + DeserializeOwned + Debug,
    Done: Future<Output = Result<Requeue, E>>,
    E: Into<CallbackError>,
{
    let run = async |event| reconcile(event).await.map_err(|error| FinalizerError::Reconcile(error.into()));
    let position = object.finalizers().iter().position(|finalizer| finalizer == name);
    match (position, object.meta().deletion_timestamp.is_some()) {
        (None, true) => Ok(Requeue::await_change()),
        (Some(_), false) => run(FinalizerEvent::Apply(object)).await,
        (None, false) => {
            let (path, before) = ("/metadata/finalizers", &object.meta().finalizers);
            let after = [object.finalizers(), &[name.to_owned()]].concat();
            let steps = [
                json!({"op": "test", "path": path, "value": before}),
                json!({"op": "add", "path": path, "value": after}),
            ];
            let patched = patch(api, &object, steps).await.map_err(FinalizerError::Add)?;
            run(FinalizerEvent::Apply(Arc::new(patched))).await
        }
        (Some(position), true) => {
            let requeue = run(FinalizerEvent::Cleanup(object.clone())).await?;
            if requeue.delay().is_some() {
                return Ok(requeue);
            }
            let path = format!("/metadata/finalizers/{position}");
            let steps =
                [json!({"op": "test", "path": path, "value": name}), json!({"op": "remove", "path": path})];
            match patch(api, &object, steps).await {
                Err(kube_client::Error::Api(status)) if status.code == 404 => Ok(requeue),
                removed => removed.map(|_| requeue).map_err(FinalizerError::Remove),
            }
        }
    }
}

/// The patch tests the uid, so that it fails if the object was deleted and recreated under the same name.
async fn patch<K>(api: &Api<K>, object: &K, [test, change]: [Value; 2]) -> Result<K, kube_client::Error>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    let steps = json!([{"op": "test", "path": "/metadata/uid", "value": object.uid()}, test, change]);
    let steps = serde_json::from_value(steps).map_err(kube_client::Error::SerdeError)?;
    api.patch(&object.name_any(), &PatchParams::default(), &Patch::<()>::Json(steps)).await
}
