//! Changing which partitions make up a store, without losing or repeating what is known.

use std::{collections::BTreeSet, sync::Arc};

use super::{Content, Partition};
use crate::{Change, Commit, DeleteReason, Health, State, tables::Tables};

impl Partition {
    /// Has the fresh partitions `new` take over from `old`, so that their first lists land as a relist
    /// against what was held. Both must have the same indexes.
    ///
    /// The old partitions ignore writes from now on, and stay readable for readers that already hold them.
    /// The listener is not told: the caller publishes the result, which deletes whatever no new partition
    /// covers, together with its switch to the new partitions.
    pub fn hand_over(old: &[Arc<Self>], new: &[Arc<Self>]) -> Commit {
        let old: Vec<_> = old.iter().map(|partition| partition.seal()).collect();
        let mut commit = Commit::default();
        for heir in new {
            let mut content = heir.content.write();
            content.inherit(&old, heir.namespace());
            commit.states.push(content.status());
        }
        let heirs: BTreeSet<_> = new.iter().map(|heir| heir.namespace()).collect();
        for content in old.iter().filter(|_| !heirs.contains(&None)) {
            let objects = content.tables.order().iter().map(|&slot| content.tables.at(slot));
            let orphans = objects.filter(|object| !heirs.contains(&Some(object.namespace())));
            commit
                .changes
                .extend(orphans.map(|object| Change::gone(object.clone(), DeleteReason::Unwatched)));
        }
        for content in old.iter().filter(|content| !heirs.contains(&content.status.namespace.as_deref())) {
            commit
                .states
                .push(crate::PartitionStatus::new(content.status.namespace.as_deref(), State::Stopped));
        }
        commit
    }

    fn seal(&self) -> Content {
        let mut content = self.content.write();
        content.sealed = true;
        content.clone()
    }
}

impl Content {
    fn inherit(&mut self, old: &[Self], namespace: Option<&str>) {
        match namespace {
            Some(namespace) => {
                let Some(wider) = old.iter().find(|old| old.knows(namespace)) else { return };
                self.tables = Arc::new(wider.tables.copy_of(wider.tables.in_namespace(namespace)));
                self.status.health = wider.health_of_inherited();
                self.status.synced_at = wider.status.synced_at.or(Some(std::time::SystemTime::now()));
                self.status.resource_version.clone_from(&wider.status.resource_version);
            }
            None => {
                let mut tables = Tables::staging(self.tables.definitions().clone());
                for narrower in old {
                    for &slot in narrower.tables.order() {
                        tables.insert(narrower.tables.at(slot).clone(), narrower.tables.keys(slot));
                    }
                    let own = narrower
                        .status
                        .namespace
                        .iter()
                        .filter(|_| narrower.status.health.state().is_synced());
                    self.inherited.extend(own.chain(&narrower.inherited).cloned());
                }
                tables.finish_staging();
                self.tables = Arc::new(tables);
            }
        }
    }

    /// Whether it holds all of `namespace`.
    pub(super) fn knows(&self, namespace: &str) -> bool {
        let is_inside = self.status.namespace.as_deref().is_none_or(|own| own == namespace);
        (is_inside && self.status.health.state().is_synced()) || self.inherited.contains(namespace)
    }

    /// How far the namespaces that it [`knows`](Self::knows) can be trusted.
    pub(super) fn health_of_inherited(&self) -> Health {
        let health = &self.status.health;
        match (health.state().is_synced(), health.cause()) {
            (true, _) => health.clone(),
            (false, Some(cause)) => Health::new(State::Stale, Some(cause.clone())),
            (false, None) => State::Ready.into(),
        }
    }
}
