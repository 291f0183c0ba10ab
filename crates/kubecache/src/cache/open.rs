//! Implements `Cache::open`: entries that are watched only while they are in use.

use std::{
    fmt,
    ops::Deref,
    sync::{Arc, Weak},
    time::Duration,
};

use kubecache_informer::internal::Task;
use kubecache_lister::internal::names_a_version;
use serde_json::Value;
use tokio::{sync::watch, time::Instant};

use super::{AllKinds, Shared};
use crate::{
    Cache, CauseKind, Discovery, Entry, Kind, ReadError, Resource, SetupError, SetupErrorKind, Store, Tier,
    catalogue,
};

type Refine = dyn Fn(&Resource, Entry) -> Entry + Send + Sync;

/// The builder's settings for the entries that `open` and `all_kinds` create.
#[derive(Clone)]
pub(crate) struct OnDemand {
    pub(crate) idle_timeout: Duration,
    pub(crate) max_open_kinds: usize,
    pub(crate) refine: Option<Arc<Refine>>,
    pub(crate) all_kinds: AllKinds,
}

/// An entry that [`Cache::open`] or `all_kinds` created. It is removed when neither needs it any more.
pub(super) struct Transient {
    usage: watch::Sender<Usage>,
    _ends_it_when_idle: Task,
}

#[derive(Clone, Copy)]
struct Usage {
    handles: usize,
    /// Whether `all_kinds` wants it.
    is_discovered: bool,
    last_used: Instant,
}

/// A [`Store`] from [`Cache::open`]. Its kind stays watched for as long as this handle, or a clone of it,
/// exists.
///
/// Tables, subscriptions and plain `Store` clones that you take from it do not keep the kind watched. Hold
/// this handle for as long as you use them.
#[must_use = "the kind stops being watched some time after the last handle is dropped"]
pub struct OpenStore<K = Value> {
    store: Store<K>,
    /// `None` if the program added the entry itself, in which case it is never removed for being idle.
    handle: Option<Arc<Handle>>,
}

struct Handle(watch::Sender<Usage>);

impl Cache {
    /// Returns the store of a kind, and starts to watch the kind if no entry does yet. `name` is any spelling
    /// that kubectl accepts. This returns as soon as the name is resolved, so await [`Store::synced`] before
    /// you read.
    ///
    /// ```
    /// # use kubecache::Cache;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let api = kubecache_testkit::FakeApi::new();
    /// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
    /// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
    /// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
    /// # });
    /// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
    /// let cache = Cache::builder(api.client()).build()?;
    /// cache.start();
    ///
    /// let pods = cache.open("po").await?;
    /// pods.synced().await?;
    /// assert_eq!((pods.key(), pods.count()?), ("pods", 3));
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// An entry that is created this way is removed once it has had no handle for the [idle
    /// timeout](crate::CacheBuilder::close_idle_kinds_after), unless it is passed to [`add`](Self::add) in the
    /// meantime. It belongs to the background tier, so it does not change the cache's start-up phase.
    ///
    /// # Errors
    /// If the server has no such kind, discovery fails, [too many](crate::CacheBuilder::max_open_kinds) kinds are
    /// in use, or the cache was shut down.
    pub async fn open(&self, name: &str) -> Result<OpenStore, SetupError> {
        let resource = self.kind_to_open(name).await?;
        let (cache, name) = (self.clone(), name.to_owned());
        // This may evict an idle entry, which visits all its objects, so it runs on a blocking thread.
        let opened = self.0.context.tasks.spawn_blocking(move || cache.open_found(&name, resource));
        opened.await.unwrap_or_else(|| {
            let problem = "the closure given to `refine_kinds` panicked, or the runtime is shutting down";
            Err(SetupError::new(SetupErrorKind::InvalidEntry, problem))
        })
    }

    /// Returns a handle that keeps an existing entry from being removed as idle.
    #[cfg(feature = "server")]
    pub(crate) fn keep_open(&self, store: &Store) -> OpenStore {
        let handle = self.0.transient.lock().get(store.key()).map(|transient| Handle::on(&transient.usage));
        OpenStore { store: store.clone(), handle }
    }

    /// Resolves `name` to a resource. `None` if it is the key of an entry that the program added.
    async fn kind_to_open(&self, name: &str) -> Result<Option<Resource>, SetupError> {
        if let Ok(resource) = Discovery::builtin().resolve(name) {
            return Ok(Some(resource.clone()));
        }
        if self.find(name)?.is_some() && !self.is_transient(name) {
            return Ok(None);
        }
        // Use the last discovery result first, so that a kind which is already watched can be opened during
        // an outage.
        let (stores, known) = (self.stores(), self.0.context.discovery.known());
        let kind = known.as_ref().and_then(|known| known.resolve(name).ok());
        if let Some(kind) = kind.filter(|kind| stores.entry_to_share(kind, name).is_some()) {
            return Ok(Some(kind.clone()));
        }
        let answer = self.0.context.discovery.refreshed_unless(|known| known.resolve(name).is_ok()).await;
        answer.result.and_then(|known| known.resolve(name).cloned()).map(Some).map_err(|cause| {
            let kind = match cause.kind() {
                _ if self.0.context.discovery.is_stopped() => return SetupError::stopped(),
                CauseKind::NotServed | CauseKind::Ambiguous => SetupErrorKind::UnknownKind,
                _ => SetupErrorKind::DiscoveryFailed,
            };
            SetupError::new(kind, format_args!("`{name}` cannot be opened: {cause}"))
        })
    }

    fn open_found(&self, name: &str, resource: Option<Resource>) -> Result<OpenStore, SetupError> {
        let _changing = self.0.changing.lock();
        let (with_key, stores) = (self.find(name)?.map(Store::live), self.stores());
        let store = match (with_key, resource) {
            (Some(store), _) => store,
            (None, None) => return Err(SetupError::not_watched(name)),
            (None, Some(resource)) => match stores.entry_to_share(&resource, name) {
                Some(store) => store.clone(),
                None => self.insert_opened(name, &resource)?,
            },
        };
        let handle = self.0.transient.lock().get(store.key()).map(|transient| Handle::on(&transient.usage));
        kubecache_sync::internal::start_now(&self.0.orchestrator, store.key());
        Ok(OpenStore { store, handle })
    }

    fn insert_opened(&self, name: &str, resource: &Resource) -> Result<Store, SetupError> {
        self.check_online(name)?;
        let name = match names_a_version(name, resource) {
            true => catalogue::versioned_name(resource),
            false => catalogue::qualified_name(resource),
        };
        let spec = self.0.defaults.spec_of(self.0.on_demand.entry(&name, resource).tier(Tier::Background))?;
        if self.find(&spec.key)?.is_some() {
            let problem = "an entry of another kind or version has this key; give that one another key";
            return Err(SetupError::of_entry(SetupErrorKind::KeyTaken, &spec.key, problem));
        }
        self.make_room()?;
        self.mark_transient(&spec.key, false);
        Ok(self.insert(spec))
    }

    /// If `max_open_kinds` has been reached, removes the entry that has been idle for longest.
    fn make_room(&self) -> Result<(), SetupError> {
        let transient = self.0.transient.lock();
        let usages = transient.iter().map(|(key, transient)| (key, *transient.usage.borrow()));
        let opened: Vec<_> = usages.filter(|(_, usage)| !usage.is_discovered).collect();
        let max_open_kinds = self.0.on_demand.max_open_kinds;
        if opened.len() < max_open_kinds {
            return Ok(());
        }
        let idle = opened.iter().filter(|(_, usage)| usage.is_idle());
        let longest_idle =
            idle.min_by_key(|(key, usage)| (usage.last_used, *key)).map(|&(key, _)| key.clone());
        drop(transient);
        let problem = format!(
            "{max_open_kinds} kinds are open and in use; drop the handles of one, or raise `max_open_kinds`"
        );
        self.remove(&longest_idle.ok_or_else(|| SetupError::new(SetupErrorKind::TooManyOpen, problem))?)
    }

    /// Call this before inserting the entry, because an observer of the insertion may `add` the same entry,
    /// which clears the mark.
    pub(super) fn mark_transient(&self, key: &str, is_discovered: bool) {
        let usage = watch::Sender::new(Usage { handles: 0, is_discovered, last_used: Instant::now() });
        let timeout = self.0.on_demand.idle_timeout;
        let end = end_when_idle(Arc::downgrade(&self.0), key.into(), usage.subscribe(), timeout);
        let transient = Transient { usage, _ends_it_when_idle: self.0.context.tasks.spawn(end) };
        self.0.transient.lock().insert(key.into(), transient);
    }

    /// Records whether `all_kinds` wants the entry. Returns false if the entry is not transient.
    pub(super) fn mark_discovered(&self, key: &str, is_discovered: bool) -> bool {
        let transient = self.0.transient.lock();
        let usage = transient.get(key).map(|transient| &transient.usage);
        usage.inspect(|usage| usage.send_modify(|usage| usage.is_discovered = is_discovered)).is_some()
    }

    pub(super) fn is_transient(&self, key: &str) -> bool {
        self.0.transient.lock().contains_key(key)
    }

    pub(super) fn is_transient_without_handles(&self, key: &str) -> bool {
        self.0.transient.lock().get(key).is_some_and(|transient| transient.usage.borrow().handles == 0)
    }
}

async fn end_when_idle(
    cache: Weak<Shared>,
    key: String,
    mut usage: watch::Receiver<Usage>,
    timeout: Duration,
) {
    while usage.wait_for(Usage::is_idle).await.is_ok() {
        if tokio::time::timeout(timeout, usage.changed()).await.is_ok() {
            continue;
        }
        let Some(cache) = cache.upgrade().map(Cache) else { return };
        let (context, key, seen) = (cache.0.context.clone(), key.clone(), usage.clone());
        let end = move || {
            let _changing = cache.0.changing.lock();
            // The entry may have been opened, added or replaced while this task waited for the lock.
            let is_ours = |transient: &Transient| transient.usage.subscribe().same_channel(&seen);
            let is_untouched = seen.has_changed().is_ok_and(|has_changed| !has_changed);
            if is_untouched && cache.0.transient.lock().get(&key).is_some_and(is_ours) {
                // This fails only after shutdown.
                let _ = cache.remove(&key);
            }
        };
        context.tasks.spawn_blocking(end).await;
    }
}

impl Usage {
    fn is_idle(&self) -> bool {
        self.handles == 0 && !self.is_discovered
    }
}

impl Handle {
    fn on(usage: &watch::Sender<Usage>) -> Arc<Self> {
        usage.send_modify(|usage| usage.handles += 1);
        Arc::new(Self(usage.clone()))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.send_modify(|usage| (usage.handles, usage.last_used) = (usage.handles - 1, Instant::now()));
    }
}

impl OnDemand {
    /// Creates the entry for `resource` under the key that `name` gives, and applies `refine_kinds` to it.
    pub(crate) fn entry(&self, name: &str, resource: &Resource) -> Entry {
        let entry = Entry::named(name).optional();
        let key = entry.key.clone();
        // Restore the key, because the entry could not be found again if `refine` had changed it.
        self.refine.iter().fold(entry, |entry, refine| refine(resource, entry)).with_key(key)
    }
}

impl Default for OnDemand {
    fn default() -> Self {
        Self {
            idle_timeout: Duration::from_secs(300),
            max_open_kinds: 64,
            refine: None,
            all_kinds: AllKinds::default(),
        }
    }
}

impl fmt::Debug for OnDemand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnDemand")
            .field("idle_timeout", &self.idle_timeout)
            .field("max_open_kinds", &self.max_open_kinds)
            .field("all_kinds", &self.all_kinds)
            .finish_non_exhaustive()
    }
}

impl<K> OpenStore<K> {
    /// Returns a handle to the same entry whose objects decode to `T`.
    ///
    /// # Errors
    /// If the store holds another kind or API version than `T`.
    pub fn typed<T: Kind>(&self) -> Result<OpenStore<T>, ReadError> {
        Ok(OpenStore { store: self.store.typed()?, handle: self.handle.clone() })
    }
}

impl<K> Deref for OpenStore<K> {
    type Target = Store<K>;

    fn deref(&self) -> &Store<K> {
        &self.store
    }
}

impl<K> Clone for OpenStore<K> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), handle: self.handle.clone() }
    }
}

impl<K> fmt::Debug for OpenStore<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OpenStore").field(&self.store).finish()
    }
}
