use std::{collections::HashMap, num::NonZeroUsize, sync::Arc, time::Duration};

use kubecache_diagnostics::CacheName;
use kubecache_fanout::{Dropped, Hub};
use kubecache_informer::internal::{CandidateRules, Context, EntrySpec, Settings, Tasks};
use kubecache_lister::{ClientSource, ListLimiter, Source};
use kubecache_store::{DecodeMemory, Rules};
use kubecache_sync::{Orchestrator, Schedule};

use crate::{
    Cache, Discovery, Entry, ListOptions, Resource, Scope, SetupError, SetupErrorKind, Shard, Tier,
    Transform, cache::OnDemand, catalogue, entry::EntryDefaults,
};

const DEFAULT_MAX_PARTITIONS: usize = 512;

/// Configures a [`Cache`]. Get one from [`Cache::builder`].
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use kubecache::{Cache, Entry, Scope, SetupErrorKind};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
/// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
/// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
/// # });
/// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
/// let cache = Cache::builder(api.client())
///     .builtin_kinds()
///     // `pods` is one of the built-in kinds, so this adds an index to the existing entry.
///     .entry(Entry::of::<Pod>().index("node", ["spec.nodeName"]))
///     .scope(Scope::namespaces(["shop"]))
///     .build()?;
/// cache.start();
/// cache.first_paint().await?;
/// assert_eq!(cache.store::<Pod>()?.query().index("node", "n1").count()?, 1);
///
/// let mistake = Cache::builder(api.client()).entry(Entry::of::<Pod>().labels("app in web")).build();
/// assert_eq!(mistake.unwrap_err().kind(), SetupErrorKind::InvalidEntry);
/// # Ok(())
/// # }
/// ```
///
/// [`build`](Self::build) reports mistakes in the settings, but does not contact the server. Missing rights
/// and unknown kinds show up after [`Cache::start`]; await [`Cache::all_synced`] to get them as an error.
#[derive(Debug)]
#[must_use]
pub struct CacheBuilder {
    source: Arc<dyn Source>,
    client: Option<Arc<ClientSource>>,
    pub(crate) defaults: EntryDefaults,
    list_options: ListOptions,
    entries: Vec<Entry>,
    /// Where each key is in `entries`.
    positions: HashMap<String, usize>,
    namespaces_by_key: Vec<(String, Scope)>,
    schedule: Schedule,
    limiter: ListLimiter,
    decode_budget: usize,
    write_timeout: Duration,
    name: Option<String>,
    hub: Hub,
    on_demand: OnDemand,
    pub(crate) offline_kinds: Option<Arc<Discovery>>,
}

impl CacheBuilder {
    pub(crate) fn new(source: Arc<dyn Source>, client: Option<Arc<ClientSource>>) -> Self {
        let candidates = CandidateRules {
            max_partitions: DEFAULT_MAX_PARTITIONS,
            own_namespace: source.default_namespace().unwrap_or_else(|| "default".into()),
        };
        Self {
            source,
            client,
            defaults: EntryDefaults {
                scope: Scope::cluster(),
                rules: Rules::default(),
                shard: Shard::WHOLE,
                candidates,
                #[cfg(feature = "graph")]
                relations: None,
                #[cfg(feature = "persist")]
                persistence: None,
            },
            list_options: ListOptions::default(),
            entries: Vec::new(),
            positions: HashMap::new(),
            namespaces_by_key: Vec::new(),
            schedule: Schedule::default(),
            limiter: ListLimiter::default(),
            decode_budget: DecodeMemory::DEFAULT_BYTES,
            write_timeout: Duration::from_secs(30),
            name: None,
            hub: Hub::new(),
            on_demand: OnDemand::default(),
            offline_kinds: None,
        }
    }

    /// Watches the 28 kinds of [`Discovery::builtin`], each in its default tier.
    pub fn builtin_kinds(self) -> Self {
        self.entries(catalogue::builtin().cloned().map(Entry::resource))
    }

    /// Watches every kind that the server can list and watch, including Secrets, and follows CRDs as they are
    /// installed and removed. The 28 built-in kinds load in their default tiers, and the others in the
    /// background tier. All are [optional](Entry::optional). To change the settings of one kind, give an
    /// [entry](Self::entry) for it.
    ///
    /// Until discovery has answered, the cache has a placeholder entry with the key `*`. It stays `loading`,
    /// so that waits do not end before the remaining kinds are known.
    pub fn all_kinds(mut self) -> Self {
        self.on_demand.all_kinds.is_on = true;
        self
    }

    /// Leaves kinds out of [`all_kinds`](Self::all_kinds). Each pattern is a kind in any spelling that
    /// kubectl accepts, such as `secrets`, or a `plural.group` in which `*` matches any text, such as
    /// `*.cattle.io`. Excluded kinds can still be [opened](Cache::open).
    pub fn exclude_kinds(mut self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.on_demand.all_kinds.exclusions.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Calls `refine` to adjust each entry that [`all_kinds`](Self::all_kinds) or [`Cache::open`] creates,
    /// for example to add an index or to keep only metadata. A change to the entry's key is ignored. `refine`
    /// must not block.
    pub fn refine_kinds(
        mut self,
        refine: impl Fn(&Resource, Entry) -> Entry + Send + Sync + 'static,
    ) -> Self {
        self.on_demand.refine = Some(Arc::new(refine));
        self
    }

    /// Sets how long a kind stays watched after its last [handle](Cache::open) is dropped. Default: 5 min.
    pub fn close_idle_kinds_after(mut self, timeout: Duration) -> Self {
        self.on_demand.idle_timeout = timeout;
        self
    }

    /// Sets how many kinds [`Cache::open`] may watch at once. At the limit, opening another kind stops the
    /// one that has been idle for longest, and fails if none is idle. Default: 64.
    pub fn max_open_kinds(mut self, kinds: NonZeroUsize) -> Self {
        self.on_demand.max_open_kinds = kinds.get();
        self
    }

    /// Adds an entry. If an earlier entry has the same key, the two are merged: their selectors, indexes and
    /// transforms are combined, and for other settings the later entry wins.
    pub fn entry(mut self, entry: Entry) -> Self {
        let position = *self.positions.entry(entry.key.clone()).or_insert(self.entries.len());
        match self.entries.get_mut(position) {
            Some(earlier) => *earlier = earlier.clone().refined_by(entry),
            None => self.entries.push(entry),
        }
        self
    }

    /// Calls [`entry`](Self::entry) for each of `entries`.
    pub fn entries(self, entries: impl IntoIterator<Item = Entry>) -> Self {
        entries.into_iter().fold(self, Self::entry)
    }

    /// Sets the namespaces that are watched by every entry without a scope of its own. Default: the whole
    /// cluster.
    pub fn scope(mut self, scope: Scope) -> Self {
        self.defaults.scope = scope;
        self
    }

    /// Makes every entry without a shard of its own hold only this shard of the objects. Default: all
    /// objects.
    pub fn shard(mut self, shard: Shard) -> Self {
        self.defaults.shard = shard;
        self
    }

    /// Limits the entry with this key to these namespaces. Use it for an entry that is defined elsewhere,
    /// such as in a configuration file.
    pub fn namespaces_of(mut self, key: &str, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.namespaces_by_key.push((key.into(), Scope::namespaces(namespaces)));
        self
    }

    /// Applies `transform` to the objects of every entry, before they are trimmed and stored.
    pub fn transform(mut self, transform: Transform) -> Self {
        self.defaults.rules.transforms.push(transform);
        self
    }

    /// Sets the name that labels the cache's metrics. It must be unique in the process. An unnamed cache has
    /// no metrics.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Sets how long [first paint](Cache::first_paint) waits for all critical entries. After that, it waits
    /// only for the [minimal set](Self::minimal_set). Default: 8 s. `None` turns this deadline off, as it
    /// does for the next two.
    pub fn patience(mut self, patience: impl Into<Option<Duration>>) -> Self {
        self.schedule.patience = patience.into();
        self
    }

    /// Sets the time after which first paint happens even if the minimal set has not loaded. Default: 5 min.
    pub fn backstop(mut self, backstop: impl Into<Option<Duration>>) -> Self {
        self.schedule.backstop = backstop.into();
        self
    }

    /// Sets how long after first paint an entry may keep loading before its state becomes `overdue`. Default:
    /// 3 min.
    pub fn deferred_deadline(mut self, deadline: impl Into<Option<Duration>>) -> Self {
        self.schedule.deferred_deadline = deadline.into();
        self
    }

    /// Names the critical entries that first paint still waits for once its [patience](Self::patience) has
    /// run out. If the set is empty, it waits for all critical entries. Default: pods, namespaces, nodes,
    /// services and deployments, as far as they are watched.
    pub fn minimal_set(mut self, keys: impl IntoIterator<Item: Into<String>>) -> Self {
        self.schedule.minimal_set = Some(keys.into_iter().map(Into::into).collect());
        self
    }

    /// Sets the strategies and timeouts for list and watch requests.
    pub fn list_options(mut self, options: ListOptions) -> Self {
        self.list_options = options;
        self
    }

    /// Sets how many list requests may run at once. One entry uses at most half of them. Default: 10.
    pub fn lists_in_flight(mut self, lists: NonZeroUsize) -> Self {
        self.limiter = ListLimiter::new(lists);
        self
    }

    /// Sets how many namespaces one entry may watch with a separate watch each. Default: 512.
    pub fn max_partitions(mut self, partitions: NonZeroUsize) -> Self {
        self.defaults.candidates.max_partitions = partitions.get();
        self
    }

    /// Sets roughly how many bytes of decoded objects are kept for reuse. With `usize::MAX`, every object
    /// stays decoded once it has been read, as in an ordinary informer cache. Default: 64 MiB.
    pub fn decode_budget(mut self, bytes: usize) -> Self {
        self.decode_budget = bytes;
        self
    }

    /// Sets how long the server may work on a write through the [cached client](Cache::cached_client). After
    /// a write whose outcome is unknown, consistent reads in its namespace wait this long, because the write
    /// may still take effect. Default: 30 s.
    #[cfg(feature = "cached-client")]
    pub fn write_timeout(mut self, timeout: Duration) -> Self {
        self.write_timeout = timeout;
        self
    }

    /// Calls `hook` for each change that does not reach a subscriber. It must not block.
    pub fn on_drop(mut self, hook: impl Fn(&Dropped) + Send + Sync + 'static) -> Self {
        self.hub = Hub::with_drop_hook(hook);
        self
    }

    /// Validates the settings and creates the cache on the current tokio runtime. The cache sends no request
    /// until it is [started](Cache::start), so you can take stores and subscriptions first.
    ///
    /// # Errors
    /// If an entry, a scope, the minimal set, the write timeout or the name is invalid, or there is no tokio
    /// runtime.
    pub fn build(mut self) -> Result<Cache, SetupError> {
        let specs = self.specs()?;
        self.check_minimal_set(&specs)?;
        if self.write_timeout < Duration::from_secs(1) {
            let problem = "the write timeout is under a second, in which writes would often fail; raise it";
            return Err(SetupError::new(SetupErrorKind::InvalidTimeout, problem));
        }
        let runtime = tokio::runtime::Handle::try_current().map_err(|_| {
            SetupError::new(
                SetupErrorKind::NoRuntime,
                "there is no tokio runtime; build the cache inside one",
            )
        })?;
        let orchestrator = Orchestrator::new(self.schedule);
        let context = Context::new(Settings {
            name: self.name.as_deref().map(CacheName::reserve).transpose().map_err(crate::error::of_name)?,
            list_options: self.list_options,
            candidates: self.defaults.candidates.clone(),
            source: self.source,
            limiter: self.limiter,
            memory: DecodeMemory::new(self.decode_budget),
            hub: self.hub,
            tasks: Tasks::on(runtime),
            offline_kinds: self.offline_kinds,
        });
        Ok(Cache::new(
            context,
            self.defaults,
            orchestrator,
            self.client,
            self.write_timeout,
            self.on_demand,
            specs,
        ))
    }

    fn specs(&mut self) -> Result<Vec<EntrySpec>, SetupError> {
        self.defaults
            .scope
            .clone()
            .resolve(&self.defaults.candidates)
            .map_err(|problem| SetupError::new(SetupErrorKind::InvalidScope, problem))?;
        for entry in self.on_demand.first_entries() {
            if *self.positions.entry(entry.key.clone()).or_insert(self.entries.len()) == self.entries.len() {
                self.entries.push(entry);
            }
        }
        let key_of = |name: &String| match self.positions.contains_key(name) {
            true => name.clone(),
            false => Entry::named(name).key,
        };
        self.schedule.minimal_set =
            self.schedule.minimal_set.take().map(|names| names.iter().map(key_of).collect());
        for (key, scope) in self.namespaces_by_key.drain(..) {
            let entry = self.positions.get(&key_of(&key)).map(|&position| &mut self.entries[position]);
            let entry = entry.ok_or_else(|| SetupError::not_watched(&key))?;
            if entry.scope == Some(Scope::cluster()) || !entry.selection.resource.stand_in().is_namespaced() {
                return Err(SetupError::cluster_wide(&key));
            }
            entry.scope = Some(scope);
        }
        self.entries.drain(..).map(|entry| self.defaults.spec_of(entry)).collect()
    }

    fn check_minimal_set(&self, specs: &[EntrySpec]) -> Result<(), SetupError> {
        let is_critical =
            |key: &&String| specs.iter().any(|spec| spec.key == **key && spec.tier == Tier::Critical);
        self.schedule.minimal_set.iter().flatten().find(|key| !is_critical(key)).map_or(Ok(()), |key| {
            let problem = format!("the minimal set names `{key}`, which is no critical entry; watch it as critical, or leave it out");
            Err(SetupError::new(SetupErrorKind::InvalidMinimalSet, problem))
        })
    }
}
