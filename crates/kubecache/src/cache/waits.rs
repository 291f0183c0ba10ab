//! Waiting for the stages of start-up.

use std::sync::Arc;

use kubecache_sync::{FirstPaint, ProgressStream, Wait, internal::synced_with_changing_key};

use crate::{Cache, catalogue::UNDISCOVERED};

impl Cache {
    /// Waits until enough has loaded to show a user interface. That is the case when one of these holds:
    ///
    /// - Every critical entry has settled, which means that it is synced, forbidden or not served.
    /// - The [patience](crate::CacheBuilder::patience) has run out, and the minimal set has settled.
    /// - The [backstop](crate::CacheBuilder::backstop) has passed.
    ///
    /// The result gives the reason, and names the critical entries that were still loading.
    pub fn first_paint(&self) -> Wait<FirstPaint> {
        self.0.orchestrator.first_paint()
    }

    /// Waits until every critical and deferred entry is synced, forbidden or not served. The wait fails once
    /// all the entries that it still waits for are overdue.
    pub fn deferred_done(&self) -> Wait<()> {
        self.0.orchestrator.deferred_done()
    }

    /// Waits until every entry is synced, forbidden or not served. Check the [`status`](Self::status) to see
    /// which.
    pub fn settled(&self) -> Wait<()> {
        self.0.orchestrator.settled()
    }

    /// Waits until every entry can be read, except for optional entries that are not served. The wait fails
    /// as soon as an entry is forbidden, not served or overdue, and its error names the entry, the namespace
    /// and the cause.
    pub fn all_synced(&self) -> Wait<()> {
        self.0.orchestrator.all_synced()
    }

    /// Waits until the entry with this key, or of this kind, can be read. The wait fails as soon as the entry
    /// is forbidden, not served or overdue. Awaiting it starts the entry even if its tier has not started
    /// yet.
    pub fn synced(&self, name: &str) -> Wait<()> {
        self.synced_within(name, None)
    }

    /// Like [`synced`](Self::synced), for one namespace of the entry.
    pub fn synced_in(&self, name: &str, namespace: &str) -> Wait<()> {
        self.synced_within(name, Some(namespace))
    }

    /// Returns a stream of progress reports on start-up, which ends once every entry has settled.
    pub fn progress(&self) -> ProgressStream {
        self.0.orchestrator.progress()
    }

    fn synced_within(&self, name: &str, namespace: Option<&str>) -> Wait<()> {
        if let Ok(store) = self.store_named(name) {
            return self.0.orchestrator.synced(store.key(), namespace);
        }
        // The kind may not have been discovered yet. In that case, wait for the placeholder entry first: it
        // is removed only after all discovered kinds have been added.
        let (shared, name) = (Arc::downgrade(&self.0), name.to_owned());
        let key = move || match shared.upgrade().map(|shared| shared.stores()).unwrap_or_default() {
            stores if stores.may_be_undiscovered(&name) => UNDISCOVERED.into(),
            stores => stores.store_named(&name).map_or_else(|_| name.clone(), |store| store.key().into()),
        };
        synced_with_changing_key(&self.0.orchestrator, key, namespace)
    }
}
