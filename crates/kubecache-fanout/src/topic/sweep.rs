//! A sweep advances the cursors of subscribers that are not reading, by merging the log into their queues.
//!
//! A writer never waits for a subscriber here: it skips a locked cursor, which its subscriber is advancing
//! anyway. After a large commit, a writer may wait for one round of another sweep.

use std::sync::Arc;

use kubecache_store::internal::MOST_FREED_IN_PLACE;

use super::{Appended, Topic};
use crate::{
    cursor::{Cursor, SharedMerges},
    log::MAX_ITEMS,
};

/// A write advances a lagging cursor by at most twice its own number of items, plus this many. The cursor
/// thus catches up gradually, and no single write takes long.
const EXTRA_ITEMS_PER_WRITE: u64 = 32;

impl Topic {
    pub(super) fn sweep_after_write(&self, appended: &Appended) {
        let Some((record, end)) = appended.start.next().filter(|_| !appended.cursors.is_empty()) else {
            return;
        };
        // With a drop hook, cursors are merged right away, so that the hook hears of a coalesced change when
        // it happens and not when the subscriber next reads.
        let has_drop_hook = self.hub().is_some_and(|hub| hub.has_drop_hook());
        if record.is_large() {
            let can_overflow = record.commit.changes.iter().any(|change| !change.is_initial());
            let may_drop = |cursor: &Arc<Cursor>| {
                cursor.inbox.filter.skips_initial || (can_overflow && !cursor.inbox.coalesces_always())
            };
            // A subscriber that is up to date and drops nothing is left alone. It reads a large list straight
            // from the log, and needs no queue for it.
            let behind = appended
                .cursors
                .iter()
                .filter(|cursor| may_drop(cursor) || !cursor.has_read_all_before(&appended.start));
            let (now, later) = behind.cloned().partition(|cursor| has_drop_hook || may_drop(cursor));
            self.sweep_in_rounds(now, end.items());
            return self.sweep_without_delay(later, end.items());
        }
        let budget = EXTRA_ITEMS_PER_WRITE + 2 * record.len() as u64;
        self.sweep(self.0.sweeping.try_lock(), &appended.cursors, |cursor, merges| {
            let stays_on_log = cursor.inbox.coalesces_always() && !has_drop_hook;
            cursor.try_to_merge(if stays_on_log { appended.oldest } else { end.items() }, budget, merges);
        });
    }

    /// Merges the rest of a closed topic's log into its cursors' queues, since no later write will do so.
    pub(crate) fn sweep_to_end(&self, mut cursors: Vec<Arc<Cursor>>) {
        let end = self.logged();
        // A cursor this far behind is in a large commit. With no earlier changes to coalesce with, that takes
        // less memory on the log than in a queue.
        cursors.retain(|cursor| cursor.has_passed(end.saturating_sub(2 * MAX_ITEMS)));
        self.sweep_in_rounds(cursors, end);
    }

    /// Merging 200,000 changes takes about a second, so a large merge runs on a short-lived thread. If the
    /// thread cannot be spawned, later writes and reads do the work.
    fn sweep_without_delay(&self, cursors: Vec<Arc<Cursor>>, until: u64) {
        if cursors.iter().all(|cursor| cursor.has_passed(until.saturating_sub(MOST_FREED_IN_PLACE as u64))) {
            return self.sweep_in_rounds(cursors, until);
        }
        let topic = self.clone();
        let thread = std::thread::Builder::new().name("kubecache-merge".into());
        let _ = thread.spawn(move || topic.sweep_in_rounds(cursors, until));
    }

    /// Sweeps in short rounds, so that a subscriber can read in between. A cursor that is being read is left
    /// for its subscriber to finish.
    fn sweep_in_rounds(&self, mut cursors: Vec<Arc<Cursor>>, until: u64) {
        const ITEMS_PER_ROUND: u64 = 256;
        while !cursors.is_empty() {
            let mut unfinished = Vec::new();
            self.sweep(Some(self.0.sweeping.lock()), &cursors, |cursor, merges| {
                if cursor.try_to_merge(until, ITEMS_PER_ROUND, merges) && !cursor.has_passed(until) {
                    unfinished.push(cursor.clone());
                }
            });
            cursors = unfinished;
        }
    }

    /// Merges the log into every cursor's queue, because changes are coalesced and counted as drops only
    /// then. Returns the cursors.
    pub(super) fn bring_counts_up_to_date(&self) -> Arc<Vec<Arc<Cursor>>> {
        let (cursors, end) = match &*self.0.open.lock() {
            Some(open) => (open.cursors.clone(), open.log.newest().items()),
            None => return Arc::default(),
        };
        self.sweep(self.0.sweeping.try_lock(), &cursors, |cursor, merges| {
            // A cursor further behind than this is in a large commit, which would take too long to merge for
            // a status.
            if cursor.has_passed(end.saturating_sub(2 * MAX_ITEMS)) {
                cursor.try_to_merge(end, 2 * MAX_ITEMS, merges);
            }
            cursor.try_to_count_replay();
        });
        cursors
    }

    /// Visits each cursor while holding the `sweeping` lock, or does nothing if `lock` is `None`. Sweeps must
    /// not overlap, because subscribers share a queue only as long as they are advanced together.
    fn sweep<G>(
        &self,
        lock: Option<G>,
        cursors: &[Arc<Cursor>],
        mut visit: impl FnMut(&Arc<Cursor>, &mut SharedMerges),
    ) {
        let Some(lock) = lock else { return };
        let mut merges = SharedMerges::new(self.drops(), cursors.len());
        for cursor in cursors {
            visit(cursor, &mut merges);
        }
        drop(lock);
        self.report(merges.into_drops());
    }
}
