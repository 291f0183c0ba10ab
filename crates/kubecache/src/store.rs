//! The handle to one entry's objects.

mod barrier;
mod catch_up;
#[cfg(feature = "controller")]
mod controller;
mod deleted;
mod fetch;
mod live;
mod lookup;
mod restricted;
#[cfg(feature = "table")]
mod table;

use std::{fmt, marker::PhantomData, sync::Arc};

pub use barrier::Barrier;
pub use catch_up::{CatchUp, CaughtUp};
pub use deleted::{Sighting, WithDeleted};
pub use fetch::FetchError;
use kubecache_fanout::{Hub, Subscribe};
use kubecache_informer::internal::EntryInformer;
use kubecache_store::{PartitionStatus, StoreReader};
pub(crate) use live::LiveEntry;
pub use lookup::Lookup;
use restricted::Restriction;
pub(crate) use restricted::cannot_wait_for_writes;
use serde_json::Value;

use crate::{
    Collection, Coverage, Health, Index, IndexKey, Kind, Listing, Object, Query, ReadError, ReadErrorKind,
    Resource, Revision, SetupError, SetupErrorKind, Shard, ShardBy, State, WaitError, catalogue,
    kind::{is_type_of, resource_of},
};

/// The objects of one entry, which decode to `K`, or to JSON. It is cheap to clone, and does not keep the
/// cache running: after shutdown it reads as stopped.
///
/// Reads never wait. Until the first list has landed they fail, and say why.
pub struct Store<K = Value> {
    key: Arc<str>,
    reader: Arc<dyn StoreReader>,
    /// `None` for a frozen, fresh, fake or restricted store.
    live: Option<Arc<LiveEntry>>,
    restriction: Option<Arc<Restriction>>,
    /// Who fetches the bodies, if it holds only metadata. Frozen and fresh copies keep this.
    bodies: Option<Arc<EntryInformer>>,
    /// Those of its cache. Frozen and fresh copies keep these.
    #[cfg(feature = "graph")]
    pub(crate) relations: Option<crate::graph::Relations>,
    decodes_to: PhantomData<fn() -> K>,
}

impl<K> Store<K> {
    /// A store on any reader, such as the testkit's `FakeStore`. Like a frozen store, it has no changes to
    /// subscribe to, and nothing to wait for.
    pub fn from_reader(reader: Arc<dyn StoreReader>) -> Self {
        Self {
            key: reader.collection().key().into(),
            reader,
            live: None,
            restriction: None,
            bodies: None,
            #[cfg(feature = "graph")]
            relations: None,
            decodes_to: PhantomData,
        }
    }

    pub(crate) fn live(entry: Arc<LiveEntry>) -> Self {
        let reader = entry.informer.store().clone();
        let bodies = entry.informer.spec().selection.is_metadata_only.then(|| entry.informer.clone());
        Self {
            #[cfg(feature = "graph")]
            relations: entry.relations.clone(),
            live: Some(entry),
            bodies,
            ..Self::from_reader(reader)
        }
    }

    /// The store for a frozen or fresh copy of its entry. That of a restricted store is restricted too.
    pub(crate) fn copy_in(&self, reader: Arc<dyn StoreReader>) -> Self {
        let copy = Self {
            key: reader.collection().key().into(),
            reader,
            live: None,
            restriction: None,
            ..self.clone()
        };
        self.restriction.iter().fold(copy, |copy, restriction| copy.for_viewer(&restriction.viewer))
    }

    /// Its running entry, also if it is restricted. Nothing that is read through this may reach the caller unnarrowed.
    pub(crate) fn entry_behind(&self) -> Option<&Arc<LiveEntry>> {
        self.live.as_ref().or_else(|| self.restriction.as_ref()?.entry.as_ref())
    }

    pub(crate) fn live_entry(&self) -> Option<&Arc<LiveEntry>> {
        self.live.as_ref()
    }

    /// The key of its entry.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Its resource and selectors. Until discovery has found a kind that was given by name, the name stands in.
    pub fn collection(&self) -> Arc<Collection> {
        self.reader.collection()
    }

    /// The reader behind it.
    pub fn reader(&self) -> &Arc<dyn StoreReader> {
        &self.reader
    }

    /// One object, or `None` if the entry is known not to hold it. Cluster-scoped kinds ignore `namespace`.
    /// A stale store answers too; [`lookup`](Self::lookup) tells if it is.
    ///
    /// # Errors
    /// If that namespace is not watched or cannot be read now, or the object may be in another shard.
    pub fn get(&self, namespace: &str, name: &str) -> Result<Option<Object<K>>, ReadError> {
        Ok(self.reader.get(namespace, name)?.map(Object::cast))
    }

    /// The object with this uid, in whatever namespace, or `None` if the entry is known not to hold it.
    ///
    /// # Errors
    /// If it is not found, and a namespace cannot be read now. That includes those which
    /// [`Scope::widest_allowed`](crate::Scope::widest_allowed) leaves out of listings. Or if it may be in another shard.
    pub fn by_uid(&self, uid: &str) -> Result<Option<Object<K>>, ReadError> {
        let view = self.freeze();
        match view.query().uid(uid).partial()?.into_iter().next() {
            Some(found) => Ok(Some(found)),
            None => {
                let collection = view.collection();
                let is_in_own_shard = |shard: Shard| shard.by() == ShardBy::Uid && shard.holds("", uid);
                view.check_every_partition()?;
                let elsewhere = ReadError::of_shard(&collection)
                    .filter(|_| !collection.shard().is_some_and(is_in_own_shard));
                elsewhere.map_or(Ok(None), Err)
            }
        }
    }

    /// Fails unless all can be read, also the candidates that a listing leaves out.
    pub(crate) fn check_every_partition(&self) -> Result<(), ReadError> {
        let worst = self.reader.partitions().into_iter().max_by_key(|partition| partition.health.state());
        worst.and_then(|worst| ReadError::of_partition(&self.collection(), &worst)).map_or(Ok(()), Err)
    }

    /// Every object, by namespace and then name.
    ///
    /// # Errors
    /// If any watched namespace cannot be read now. [`Query::partial`] gives the rest.
    pub fn list(&self) -> Result<Listing<K>, ReadError> {
        self.query().list()
    }

    /// How many objects there are, without walking them.
    ///
    /// # Errors
    /// As [`list`](Self::list).
    pub fn count(&self) -> Result<usize, ReadError> {
        self.query().count()
    }

    /// Begins a query.
    pub fn query(&self) -> Query<K> {
        Query::new(self.cast())
    }

    /// Every key in an index, sorted.
    ///
    /// # Errors
    /// If the index is unknown, is being built or has failed on an object, or a namespace cannot be read now.
    pub fn index_values(&self, index: &str) -> Result<Vec<IndexKey>, ReadError> {
        self.reader.index_values(index)
    }

    /// Adds an index to a live store. Queries of it answer "building" until it is filled.
    ///
    /// # Errors
    /// If another index has its name, or the store is not live.
    pub fn add_index(&self, index: Index) -> Result<(), SetupError> {
        let problem = "this store is frozen, fresh, fake or restricted; add the index to the cache's entry";
        let entry = self
            .live_entry()
            .ok_or_else(|| SetupError::of_entry(SetupErrorKind::NotWatched, &self.key, problem));
        entry?.add_index(index)
    }

    /// The state of its worst partition.
    pub fn state(&self) -> State {
        self.reader.summary().state
    }

    /// That state, since when and why.
    pub fn health(&self) -> Health {
        PartitionStatus::worst(&self.reader.partitions())
            .map(|worst| worst.health.clone())
            .unwrap_or_default()
    }

    /// The state in one namespace, or `None` if that is not watched.
    pub fn state_in(&self, namespace: &str) -> Option<State> {
        self.partition_for(namespace).map(|found| found.health.state())
    }

    fn partition_for(&self, namespace: &str) -> Option<PartitionStatus> {
        match (&self.live, &self.restriction) {
            (Some(entry), _) => entry.informer.partition_for(namespace),
            (None, Some(restriction)) => restriction.partition_for(namespace),
            (None, None) => PartitionStatus::answering_for(&self.reader.partitions(), namespace).cloned(),
        }
    }

    /// The revision of the last change that it shows, which stays the same while the entry does. `None` for a
    /// fresh, fake or restricted store.
    pub fn revision(&self) -> Option<Revision> {
        self.reader.revision()
    }

    /// Where an empty answer means that there is nothing.
    pub fn coverage(&self) -> Coverage {
        self.reader.coverage()
    }

    /// Waits until it can be read, and starts its entry ahead of its tier. On a restricted view it also waits until the
    /// viewer's rights are known in every namespace.
    ///
    /// # Errors
    /// As soon as it is forbidden, not served, overdue or stopped.
    pub async fn synced(&self) -> Result<(), WaitError> {
        if let Some(restriction) = &self.restriction {
            return restriction.synced(&self.key, None).await;
        }
        let partitions = self.reader.partitions();
        match (PartitionStatus::worst(&partitions), &self.live) {
            (Some(worst), _) if worst.health.state().is_synced() => Ok(()),
            (Some(worst), Some(entry)) if worst.health.state() != State::Stopped => {
                entry.orchestrator.synced(&self.key, None).await
            }
            (Some(worst), _) => Err(WaitError::of_partition(&self.key, worst)),
            (None, _) => Err(WaitError::not_watched(&self.key, None)),
        }
    }

    /// Like [`synced`](Self::synced), for one namespace.
    ///
    /// # Errors
    /// As soon as it is forbidden, not served, overdue or stopped there, or if that namespace is not watched.
    pub async fn synced_in(&self, namespace: &str) -> Result<(), WaitError> {
        match (&self.restriction, &self.live, self.partition_for(namespace)) {
            (Some(restriction), ..) => restriction.synced(&self.key, Some(namespace)).await,
            (_, _, None) => Err(WaitError::not_watched(&self.key, Some(namespace))),
            (_, _, Some(partition)) if partition.health.state().is_synced() => Ok(()),
            (_, Some(entry), Some(partition)) if partition.health.state() != State::Stopped => {
                entry.orchestrator.synced(&self.key, Some(namespace)).await
            }
            (_, _, Some(partition)) => Err(WaitError::of_partition(&self.key, &partition)),
        }
    }

    /// Begins a subscription to its changes. That of a frozen, fresh or fake store ends at once.
    pub fn subscribe(&self) -> Subscribe<K>
    where
        K: 'static,
    {
        let hub = self.entry_behind().map_or_else(Hub::new, |entry| entry.informer.context().hub.clone());
        let subscribe = hub.subscribe().entries([self.key()]);
        self.restriction.iter().fold(subscribe, |all, restriction| restriction.viewer.narrow(all)).cast()
    }

    /// Has its entry list again now. Readers keep the old view until the new list lands. On a store that is not live, or is
    /// restricted, this does nothing.
    pub fn relist(&self) {
        if let Some(entry) = &self.live {
            entry.informer.relist();
        }
    }

    /// The store as it is now, for good, with its indexes. This copies one pointer. The view
    /// shares all that has not changed since with the live store, and keeps the rest alive until it is dropped.
    pub fn freeze(&self) -> Self {
        let Some(restriction) = &self.restriction else { return self.copy_in(self.reader.freeze()) };
        let frozen = restriction.frozen();
        Self { reader: frozen.reader.clone(), restriction: Some(Arc::new(frozen)), ..self.clone() }
    }

    /// The same store, decoding to `T`.
    ///
    /// # Errors
    /// If it holds another kind or version.
    pub fn typed<T: Kind>(&self) -> Result<Store<T>, ReadError> {
        let (collection, wanted) = (self.collection(), resource_of::<T>());
        if self.may_hold::<T>(collection.resource(), &wanted) {
            return Ok(self.cast());
        }
        let name = |resource: &Resource| format!("{} {}", resource.api_version(), resource.kind());
        let problem = format!(
            "it holds {}, not {}; use that type, or read it untyped",
            name(collection.resource()),
            name(&wanted)
        );
        Err(ReadError::new(ReadErrorKind::InvalidQuery, &self.key, problem))
    }

    /// The same store, decoding to JSON.
    pub fn untyped(&self) -> Store {
        self.cast()
    }

    fn may_hold<T: Kind>(&self, held: &Resource, wanted: &Resource) -> bool {
        let is_unresolved = self.entry_behind().is_some_and(|entry| !entry.informer.is_resolved());
        is_type_of::<T>(held)
            || (is_unresolved && catalogue::default_key(held) == catalogue::default_key(wanted))
    }

    pub(crate) fn cast<T>(&self) -> Store<T> {
        Store {
            key: self.key.clone(),
            reader: self.reader.clone(),
            live: self.live.clone(),
            restriction: self.restriction.clone(),
            bodies: self.bodies.clone(),
            #[cfg(feature = "graph")]
            relations: self.relations.clone(),
            decodes_to: PhantomData,
        }
    }
}

impl<K> Clone for Store<K> {
    fn clone(&self) -> Self {
        self.cast()
    }
}

impl<K> fmt::Debug for Store<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Store");
        fields.field("key", &self.key);
        // The state of a restricted store would start a review of every namespace.
        if self.is_restricted() {
            fields.finish_non_exhaustive()
        } else {
            fields.field("state", &self.state()).finish()
        }
    }
}
