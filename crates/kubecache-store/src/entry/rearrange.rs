//! Changing which partitions an entry has.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kubecache_diagnostics::Cause;

use super::{EntryStore, EntryView};
use crate::{
    Change, Collection, Commit, Health, Membership, PartitionStatus, State, StoreReader,
    internal::NO_NAMESPACE,
    partition::{PartitionView, hand_over},
    union::Member,
};

/// The partitions that an entry should have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PartitionSet {
    /// The partitions to watch, by namespace. `None` stands for all namespaces.
    pub watched: BTreeMap<Option<String>, Membership>,
    /// Why the other namespaces cannot be read, if the cluster-wide list was refused.
    pub refusal: Option<Cause>,
    /// Whether the search for candidate namespaces is still under way. Until it ends, namespaces without a
    /// partition read as loading instead of forbidden.
    pub is_searching: bool,
    /// Candidate namespaces that get no partition, because of the limit on partitions.
    pub skipped: BTreeSet<String>,
    /// Whether it is still unknown which namespaces the scope selects. Until it is known, one placeholder
    /// partition that is never filled stands for all of them.
    pub awaits_namespaces: bool,
}

/// A change of partitions that has been [prepared](EntryStore::prepare), and is yet to be applied.
#[derive(Debug)]
pub struct Rearrangement {
    /// The new view. It has only the new partitions until `apply` adds those that are kept.
    next: EntryView,
    /// The partitions that stay. Only their namespaces are recorded, because they keep receiving writes until
    /// `apply` picks up their latest contents.
    kept: Vec<(Option<String>, Membership)>,
    unwatched: Vec<Change>,
}

impl EntryStore {
    /// Does the slow part of changing the partitions to `set`, without blocking readers or the partitions
    /// that stay. Partitions that are to be removed ignore writes from now on, and the new ones inherit their
    /// objects.
    ///
    /// The caller must [`apply`](Self::apply) the result before it prepares another, or adds an index.
    pub fn prepare(&self, collection: &Arc<Collection>, set: &PartitionSet) -> Rearrangement {
        let current = self.view();
        let mut next = EntryView::new(collection.clone(), current.indexes.clone());
        next.members.skipped = Arc::new(set.skipped.clone());
        let empty = |namespace| PartitionView::new(collection.clone(), namespace, current.indexes.clone());

        let is_same_collection = Arc::ptr_eq(&current.members.collection, collection);
        let is_kept = |namespace: Option<&str>| {
            let is_wanted = |member: &Member<PartitionView>| match member.reader.is_refusal {
                true if member.membership == Membership::Required => set.awaits_namespaces,
                true => set.refusal.is_some() && member.reader.state().is_settled() != set.is_searching,
                false => set.watched.contains_key(&namespace.map(Into::into)),
            };
            is_same_collection && current.members.get(namespace).is_some_and(is_wanted)
        };
        let retired = current.members.iter().filter(|(namespace, _)| !is_kept(*namespace));
        let retired: Vec<_> = retired.filter_map(|(_, member)| self.seal(&member.reader)).collect();

        let (mut kept, mut heirs, mut memberships) = (Vec::new(), Vec::new(), Vec::new());
        for (namespace, &membership) in &set.watched {
            if is_kept(namespace.as_deref()) {
                kept.push((namespace.clone(), membership));
            } else {
                heirs.push(empty(namespace.as_deref()));
                memberships.push(membership);
            }
        }
        // If the collection has changed, for example to another API version, the old objects must not be
        // served as objects of the new one, so nothing is inherited.
        let unwatched = hand_over(&retired, if is_same_collection { &mut heirs } else { &mut [] });
        for nowhere in heirs.iter_mut().filter(|heir| heir.namespace() == Some(NO_NAMESPACE)) {
            nowhere.set_health(State::Ready.into());
        }
        match &set.refusal {
            Some(_) if is_kept(None) => kept.push((None, Membership::Candidate)),
            Some(cause) => {
                let mut refusal = empty(None);
                refusal.is_refusal = true;
                refusal.status.record_failure(cause.clone());
                if !set.is_searching {
                    refusal.set_health(Health::new(State::Forbidden, Some(cause.clone())));
                }
                heirs.push(refusal);
                memberships.push(Membership::Candidate);
            }
            None if !set.awaits_namespaces => {}
            None if is_kept(None) => kept.push((None, Membership::Required)),
            None => {
                let mut awaited = empty(None);
                awaited.is_refusal = true;
                heirs.push(awaited);
                memberships.push(Membership::Required);
            }
        }
        for (heir, membership) in heirs.into_iter().zip(memberships) {
            next.insert(Arc::new(heir), membership);
        }
        Rearrangement { next, kept, unwatched }
    }

    /// Replaces all partitions with those of `set`, without a commit, so call it before anyone subscribes to
    /// the store. No partition is carried over: `set` must not watch a namespace that already has one,
    /// although its refusal may replace the cluster-wide partition.
    pub fn start_with(&self, set: &PartitionSet) {
        let mut next = self.prepare(&self.collection(), set).next;
        Arc::make_mut(&mut self.lock_for_any_change()).switch_to(&mut next);
    }

    fn seal(&self, partition: &PartitionView) -> Option<Arc<PartitionView>> {
        let (namespace, id) = (partition.namespace(), partition.id);
        let mut view = self.lock_for_any_change();
        Arc::make_mut(&mut view).edit_partition(namespace, id, |partition| partition.is_sealed = true);
        view.partition(namespace, id).cloned()
    }

    /// Switches to the new partitions in one step. Returns the commit to publish, and the old view. Dropping
    /// that view can free many objects, so do it with no lock held.
    pub fn apply(&self, rearrangement: Rearrangement) -> (Commit, EntryView) {
        let Rearrangement { mut next, kept, unwatched } = rearrangement;
        let commit = self.edit(|view| {
            for (namespace, membership) in kept {
                if let Some(member) = view.members.get(namespace.as_deref()) {
                    next.insert(member.reader.clone(), membership);
                }
            }
            view.switch_to(&mut next);
            // The commit may look like one change to one object, although other namespaces have gone too.
            self.count_write_to_all();
            Commit { changes: unwatched, states: view.states_changed_since(&next), ..Commit::default() }
        });
        (commit, next)
    }

    /// Replaces all partitions with a single stopped one, without a commit, so subscribers are not told.
    /// Returns the old view, as [`apply`](Self::apply) does.
    pub fn stop(&self) -> EntryView {
        let mut view = self.lock_for_any_change();
        let mut other = view.stopped();
        Arc::make_mut(&mut view).switch_to(&mut other);
        other
    }

    /// Does the slow part of [`stop_and_unwatch`](Self::stop_and_unwatch), as [`prepare`](Self::prepare)
    /// does.
    pub fn prepare_to_stop(&self) -> Vec<Change> {
        self.prepare(&self.collection(), &PartitionSet::default()).unwatched
    }

    /// Like [`stop`](Self::stop), but also returns a commit that deletes every object as no longer watched.
    /// Pass it the result of [`prepare_to_stop`](Self::prepare_to_stop).
    pub fn stop_and_unwatch(&self, unwatched: Vec<Change>) -> (Commit, EntryView) {
        let mut other = self.peek(EntryView::stopped);
        let commit = self.edit(|view| {
            view.switch_to(&mut other);
            let ended =
                other.members.iter().map(|(namespace, _)| PartitionStatus::new(namespace, State::Stopped));
            Commit { changes: unwatched, states: ended.collect(), ..Commit::default() }
        });
        (commit, other)
    }
}

impl EntryView {
    fn stopped(&self) -> Self {
        let mut partition = PartitionView::stopped(self.collection(), None);
        partition.tables.declare(self.indexes.clone());
        let mut stopped = Self::new(self.collection(), self.indexes.clone());
        stopped.insert(Arc::new(partition), Membership::Required);
        stopped
    }

    /// Swaps `self` and `next`. The new view takes over the revision, and the counters of the partitions that
    /// are gone.
    fn switch_to(&mut self, next: &mut Self) {
        let sum = |view: &Self, count: fn(&PartitionStatus) -> u64| {
            view.members.iter().map(|(_, member)| count(&member.reader.status)).sum::<u64>()
        };
        // Subtract what the new view still counts. That includes the failure that a new refusal repeats from
        // the partition that it replaces, which must be counted only once.
        let lost = |count| sum(self, count).saturating_sub(sum(next, count));
        let mut past = self.past;
        past.errors += lost(|status| status.errors);
        past.relists += lost(|status| status.relists);
        past.forbidden_seen |= self.members.iter().any(|(_, member)| member.reader.status.forbidden_seen);
        next.past = past;
        next.revision = self.revision;
        std::mem::swap(self, next);
    }

    /// Returns the status of each partition that is new or has changed state since `before`, and a stopped
    /// status for each one that was removed.
    fn states_changed_since(&self, before: &Self) -> Vec<PartitionStatus> {
        let state_in =
            |view: &Self, namespace: Option<&str>| Some(view.members.get(namespace)?.reader.state());
        let mut changed = self.partitions();
        changed.retain(|status| state_in(before, status.namespace.as_deref()) != Some(status.health.state()));
        let gone = before.members.iter().filter(|(namespace, _)| state_in(self, *namespace).is_none());
        changed.extend(gone.map(|(namespace, _)| PartitionStatus::new(namespace, State::Stopped)));
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Resource;

    #[test]
    fn a_partition_stops_being_writable_as_soon_as_its_replacement_is_prepared() {
        let collection = Arc::new(Collection::new("pods", Resource::namespaced("v1", "Pod", "pods")));
        let only = |namespace: Option<&str>| PartitionSet {
            watched: [(namespace.map(Into::into), Membership::Required)].into(),
            ..PartitionSet::default()
        };
        let store = EntryStore::new(collection.clone(), &[], None);
        let writable =
            || [None, Some("a")].map(|namespace| store.view().writable_partition(namespace).is_some());
        store.start_with(&only(None));
        assert_eq!(writable(), [true, false]);
        let prepared = store.prepare(&collection, &only(Some("a")));
        assert_eq!(writable(), [false, false]);
        drop(store.apply(prepared));
        assert_eq!(writable(), [false, true]);
    }
}
