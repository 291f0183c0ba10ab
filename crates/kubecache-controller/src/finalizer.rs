use std::{fmt::Debug, sync::Arc};

use kube_client::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use kubecache_store::CallbackError;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Requeue;

/// What the closure of [`finalizer`] is to do.
#[derive(Debug)]
pub enum FinalizerEvent<K> {
    /// The object has the finalizer, so whatever is made for it will be cleaned up.
    Apply(Arc<K>),
    /// The object is being deleted. [`Requeue::await_change`] says that all is clean, and removes the finalizer;
    /// [`Requeue::after`] keeps it, and asks again.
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

/// Keeps `object` from going until it has been cleaned up. It adds the finalizer `name` before the first
/// [`Apply`](FinalizerEvent::Apply), and removes it after the [`Cleanup`](FinalizerEvent::Cleanup), which may run more
/// than once. Other finalizers are left alone.
///
/// # Errors
/// If the closure fails, or the object has changed in a way that matters; the next reconcile then sees that change.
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

/// The patch fails if another object has taken the name.
async fn patch<K>(api: &Api<K>, object: &K, [test, change]: [Value; 2]) -> Result<K, kube_client::Error>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    let steps = json!([{"op": "test", "path": "/metadata/uid", "value": object.uid()}, test, change]);
    let steps = serde_json::from_value(steps).map_err(kube_client::Error::SerdeError)?;
    api.patch(&object.name_any(), &PatchParams::default(), &Patch::<()>::Json(steps)).await
}
