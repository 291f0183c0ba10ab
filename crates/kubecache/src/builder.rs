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

/// Puts a [`Cache`] together. It begins at [`Cache::builder`].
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

    /// Watches every kind that the server can list and watch, Secrets included, and follows CRDs as they come and go.
    /// The 28 built-in kinds load in their default tiers, and the others in the background. All are
    /// [optional](Entry::optional). An [entry](Self::entry) that you give takes the place of the one for its kind.
    ///
    /// Until discovery has answered, a loading entry with the key `*` stands for the kinds that are not known yet.
    pub fn all_kinds(mut self) -> Self {
        self.on_demand.all_kinds.is_on = true;
        self
    }

    /// Leaves kinds out of [`all_kinds`](Self::all_kinds). Each is a kind in any spelling, or a pattern for
    /// `plural.group` in which `*` stands for any text: `secrets`, `*.cattle.io`. They can still be
    /// [opened](Cache::open).
    pub fn exclude_kinds(mut self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.on_demand.all_kinds.exclusions.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Adjusts each entry that [`all_kinds`](Self::all_kinds) or [`Cache::open`] makes: to index it, say, or to keep
    /// only its metadata. Its key stays as it is. `refine` must not block.
    pub fn refine_kinds(
        mut self,
        refine: impl Fn(&Resource, Entry) -> Entry + Send + Sync + 'static,
    ) -> Self {
        self.on_demand.refine = Some(Arc::new(refine));
        self
    }

    /// How long a kind stays watched after its last [handle](Cache::open) is dropped. Default: 5 min.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.on_demand.idle_timeout = timeout;
        self
    }

    /// How many kinds [`Cache::open`] may watch at once. To make room, the one that has been idle for longest ends
    /// early. Default: 64.
    pub fn max_open(mut self, kinds: NonZeroUsize) -> Self {
        self.on_demand.max_open = kinds.get();
        self
    }

    /// Watches one entry. If an earlier one has its key, this refines that: selectors, indexes and transforms
    /// add up, and of other settings the later wins.
    pub fn entry(mut self, entry: Entry) -> Self {
        let position = *self.positions.entry(entry.key.clone()).or_insert(self.entries.len());
        match self.entries.get_mut(position) {
            Some(earlier) => *earlier = earlier.clone().refined_by(entry),
            None => self.entries.push(entry),
        }
        self
    }

    /// [`entry`](Self::entry) for each.
    pub fn entries(self, entries: impl IntoIterator<Item = Entry>) -> Self {
        entries.into_iter().fold(self, Self::entry)
    }

    /// Where entries look unless they say otherwise. Default: the whole cluster.
    pub fn scope(mut self, scope: Scope) -> Self {
        self.defaults.scope = scope;
        self
    }

    /// The share of the objects that entries hold unless they say otherwise. Default: all.
    pub fn shard(mut self, shard: Shard) -> Self {
        self.defaults.shard = shard;
        self
    }

    /// Keeps one entry, which is given elsewhere, to these namespaces.
    pub fn namespaces_of(mut self, key: &str, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.namespaces_by_key.push((key.into(), Scope::namespaces(namespaces)));
        self
    }

    /// Changes the objects of every entry before they are trimmed and stored.
    pub fn transform(mut self, transform: Transform) -> Self {
        self.defaults.rules.transforms.push(transform);
        self
    }

    /// A name for its metrics, unique in the process. An unnamed cache has no metrics.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// How long first paint waits for all critical kinds, before the minimal set is enough. Default: 8 s.
    /// `None` turns this, like the other deadlines, off.
    pub fn patience(mut self, patience: impl Into<Option<Duration>>) -> Self {
        self.schedule.patience = patience.into();
        self
    }

    /// When first paint comes whatever has loaded. Default: 5 min.
    pub fn backstop(mut self, backstop: impl Into<Option<Duration>>) -> Self {
        self.schedule.backstop = backstop.into();
        self
    }

    /// How long after first paint a kind that still loads becomes overdue. Default: 3 min.
    pub fn deferred_deadline(mut self, deadline: impl Into<Option<Duration>>) -> Self {
        self.schedule.deferred_deadline = deadline.into();
        self
    }

    /// The keys of the critical entries that first paint cannot do without. With none, it waits for all
    /// critical entries. Default: those of pods, namespaces, nodes, services and deployments that are watched.
    pub fn minimal_set(mut self, keys: impl IntoIterator<Item: Into<String>>) -> Self {
        self.schedule.minimal_set = Some(keys.into_iter().map(Into::into).collect());
        self
    }

    /// Strategies and deadlines for listing and watching.
    pub fn list_options(mut self, options: ListOptions) -> Self {
        self.list_options = options;
        self
    }

    /// How many lists may run at once. One entry takes at most half. Default: 10.
    pub fn lists_in_flight(mut self, lists: NonZeroUsize) -> Self {
        self.limiter = ListLimiter::new(lists);
        self
    }

    /// How many namespaces one entry may watch singly. Default: 512.
    pub fn max_partitions(mut self, partitions: NonZeroUsize) -> Self {
        self.defaults.candidates.max_partitions = partitions.get();
        self
    }

    /// About how many bytes of decoded objects are remembered. `usize::MAX` makes this an ordinary informer
    /// cache. Default: 64 MiB.
    pub fn decode_budget(mut self, bytes: usize) -> Self {
        self.decode_budget = bytes;
        self
    }

    /// How long the server may work on a write through the [cached client](Cache::cached_client). Default: 30 s.
    /// After a write whose outcome is unknown, consistent reads in its namespace wait this long.
    pub fn write_timeout(mut self, timeout: Duration) -> Self {
        self.write_timeout = timeout;
        self
    }

    /// Calls `hook` for each change that does not reach a subscriber. It must not block.
    pub fn on_drop(mut self, hook: impl Fn(&Dropped) + Send + Sync + 'static) -> Self {
        self.hub = Hub::with_drop_hook(hook);
        self
    }

    /// Checks everything, and makes a cache that will run on the current tokio runtime. It sends nothing
    /// until it is [started](Cache::start), so stores and subscriptions can be taken first.
    ///
    /// # Errors
    /// If an entry, a scope, the minimal set, the write timeout or the name is bad, or there is no runtime.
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
