//! The handle to a running cache.

mod all_kinds;
mod entries;
mod open;
mod waits;

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

pub(crate) use all_kinds::AllKinds;
use kube_client::Client;
use kubecache_fanout::Subscribe;
use kubecache_informer::internal::{Context, EntrySpec, Task};
use kubecache_lister::{ClientSource, Source};
use kubecache_sync::Orchestrator;
pub(crate) use open::OnDemand;
pub use open::OpenStore;
use parking_lot::{Mutex, ReentrantMutex, RwLock};

use crate::{
    CacheBuilder, Cause, Discovery, Kind, Object, Owned, ReadError, SetupError, SetupErrorKind, Status,
    Store, Stores, diagnostics::Snapshot, entry::EntryDefaults, store::LiveEntry,
};

const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);

/// A live, in-memory copy of some Kubernetes kinds. Clones share the same cache, and dropping the last clone
/// stops it.
///
/// Its methods can be called at any time. A read of a kind that has not loaded yet fails with a "loading"
/// error.
///
/// ```
/// use k8s_openapi::api::core::v1::{Pod, Secret};
/// use kubecache::{Cache, Entry, ReadErrorKind};
/// use kubecache_testkit::Fault;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
/// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
/// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
/// # });
/// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
/// api.inject(Fault::deny().kind("secrets"));
/// let cache = Cache::builder(api.client()).entries([Entry::of::<Pod>(), Entry::of::<Secret>()]).build()?;
/// cache.start();
/// cache.settled().await?;
///
/// // A forbidden kind does not affect the others.
/// let pods = cache.store::<Pod>()?;
/// assert_eq!(pods.count()?, 3);
/// assert_eq!(cache.store::<Secret>()?.count().unwrap_err().kind(), ReadErrorKind::Forbidden);
///
/// cache.shutdown().await;
/// assert_eq!(pods.count().unwrap_err().kind(), ReadErrorKind::Stopped);
/// # Ok(())
/// # }
/// ```
///
/// # Common mistakes
///
/// - Nothing loads until you call [`start`](Self::start).
/// - A [`Store`] does not keep the cache running. Hold a clone of the cache for as long as you read.
/// - [`first_paint`](Self::first_paint) and [`settled`](Self::settled) succeed even if a kind is forbidden.
///   If your program needs every kind, await [`all_synced`](Self::all_synced) instead.
#[derive(Clone)]
pub struct Cache(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) context: Arc<Context>,
    pub(crate) defaults: EntryDefaults,
    pub(crate) orchestrator: Orchestrator,
    pub(crate) client: Option<Arc<ClientSource>>,
    #[cfg_attr(not(feature = "cached-client"), expect(dead_code))]
    pub(crate) write_timeout: Duration,
    /// Answers the reads of all cached clients of this cache, so that they share paged lists and watch
    /// history.
    #[cfg(feature = "cached-client")]
    pub(crate) cached_reads: std::sync::OnceLock<kubecache_server::ApiServer>,
    running: RwLock<bool>,
    stores: RwLock<Stores>,
    /// Held while an entry is added or removed. It is reentrant because an observer of that change may itself
    /// add or remove an entry.
    changing: ReentrantMutex<()>,
    on_demand: OnDemand,
    /// The entries that `open` or `all_kinds` created, by key. This lock is never held while an entry is
    /// added or removed.
    transient: Mutex<HashMap<String, open::Transient>>,
    all_kinds_task: Mutex<Option<Task>>,
    #[cfg(feature = "restricted")]
    pub(crate) review_permits: crate::restricted::ReviewPermits,
}

impl Cache {
    /// Returns a builder for a cache that lists and watches through `client`.
    ///
    /// Create the client with `connect`, or turn off `default_retry` in kube's `Config`. Otherwise kube
    /// retries 429, 503 and 504 responses for minutes, and the cache cannot report those failures.
    pub fn builder(client: Client) -> CacheBuilder {
        let source = Arc::new(ClientSource::new(client));
        CacheBuilder::new(source.clone(), Some(source))
    }

    /// Returns a builder for a cache that reads from any [`Source`], such as the testkit's `FakeApi`. Such a
    /// cache has no kube client, so `cached_client` fails on it.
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
            #[cfg(feature = "cached-client")]
            cached_reads: Default::default(),
            running,
            stores,
            changing,
            on_demand,
            transient,
            all_kinds_task,
            #[cfg(feature = "restricted")]
            review_permits: Default::default(),
        }));
        specs.into_iter().for_each(|spec| drop(cache.insert(spec)));
        #[cfg(feature = "prometheus")]
        crate::metrics::enrol(&cache);
        cache
    }

    /// Starts the critical entries and returns at once. The other entries start at [first
    /// paint](Self::first_paint). Calling it again does nothing.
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

    /// Stops the cache for every clone. This ends subscriptions and waits, frees the cache's name and
    /// objects, and waits up to 5 s for its tasks to finish. Calling it again does nothing.
    ///
    /// If the cache has a state file, this saves it and waits for the save however long that takes. Dropping
    /// the cache does not save the file.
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

    /// Returns the live stores of all current entries.
    pub fn stores(&self) -> Stores {
        self.0.stores()
    }

    /// Returns the store of `K`. If several entries watch `K`, this prefers the one with the default key, and
    /// otherwise takes the first.
    ///
    /// # Errors
    /// If no entry watches `K`. Add one to the builder, or with [`add`](Self::add).
    pub fn store<K: Kind>(&self) -> Result<Store<K>, ReadError> {
        self.stores().store()
    }

    /// Returns the store with this key, or of this kind in any spelling that kubectl accepts. See
    /// [`Stores::store_named`].
    ///
    /// # Errors
    /// If the cache has no such entry.
    pub fn store_named(&self, name: &str) -> Result<Store, ReadError> {
        self.stores().store_named(name)
    }

    /// Runs discovery, and returns the kinds that the server can list. Each is in its preferred version, with
    /// its verbs, short names and categories. API groups that do not answer are named in
    /// [`Discovery::broken`]. This works before the cache is started.
    ///
    /// # Errors
    /// If discovery fails.
    pub async fn kinds(&self) -> Result<Discovery, Cause> {
        Ok(self.0.context.discovery.refreshed().await.result?.preferred())
    }

    /// Returns the objects of any watched kind that `owner` owns. See [`Stores::children_of`].
    ///
    /// # Errors
    /// If an entry that could hold such an object cannot be searched.
    pub fn children_of<K>(&self, owner: &Object<K>) -> Result<Vec<Object>, ReadError> {
        self.stores().children_of(owner)
    }

    /// Returns the readable objects that name this uid as an owner. See [`Stores::owned_by`].
    pub fn owned_by(&self, uid: &str) -> Owned {
        self.stores().owned_by(uid)
    }

    /// Returns the controller or first owner of `object`. See [`Stores::owner_of`].
    ///
    /// # Errors
    /// If the owner's kind is not watched or cannot be read.
    pub fn owner_of<K>(&self, object: &Object<K>) -> Result<Option<Object>, ReadError> {
        self.stores().owner_of(object)
    }

    /// Takes a snapshot of these entries, all at the same moment and with their indexes. The snapshot never
    /// changes, so many reads of it agree with each other, as when you render a page or a configuration file.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # use kubecache::{Cache, Entry};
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
    /// let frozen = cache.freeze(["pods"])?;
    ///
    /// api.delete("pods", "shop", "web-0")?;
    /// cache.store::<Pod>()?.caught_up().await?;
    /// assert_eq!(cache.store::<Pod>()?.count()?, 2);
    /// assert_eq!(frozen.store::<Pod>()?.count()?, 3);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// An entry that cannot be read now keeps giving the same error in the snapshot, so wait for it first. A
    /// snapshot keeps old versions of objects in memory, so drop it when you are done.
    ///
    /// # Errors
    /// If one of the entries is not watched.
    pub fn freeze(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Stores, ReadError> {
        let stores = names.into_iter().map(|name| self.store_named(name.as_ref()));
        Ok(self.0.with_discovery(stores.collect::<Result<_, _>>()?).freeze())
    }

    /// Lists every entry once, directly from the server, and returns the results as stores that never change.
    /// They have the same scopes, filters, trimming and indexes as the live stores, which are not affected.
    /// This works before the cache is started.
    ///
    /// A list that fails is not retried. Its store returns the error when it is read.
    pub async fn fresh(&self) -> Stores {
        let fresh = |entry: Arc<LiveEntry>| async move {
            Store::live(entry.clone()).copy_in(entry.informer.fresh().await)
        };
        let stores = futures::future::join_all(self.0.entries().into_iter().map(fresh)).await;
        self.0.with_discovery(stores.into_iter().collect())
    }

    /// Returns a builder for a subscription to every entry, including entries that are added later. See
    /// [`Store::subscribe`] and [`changes`](crate::changes) for examples.
    pub fn subscribe(&self) -> Subscribe {
        let shared = Arc::downgrade(&self.0);
        let key_of = move |name: String| match shared.upgrade() {
            Some(shared) => shared.stores().key_meant_by(&name),
            None => name,
        };
        kubecache_fanout::internal::with_key_of(self.0.context.hub.subscribe(), key_of)
    }

    /// Returns the state, size and last error of every entry. This is cheap, because it does not visit the
    /// objects. The result serializes to the status JSON.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # use kubecache::{Cache, Entry};
    /// use kubecache::State;
    /// use kubecache_testkit::Fault;
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let api = kubecache_testkit::FakeApi::new();
    /// api.inject(Fault::deny().kind("pods"));
    /// let cache = Cache::builder(api.client()).entry(Entry::of::<Pod>()).build()?;
    /// cache.start();
    /// cache.settled().await?;
    ///
    /// let status = cache.status();
    /// let pods = status.entry("pods").unwrap();
    /// assert_eq!(pods.state(), State::Forbidden);
    /// assert_eq!(pods.health().and_then(|health| health.cause()?.code()), Some(403));
    /// # Ok(())
    /// # }
    /// ```
    pub fn status(&self) -> Status {
        self.0.orchestrator.status()
    }

    /// Returns a short summary of the [`status`](Self::status), for a front end that polls while the cache
    /// loads.
    pub fn snapshot(&self) -> Snapshot {
        self.status().snapshot()
    }

    /// Returns the cache's name. `None` if it was given none, or the name has been released.
    pub fn name(&self) -> Option<&str> {
        self.0.context.name.as_ref().filter(|name| name.is_held()).map(|name| name.as_str())
    }

    /// Releases the cache's name, so that another cache can take it. This turns off its metrics, but it keeps
    /// running.
    pub fn release_name(&self) {
        self.0.release_name();
    }

    /// Returns the client that the cache reads through. `None` if the cache was built [from a
    /// source](Self::from_source).
    pub fn client(&self) -> Option<Client> {
        self.0.client.as_ref().map(|source| source.client())
    }

    /// Sends all later requests through `client`, which must be for the same cluster, and retries failing
    /// watches at once. The stores keep their objects. Use it when credentials have changed.
    ///
    /// # Errors
    /// If the cache was built [from a source](Self::from_source), and so has no client.
    pub fn replace_client(&self, client: Client) -> Result<(), SetupError> {
        self.0.client_source()?.replace(client);
        self.0.entries().iter().for_each(|entry| entry.informer.retry_now());
        Ok(())
    }

    /// Makes every entry list again now. Readers see the old objects until each new list is complete.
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
            // The hub closes first, so that subscriptions end without receiving a delete for every object.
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
