//! One subscriber's position in one topic. Its undelivered events are in three places, read in this order:
//!
//! 1. the [`InitialChanges`]: a replay, read page by page from a frozen view, and the partitions' states;
//! 2. the [`Queue`]: changes that have been taken off the [log](crate::log), and may have coalesced;
//! 3. the rest of the log.
//!
//! Before a change is delivered, the rest of the log is merged into the queue. That way a slow subscriber
//! skips versions that are already outdated.

mod markers;
mod opening;
mod queue;
mod shared_merges;
mod take;
mod unread;
mod view_differences;

use std::{sync::Arc, task::Waker};

use kubecache_store::{Change, Revision};
pub(crate) use opening::InitialChanges;
pub(crate) use queue::WhenFull;
pub(crate) use shared_merges::SharedMerges;
use take::Resync;
use unread::Unread;
pub(crate) use view_differences::{Difference, ViewDifferences};

use crate::{
    StateChange, Topic,
    inbox::Inbox,
    log::Position,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering},
    },
};

/// The sort key that orders a subscription's events across all of its topics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DeliveryOrder {
    Replay,
    OpeningStates,
    At(Revision),
}

/// What a cursor delivers.
#[derive(Clone)]
pub(crate) enum Event {
    Change {
        change: Change,
        /// Whether this is exactly one write on the server. A coalesced or listed change may stand for
        /// several.
        is_one_write: bool,
    },
    State(Box<StateChange>),
    Missed(u64),
}

pub(crate) struct Cursor {
    pub(crate) topic: Topic,
    pub(crate) inbox: Arc<Inbox>,
    /// Only the subscriber blocks on this lock; everyone else uses `try_lock`. Take it before the topic's
    /// lock.
    state: Mutex<State>,
    /// Whether this cursor is already in the inbox's list of cursors with news.
    has_news: AtomicBool,
    /// Whether a subscriber to batches still has to be told that the entry has synced.
    awaits_entry_synced: AtomicBool,
    /// `waiting` and `passed` mirror `state`, so that they can be read without its lock. They count the
    /// changes in the opening and the queue, and the log items that the cursor has passed.
    waiting: AtomicUsize,
    passed: AtomicU64,
}

struct State {
    opening: InitialChanges,
    unread: Unread,
    /// How far the log must be merged before the next event is delivered. The goal is set once per event,
    /// because a fast writer would starve a subscriber that chased the end of the log.
    merge_goal: Option<u64>,
    resync: Option<Resync>,
}

impl Cursor {
    pub(crate) fn new(
        topic: Topic,
        inbox: Arc<Inbox>,
        position: Position,
        offset: usize,
        opening: InitialChanges,
    ) -> Self {
        let unread = Unread::new(position, offset);
        Self {
            has_news: AtomicBool::new(false),
            awaits_entry_synced: AtomicBool::new(inbox.wants_entry_synced),
            waiting: AtomicUsize::new(0),
            passed: AtomicU64::new(unread.passed()),
            state: Mutex::new(State { opening, unread, merge_goal: None, resync: None }),
            topic,
            inbox,
        }
    }

    /// Notifies the subscriber of the commit after `start`, unless it wants none of it. Returns the
    /// subscriber's waker if it needs waking.
    pub(crate) fn announce(self: &Arc<Self>, start: &Position) -> Option<Waker> {
        let (record, end) = start.next()?;
        if self.has_news.load(Ordering::SeqCst)
            || record.is_large()
            || self.inbox.filter.may_want(&record.commit)
        {
            return self.flag_news();
        }
        if self.passed.load(Ordering::SeqCst) == start.items()
            && let Some(mut state) = self.state.try_lock()
            && state.unread.passed() == start.items()
        {
            state.unread.skip_to(end);
            self.publish_counts(&state);
        }
        None
    }

    /// Adds this cursor to the inbox's list of cursors with news. Returns the subscriber's waker if it is
    /// waiting.
    pub(crate) fn flag_news(self: &Arc<Self>) -> Option<Waker> {
        if self.has_news.swap(true, Ordering::SeqCst) { None } else { self.inbox.add_news(self.clone()) }
    }

    /// The subscriber calls this before reading the cursor, so that any later commit flags the cursor again.
    pub(crate) fn clear_news_flag(&self) {
        self.has_news.swap(false, Ordering::SeqCst);
    }

    /// The number of undelivered changes. Items still on the log have not been filtered yet, so all of them
    /// count.
    pub(crate) fn backlog(&self) -> usize {
        let on_log = self.topic.logged().saturating_sub(self.passed.load(Ordering::SeqCst));
        self.waiting.load(Ordering::SeqCst) + on_log as usize
    }

    pub(crate) fn has_read_all_before(&self, position: &Position) -> bool {
        self.waiting.load(Ordering::SeqCst) == 0 && self.has_passed(position.items())
    }

    /// Whether the log's first `items` have been read, or merged into the queue.
    pub(crate) fn has_passed(&self, items: u64) -> bool {
        self.passed.load(Ordering::SeqCst) >= items
    }

    /// Merges the log into the queue up to item `until`, but at most `budget` items. Does nothing if the
    /// cursor is locked. Returns whether the cursor moved.
    pub(crate) fn try_to_merge(&self, until: u64, budget: u64, merges: &mut SharedMerges) -> bool {
        if self.has_passed(until) {
            return false;
        }
        let Some(mut state) = self.state.try_lock() else { return false };
        let before = state.unread.passed();
        merges.merge(&mut state.unread, until.min(before + budget), &self.inbox);
        self.publish_counts(&state);
        state.unread.passed() > before
    }

    /// Counts the objects in the replay, unless the cursor is locked. This is done on demand, because only
    /// the status needs the number.
    pub(crate) fn try_to_count_replay(&self) {
        if let Some(mut state) = self.state.try_lock() {
            state.opening.count_replay();
            self.publish_counts(&state);
        }
    }

    fn publish_counts(&self, state: &State) {
        self.waiting.store(state.opening.changes_left() + state.unread.queued_changes(), Ordering::SeqCst);
        self.passed.store(state.unread.passed(), Ordering::SeqCst);
    }
}
