//! Moves cursors on for subscribers that are not reading.
//!
//! A writer waits for nobody here: a cursor that is locked is being moved by its own subscriber.

use std::sync::Arc;

use kubecache_store::internal::MOST_FREED_IN_PLACE;

use super::{Appended, Topic};
use crate::{
    cursor::{Cursor, SharedMerges},
    log::MAX_ITEMS,
};

/// How many items a write moves a cursor on besides twice its own, so that a cursor which is far behind catches
/// up without any one write taking long.
const EXTRA_ITEMS_PER_WRITE: u64 = 32;

impl Topic {
    pub(super) fn sweep_after_write(&self, appended: &Appended) {
        let Some((record, end)) = appended.start.next().filter(|_| !appended.cursors.is_empty()) else {
            return;
        };
        // A subscriber that keeps up reads a large list straight from the log, and needs no queue for it.
        let is_behind = |cursor: &Cursor| !record.is_large() || !cursor.has_read_all_before(&appended.start);
        if record.len() > MOST_FREED_IN_PLACE {
            let behind = appended.cursors.iter().filter(|cursor| is_behind(cursor));
            return self.sweep_elsewhere(behind.cloned().collect(), end.items());
        }
        // The hook is told of a coalesced change when that happens, and not when the subscriber reads.
        let has_drop_hook = self.hub().is_some_and(|hub| hub.has_drop_hook());
        let budget = EXTRA_ITEMS_PER_WRITE + 2 * record.len() as u64;
        self.sweep(self.0.sweeping.try_lock(), &appended.cursors, |cursor, merges| {
            let stays_on_log = cursor.inbox.coalesces_always() && !has_drop_hook;
            if is_behind(cursor) {
                cursor.try_to_merge(if stays_on_log { appended.oldest } else { end.items() }, budget, merges);
            }
        });
    }

    /// Merging 200,000 changes takes about a second, so it gets a short-lived thread. That works in rounds, between
    /// which a subscriber can read. If no thread can be had, later writes and reads do the work.
    fn sweep_elsewhere(&self, mut cursors: Vec<Arc<Cursor>>, until: u64) {
        if cursors.is_empty() {
            return;
        }
        let topic = self.clone();
        let _ = std::thread::Builder::new().name("kubecache-merge".into()).spawn(move || {
            while !cursors.is_empty() {
                topic.sweep(Some(topic.0.sweeping.lock()), &cursors, |cursor, merges| {
                    cursor.try_to_merge(until, MAX_ITEMS / 4, merges);
                });
                // A cursor that nobody else holds has lost its subscriber.
                cursors.retain(|cursor| !cursor.has_passed(until) && Arc::strong_count(cursor) > 1);
                std::thread::yield_now();
            }
        });
    }

    /// Changes that are still on the log have not been coalesced or counted yet, so this does it. Gives the cursors.
    pub(super) fn bring_counts_up_to_date(&self) -> Arc<Vec<Arc<Cursor>>> {
        let (cursors, end) = match &*self.0.followed.lock() {
            Some(followed) => (followed.cursors.clone(), followed.log.newest().items()),
            None => return Arc::default(),
        };
        self.sweep(self.0.sweeping.try_lock(), &cursors, |cursor, merges| {
            // Further behind, it is in a large commit, which the status is not to spend its caller's time on.
            if cursor.has_passed(end.saturating_sub(2 * MAX_ITEMS)) {
                cursor.try_to_merge(end, 2 * MAX_ITEMS, merges);
            }
            cursor.try_to_count_replay();
        });
        cursors
    }

    /// Subscribers share a queue only as long as they are moved together, so sweeps must not overlap. Without the
    /// lock that sees to that, this does nothing.
    fn sweep<G>(&self, lock: Option<G>, cursors: &[Arc<Cursor>], visit: impl Fn(&Cursor, &mut SharedMerges)) {
        let Some(lock) = lock else { return };
        let mut merges = SharedMerges::new(self.drops(), cursors.len());
        for cursor in cursors {
            visit(cursor, &mut merges);
        }
        drop(lock);
        self.report(merges.into_drops());
    }
}
