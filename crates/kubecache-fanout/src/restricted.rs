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
//! - What has come to be allowed gets a new feed, which begins with an add for each object.
//! - What is no longer allowed is told as `unwatched`, from what the subscriber [has been told](told::Told). The store
//!   would not do for that, since it may already hold objects that the viewer was never allowed to see.

mod channel;
mod entry;
mod told;

use std::{
    collections::{BTreeMap, VecDeque},
    pin::Pin,
    sync::Arc,
    task::Context,
    time::Duration,
};

use entry::GatedEntry;
use futures::{FutureExt, future::BoxFuture};
use kubecache_diagnostics::Verb;
use kubecache_store::{
    Change, Filter, ReadError, Revision, StoreReader,
    internal::{Authorizer, Decision, Place},
};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::{
    Topic,
    feed::Next,
    inbox::{Marker, Parked},
    subscribe::Options,
};

/// Nobody announces that a closure has changed its mind, that a review is due, or that a namespace has its first object.
const BETWEEN_CHECKS: Duration = Duration::from_secs(1);
/// The same while the first list is awaited, which tells what namespaces there are.
const BETWEEN_CHECKS_AT_FIRST: Duration = Duration::from_millis(100);

pub(crate) struct Gate {
    shared: Shared,
    /// By their topics' ids.
    entries: BTreeMap<u64, GatedEntry>,
    /// The entry whose turn is next, so that a busy one does not starve the others.
    turn: u64,
    awaits_synced: bool,
    /// Whether no further entry can come.
    is_complete: bool,
    next_check: Instant,
    timer: Option<Pin<Box<Sleep>>>,
    rights_changed: BoxFuture<'static, ()>,
}

/// What the gate lends to its entries.
struct Shared {
    options: Options,
    authorizer: Arc<dyn Authorizer>,
    /// States and markers, which go before any further change.
    ready: VecDeque<Next>,
    is_check_due: bool,
}

impl Shared {
    fn decide(&self, change: &Change) -> Decision {
        let object = change.object();
        self.authorizer.decide(Verb::Watch, object.collection().resource(), Place::named(object.namespace()))
    }
}

impl Gate {
    pub(crate) fn new(options: Options, authorizer: Arc<dyn Authorizer>) -> Self {
        let mut gate = Self {
            entries: BTreeMap::new(),
            turn: 0,
            awaits_synced: options.replays,
            is_complete: false,
            next_check: Instant::now(),
            timer: None,
            rights_changed: authorizer.changed(),
            shared: Shared { options, authorizer, ready: VecDeque::new(), is_check_due: false },
        };
        gate.find_entries(true);
        gate.check_rights();
        gate
    }

    fn find_entries(&mut self, is_joining: bool) {
        let options = &mut self.shared.options;
        let registry = options.hub.registry().lock();
        let topics: Vec<_> = registry.topics_for(&options.enqueue_filter).into_iter().cloned().collect();
        let is_closed = registry.is_closed;
        drop(registry);
        let has_lost_all = options.enqueue_filter.keys.is_some()
            && (is_joining && topics.is_empty() || !is_joining && self.entries.is_empty());
        self.is_complete |= is_closed || has_lost_all;
        for topic in topics.into_iter().filter(|_| !self.is_complete) {
            if let Some(store) = topic.store().filter(|_| !self.entries.contains_key(&topic.id())) {
                let joined_at = is_joining.then(|| store.freeze());
                let since = options.since.remove(topic.key());
                self.entries.insert(topic.id(), GatedEntry::new(topic, joined_at, since));
            }
        }
    }

    /// Opens and closes feeds, so that they are those that the rights allow now.
    pub(crate) fn check_rights(&mut self) {
        self.rights_changed = self.shared.authorizer.changed();
        self.entries.retain(|_, entry| !entry.has_ended());
        self.find_entries(false);
        for entry in self.entries.values_mut() {
            entry.check_rights(&mut self.shared);
        }
        self.shared.is_check_due = false;
        let are_all_decided = self.entries.values().all(GatedEntry::is_decided);
        self.next_check =
            Instant::now() + if are_all_decided { BETWEEN_CHECKS } else { BETWEEN_CHECKS_AT_FIRST };
        if self.awaits_synced && self.entries.values().all(GatedEntry::has_loaded) {
            self.awaits_synced = false;
            let mut gaps: Vec<_> = self.entries.values().flat_map(|entry| entry.gaps(&self.shared)).collect();
            let is_missing = |key: &&String| self.entries.values().all(|entry| entry.topic.key() != *key);
            let keys = self.shared.options.enqueue_filter.keys.iter().flatten();
            gaps.extend(keys.filter(is_missing).map(|key| ReadError::kind_not_watched(key)));
            self.shared.ready.push_back(Next::Marker(Marker::Synced(gaps)));
        }
    }

    /// Does a bounded amount of work.
    pub(crate) fn next(&mut self, until: Option<Revision>) -> Next {
        if self.shared.is_check_due || Instant::now() >= self.next_check {
            self.check_rights();
        }
        if let Some(next) = self.shared.ready.pop_front() {
            return next;
        }
        let later = self.entries.range_mut(self.turn..);
        let mut ask =
            |(id, entry): (&u64, &mut GatedEntry)| Some((*id, entry.next(until, &mut self.shared)?));
        let found = later.into_iter().find_map(&mut ask);
        match found.or_else(|| self.entries.range_mut(..self.turn).find_map(&mut ask)) {
            Some((id, next)) => {
                self.turn = id + 1;
                next
            }
            None if self.shared.is_check_due || !self.shared.ready.is_empty() => Next::Busy,
            None => Next::Idle,
        }
    }

    /// Has the subscriber woken at the next news, unless there is some already.
    pub(crate) fn park(&mut self, context: &mut Context<'_>) -> Parked {
        if self.entries.values_mut().any(|entry| entry.park(context.waker())) {
            self.shared.is_check_due |= self.entries.values().any(GatedEntry::has_ended);
            return Parked::HasNews;
        }
        if self.is_complete && self.entries.is_empty() {
            return Parked::Closed;
        }
        self.timer.take_if(|timer| timer.deadline() != self.next_check);
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(self.next_check)));
        if timer.poll_unpin(context).is_pending() && self.rights_changed.poll_unpin(context).is_pending() {
            return Parked::Waiting;
        }
        self.check_rights();
        Parked::HasNews
    }

    pub(crate) fn begin_resync(&mut self) {
        self.entries.values_mut().for_each(GatedEntry::begin_resync);
    }

    /// What to search for missed objects. Each object that is found must be [allowed](Self::allows).
    pub(crate) fn views(&self) -> Vec<(Topic, Arc<dyn StoreReader>)> {
        let view_of = |entry: &GatedEntry| Some((entry.topic.clone(), entry.topic.store()?.freeze()));
        self.entries.values().filter_map(view_of).collect()
    }

    pub(crate) fn filter(&self) -> Filter {
        self.shared.options.enqueue_filter.as_filter()
    }

    pub(crate) fn allows(&self, change: &Change) -> bool {
        self.shared.decide(change) == Decision::Allowed
    }
}
