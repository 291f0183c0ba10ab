//! Which changes a subscriber wants.

use std::{collections::BTreeSet, sync::Arc};

use kubecache_diagnostics::DropReason;
use kubecache_store::{
    Change, Commit, DeleteReason, Filter, Object, Operation, PartitionStatus, Selector, internal::in_place_of,
};
use serde_json::Value;

use crate::{Topic, drops::Drops};

/// The filters that run no user code, and so are applied before a change is queued.
#[derive(Clone, Debug, Default)]
pub(crate) struct EnqueueFilter {
    pub(crate) keys: Option<BTreeSet<String>>,
    pub(crate) namespaces: Option<BTreeSet<String>>,
    pub(crate) labels: Selector,
    pub(crate) skips_initial: bool,
    pub(crate) wants_states: bool,
}

impl EnqueueFilter {
    pub(crate) fn wants(&self, topic: &Topic) -> bool {
        self.keys.as_ref().is_none_or(|keys| keys.contains(topic.key()))
    }

    /// `None` stands for a cluster-wide partition and the empty name for a cluster-scoped object. Both always
    /// pass.
    pub(crate) fn wants_namespace(&self, namespace: Option<&str>) -> bool {
        let namespace = namespace.filter(|namespace| !namespace.is_empty());
        self.namespaces.as_ref().zip(namespace).is_none_or(|(wanted, namespace)| wanted.contains(namespace))
    }

    pub(crate) fn wants_state_of(&self, partition: &PartitionStatus) -> bool {
        self.wants_states && self.wants_namespace(partition.namespace.as_deref())
    }

    /// Whether the subscriber must look at this commit, to deliver some of it or to count a drop.
    pub(crate) fn may_want(&self, commit: &Commit) -> bool {
        let concerns = |change: &Change| {
            self.wants_namespace(Some(change.object().namespace()))
                && change
                    .previous()
                    .into_iter()
                    .chain([change.object()])
                    .any(|object| self.labels.matches(object.labels()))
        };
        commit.changes.iter().any(concerns) || commit.states.iter().any(|state| self.wants_state_of(state))
    }

    /// Every setting except `keys`. Two filters that agree on these pass the same changes of a given topic.
    pub(crate) fn within_a_topic(&self) -> impl std::hash::Hash + Eq {
        (&self.namespaces, &self.labels, self.skips_initial, self.wants_states)
    }

    pub(crate) fn passes_the_same_as(&self, other: &Self) -> bool {
        self.within_a_topic() == other.within_a_topic()
    }

    pub(crate) fn as_filter(&self) -> Filter {
        let filter = Filter::default().labels(self.labels.clone());
        match &self.namespaces {
            Some(namespaces) => filter.namespaces(namespaces),
            None => filter,
        }
    }

    /// Returns the change as this subscriber should see it, or `None` if it is filtered out.
    pub(crate) fn narrow(&self, change: Change, drops: &mut Drops) -> Option<Change> {
        if !self.wants_namespace(Some(change.object().namespace())) {
            return None;
        }
        let change = through(change, |object| self.labels.matches(object.labels()))?;
        if self.skips_initial && change.is_initial() {
            drops.add(&change, DropReason::Initial);
            return None;
        }
        Some(change)
    }
}

/// Applies a filter to a change. An object that starts to match becomes an add, and one that stops matching
/// becomes a delete.
fn through(change: Change, matches: impl Fn(&Object) -> bool) -> Option<Change> {
    let matched = change.previous().is_some_and(&matches);
    let matches_now = change.operation() != Operation::Delete && matches(change.object());
    let seen_as = match (change.previous(), matched, matches_now) {
        (_, false, false) => return None,
        (Some(_), false, true) => Change::add(change.object().clone(), false),
        (Some(previous), true, false) if change.operation() == Operation::Update => {
            Change::delete(previous.clone(), change.object().clone(), DeleteReason::Deleted)
        }
        _ => return Some(change),
    };
    Some(in_place_of(&change, seen_as))
}

type Test<T> = Arc<dyn Fn(&T) -> bool + Send + Sync>;

/// The filters that run user code or decode, and so are applied as the subscriber reads.
#[derive(Clone, Default)]
pub(crate) struct DequeueFilter {
    pub(crate) predicates: Vec<Test<Object>>,
    pub(crate) noise: Vec<Test<Change>>,
    pub(crate) skips_unchanged: bool,
}

impl DequeueFilter {
    /// A predicate that panics does not match.
    pub(crate) fn matches(&self, object: &Object) -> bool {
        self.predicates
            .iter()
            .all(|predicate| object.collection().guard("predicate", || predicate(object)).unwrap_or(false))
    }

    pub(crate) fn narrow(&self, change: Change) -> Option<Change> {
        through(change, |object| self.matches(object))
    }

    /// Returns why the change should be dropped, or `None` to deliver it. A filter that panics drops nothing.
    pub(crate) fn reason_to_drop(&self, change: &Change, also_unchanged: bool) -> Option<DropReason> {
        let collection = change.object().collection();
        if is_event(change.object()) {
            None
        } else if self
            .noise
            .iter()
            .any(|is_noise| collection.guard("noise filter", || is_noise(change)).unwrap_or(false))
        {
            Some(DropReason::Noisy)
        } else {
            ((self.skips_unchanged || also_unchanged) && is_unchanged(change))
                .then_some(DropReason::Unchanged)
        }
    }
}

pub(crate) fn is_event<K>(object: &Object<K>) -> bool {
    matches!(group_and_kind(object), ("" | "events.k8s.io", "Event"))
}

pub(crate) fn is_heartbeat(change: &Change) -> bool {
    change.operation() == Operation::Update
        && matches!(
            group_and_kind(change.object()),
            ("coordination.k8s.io", "Lease") | ("", "Endpoints") | ("discovery.k8s.io", "EndpointSlice")
        )
}

fn group_and_kind<K>(object: &Object<K>) -> (&str, &str) {
    (object.collection().resource().group(), object.kind())
}

/// Whether an update changed nothing in the cached object but its resourceVersion and generation.
fn is_unchanged(change: &Change) -> bool {
    let content = |object: &Object| {
        let mut json: Value = object.view().ok()?;
        json.get_mut("metadata")?
            .as_object_mut()?
            .retain(|field, _| field != "resourceVersion" && field != "generation");
        Some(json)
    };
    // `view` fails for a metadata-only object, so every update to one counts as a real change.
    change.operation() == Operation::Update
        && !change.is_resync()
        && change.previous().and_then(content).is_some_and(|before| Some(before) == content(change.object()))
}
