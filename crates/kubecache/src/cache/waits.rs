//! The milestones of start-up.

use kubecache_sync::{FirstPaint, ProgressStream, Wait};

use crate::Cache;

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

    /// When the entry with this key or Kind name can be read. It fails as soon as that is forbidden, not
    /// served or overdue. Awaiting it starts the entry ahead of its tier.
    pub fn synced(&self, name: &str) -> Wait<()> {
        self.0.orchestrator.synced(&self.key_of(name), None)
    }

    /// Like [`synced`](Self::synced), for one namespace of the entry.
    pub fn synced_in(&self, name: &str, namespace: &str) -> Wait<()> {
        self.0.orchestrator.synced(&self.key_of(name), Some(namespace))
    }

    /// A stream of start-up's progress, which ends once every entry has settled.
    pub fn progress(&self) -> ProgressStream {
        self.0.orchestrator.progress()
    }

    fn key_of(&self, name: &str) -> String {
        self.store_named(name).map_or_else(|_| name.into(), |store| store.key().into())
    }
}
