//! Moves cursors on for subscribers that are not reading.
//!
//! A sweep waits for nobody: a cursor that is locked is being moved by its own subscriber.

use std::sync::Arc;

use super::{Appended, Topic};
use crate::{
    cursor::{Cursor, SharedMerges},
    drops::Drops,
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
        let drops = self.drops();
        // The hook is told of a coalesced change when that happens, and not when the subscriber reads.
        let has_drop_hook = drops.each.is_some();
        let budget = EXTRA_ITEMS_PER_WRITE + 2 * record.len() as u64;
        self.sweep(&appended.cursors, drops, |cursor, merges| {
            // A subscriber that keeps up reads a large list straight from the log, and needs no queue for it.
            if record.is_large() && cursor.has_read_all_before(&appended.start) {
                return;
            }
            let stays_on_log = cursor.inbox.coalesces_always() && !has_drop_hook;
            cursor.try_to_merge(if stays_on_log { appended.oldest } else { end.items() }, budget, merges);
        });
    }

    /// Changes that are still on the log have not been coalesced or counted yet, so this does it. Gives the cursors.
    pub(super) fn bring_counts_up_to_date(&self) -> Arc<Vec<Arc<Cursor>>> {
        let (cursors, end) = match &*self.0.followed.lock() {
            Some(followed) => (followed.cursors.clone(), followed.log.newest().items()),
            None => return Arc::default(),
        };
        self.sweep(&cursors, self.drops(), |cursor, merges| {
            cursor.try_to_merge(end, 2 * MAX_ITEMS, merges);
            cursor.try_to_count_replay();
        });
        cursors
    }

    fn sweep(&self, cursors: &[Arc<Cursor>], drops: Drops, visit: impl Fn(&Cursor, &mut SharedMerges)) {
        // Subscribers share a queue only as long as they are moved together, so sweeps must not overlap.
        let Some(sweeping) = self.0.sweeping.try_lock() else { return };
        let mut merges = SharedMerges::new(drops, cursors.len());
        for cursor in cursors {
            visit(cursor, &mut merges);
        }
        drop(sweeping);
        self.report(merges.into_drops());
    }
}
