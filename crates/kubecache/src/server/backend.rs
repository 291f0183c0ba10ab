//! Which kinds a cache serves, and from which entries.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use kubecache_informer::internal::Task;
use kubecache_lister::{
    Request, Response,
    internal::{server_version, unlistable},
};
use kubecache_server::{Backend, ServedStore, internal::METRICS_GROUP};
use kubecache_sync::internal::start_now;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::ColumnsByEntry;
use crate::{
    Cache, Cause, Discovery, OpenStore, Resource, ServedResource, SetupErrorKind, State, Store, catalogue,
    served_entry::{ServedEntry, holds},
};

/// How long a request waits for the real server to say which kinds it has.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long the server's `/version` is reused. It expires because the cluster may be upgraded while the cache
/// runs.
const VERSION_LIFETIME: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub(super) struct CacheBackend {
    cache: Cache,
    opens_kinds: bool,
    columns: Arc<ColumnsByEntry>,
    /// The server's `/version`, and the time at which it was last requested.
    version: Mutex<Option<(Value, Instant)>>,
    /// Started by the first client that asks for discovery.
    keeps_discovery_current: OnceLock<Arc<Task>>,
}

fn not_yet(problem: impl AsRef<str>) -> Cause {
    Cause::from_status(503, problem).with_retry_after(Duration::from_secs(1))
}

fn is_called(kind: &Resource, api_version: &str, plural: &str) -> bool {
    (kind.api_version(), kind.plural()) == (api_version, plural)
}

fn find(discovery: &Discovery, api_version: &str, plural: &str) -> Option<ServedResource> {
    let mut all = discovery.resources().iter().chain(unlistable(discovery));
    all.find(|served| is_called(&served.resource, api_version, plural)).cloned()
}

impl CacheBackend {
    pub(super) fn new(cache: Cache, opens_kinds: bool) -> Self {
        let (columns, version, keeps_discovery_current) = Default::default();
        let opens_kinds = opens_kinds && !cache.0.context.is_offline();
        Self { cache, opens_kinds, columns, version, keeps_discovery_current }
    }

    /// Returns the last discovery result if it is `good_enough`, and otherwise runs discovery again.
    async fn discovery(&self, good_enough: impl Fn(&Discovery) -> bool) -> Result<Arc<Discovery>, Cause> {
        let discovery = &self.cache.0.context.discovery;
        if let Some(known) = discovery.known().filter(|known| good_enough(known)) {
            return Ok(known);
        }
        let answer = timeout(PATIENCE, discovery.refreshed()).await;
        let answer = answer.map_err(|_| not_yet("the real server has not said which kinds it has"))?;
        answer
            .result
            .map_err(|cause| not_yet(format!("the real server does not say which kinds it has: {cause}")))
    }

    /// The kinds in the state file, which are used while the server is unreachable.
    fn saved_discovery(&self) -> Option<Arc<Discovery>> {
        #[cfg(feature = "persist")]
        return self.cache.0.defaults.persistence.as_ref()?.saved_kinds();
        #[cfg(not(feature = "persist"))]
        None
    }

    /// The error is a 404 only if the real server has just said that it has no such resource.
    async fn kind(&self, api_version: &str, plural: &str) -> Result<ServedResource, Cause> {
        if let Some(built_in) = find(Discovery::builtin(), api_version, plural) {
            return Ok(built_in);
        }
        let discovery = self.discovery(|known| find(known, api_version, plural).is_some()).await?;
        find(&discovery, api_version, plural).ok_or_else(|| {
            match discovery.broken().iter().find(|(broken, _)| broken == api_version) {
                Some((_, cause)) => not_yet(format!("{api_version} does not answer: {cause}")),
                None => Cause::from_status(404, "the server could not find the requested resource"),
            }
        })
    }

    async fn open(&self, name: &str) -> Result<OpenStore, Cause> {
        let opened = timeout(PATIENCE, self.cache.open(name)).await;
        opened.map_err(|_| not_yet(format!("{name} is still being opened")))?.map_err(|error| {
            match error.kind() {
                SetupErrorKind::TooManyOpen => {
                    Cause::from_status(429, "too many kinds are in use; close some watches")
                }
                _ => not_yet(error.to_string()),
            }
        })
    }

    async fn open_new(&self, kind: &Resource) -> Result<OpenStore, Cause> {
        let known = self.cache.0.context.discovery.known();
        let preferred = known.as_deref().unwrap_or(Discovery::builtin()).preferred_version_of(kind);
        // For the preferred version, open the entry without a version in its name, which the program,
        // `all_kinds` and the state file also use.
        let opened = match preferred.is_some_and(|preferred| preferred.resource == *kind) {
            true => self.open(&catalogue::qualified_name(kind)).await?,
            false => self.open(&catalogue::versioned_name(kind)).await?,
        };
        until_resolved(&opened).await;
        match holds(&opened, kind.api_version(), kind.plural()) {
            true => Ok(opened),
            false => Err(not_yet(format!("{kind} is still being opened in {}", kind.api_version()))),
        }
    }

    fn holding(&self, api_version: &str, plural: &str) -> Vec<Store> {
        self.cache.stores().iter().filter(|store| holds(store, api_version, plural)).cloned().collect()
    }

    /// The entries that were given by name and are still waiting for discovery. Any of them may turn out to
    /// hold the requested kind.
    fn unresolved(&self) -> Vec<Store> {
        let is_unresolved = |store: &&Store| {
            store.state() == State::Loading
                && store.live_entry().is_some_and(|entry| !entry.informer.is_resolved())
        };
        self.cache.stores().iter().filter(is_unresolved).cloned().collect()
    }

    async fn until_names_are_resolved(&self) {
        let unresolved = self.unresolved();
        unresolved.iter().for_each(|store| start_now(&self.cache.0.orchestrator, store.key()));
        futures::future::join_all(unresolved.iter().map(until_resolved)).await;
    }

    fn served(&self, store: Store, handle: Option<OpenStore>) -> Arc<dyn ServedStore> {
        start_now(&self.cache.0.orchestrator, store.key());
        let mut served = ServedEntry::new(store);
        (served._handle, served.columns) = (handle, Some(self.columns.clone()));
        Arc::new(served)
    }
}

/// Waits until the store's resource is known, for at most `PATIENCE`.
async fn until_resolved(store: &Store) {
    let Some(informer) = store.live_entry().map(|entry| &entry.informer) else { return };
    let mut writes = informer.writes();
    let resolved = async {
        while !informer.is_resolved() && store.state() == State::Loading && writes.changed().await.is_ok() {}
    };
    // A timeout is ignored here, because the caller checks whether the resource is known.
    let _ = timeout(PATIENCE, resolved).await;
}

#[async_trait]
impl Backend for CacheBackend {
    async fn kinds(&self) -> Result<Vec<ServedResource>, Cause> {
        let context = &self.cache.0.context;
        if !context.is_offline() {
            self.keeps_discovery_current.get_or_init(|| context.discovery.keep_current());
        }
        let discovery =
            self.discovery(|_| true).await.or_else(|cause| self.saved_discovery().ok_or(cause))?;
        if self.opens_kinds {
            return Ok(discovery.resources().iter().chain(unlistable(&discovery)).cloned().collect());
        }
        self.until_names_are_resolved().await;
        let stores = self.cache.stores();
        let held: Vec<_> =
            stores.iter().filter_map(|it| it.live_entry()?.informer.resolved_collection()).collect();
        let is_served = |served: &&ServedResource| {
            held.iter().any(|collection| *collection.resource() == served.resource)
                || (served.resource.group() == METRICS_GROUP && !context.is_offline())
        };
        Ok(discovery.resources().iter().filter(is_served).cloned().collect())
    }

    fn broken_versions(&self) -> Vec<String> {
        let known = self.cache.0.context.discovery.known().filter(|_| self.opens_kinds);
        known.iter().flat_map(|known| known.broken()).map(|(api_version, _)| api_version.clone()).collect()
    }

    async fn stores_of(&self, api_version: &str, plural: &str) -> Result<Vec<Arc<dyn ServedStore>>, Cause> {
        let mut held = self.holding(api_version, plural);
        if held.is_empty() && !self.opens_kinds {
            self.until_names_are_resolved().await;
            held = self.holding(api_version, plural);
        }
        if !held.is_empty() {
            let with_handle = |store: Store| {
                let handle = self.cache.keep_open(&store);
                self.served(store, Some(handle))
            };
            return Ok(held.into_iter().map(with_handle).collect());
        }
        let refusal =
            |problem: &str| Cause::from_status(403, format!("{plural} of {api_version}: {problem}"));
        if self.cache.0.context.is_offline() {
            return Err(refusal("the state file does not have them; save one that does"));
        }
        let kind = self.kind(api_version, plural).await?;
        if !kind.can_be_watched() {
            Err(refusal("they cannot be watched, so no cache has them; ask the real server"))
        } else if self.opens_kinds {
            let opened = self.open_new(&kind.resource).await?;
            Ok(vec![self.served(Store::clone(&opened), Some(opened))])
        } else if self.unresolved().is_empty() {
            Err(refusal("this cache does not watch them; ask the real server"))
        } else {
            Err(not_yet("the cache has yet to look up the names of its kinds"))
        }
    }

    async fn version(&self) -> Option<Value> {
        let last = self.version.lock().clone();
        if last.as_ref().is_none_or(|(_, asked)| asked.elapsed() > VERSION_LIFETIME) {
            let told = server_version(&*self.cache.0.context.source, PATIENCE).await;
            let version = told.ok().or(last.map(|(version, _)| version))?;
            *self.version.lock() = Some((version, Instant::now()));
        }
        self.version.lock().as_ref().map(|(version, _)| version.clone())
    }

    async fn pass_on(&self, request: Request) -> Result<Response, Cause> {
        self.cache.0.context.source.fetch(request).await
    }
}
