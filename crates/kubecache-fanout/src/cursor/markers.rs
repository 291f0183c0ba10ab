//! Detects when a topic has loaded, and queues the "synced" markers. This runs under the topic's lock, so
//! that a marker directly follows the commit that completed the load.

use std::task::Waker;

use kubecache_store::{PartitionStatus, Revision, StoreReader};

use super::Cursor;
use crate::{inbox::Marker, sync::atomic::Ordering};

impl Cursor {
    /// Called after a commit that changed the states of the `changed` partitions.
    pub(crate) fn look_for_markers(
        &self,
        store: &dyn StoreReader,
        changed: &[PartitionStatus],
        revision: Revision,
    ) -> Option<Waker> {
        if !self.awaits_entry_synced.load(Ordering::SeqCst) && !self.inbox.awaits_synced() {
            return None;
        }
        let filter = &self.inbox.filter;
        let is_concerned =
            changed.iter().any(|partition| filter.wants_namespace(partition.namespace.as_deref()));
        if !is_concerned && !store.summary().is_settled {
            return None;
        }
        self.check_markers(store, revision)
    }

    /// Queues any markers that are now due, to be delivered after the events of `revision`.
    pub(crate) fn check_markers(&self, store: &dyn StoreReader, revision: Revision) -> Option<Waker> {
        let awaits_entry_synced = self.awaits_entry_synced.load(Ordering::SeqCst);
        if !awaits_entry_synced && !self.inbox.awaits_synced() {
            return None;
        }
        let is_settled = self.has_settled(store);
        let mut waker = None;
        if awaits_entry_synced
            && is_settled
            && let Ok(listing) = store.select(&self.inbox.filter.as_filter().limit(0))
            && let Ok(listing) = listing.complete()
        {
            self.awaits_entry_synced.store(false, Ordering::SeqCst);
            waker =
                self.inbox.add_marker(revision, Marker::EntrySynced(self.topic.clone(), Box::new(listing)));
        }
        waker.or(self.inbox.note_settled(&self.topic, is_settled, revision))
    }

    fn has_settled(&self, store: &dyn StoreReader) -> bool {
        let filter = &self.inbox.filter;
        let is_settled = |partition: &PartitionStatus| {
            partition.excluded
                || partition.health.state().is_settled()
                || !filter.wants_namespace(partition.namespace.as_deref())
        };
        store.summary().is_settled
            || (filter.namespaces.is_some() && store.partitions().iter().all(is_settled))
    }
}
