//! The handle to a running cache.

mod all_kinds;
mod entries;
mod open;
mod waits;

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

pub(crate) use all_kinds::AllKinds;
use kube_client::Client;
use kubecache_fanout::Subscribe;
use kubecache_informer::internal::{Context, EntrySpec, Task};
use kubecache_lister::{ClientSource, Source};
use kubecache_sync::Orchestrator;
pub(crate) use open::OnDemand;
pub use open::OpenStore;
use parking_lot::{Mutex, ReentrantMutex, RwLock};
use tokio::sync::Semaphore;

use crate::{
    CacheBuilder, Cause, Discovery, Kind, Object, Owned, ReadError, SetupError, SetupErrorKind, Status,
    Store, Stores, diagnostics::Snapshot, entry::EntryDefaults, store::LiveEntry,
};

const MOST_REVIEWS_AT_ONCE: usize = 32;
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);

/// A live copy of some Kubernetes kinds. It works from the first instant: what has not loaded reads as
/// loading. Clones share it, and dropping the last one stops it.
#[derive(Clone)]
pub struct Cache(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) context: Arc<Context>,
    pub(crate) defaults: EntryDefaults,
    pub(crate) orchestrator: Orchestrator,
    pub(crate) client: Option<Arc<ClientSource>>,
    pub(crate) write_timeout: Duration,
    /// What all its cached clients read from, so that they share their pages and their watches' history.
    pub(crate) cached_reads: OnceLock<kubecache_server::ApiServer>,
    running: RwLock<bool>,
    stores: RwLock<Stores>,
    /// Held while entries come and go. An observer that hears of it may add or remove one in turn.
    changing: ReentrantMutex<()>,
    on_demand: OnDemand,
    /// By key, the entries that the program has not asked for itself. It is never held while an entry comes or goes.
    transient: Mutex<HashMap<String, open::Transient>>,
    all_kinds_task: Mutex<Option<Task>>,
    /// Caps the access reviews in flight, of all viewers together.
    pub(crate) review_permits: Arc<Semaphore>,
}

impl Cache {
    /// Begins a cache that reads through `client`.
    ///
    /// Build the client with `connect`, or with `Config::default_retry` off: otherwise kube retries 429, 503
    /// and 504 unseen for minutes.
    pub fn builder(client: Client) -> CacheBuilder {
        let source = Arc::new(ClientSource::new(client));
        CacheBuilder::new(source.clone(), Some(source))
    }

    /// Begins a cache that reads from any source, such as the testkit's `FakeApi`.
    pub fn from_source(source: impl Source) -> CacheBuilder {
        CacheBuilder::new(Arc::new(source), None)
    }

    pub(crate) fn new(
        context: Context,
        defaults: EntryDefaults,
        orchestrator: Orchestrator,
        client: Option<Arc<ClientSource>>,
        write_timeout: Duration,
        on_demand: OnDemand,
        specs: Vec<EntrySpec>,
    ) -> Self {
        let (stores, changing, transient, all_kinds_task) = Default::default();
        let running = RwLock::new(true);
        let cache = Self(Arc::new(Shared {
            context: Arc::new(context),
            defaults,
            orchestrator,
            client,
            write_timeout,
            cached_reads: OnceLock::new(),
            running,
            stores,
            changing,
            on_demand,
            transient,
            all_kinds_task,
            review_permits: Arc::new(Semaphore::new(MOST_REVIEWS_AT_ONCE)),
        }));
        specs.into_iter().for_each(|spec| drop(cache.insert(spec)));
        #[cfg(feature = "prometheus")]
        crate::metrics::enrol(&cache);
        cache
    }

    /// Starts the critical entries, and returns at once. The rest start at first paint. Calling it again does
    /// nothing.
    pub fn start(&self) {
        if let Some(orchestrate) = self.0.orchestrator.start() {
            self.0.context.tasks.detach(orchestrate);
            self.follow_all_kinds();
            #[cfg(feature = "persist")]
            if let Some(persistence) = &self.0.defaults.persistence {
                let _changing = self.0.changing.lock();
                self.0.is_running().then(|| persistence.start(&self.0));
            }
        }
    }

    /// Stops the cache for every clone, ends subscriptions and waits, frees its name and its objects, and
    /// waits up to 5 s for its tasks. Calling it again does nothing.
    ///
    /// A cache with a state file saves it, and waits for that however long it takes. One that is only dropped does not.
    pub async fn shutdown(&self) {
        #[cfg(feature = "persist")]
        if let Some(persistence) = &self.0.defaults.persistence {
            persistence.save_and_stop(&self.0).await;
        }
        self.0.stop();
        if tokio::time::timeout(SHUTDOWN_PATIENCE, self.0.context.tasks.ended()).await.is_err() {
            tracing::warn!("a task has not ended 5 s after shutdown; is a callback blocking?");
        }
    }

    /// Every entry's live store.
    pub fn stores(&self) -> Stores {
        self.0.stores()
    }

    /// The store of `K`'s default entry, or else of the first entry that watches `K`.
    ///
    /// # Errors
    /// If no entry does.
    pub fn store<K: Kind>(&self) -> Result<Store<K>, ReadError> {
        self.stores().store()
    }

    /// The store with this key, or of this kind in any spelling. See [`Stores::store_named`].
    ///
    /// # Errors
    /// If there is none.
    pub fn store_named(&self, name: &str) -> Result<Store, ReadError> {
        self.stores().store_named(name)
    }

    /// The kinds that the server can list now, each in its preferred version, with their verbs, short names and
    /// categories. Groups that do not answer are named in [`Discovery::broken`]. The cache need not have been started.
    ///
    /// # Errors
    /// If the server does not say.
    pub async fn kinds(&self) -> Result<Discovery, Cause> {
        Ok(self.0.context.discovery.refreshed().await.result?.preferred())
    }

    /// See [`Stores::children_of`].
    ///
    /// # Errors
    /// If the cache cannot tell.
    pub fn children_of<K>(&self, owner: &Object<K>) -> Result<Vec<Object>, ReadError> {
        self.stores().children_of(owner)
    }

    /// See [`Stores::owned_by`].
    pub fn owned_by(&self, uid: &str) -> Owned {
        self.stores().owned_by(uid)
    }

    /// See [`Stores::owner_of`].
    ///
    /// # Errors
    /// If the cache cannot tell.
    pub fn owner_of<K>(&self, object: &Object<K>) -> Result<Option<Object>, ReadError> {
        self.stores().owner_of(object)
    }

    /// These entries as they are at one moment, for good: one indexed view for a whole render. An entry that
    /// cannot be read now gives the same error there.
    ///
    /// # Errors
    /// If one is not watched.
    pub fn freeze(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Stores, ReadError> {
        let stores = names.into_iter().map(|name| self.store_named(name.as_ref()));
        Ok(self.0.with_discovery(stores.collect::<Result<_, _>>()?).freeze())
    }

    /// Every entry straight from the server, once, with the same scopes, filters, trimming and indexes. The
    /// live stores are left alone, and the cache need not have been started. A list that fails is not
    /// retried: its store gives the error when read.
    pub async fn fresh(&self) -> Stores {
        let fresh = |entry: Arc<LiveEntry>| async move {
            Store::live(entry.clone()).copy_in(entry.informer.fresh().await)
        };
        let stores = futures::future::join_all(self.0.entries().into_iter().map(fresh)).await;
        self.0.with_discovery(stores.into_iter().collect())
    }

    /// Begins a subscription to every entry, present and future.
    pub fn subscribe(&self) -> Subscribe {
        let shared = Arc::downgrade(&self.0);
        let key_of = move |name: String| match shared.upgrade() {
            Some(shared) => shared.stores().key_meant_by(&name),
            None => name,
        };
        kubecache_fanout::internal::with_key_of(self.0.context.hub.subscribe(), key_of)
    }

    /// What is known about every entry. It serializes to the status JSON, and does not walk the objects.
    pub fn status(&self) -> Status {
        self.0.orchestrator.status()
    }

    /// The little of the [`status`](Self::status) that a front end polls while it waits.
    pub fn snapshot(&self) -> Snapshot {
        self.status().snapshot()
    }

    /// Its name, while it holds one.
    pub fn name(&self) -> Option<&str> {
        self.0.context.name.as_ref().filter(|name| name.is_held()).map(|name| name.as_str())
    }

    /// Frees its name, which turns off its metrics. The cache runs on.
    pub fn release_name(&self) {
        self.0.release_name();
    }

    /// The client that it reads through, unless it was made [from a source](Self::from_source).
    pub fn client(&self) -> Option<Client> {
        self.0.client.as_ref().map(|source| source.client())
    }

    /// Sends later requests through another client for the same cluster, and retries at once what has been
    /// failing. The stores keep their objects.
    ///
    /// # Errors
    /// If the cache was made from a source.
    pub fn replace_client(&self, client: Client) -> Result<(), SetupError> {
        self.0.client_source()?.replace(client);
        self.0.entries().iter().for_each(|entry| entry.informer.retry_now());
        Ok(())
    }

    /// Has every entry list again now. Readers keep the old view until each new list lands.
    pub fn relist(&self) {
        self.stores().iter().for_each(Store::relist);
    }
}

impl Shared {
    pub(crate) fn client_source(&self) -> Result<&Arc<ClientSource>, SetupError> {
        let problem =
            "the cache was made from a source, and has no client; change the source, or use `Cache::builder`";
        self.client.as_ref().ok_or_else(|| SetupError::new(SetupErrorKind::NoClient, problem))
    }

    pub(crate) fn stores(&self) -> Stores {
        self.with_discovery(self.stores.read().clone())
    }

    fn with_discovery(&self, mut stores: Stores) -> Stores {
        stores.discovery = self.context.discovery.known();
        stores
    }

    pub(crate) fn entries(&self) -> Vec<Arc<LiveEntry>> {
        self.stores().iter().filter_map(Store::live_entry).cloned().collect()
    }

    fn release_name(&self) {
        if let Some(name) = &self.context.name {
            name.release();
        }
        #[cfg(feature = "prometheus")]
        crate::metrics::forget_released();
    }

    pub(crate) fn is_running(&self) -> bool {
        *self.running.read()
    }

    pub(crate) fn stop(&self) {
        let _changing = self.changing.lock();
        if std::mem::take(&mut *self.running.write()) {
            self.orchestrator.stop();
            // Closed first, so that subscriptions just end, without a delete for every object.
            self.context.hub.close();
            self.entries().iter().for_each(|entry| entry.informer.stop());
            *self.all_kinds_task.lock() = None;
            self.transient.lock().clear();
            self.context.discovery.stop();
            #[cfg(feature = "graph")]
            self.defaults.relations.iter().for_each(kubecache_graph::internal::forget_answers);
            #[cfg(feature = "persist")]
            self.defaults.persistence.iter().for_each(|persistence| persistence.stop());
            self.release_name();
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.stop();
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("name", &self.name()).field("stores", &self.stores()).finish()
    }
}
