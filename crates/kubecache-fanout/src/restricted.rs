//! A subscription that is narrowed to a viewer's rights.
//!
//! ```text
//!   Gate ──▶ for each entry: GatedEntry ──▶ Channel (shop, web) ──▶ Feed ──▶ the entry's log
//!                                      └──▶ Channel (db, allowed later) ──▶ Feed
//! ```
//!
//! Namespaces that are allowed together get an ordinary [`Feed`](crate::feed::Feed) of just those. So what happens in
//! a denied namespace neither wakes the subscriber nor takes room in its queue. The rights are asked again for each
//! change, before any of the subscriber's own filters sees it, and as a whole once a second:
//!
//! - Until they are first known, a feed of all namespaces gathers the changes, and passes none on.
//! - What has come to be allowed gets a new feed, which begins with an add for each object.
//! - What is no longer allowed is told as `unwatched`, from what the subscriber [has been told](told::Told). The store
//!   would not do for that, since it may already hold objects that the viewer was never allowed to see.
//! - Once the subscriber has caught up, one feed of just the allowed namespaces takes the place of all those.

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

/// Nobody announces that a closure has changed its mind, that a review is due, or that a namespace has its first object.
const BETWEEN_CHECKS: Duration = Duration::from_secs(1);

pub(crate) struct Gate {
    context: GateContext,
    /// By their topics' ids.
    entries: BTreeMap<u64, GatedEntry>,
    /// The entry whose turn is next, so that a busy one does not starve the others.
    turn: u64,
    awaits_synced: bool,
    /// Whether no further entry can come.
    is_complete: bool,
    /// Any entry that is not among `entries` has come since this revision.
    looked_at: Revision,
    next_check: Instant,
    timer: Option<Pin<Box<Sleep>>>,
    rights_changed: BoxFuture<'static, ()>,
}

/// What the gate lends to its entries.
struct GateContext {
    options: Options,
    authorizer: Arc<dyn Authorizer>,
    /// States and markers, which go before any further change.
    ready: VecDeque<Next>,
    is_check_due: bool,
    /// Whether the last check has found a right that is in use to be pending.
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

    /// Entries that are new begin at `otherwise`, unless the subscriber has asked for a replay or has a view of them.
    fn find_entries(&mut self, otherwise: Beginning) {
        let options = &mut self.context.options;
        let now = options.hub.revisions().latest();
        let registry = options.hub.registry().lock();
        let topics: Vec<_> = registry.topics_for(&options.enqueue_filter).into_iter().cloned().collect();
        self.is_complete |= registry.is_closed;
        drop(registry);
        // An entry that is watched anew waits for the end of the old one, whose deletes must come first.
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

    /// Opens and closes feeds, so that they are those that the rights allow now.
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

    /// Has the subscriber woken at the next news, unless there is some already.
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

    /// Every object in the namespaces that the subscriber is told of. Each must still be [decided](Self::decide).
    pub(crate) fn replays(&self) -> Vec<(Topic, ViewDifferences)> {
        self.entries
            .values()
            .filter_map(|entry| Some((entry.topic.clone(), entry.replay(&self.context)?)))
            .collect()
    }
}
