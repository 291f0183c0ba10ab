//! A subscription that is narrowed to a viewer's rights.
//!
//! ```text
//!   Gate ──▶ for each entry: GatedEntry ──▶ Channel (shop, web) ──▶ Feed ──▶ the entry's log
//!                                      └──▶ Channel (db, allowed later) ──▶ Feed
//! ```
//!
//! Each set of namespaces that became allowed at the same time gets an ordinary [`Feed`](crate::feed::Feed),
//! filtered to that set. So changes in a denied namespace neither wake the subscriber nor take up room in its
//! queue. The rights are checked for each change, before the subscriber's own filters see it. They are also
//! checked as a whole once a second, with these effects:
//!
//! - Until the rights are first known, a feed of all namespaces buffers the changes and delivers none.
//! - Newly allowed namespaces get a new feed, which begins with an add for each object.
//! - The subscriber gets an `unwatched` delete for each object in a namespace that is no longer allowed. The
//!   objects are taken from what it [has been told](told::DeliveredState), and not from the store, which may already
//!   hold objects that the viewer was never allowed to see.
//! - Once the subscriber has caught up, a single feed of exactly the allowed namespaces replaces the others.

mod channel;
mod entry;
mod states;
mod told;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    pin::Pin,
    sync::Arc,
    task::Context,
    time::Duration,
};

use entry::{Beginning, GatedEntry};
use futures::{FutureExt, future::BoxFuture};
use kubecache_diagnostics::Verb;
use kubecache_store::{
    Change, ReadError, Revision,
    internal::{Authorizer, Decision, Place},
};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::{
    Topic,
    cursor::ViewDifferences,
    feed::Next,
    inbox::{Marker, Parked},
    subscribe::Options,
};

/// The rights have to be polled, because there is no notification when an authorizing closure changes its
/// answer, a review is due again, or a namespace gets its first object.
const BETWEEN_CHECKS: Duration = Duration::from_secs(1);

pub(crate) struct Gate {
    context: GateContext,
    /// Keyed by topic id.
    entries: BTreeMap<u64, GatedEntry>,
    /// The topic id to read from next. Entries take turns, so that a busy one does not starve the others.
    turn: u64,
    awaits_synced: bool,
    /// Set once no more entries can be added: the hub has closed, or all the named entries have ended.
    is_complete: bool,
    /// Any entry that is not in `entries` was added after this revision.
    looked_at: Revision,
    next_check: Instant,
    timer: Option<Pin<Box<Sleep>>>,
    rights_changed: BoxFuture<'static, ()>,
}

/// The part of the gate that its entries need access to.
struct GateContext {
    options: Options,
    authorizer: Arc<dyn Authorizer>,
    /// States and markers to deliver before any further change.
    ready: VecDeque<Next>,
    is_check_due: bool,
    /// Whether the last check found that a right which a channel relies on is pending review.
    is_in_doubt: bool,
}

impl GateContext {
    fn decide(&self, change: &Change) -> Decision {
        let object = change.object();
        let place =
            if object.namespace().is_empty() { Place::ClusterWide } else { Place::Tried(object.namespace()) };
        self.authorizer.decide(Verb::Watch, object.collection().resource(), place)
    }
}

impl Gate {
    pub(crate) fn new(options: Options, authorizer: Arc<dyn Authorizer>) -> Self {
        let mut gate = Self {
            entries: BTreeMap::new(),
            turn: 0,
            awaits_synced: options.replays,
            is_complete: false,
            looked_at: Revision::default(),
            next_check: Instant::now(),
            timer: None,
            rights_changed: authorizer.changed(),
            context: GateContext {
                options,
                authorizer,
                ready: VecDeque::new(),
                is_check_due: false,
                is_in_doubt: false,
            },
        };
        gate.find_entries(Beginning::Now);
        gate.check_rights();
        gate
    }

    /// Picks up new topics. Each begins at `otherwise`, unless the subscriber asked for a replay or gave a
    /// view of it.
    fn find_entries(&mut self, otherwise: Beginning) {
        let options = &mut self.context.options;
        let now = options.hub.revisions().latest();
        let registry = options.hub.registry().lock();
        let topics: Vec<_> = registry.topics_for(&options.enqueue_filter).into_iter().cloned().collect();
        self.is_complete |= registry.is_closed;
        drop(registry);
        // An entry that was removed and added again waits until the old one has ended, because the old one's
        // deletes must come first.
        let keys: BTreeSet<_> = self.entries.values().map(|entry| entry.topic.key().to_owned()).collect();
        let new =
            topics.into_iter().filter(|topic| !self.is_complete && !self.entries.contains_key(&topic.id()));
        let (ready, waiting): (Vec<_>, Vec<_>) =
            new.partition(|topic| !keys.contains(topic.key()) && topic.store().is_some());
        if waiting.is_empty() {
            self.looked_at = now;
        }
        for topic in ready {
            let beginning = match options.since.remove(topic.key()) {
                Some(view) => Beginning::Since(view),
                None if options.replays => Beginning::Replay,
                None => otherwise.clone(),
            };
            self.entries.insert(topic.id(), GatedEntry::new(topic, beginning));
        }
    }

    /// Opens, narrows and closes feeds to match the viewer's current rights.
    pub(crate) fn check_rights(&mut self) {
        self.rights_changed = self.context.authorizer.changed();
        self.entries.retain(|_, entry| !entry.has_ended());
        self.is_complete |= self.context.options.enqueue_filter.keys.is_some() && self.entries.is_empty();
        self.find_entries(Beginning::After(self.looked_at));
        self.context.is_in_doubt = false;
        for entry in self.entries.values_mut() {
            entry.check_rights(&mut self.context);
        }
        (self.context.is_check_due, self.next_check) = (false, Instant::now() + BETWEEN_CHECKS);
        if self.awaits_synced && self.entries.values().all(GatedEntry::has_loaded) {
            self.awaits_synced = false;
            let mut gaps: Vec<_> =
                self.entries.values().flat_map(|entry| entry.gaps(&self.context)).collect();
            let is_missing = |key: &&String| self.entries.values().all(|entry| entry.topic.key() != *key);
            let keys = self.context.options.enqueue_filter.keys.iter().flatten();
            gaps.extend(keys.filter(is_missing).map(|key| ReadError::kind_not_watched(key)));
            self.context.ready.push_back(Next::Marker(Marker::Synced(gaps)));
        }
    }

    /// Does a bounded amount of work.
    pub(crate) fn next(&mut self, until: Option<Revision>) -> Next {
        if self.context.is_check_due || Instant::now() >= self.next_check {
            self.check_rights();
        }
        if let Some(next) = self.context.ready.pop_front() {
            return next;
        }
        let later = self.entries.range_mut(self.turn..);
        let mut ask =
            |(id, entry): (&u64, &mut GatedEntry)| Some((*id, entry.next(until, &mut self.context)?));
        let found = later.into_iter().find_map(&mut ask);
        match found.or_else(|| self.entries.range_mut(..self.turn).find_map(&mut ask)) {
            Some((id, next)) => {
                self.turn = id + 1;
                next
            }
            None if self.context.is_check_due || !self.context.ready.is_empty() => Next::Busy,
            None => Next::Idle,
        }
    }

    /// Registers the task's waker for the next news, unless there is some already.
    pub(crate) fn park(&mut self, task: &mut Context<'_>) -> Parked {
        if self.entries.values_mut().any(|entry| entry.park(task.waker())) {
            self.context.is_check_due |= self.entries.values().any(GatedEntry::has_ended);
            return Parked::HasNews;
        }
        if self.is_complete && self.entries.is_empty() {
            return Parked::Closed;
        }
        self.timer.take_if(|timer| timer.deadline() != self.next_check);
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(self.next_check)));
        if timer.poll_unpin(task).is_pending() && self.rights_changed.poll_unpin(task).is_pending() {
            return Parked::Waiting;
        }
        self.check_rights();
        Parked::HasNews
    }

    pub(crate) fn begin_resync(&mut self) {
        self.entries.values_mut().for_each(GatedEntry::begin_resync);
    }

    pub(crate) fn decide(&self, change: &Change) -> Decision {
        self.context.decide(change)
    }

    /// Starts a replay of each entry's allowed namespaces. The caller must still [check](Self::decide) each
    /// object.
    pub(crate) fn replays(&self) -> Vec<(Topic, ViewDifferences)> {
        self.entries
            .values()
            .filter_map(|entry| Some((entry.topic.clone(), entry.replay(&self.context)?)))
            .collect()
    }
}
