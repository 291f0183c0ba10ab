//! Helpers for writes through kube's `Api`, so that subscriptions can skip the watch events that those writes
//! cause.

use std::fmt::Debug;

use kube_client::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use kubecache_fanout::SelfWrites;
use serde::{Serialize, de::DeserializeOwned, ser::Error as _};
use serde_json::{Value, json};

mod sealed {
    pub trait Sealed {}

    impl Sealed for kubecache_fanout::SelfWrites {}
}

/// Records writes made with kube's `Api` in a [`SelfWrites`]. A subscription with
/// [`skip_self_writes`](crate::changes::Subscribe::skip_self_writes) then skips the watch events that they
/// cause. Each method is cancel safe.
pub trait SelfWritesExt: sealed::Sealed {
    /// Sends a JSON merge patch, with the resourceVersion of `base` as a precondition. The precondition
    /// guarantees that the version in the response comes from this write and not from someone else's.
    ///
    /// # Errors
    /// 409 if the object has changed in the meantime, in which case subscribers receive that change as usual.
    /// Any other error of the request is returned too.
    fn patch<K>(
        &self,
        api: &Api<K>,
        base: &K,
        merge_patch: impl Serialize + Send,
    ) -> impl Future<Output = kube_client::Result<K>> + Send
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + Sync;

    /// Like [`patch`](Self::patch), for the `status` subresource.
    ///
    /// # Errors
    /// As [`patch`](Self::patch).
    fn patch_status<K>(
        &self,
        api: &Api<K>,
        base: &K,
        merge_patch: impl Serialize + Send,
    ) -> impl Future<Output = kube_client::Result<K>> + Send
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + Sync;

    /// Awaits `write`, which changes `base`, and records it so that subscriptions can skip its watch event.
    ///
    /// **`write` must carry the resourceVersion of `base`**, as `Api::replace` does. Without that
    /// precondition, a patch that changes nothing returns whatever someone else has just written, and their
    /// edit is skipped as your own. [`patch`](Self::patch) adds the precondition for you.
    fn around<K, E, F>(
        &self,
        base: &K,
        write: F,
    ) -> impl Future<Output = Result<K, E>> + Send + use<Self, K, E, F>
    where
        K: kube_client::Resource,
        F: Future<Output = Result<K, E>> + Send;
}

impl SelfWritesExt for SelfWrites {
    async fn patch<K>(
        &self,
        api: &Api<K>,
        base: &K,
        merge_patch: impl Serialize + Send,
    ) -> kube_client::Result<K>
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + Sync,
    {
        let patch = with_precondition(merge_patch, base).map_err(kube_client::Error::SerdeError)?;
        self.around(base, api.patch(&base.name_any(), &PatchParams::default(), &patch)).await
    }

    async fn patch_status<K>(
        &self,
        api: &Api<K>,
        base: &K,
        merge_patch: impl Serialize + Send,
    ) -> kube_client::Result<K>
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + Sync,
    {
        let patch = with_precondition(merge_patch, base).map_err(kube_client::Error::SerdeError)?;
        self.around(base, api.patch_status(&base.name_any(), &PatchParams::default(), &patch)).await
    }

    fn around<K, E, F>(&self, base: &K, write: F) -> impl Future<Output = Result<K, E>> + Send + use<K, E, F>
    where
        K: kube_client::Resource,
        F: Future<Output = Result<K, E>> + Send,
    {
        let bracket =
            self.begin(&base.uid().unwrap_or_default(), &base.resource_version().unwrap_or_default());
        async move {
            let written = write.await?;
            bracket.finish(&written.resource_version().unwrap_or_default());
            Ok(written)
        }
    }
}

fn with_precondition(merge_patch: impl Serialize, base: &impl Resource) -> serde_json::Result<Patch<Value>> {
    let no_version =
        || serde_json::Error::custom("the base has no resourceVersion; pass the object as it was read");
    let no_map =
        || serde_json::Error::custom("a merge patch must be a JSON object, and so must its `metadata`");
    let version = base.resource_version().ok_or_else(no_version)?;
    let mut patch = serde_json::to_value(merge_patch)?;
    let metadata = patch.as_object_mut().ok_or_else(no_map)?.entry("metadata").or_insert_with(|| json!({}));
    metadata.as_object_mut().ok_or_else(no_map)?.insert("resourceVersion".into(), version.into());
    Ok(Patch::Merge(patch))
}
