//! Moves cursors on for subscribers that are not reading.
//!
//! A writer waits for no subscriber here: a cursor that is locked is being moved by its own. After a large commit, it
//! may wait for one round of another sweep.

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
        // The hook is told of a coalesced change when that happens, and not when the subscriber reads.
        let has_drop_hook = self.hub().is_some_and(|hub| hub.has_drop_hook());
        if record.is_large() {
            let can_overflow = record.commit.changes.iter().any(|change| !change.is_initial());
            let may_drop = |cursor: &Arc<Cursor>| {
                cursor.inbox.filter.skips_initial || (can_overflow && !cursor.inbox.coalesces_always())
            };
            // Any other subscriber that keeps up reads a large list straight from the log, and needs no queue for it.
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

    /// For the cursors of a topic that has closed, which no write will move again.
    pub(crate) fn sweep_to_end(&self, mut cursors: Vec<Arc<Cursor>>) {
        let end = self.logged();
        // With nothing before it to coalesce with, a large commit takes less memory where it is.
        cursors.retain(|cursor| cursor.has_passed(end.saturating_sub(2 * MAX_ITEMS)));
        self.sweep_in_rounds(cursors, end);
    }

    /// Merging 200,000 changes takes about a second, so that much gets a short-lived thread. If none can be had,
    /// later writes and reads do the work.
    fn sweep_without_delay(&self, cursors: Vec<Arc<Cursor>>, until: u64) {
        if cursors.iter().all(|cursor| cursor.has_passed(until.saturating_sub(MOST_FREED_IN_PLACE as u64))) {
            return self.sweep_in_rounds(cursors, until);
        }
        let topic = self.clone();
        let thread = std::thread::Builder::new().name("kubecache-merge".into());
        let _ = thread.spawn(move || topic.sweep_in_rounds(cursors, until));
    }

    /// A subscriber can read between two rounds. One that is reading is left to do the rest itself.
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

    /// Changes that are still on the log have not been coalesced or counted yet, so this does it. Gives the cursors.
    pub(super) fn bring_counts_up_to_date(&self) -> Arc<Vec<Arc<Cursor>>> {
        let (cursors, end) = match &*self.0.open.lock() {
            Some(open) => (open.cursors.clone(), open.log.newest().items()),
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
