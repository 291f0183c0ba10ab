//! Replaces partitions with others, without losing objects or reporting them as added a second time.

use std::{collections::HashSet, sync::Arc, time::SystemTime};

use kubecache_diagnostics::internal::{is_unconfirmed, set_unconfirmed};

use super::{Partition, PartitionView};
use crate::{Change, Commit, Health, PartitionStatus, State, tables::Loader};

impl Partition {
    /// Moves the objects of the `old` partitions to the `new` ones, which must be empty and have the same
    /// indexes. The first list of each new partition is then applied as a relist, which reports only the
    /// differences.
    ///
    /// The old partitions ignore writes from now on, but readers that already hold them can still read them.
    /// The listener is not notified. Instead, the caller must publish the returned commit in the same step in
    /// which it switches to the new partitions. The commit deletes every object that no new partition covers.
    pub fn hand_over(old: &[Arc<Self>], new: &[Arc<Self>]) -> Commit {
        let old: Vec<_> = old.iter().map(|partition| partition.seal()).collect();
        let mut heirs: Vec<_> = new.iter().map(|heir| PartitionView::clone(&heir.view())).collect();
        let mut commit = Commit { changes: hand_over(&old, &mut heirs), ..Commit::default() };
        for (partition, mut heir) in new.iter().zip(heirs) {
            commit.states.push(heir.status());
            partition.edit(|view| {
                std::mem::swap(view, &mut heir);
                Commit::default()
            });
        }
        let has_heir = |view: &PartitionView| new.iter().any(|heir| heir.namespace() == view.namespace());
        let ended = old.iter().filter(|view| !has_heir(view));
        commit.states.extend(ended.map(|view| PartitionStatus::new(view.namespace(), State::Stopped)));
        commit
    }

    fn seal(&self) -> Arc<PartitionView> {
        self.edit(|view| {
            view.is_sealed = true;
            Commit::default()
        });
        self.view()
    }
}

/// Copies the objects of the `old` partitions into the `heirs` that cover their namespaces. Returns a delete
/// for each object that no heir covers.
pub(crate) fn hand_over(old: &[Arc<PartitionView>], heirs: &mut [PartitionView]) -> Vec<Change> {
    for heir in &mut *heirs {
        match heir.namespace().map(str::to_owned) {
            Some(namespace) => heir.inherit_namespace(old, &namespace),
            None => heir.inherit_all(old),
        }
    }
    let covered: HashSet<_> = heirs.iter().map(PartitionView::namespace).collect();
    if covered.contains(&None) {
        return Vec::new();
    }
    old.iter().flat_map(|view| view.unwatch(|object| !covered.contains(&Some(object.namespace())))).collect()
}

impl PartitionView {
    fn inherit_namespace(&mut self, old: &[Arc<Self>], namespace: &str) {
        let Some(wider) = old.iter().find(|old| old.knows(namespace)) else { return };
        let indexes = self.tables.definitions().clone();
        self.tables = wider.tables.copy_of(wider.tables.in_namespace(namespace));
        self.tables.declare(indexes);
        self.status.health = wider.health_of_known();
        self.status.synced_at = wider.status.synced_at.or(Some(SystemTime::now()));
        self.inherit_state_file(wider);
        self.status.resource_version.clone_from(&wider.status.resource_version);
    }

    fn inherit_state_file(&mut self, old: &Self) {
        self.status.saved_at = self.status.saved_at.or(old.status.saved_at);
        if is_unconfirmed(&old.status) {
            set_unconfirmed(&mut self.status, true);
        }
    }

    fn inherit_all(&mut self, old: &[Arc<Self>]) {
        let mut loader = Loader::new(self.tables.clone());
        for narrower in old {
            for (slot, object) in narrower.tables.in_order() {
                loader.insert(object.clone(), narrower.tables.keys(slot));
            }
            if narrower.state().is_synced() {
                self.inherited.extend(narrower.status.namespace.clone());
            }
            self.inherited.extend(narrower.inherited.iter().cloned());
            self.inherit_state_file(narrower);
            if let Some(cause) = narrower.status.health.cause().filter(|_| is_unconfirmed(&narrower.status)) {
                self.status.health = Health::new(State::Loading, Some(cause.clone()));
            }
        }
        self.tables = loader.finish();
    }
}
