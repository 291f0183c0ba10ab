//! Lookups that also find what was just deleted.

use std::{collections::HashSet, fmt, ops::Deref, sync::Arc, time::SystemTime};

use kubecache_informer::internal::{DeletedObjects, Tombstone};
use kubecache_store::{
    StoreReader,
    internal::{Decision, Place},
};
use serde_json::Value;

use super::Restriction;
use crate::{IndexKey, Object, ObjectKey, ReadError, ReadErrorKind, Store, Verb};

/// Lookups in a store that also find recently deleted objects. Get one from [`Store::with_deleted`]. An
/// existing object always takes precedence over a deleted one.
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// # use kubecache::{Cache, Entry};
/// use std::time::Duration;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
/// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
/// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
/// # });
/// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
/// let entry = Entry::of::<Pod>().keep_deleted(Duration::from_secs(60));
/// let cache = Cache::builder(api.client()).entry(entry).build()?;
/// cache.start();
/// cache.all_synced().await?;
///
/// let pods = cache.store::<Pod>()?;
/// api.delete("pods", "shop", "web-0")?;
/// pods.caught_up().await?;
/// assert!(pods.get("shop", "web-0")?.is_none());
/// assert!(pods.with_deleted()?.get("shop", "web-0")?.unwrap().is_deleted());
/// # Ok(())
/// # }
/// ```
///
/// An object counts as deleted if the watch reported its deletion, if it stopped matching the entry's
/// selectors, or if a relist did not find it. An object that is only no longer watched does not count. When a
/// namespace can no longer be read, neither can its deleted objects.
pub struct WithDeleted<K = Value> {
    store: Store<K>,
    deleted: Arc<DeletedObjects>,
}

/// An object that a [`WithDeleted`] lookup has found, which either exists or was recently deleted. It
/// dereferences to the object.
#[non_exhaustive]
pub struct MaybeDeleted<K = Value> {
    /// The object, or its last known state.
    pub object: Object<K>,
    /// When the cache learned of the deletion. `None` if the object still exists, even if it is terminating.
    pub gone_since: Option<SystemTime>,
}

impl<K> Deref for MaybeDeleted<K> {
    type Target = Object<K>;

    fn deref(&self) -> &Object<K> {
        &self.object
    }
}

impl<K> MaybeDeleted<K> {
    /// Whether the object has been deleted.
    pub fn is_deleted(&self) -> bool {
        self.gone_since.is_some()
    }

    fn living(object: Object<K>) -> Self {
        Self { object, gone_since: None }
    }

    fn deleted(tombstone: Tombstone) -> Self {
        Self { object: tombstone.object.cast(), gone_since: Some(tombstone.seen_at) }
    }
}

impl<K> Store<K> {
    /// Returns lookups that also find the objects which the entry [keeps after their
    /// deletion](crate::Entry::keep_deleted).
    ///
    /// # Errors
    /// If the entry was not given `keep_deleted`, or the store is frozen, fresh or fake.
    pub fn with_deleted(&self) -> Result<WithDeleted<K>, ReadError> {
        let problem = "it keeps no deleted objects; give its entry `keep_deleted`, and ask the live store";
        let deleted = self.entry_behind().and_then(|entry| entry.informer.deleted().cloned());
        let deleted =
            deleted.ok_or_else(|| ReadError::new(ReadErrorKind::InvalidQuery, self.key(), problem))?;
        Ok(WithDeleted { store: self.clone(), deleted })
    }
}

// Each lookup checks the store before the deleted objects, so that an object which is deleted between the two
// checks is still found. After a miss it checks the store again, for an object that has just started to match
// the entry's selectors again.
impl<K> WithDeleted<K> {
    /// Returns the existing object with this name, or else the last deleted one that had the name.
    ///
    /// # Errors
    /// As [`Store::get`].
    pub fn get(&self, namespace: &str, name: &str) -> Result<Option<MaybeDeleted<K>>, ReadError> {
        let living = self.store.get(namespace, name)?.map(MaybeDeleted::living);
        let namespace = if self.store.collection().resource().is_namespaced() { namespace } else { "" };
        match living
            .or_else(|| self.deleted.by_name(ObjectKey::new(namespace, name)).map(MaybeDeleted::deleted))
        {
            None => Ok(self.store.get(namespace, name)?.map(MaybeDeleted::living)),
            found => Ok(found),
        }
    }

    /// Returns the object with this uid, whether it exists or was deleted.
    ///
    /// # Errors
    /// As [`Store::by_uid`], if there is no deleted one either.
    pub fn by_uid(&self, uid: &str) -> Result<Option<MaybeDeleted<K>>, ReadError> {
        if let Ok(Some(living)) = self.store.by_uid(uid) {
            return Ok(Some(MaybeDeleted::living(living)));
        }
        match self.deleted.by_uid(uid).filter(|it| self.readability()(&it.object)) {
            Some(tombstone) => Ok(Some(MaybeDeleted::deleted(tombstone))),
            None => Ok(self.store.by_uid(uid)?.map(MaybeDeleted::living)),
        }
    }

    /// Returns the objects whose key in `index` starts with these components. Existing objects come first,
    /// sorted by namespace and name, and then deleted ones, the most recent first.
    ///
    /// If you index pods by IP, note that a completed pod still exists and still has its old address, which
    /// another pod may have by now.
    ///
    /// # Errors
    /// As [`Query::exact`](crate::Query::exact), also if the index fails on a deleted object.
    pub fn by_index(
        &self,
        index: &str,
        leading: impl Into<IndexKey>,
    ) -> Result<Vec<MaybeDeleted<K>>, ReadError> {
        let leading = leading.into();
        let living = self.store.query().index(index, leading.clone()).exact()?;
        let (mut deleted, failures) = self.deleted.by_index(index, &leading);
        let is_readable = self.readability();
        if let Some((_, error)) = failures.into_iter().find(|(object, _)| is_readable(object)) {
            return Err(error);
        }
        let found: HashSet<_> = living.iter().map(|object| (object.uid(), object.name())).collect();
        deleted.retain(|it| is_readable(&it.object) && !found.contains(&(it.object.uid(), it.object.name())));
        Ok(living
            .into_iter()
            .map(MaybeDeleted::living)
            .chain(deleted.into_iter().map(MaybeDeleted::deleted))
            .collect())
    }

    /// Returns only the deleted objects, the most recent first.
    ///
    /// # Errors
    /// As [`Store::list`].
    pub fn deleted(&self) -> Result<Vec<MaybeDeleted<K>>, ReadError> {
        self.store.query().limit(0).list()?;
        let is_readable = self.readability();
        Ok(self
            .deleted
            .all()
            .into_iter()
            .filter(|it| is_readable(&it.object))
            .map(MaybeDeleted::deleted)
            .collect())
    }

    /// Returns a test for whether a deleted object's namespace can be read now. It does not use a restricted
    /// store's own coverage, which may lack a namespace that has only deleted objects.
    fn readability(&self) -> impl Fn(&Object) -> bool {
        let coverage =
            self.store.entry_behind().map(|entry| entry.informer.store().coverage()).unwrap_or_default();
        move |object| {
            let place = if object.namespace().is_empty() {
                Place::ClusterWide
            } else {
                Place::Tried(object.namespace())
            };
            let is_allowed = |it: &Arc<Restriction>| {
                it.viewer.decide(Verb::List, object.collection().resource(), place) == Decision::Allowed
            };
            coverage.covers(object.namespace()) && self.store.restriction.as_ref().is_none_or(is_allowed)
        }
    }
}

impl<K> Clone for WithDeleted<K> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), deleted: self.deleted.clone() }
    }
}

impl<K> fmt::Debug for WithDeleted<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WithDeleted").field(&self.store).finish()
    }
}

impl<K> Clone for MaybeDeleted<K> {
    fn clone(&self) -> Self {
        Self { object: self.object.clone(), gone_since: self.gone_since }
    }
}

impl<K> fmt::Debug for MaybeDeleted<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MaybeDeleted")
            .field("object", &self.object)
            .field("gone_since", &self.gone_since)
            .finish()
    }
}
