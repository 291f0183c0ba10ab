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
pub use deleted::{MaybeDeleted, WithDeleted};
pub use fetch::FetchError;
use kubecache_fanout::{Hub, Subscribe};
use kubecache_informer::internal::EntryInformer;
use kubecache_store::{PartitionStatus, StoreReader};
pub(crate) use live::LiveEntry;
pub use lookup::Lookup;
use restricted::Restriction;
#[cfg(feature = "restricted")]
pub(crate) use restricted::Viewer;
pub(crate) use restricted::cannot_wait_for_writes;
use serde_json::Value;

use crate::{
    Collection, Coverage, Health, Index, IndexKey, Kind, Listing, Object, Query, ReadError, ReadErrorKind,
    Resource, Revision, SetupError, SetupErrorKind, Shard, ShardBy, State, WaitError, catalogue,
    kind::{is_type_of, resource_of},
};

/// The objects of one entry. They decode to `K`, which is JSON by default. A store is cheap to clone.
///
/// Reads never wait and never contact the server. Until the first list is complete they fail with an error
/// that says why, so await [`synced`](Self::synced) first.
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// # use kubecache::{Cache, Entry};
/// use kubecache::{ReadErrorKind, Scope};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
/// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
/// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
/// # });
/// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
/// let entry = Entry::of::<Pod>().scope(Scope::namespaces(["shop"]));
/// let cache = Cache::builder(api.client()).entry(entry).build()?;
/// cache.start();
/// let pods = cache.store::<Pod>()?;
/// pods.synced().await?;
///
/// assert!(pods.get("shop", "web-0")?.is_some());
/// // `None` means that the object is known to be absent. If the store cannot know, it fails.
/// assert!(pods.get("shop", "web-9")?.is_none());
/// assert_eq!(pods.get("blog", "web-0").unwrap_err().kind(), ReadErrorKind::NamespaceNotWatched);
/// # Ok(())
/// # }
/// ```
///
/// A store lags slightly behind the server, and keeps answering during an outage. Use
/// [`lookup`](Self::lookup) or [`Listing::stale`] to detect an outage, and [`caught_up`](Self::caught_up) to
/// wait for recent writes. A store does not keep its cache running: once the cache is dropped or shut down,
/// reads fail as stopped.
///
/// # Kinds of store
///
/// | Kind | Comes from | Holds |
/// |---|---|---|
/// | Live | [`Cache::store`](crate::Cache::store) | The current objects, kept up to date by watches |
/// | Frozen | [`freeze`](Self::freeze) | A snapshot that never changes |
/// | Fresh | [`Cache::fresh`](crate::Cache::fresh) | The result of one list from the server |
/// | Restricted | `Restricted::store`, with the feature `restricted` | What one viewer may read |
/// | Fake | [`from_reader`](Self::from_reader) | What a test has put there |
pub struct Store<K = Value> {
    key: Arc<str>,
    reader: Arc<dyn StoreReader>,
    /// `None` for a frozen, fresh, fake or restricted store.
    live: Option<Arc<LiveEntry>>,
    restriction: Option<Arc<Restriction>>,
    /// Fetches whole objects if the store holds only metadata. Frozen and fresh copies keep this.
    bodies: Option<Arc<EntryInformer>>,
    /// The relations of its cache. Frozen and fresh copies keep these.
    #[cfg(feature = "graph")]
    pub(crate) relations: Option<crate::graph::Relations>,
    decodes_to: PhantomData<fn() -> K>,
}

impl<K> Store<K> {
    /// Wraps any reader, such as the testkit's `FakeStore`, so that code which takes a `Store` can be tested
    /// without a cache. Like a frozen store, the result has no changes to subscribe to and nothing to wait
    /// for.
    ///
    /// ```
    /// use k8s_openapi::api::core::v1::Pod;
    /// use kubecache::{Entry, State, Store};
    /// use serde_json::json;
    ///
    /// let fake = Entry::of::<Pod>().fake_store()?;
    /// fake.sync([json!({"metadata": {"namespace": "shop", "name": "web-0"}})])?;
    /// let pods = Store::<Pod>::from_reader(fake.reader());
    /// assert_eq!(pods.count()?, 1);
    ///
    /// fake.set_health(State::Forbidden);
    /// assert!(pods.count().is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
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

    /// Wraps a frozen or fresh copy of this store's objects. If this store is restricted, so is the result.
    pub(crate) fn copy_in(&self, reader: Arc<dyn StoreReader>) -> Self {
        let copy = Self {
            key: reader.collection().key().into(),
            reader,
            live: None,
            restriction: None,
            ..self.clone()
        };
        self.restriction.iter().fold(copy, |copy, restriction| copy.for_viewer(restriction.viewer.clone()))
    }

    /// The running entry, even if this store is restricted. Anything that is read through it must be filtered
    /// by the viewer's rights before it reaches the caller.
    pub(crate) fn entry_behind(&self) -> Option<&Arc<LiveEntry>> {
        self.live.as_ref().or_else(|| self.restriction.as_ref()?.entry.as_ref())
    }

    pub(crate) fn live_entry(&self) -> Option<&Arc<LiveEntry>> {
        self.live.as_ref()
    }

    /// Returns the key of the store's entry, such as `pods`.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Returns the store's resource and selectors. For an entry that was given by name, the resource is a
    /// placeholder made from that name until discovery has resolved it.
    pub fn collection(&self) -> Arc<Collection> {
        self.reader.collection()
    }

    /// Returns the untyped reader behind this store, for APIs that take a [`StoreReader`].
    pub fn reader(&self) -> &Arc<dyn StoreReader> {
        &self.reader
    }

    /// Returns one object, or `None` if the entry is known not to hold it. Cluster-scoped kinds ignore
    /// `namespace`. A stale store answers too; use [`lookup`](Self::lookup) to find out whether it is stale.
    ///
    /// # Errors
    /// If that namespace is not watched or cannot be read now, or the object may be in another shard.
    pub fn get(&self, namespace: &str, name: &str) -> Result<Option<Object<K>>, ReadError> {
        Ok(self.reader.get(namespace, name)?.map(Object::cast))
    }

    /// Returns the object with this uid, in any namespace, or `None` if the entry is known not to hold it.
    ///
    /// # Errors
    /// If the object is not found but might exist: it may be in another shard, or in a namespace that cannot
    /// be read now. That includes the namespaces which
    /// [`Scope::widest_allowed`](crate::Scope::widest_allowed) leaves out of listings.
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

    /// Fails unless every partition can be read, including the candidate namespaces that listings leave out.
    pub(crate) fn check_every_partition(&self) -> Result<(), ReadError> {
        let worst = self.reader.partitions().into_iter().max_by_key(|partition| partition.health.state());
        worst.and_then(|worst| ReadError::of_partition(&self.collection(), &worst)).map_or(Ok(()), Err)
    }

    /// Returns every object, sorted by namespace and name.
    ///
    /// # Errors
    /// If any watched namespace cannot be read now. [`Query::partial`] gives the rest.
    pub fn list(&self) -> Result<Listing<K>, ReadError> {
        self.query().list()
    }

    /// Returns the number of objects, without visiting them.
    ///
    /// # Errors
    /// As [`list`](Self::list).
    pub fn count(&self) -> Result<usize, ReadError> {
        self.query().count()
    }

    /// Starts a [`Query`] that matches every object until you add conditions.
    pub fn query(&self) -> Query<K> {
        Query::new(self.cast())
    }

    /// Returns every key in an index, in sorted order.
    ///
    /// # Errors
    /// If the index is unknown, is being built or has failed on an object, or a namespace cannot be read now.
    pub fn index_values(&self, index: &str) -> Result<Vec<IndexKey>, ReadError> {
        self.reader.index_values(index)
    }

    /// Adds an index to a live store. Until it has been filled, queries that use it report
    /// [`ReadErrorKind::IndexBuilding`].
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

    /// Returns the store's state. If its namespaces are in different states, this is the worst of them.
    pub fn state(&self) -> State {
        self.reader.summary().state
    }

    /// Returns the [`state`](Self::state) together with its cause and the time at which it began.
    pub fn health(&self) -> Health {
        PartitionStatus::worst(&self.reader.partitions())
            .map(|worst| worst.health.clone())
            .unwrap_or_default()
    }

    /// Returns the store's state in one namespace, or `None` if that namespace is not watched.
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

    /// Returns the revision of the last change that the store shows. It stays the same until the entry
    /// changes. `None` for a fresh, fake or restricted store.
    pub fn revision(&self) -> Option<Revision> {
        self.reader.revision()
    }

    /// Returns the namespaces and selectors that the store covers. Only within those does an empty answer
    /// mean that no object exists.
    pub fn coverage(&self) -> Coverage {
        self.reader.coverage()
    }

    /// Waits until the store can be read. This starts its entry even if the entry's tier has not started yet.
    /// On a restricted view, it also waits until the viewer's rights are known in every namespace.
    ///
    /// # Errors
    /// As soon as the store is forbidden, not served, overdue or stopped.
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

    /// Returns a builder for a subscription to this store's changes. Finish it with
    /// [`start`](Subscribe::start) for a stream, [`batches`](Subscribe::batches) for debounced batches, or
    /// [`observe`](Subscribe::observe) for a callback.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # use kubecache::{Cache, Entry};
    /// use futures::StreamExt;
    /// use kubecache::{DeleteReason, Notice};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let api = kubecache_testkit::FakeApi::new();
    /// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
    /// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
    /// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
    /// # });
    /// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
    /// # let cache = Cache::builder(api.client()).entry(Entry::of::<Pod>()).build()?;
    /// # cache.start();
    /// # cache.all_synced().await?;
    /// let mut notices = cache.store::<Pod>()?.subscribe().namespaces(["blog"]).replay().start();
    ///
    /// // A replay starts with an add for each existing object, followed by `Synced`.
    /// assert!(matches!(notices.next().await, Some(Notice::Change(add)) if add.is_initial()));
    /// assert!(matches!(notices.next().await, Some(Notice::Synced(_))));
    ///
    /// api.delete("pods", "blog", "web-0")?;
    /// let change = notices.next().await.and_then(Notice::into_change).unwrap();
    /// assert_eq!(change.reason(), Some(DeleteReason::Deleted));
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// - A slow subscriber skips intermediate versions of an object, but always gets the last one. If you
    ///   need every version, use [`every_change`](Subscribe::every_change).
    /// - A delete with the reason [`Unwatched`](crate::DeleteReason::Unwatched) means that the cache no
    ///   longer watches the object, which may still exist. Do not clean up after it.
    /// - The subscription of a frozen, fresh or fake store ends at once.
    pub fn subscribe(&self) -> Subscribe<K>
    where
        K: 'static,
    {
        let hub = self.entry_behind().map_or_else(Hub::new, |entry| entry.informer.context().hub.clone());
        let subscribe = hub.subscribe().entries([self.key()]);
        self.restriction
            .iter()
            .fold(subscribe, |all, restriction| restriction.viewer.clone().narrow(all))
            .cast()
    }

    /// Makes the entry list again now. Readers see the old objects until the new list is complete. This does
    /// nothing on a store that is not live, or is restricted.
    pub fn relist(&self) {
        if let Some(entry) = &self.live {
            entry.informer.relist();
        }
    }

    /// Takes a snapshot of the store, with its indexes, that never changes. This only copies a pointer.
    ///
    /// The snapshot shares unchanged objects with the live store, and keeps the old versions of changed
    /// objects in memory until it is dropped. To freeze several stores at the same moment, use
    /// [`Cache::freeze`](crate::Cache::freeze), which has an example.
    pub fn freeze(&self) -> Self {
        let Some(restriction) = &self.restriction else { return self.copy_in(self.reader.freeze()) };
        let frozen = restriction.frozen();
        Self { reader: frozen.reader.clone(), restriction: Some(Arc::new(frozen)), ..self.clone() }
    }

    /// Returns a handle to the same store whose objects decode to `T`.
    ///
    /// # Errors
    /// If the store holds another kind or API version than `T`.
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

    /// Returns a handle to the same store whose objects decode to JSON.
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
        // Asking a restricted store for its state would start an access review for every namespace.
        if self.is_restricted() {
            fields.finish_non_exhaustive()
        } else {
            fields.field("state", &self.state()).finish()
        }
    }
}
