//! Lets subscribers that are stuck at the same revision share one queue, and the work of filling it.

use std::sync::Arc;

use foldhash::HashMap;

use super::Unread;
use crate::{drops::Drops, inbox::Inbox};

/// Memoizes the merges of one sweep. Cursors with equal filters, the same log position and the same queue (by
/// pointer) get the same result. So it is computed for the first, and the others share it.
pub(crate) struct SharedMerges {
    drops: Drops,
    /// Keyed by filter hash, log position and queue address. `None` if there is only one cursor.
    done: Option<HashMap<(u64, u64, usize), Merge>>,
}

struct Merge {
    inbox: Arc<Inbox>,
    /// Keeps the old queue alive, so that its address, which is part of the key, is not reused during the
    /// sweep.
    _before: Unread,
    after: Unread,
    drops: Drops,
}

impl SharedMerges {
    pub(crate) fn new(drops: Drops, cursors: usize) -> Self {
        Self { drops, done: (cursors > 1).then(HashMap::default) }
    }

    pub(super) fn merge(&mut self, unread: &mut Unread, until: u64, inbox: &Arc<Inbox>) {
        // Queues with a capacity cannot be shared: whether one is full depends on the subscriber's other
        // topics.
        let address = unread.shared_queue_address().filter(|_| inbox.coalesces_always());
        let (Some(done), Some(address)) = (&mut self.done, address) else {
            return unread.merge(until, inbox, &mut self.drops);
        };
        let merge = done.entry((inbox.filter_hash, unread.passed(), address)).or_insert_with(|| {
            let (mut after, mut drops) = (unread.clone(), Drops::new(self.drops.each.is_some()));
            after.merge(until, inbox, &mut drops);
            Merge { inbox: inbox.clone(), _before: unread.clone(), after, drops }
        });
        if !merge.inbox.filter.passes_the_same_as(&inbox.filter) {
            return unread.merge(until, inbox, &mut self.drops);
        }
        *unread = merge.after.clone();
        self.drops.extend(&merge.drops);
    }

    pub(crate) fn into_drops(self) -> Drops {
        self.drops
    }
}
