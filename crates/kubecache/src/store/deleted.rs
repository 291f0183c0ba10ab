//! Lookups that also find what was just deleted.

use std::{collections::HashSet, fmt, sync::Arc, time::SystemTime};

use kubecache_informer::internal::{DeletedObjects, Tombstone};
use kubecache_store::{
    StoreReader,
    internal::{Authorizer, Decision, Place},
};
use serde_json::Value;

use super::Restriction;
use crate::{IndexKey, Object, ObjectKey, ReadError, ReadErrorKind, Store, Verb};

/// A store together with its lately deleted objects, from [`Store::with_deleted`]. A living object always comes before a deleted one.
///
/// An object counts as deleted if the watch has said so, if it has left the entry's selectors, or if a relist did not find it. One
/// that is merely no longer watched does not, and the deleted objects of a namespace go with the right to read it.
pub struct WithDeleted<K = Value> {
    store: Store<K>,
    deleted: Arc<DeletedObjects>,
}

/// An object that is living or deleted.
#[non_exhaustive]
pub struct Sighting<K = Value> {
    /// The object, or its last known state.
    pub object: Object<K>,
    /// When the cache heard that it is gone. `None` if it is living, as one that is still terminating is.
    pub gone_since: Option<SystemTime>,
}

impl<K> Sighting<K> {
    /// Whether it is gone.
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
    /// Lookups that also find the objects which its entry [keeps after their deletion](crate::Entry::keep_deleted).
    ///
    /// # Errors
    /// If the entry keeps none, or the store is frozen, fresh or fake.
    pub fn with_deleted(&self) -> Result<WithDeleted<K>, ReadError> {
        let problem = "it keeps no deleted objects; give its entry `keep_deleted`, and ask the live store";
        let deleted = self.entry_behind().and_then(|entry| entry.informer.deleted().cloned());
        let deleted =
            deleted.ok_or_else(|| ReadError::new(ReadErrorKind::InvalidQuery, self.key(), problem))?;
        Ok(WithDeleted { store: self.clone(), deleted })
    }
}

// Each lookup asks the store first, so that an object which is deleted meanwhile is among the deleted ones. It asks again after
// a miss, for one that has come back to the entry's selectors meanwhile.
impl<K> WithDeleted<K> {
    /// The living object of this name, or else the last one that had it.
    ///
    /// # Errors
    /// As [`Store::get`].
    pub fn get(&self, namespace: &str, name: &str) -> Result<Option<Sighting<K>>, ReadError> {
        let living = self.store.get(namespace, name)?.map(Sighting::living);
        let namespace = if self.store.collection().resource().is_namespaced() { namespace } else { "" };
        match living.or_else(|| self.deleted.by_name(ObjectKey::new(namespace, name)).map(Sighting::deleted))
        {
            None => Ok(self.store.get(namespace, name)?.map(Sighting::living)),
            found => Ok(found),
        }
    }

    /// The object with this uid, living or deleted.
    ///
    /// # Errors
    /// As [`Store::by_uid`], if there is no deleted one either.
    pub fn by_uid(&self, uid: &str) -> Result<Option<Sighting<K>>, ReadError> {
        if let Ok(Some(living)) = self.store.by_uid(uid) {
            return Ok(Some(Sighting::living(living)));
        }
        match self.deleted.by_uid(uid).filter(|it| self.readability()(&it.object)) {
            Some(tombstone) => Ok(Some(Sighting::deleted(tombstone))),
            None => Ok(self.store.by_uid(uid)?.map(Sighting::living)),
        }
    }

    /// The objects with a key in `index` that starts with these components: the living ones by namespace and name, and then
    /// the deleted ones, the latest first. A pod that has finished is living until it is deleted, and still has
    /// the address that it had.
    ///
    /// # Errors
    /// As [`Query::exact`](crate::Query::exact), also if the index fails on a deleted object.
    pub fn by_index(&self, index: &str, leading: impl Into<IndexKey>) -> Result<Vec<Sighting<K>>, ReadError> {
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
            .map(Sighting::living)
            .chain(deleted.into_iter().map(Sighting::deleted))
            .collect())
    }

    /// The deleted objects alone, the latest first.
    ///
    /// # Errors
    /// As [`Store::list`].
    pub fn deleted(&self) -> Result<Vec<Sighting<K>>, ReadError> {
        self.store.query().limit(0).list()?;
        let is_readable = self.readability();
        Ok(self
            .deleted
            .all()
            .into_iter()
            .filter(|it| is_readable(&it.object))
            .map(Sighting::deleted)
            .collect())
    }

    /// Tells whether a deleted object's namespace can be read now. A restricted store's own coverage would not do, since it may
    /// lack a namespace that has no living object.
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

impl<K> Clone for Sighting<K> {
    fn clone(&self) -> Self {
        Self { object: self.object.clone(), gone_since: self.gone_since }
    }
}

impl<K> fmt::Debug for Sighting<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sighting")
            .field("object", &self.object)
            .field("gone_since", &self.gone_since)
            .finish()
    }
}
