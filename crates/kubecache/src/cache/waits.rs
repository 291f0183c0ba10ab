//! The milestones of start-up.

use std::sync::Arc;

use kubecache_sync::{FirstPaint, ProgressStream, Wait, internal::synced_with_changing_key};

use crate::{Cache, catalogue::UNDISCOVERED};

impl Cache {
    /// When there is enough to show: every critical entry has settled, or the minimal set has once patience
    /// has run out, or the backstop has come. It tells which, and what was promoted.
    pub fn first_paint(&self) -> Wait<FirstPaint> {
        self.0.orchestrator.first_paint()
    }

    /// When every critical and deferred entry has settled. It fails once only overdue ones are left.
    pub fn deferred_done(&self) -> Wait<()> {
        self.0.orchestrator.deferred_done()
    }

    /// When every entry has settled, for better or worse.
    pub fn settled(&self) -> Wait<()> {
        self.0.orchestrator.settled()
    }

    /// When every entry can be read, optional ones that are not served aside. It fails, naming entry,
    /// namespace and cause, as soon as one is forbidden, not served or overdue.
    pub fn all_synced(&self) -> Wait<()> {
        self.0.orchestrator.all_synced()
    }

    /// When the entry with this key, or of this kind, can be read. It fails as soon as that is forbidden, not
    /// served or overdue. Awaiting it starts the entry ahead of its tier.
    pub fn synced(&self, name: &str) -> Wait<()> {
        self.synced_within(name, None)
    }

    /// Like [`synced`](Self::synced), for one namespace of the entry.
    pub fn synced_in(&self, name: &str, namespace: &str) -> Wait<()> {
        self.synced_within(name, Some(namespace))
    }

    /// A stream of start-up's progress, which ends once every entry has settled.
    pub fn progress(&self) -> ProgressStream {
        self.0.orchestrator.progress()
    }

    fn synced_within(&self, name: &str, namespace: Option<&str>) -> Wait<()> {
        if let Ok(store) = self.store_named(name) {
            return self.0.orchestrator.synced(store.key(), namespace);
        }
        // It waits for the stand-in first, which goes only once all that discovery has found has been added.
        let (shared, name) = (Arc::downgrade(&self.0), name.to_owned());
        let key = move || match shared.upgrade().map(|shared| shared.stores()).unwrap_or_default() {
            stores if stores.may_be_undiscovered(&name) => UNDISCOVERED.into(),
            stores => stores.store_named(&name).map_or_else(|_| name.clone(), |store| store.key().into()),
        };
        synced_with_changing_key(&self.0.orchestrator, key, namespace)
    }
}
