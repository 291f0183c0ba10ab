//! Which partitions an entry has, worked out from its scope and from what the server has refused.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kubecache_diagnostics::{PartitionStatus, Registration};
use kubecache_lister::Lister;
use kubecache_store::{Activity, Commit, Membership, Partition, StoreReader, StoreWriter, Union};

use super::Watched;
use crate::{
    Cause, CauseKind, Collection, Health, Index, Resource, State, Tier,
    context::{Context, Task},
    entry::{Spec, Target},
    scope::Reach,
};

/// By namespace, `None` being all.
pub(super) type Plan = BTreeMap<Option<String>, Membership>;

pub(super) struct Layout {
    pub(super) collection: Arc<Collection>,
    /// `None` until the resource is known.
    pub(super) lister: Option<Lister>,
    pub(super) registration: Option<Registration>,
    pub(super) reach: Reach,
    pub(super) indexes: Vec<Index>,
    pub(super) narrowed: Option<Narrowed>,
    pub(super) parts: BTreeMap<Option<String>, Part>,
    pub(super) union: Arc<Union>,
    /// The counters of partitions that are gone.
    pub(super) past: PartitionStatus,
    pub(super) steward: Option<Task>,
    /// Whether partitions get their reflectors.
    pub(super) is_running: bool,
    pub(super) is_stopped: bool,
}

pub(super) struct Part {
    pub(super) partition: Arc<Partition>,
    membership: Membership,
    reflector: Option<Task>,
}

/// The server has refused the cluster-wide list of an entry that may make do with less.
pub(super) struct Narrowed {
    /// Forbidden and empty. It answers for the namespaces that are no candidates.
    pub(super) refusal: Arc<Partition>,
    pub(super) cluster_namespaces: BTreeSet<String>,
    pub(super) _prober: Task,
}

impl Layout {
    pub(super) fn new(spec: &Spec, context: &Context) -> Self {
        let collection = collection(spec, context, spec.content.target.stand_in());
        let mut layout = Self {
            union: Arc::new(Union::new(collection.clone())),
            collection,
            lister: None,
            registration: None,
            reach: spec.reach.clone(),
            indexes: spec.indexes.clone(),
            narrowed: None,
            parts: BTreeMap::new(),
            past: PartitionStatus::default(),
            steward: None,
            is_running: false,
            is_stopped: false,
        };
        if let Target::Known(resource) = &spec.content.target {
            layout.resolve(spec, context, resource.clone());
        }
        layout
    }

    /// The next arrangement replaces every partition with one of this resource.
    pub(super) fn resolve(&mut self, spec: &Spec, context: &Context, resource: Resource) {
        // The old claim goes first, as it may be for the same resource.
        self.registration = None;
        self.registration = context.name.as_ref().map(|name| name.register(&resource));
        self.collection = collection(spec, context, resource);
        self.lister = Some(lister(spec, context, self.collection.clone()));
        self.narrowed = None;
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        let refusal = self.narrowed.iter().map(|narrowed| &narrowed.refusal);
        refusal.chain(self.parts.values().map(|part| &part.partition))
    }

    pub(super) fn may_narrow(&self) -> bool {
        matches!(self.reach, Reach::Widest(_)) && self.collection.resource().is_namespaced()
    }

    pub(super) fn partition(&self, namespace: Option<&str>) -> Partition {
        empty_partition(&self.collection, &self.indexes, namespace)
    }

    pub(super) fn refusal(&self, cause: Cause) -> Partition {
        let refusal = self.partition(None);
        fail(&refusal, State::Forbidden, cause);
        refusal
    }

    /// Makes the partitions follow the plan. Gives what to publish, and the partitions that are gone.
    pub(super) fn arrange(&mut self, watched: &Watched) -> (Commit, Vec<Arc<Partition>>) {
        if self.is_stopped {
            return Default::default();
        }
        if !self.may_narrow() {
            self.narrowed = None;
        }
        let before = self.union.partitions();
        let (plan, skipped) = self.plan(&watched.context);
        let collection = self.collection.clone();
        let is_outdated = |namespace: &Option<String>, part: &mut Part| {
            !plan.contains_key(namespace) || !Arc::ptr_eq(&part.partition.collection(), &collection)
        };
        let old: Vec<_> = self.parts.extract_if(.., is_outdated).map(|(_, part)| part.partition).collect();
        let mut new = Vec::new();
        for (namespace, membership) in plan {
            if let Some(part) = self.parts.get_mut(&namespace) {
                part.membership = membership;
            } else {
                let partition =
                    Arc::new(self.partition(namespace.as_deref()).with_listener(watched.announcer.clone()));
                new.push(partition.clone());
                self.parts.insert(namespace, Part { partition, membership, reflector: None });
            }
        }
        let mut commit = Partition::hand_over(&old, &new);
        self.unite(skipped);
        let after = self.union.partitions();
        commit.states = self.differences(before, after);
        self.start_reflectors(watched);
        (commit, old)
    }

    /// The partitions that there should be, and the candidates over the limit.
    fn plan(&self, context: &Context) -> (Plan, BTreeSet<String>) {
        let (Reach::Widest(given), Some(narrowed)) = (&self.reach, &self.narrowed) else {
            return (fixed_plan(&self.reach, self.collection.resource()), BTreeSet::new());
        };
        let is_first = self.parts.contains_key(&None);
        let is_watched = |name: &&String| self.parts.contains_key(&Some((*name).clone()));
        let found = &narrowed.cluster_namespaces;
        let (chosen, skipped) = choose(context, given, found.iter().filter(is_watched).chain(found));
        let membership = |namespace: &Option<String>| match self.parts.get(namespace) {
            Some(part) => part.membership,
            None if is_first => Membership::Candidate,
            None => Membership::LateCandidate,
        };
        (
            chosen
                .into_iter()
                .map(Some)
                .map(|namespace| (namespace.clone(), membership(&namespace)))
                .collect(),
            skipped,
        )
    }

    fn unite(&mut self, skipped: BTreeSet<String>) {
        let mut union = Union::new(self.collection.clone()).with_skipped(skipped);
        if let Some(narrowed) = &self.narrowed {
            union = union.with(None, narrowed.refusal.clone(), Membership::Candidate);
        }
        for (namespace, part) in &self.parts {
            union = union.with(namespace.as_deref(), part.partition.clone(), part.membership);
        }
        self.union = Arc::new(union);
    }

    /// The partitions whose state is new, those that are gone included. Their counters are kept.
    fn differences(
        &mut self,
        before: Vec<PartitionStatus>,
        after: Vec<PartitionStatus>,
    ) -> Vec<PartitionStatus> {
        let total = |partitions: &[PartitionStatus], count: fn(&PartitionStatus) -> u64| {
            partitions.iter().map(count).sum::<u64>()
        };
        let lost = |count| total(&before, count).saturating_sub(total(&after, count));
        self.past.errors += lost(|partition| partition.errors);
        self.past.relists += lost(|partition| partition.relists);
        self.past.forbidden_seen |= before.iter().any(|partition| partition.forbidden_seen);

        let mut states: BTreeMap<_, _> =
            before.into_iter().map(|old| (old.namespace, old.health.state())).collect();
        let mut changed = after;
        changed.retain(|new| states.remove(&new.namespace) != Some(new.health.state()));
        changed.extend(
            states.keys().map(|namespace| PartitionStatus::new(namespace.as_deref(), State::Stopped)),
        );
        changed
    }

    fn start_reflectors(&mut self, watched: &Watched) {
        let Some((lister, this)) =
            self.lister.as_ref().zip(watched.this.upgrade()).filter(|_| self.is_running)
        else {
            return;
        };
        for part in self.parts.values_mut().filter(|part| part.reflector.is_none()) {
            part.reflector = Some(this.clone().spawn_reflector(lister.clone(), part.partition.clone()));
        }
    }

    /// Leaves one stopped partition and no task. Gives the partitions that there were.
    pub(super) fn stop(&mut self) -> Vec<Arc<Partition>> {
        let retired = self.partitions().cloned().collect();
        let stopped = self.partition(None);
        stopped.set_health(State::Stopped.into());
        let before = self.union.partitions();
        self.differences(before, Vec::new());
        self.union =
            Arc::new(Union::new(self.collection.clone()).with(None, Arc::new(stopped), Membership::Required));
        self.parts.clear();
        (self.narrowed, self.steward, self.registration) = (None, None, None);
        self.is_stopped = true;
        retired
    }
}

/// Counts a failure that no reflector reports, and enters the state that it leads to.
pub(super) fn fail(partition: &Partition, state: State, cause: Cause) {
    partition.note(Activity::Failure(cause.clone()));
    partition.set_health(Health::new(state, Some(cause)));
}

/// The state that a failure settles on, if it says that there is nothing to be had.
pub(super) fn state_if_refused(cause: &Cause) -> Option<State> {
    match cause.kind() {
        CauseKind::Forbidden => Some(State::Forbidden),
        CauseKind::NotServed | CauseKind::Ambiguous => Some(State::NotServed),
        _ => None,
    }
}

/// The partitions of a scope that has not been narrowed.
pub(super) fn fixed_plan(reach: &Reach, resource: &Resource) -> Plan {
    match reach {
        Reach::Namespaces(names) if resource.is_namespaced() => {
            names.iter().map(|name| (Some(name.clone()), Membership::Required)).collect()
        }
        _ => [(None, Membership::Required)].into(),
    }
}

/// The candidates within the limit, those that were given first, and the rest.
pub(super) fn choose<'n>(
    context: &'n Context,
    given: &'n BTreeSet<String>,
    found: impl Iterator<Item = &'n String>,
) -> (BTreeSet<String>, BTreeSet<String>) {
    let (mut chosen, mut skipped) = (BTreeSet::new(), BTreeSet::new());
    for name in given.iter().chain([&context.settings.own_namespace]).chain(found) {
        let fits = chosen.len() < context.settings.max_partitions || chosen.contains(name);
        if fits { &mut chosen } else { &mut skipped }.insert(name.clone());
    }
    (chosen, skipped)
}

pub(super) fn empty_partition(
    collection: &Arc<Collection>,
    indexes: &[Index],
    namespace: Option<&str>,
) -> Partition {
    let partition = Partition::new(collection.clone(), namespace);
    // The names were checked when the indexes were given.
    indexes.iter().for_each(|index| drop(partition.add_index(index.clone())));
    partition
}

pub(super) fn collection(spec: &Spec, context: &Context, resource: Resource) -> Arc<Collection> {
    let collection = spec.content.whole_collection(&spec.key, resource).with_memory(context.memory.clone());
    Arc::new(if spec.content.is_metadata_only { collection.with_metadata_only() } else { collection })
}

pub(super) fn lister(spec: &Spec, context: &Context, collection: Arc<Collection>) -> Lister {
    let rank = match spec.tier {
        Tier::Critical => 0,
        Tier::Deferred => 1,
        _ => 2,
    };
    Lister::new(context.source.clone(), collection, context.settings.list.clone())
        .with_rules(spec.content.rules.clone())
        .with_limiter(&context.limiter, rank)
}
