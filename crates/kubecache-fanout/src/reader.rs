//! The reading side of a subscription, where the subscriber's own predicates and filters run.

use std::{
    collections::VecDeque,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use kubecache_diagnostics::DropReason;
use kubecache_store::{
    Change, Operation, ReadError, Revision,
    internal::{Decision, placed_before},
};
use tokio::time::{Instant, Sleep};

use crate::{
    Hub, StateChange, Topic,
    cursor::{Difference, Event, ViewDifferences},
    feed::{Feed, Next, just_before},
    filters::DequeueFilter,
    inbox::{Marker, Parked},
    self_write::{Echo, HeldEchoes},
    subscribe::Options,
    unique::Seen,
};

pub(crate) struct Delivery {
    pub(crate) topic: Topic,
    pub(crate) change: Change,
    /// Whether this is exactly one write on the server. A coalesced or listed change may stand for several.
    pub(crate) is_one_write: bool,
}

/// An event that has passed all filters.
pub(crate) enum Item {
    Change(Delivery),
    State(StateChange),
    Missed(u64),
    EntrySynced(Topic, usize),
    /// The replay has ended. Holds the number of adds minus deletes so far, and the gaps.
    Synced(usize, Vec<ReadError>),
}

/// Where a subscriber's events come from.
pub(crate) enum Events {
    All(Feed),
    #[cfg(feature = "restricted")]
    Restricted(Box<crate::restricted::Gate>),
}

pub(crate) struct Reader {
    hub: Hub,
    events: Events,
    filter: DequeueFilter,
    makes_batches: bool,
    held_echoes: Option<HeldEchoes>,
    seen: Option<Seen>,
    /// After a unique subscription has overflowed, a replay of all current objects, to find the ones that it
    /// missed.
    rescan: VecDeque<(Topic, ViewDifferences)>,
    /// An object of the rescan that waits for a review of the viewer's rights.
    rescanned_in_doubt: Option<Change>,
    /// The resync period, and when the next resync is due.
    resync: Option<(Duration, Option<Instant>)>,
    ready: VecDeque<Item>,
    /// The last result of [`revision`](Self::revision), kept so that the result never decreases.
    reached: Option<Revision>,
    /// The number of adds minus deletes so far.
    count: usize,
    /// Besides news, two things wake the subscriber: `timer`, when a resync or a held echo is due, and
    /// `outcome`, when a self-write ends.
    timer: Option<Pin<Box<Sleep>>>,
    outcome: Option<BoxFuture<'static, ()>>,
}

impl Reader {
    pub(crate) fn new(options: &Options, events: Events) -> Self {
        Self {
            hub: options.hub.clone(),
            events,
            filter: options.dequeue_filter.clone(),
            makes_batches: options.makes_batches,
            held_echoes: options.self_writes.clone().map(HeldEchoes::new),
            seen: options.is_unique.then(Seen::default),
            rescan: VecDeque::new(),
            rescanned_in_doubt: None,
            resync: options.resync.map(|period| (period, Instant::now().checked_add(period))),
            ready: VecDeque::new(),
            reached: None,
            count: 0,
            timer: None,
            outcome: None,
        }
    }

    pub(crate) fn latest_revision(&self) -> Revision {
        self.hub.revisions().latest()
    }

    /// A revision up to which every change has been delivered.
    pub(crate) fn revision(&mut self) -> Option<Revision> {
        if let Events::All(feed) = &mut self.events
            && self.ready.is_empty()
            && self.rescan.is_empty()
        {
            let handed_out = feed.handed_out_through();
            let held = self.held_echoes.as_ref().and_then(HeldEchoes::first_revision);
            self.reached =
                self.reached.max(held.map_or(handed_out, |held| handed_out.min(just_before(held))));
        }
        self.reached
    }

    /// The next item, or `None` at the end. It yields to other tasks during long work.
    pub(crate) fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Item>> {
        loop {
            ready!(tokio::task::coop::poll_proceed(context)).made_progress();
            let is_busy = !self.ready.is_empty() || self.work(None);
            if let Some(item) = self.ready.pop_front() {
                return Poll::Ready(Some(item));
            }
            if is_busy {
                continue;
            }
            let held_until = self.held_echoes.as_ref().and_then(HeldEchoes::deadline);
            let parked = match &mut self.events {
                Events::All(feed) => feed.inbox.park(context.waker()),
                #[cfg(feature = "restricted")]
                Events::Restricted(gate) => gate.park(context),
            };
            match parked {
                Parked::HasNews => {}
                Parked::Closed if held_until.is_none() => return Poll::Ready(None),
                Parked::Closed | Parked::Waiting => ready!(self.poll_timers(held_until, context)),
            }
        }
    }

    fn poll_timers(&mut self, held_until: Option<Instant>, context: &mut Context<'_>) -> Poll<()> {
        if let Some(held) = self.held_echoes.as_ref().filter(|_| held_until.is_some())
            && self.outcome.insert(held.outcome_known().boxed()).poll_unpin(context).is_ready()
        {
            return Poll::Ready(());
        }
        let Some(deadline) = held_until.into_iter().chain(self.resync.and_then(|(_, at)| at)).min() else {
            return Poll::Pending;
        };
        self.timer.take_if(|timer| timer.deadline() != deadline);
        self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline))).poll_unpin(context)
    }

    /// Returns the next waiting item up to revision `until`, if any. It yields to other tasks during long
    /// work.
    pub(crate) async fn next_waiting(&mut self, until: Revision) -> Option<Item> {
        loop {
            tokio::task::coop::consume_budget().await;
            if !self.ready.is_empty() || !self.work(Some(until)) {
                return self.ready.pop_front();
            }
        }
    }

    /// Like [`next_waiting`](Self::next_waiting), without yielding.
    pub(crate) fn take_waiting(&mut self, until: Revision) -> Option<Item> {
        while self.ready.is_empty() && self.work(Some(until)) {}
        self.ready.pop_front()
    }

    /// Does a bounded amount of work, which may add to `ready`. Returns whether there was any to do.
    fn work(&mut self, until: Option<Revision>) -> bool {
        // A call with `until` must terminate. It might not if it started resyncs, and each took longer than
        // the period.
        if until.is_none() {
            self.resync_if_due();
        }
        for (delivery, echo) in self.held_echoes.as_mut().map(HeldEchoes::take_decided).unwrap_or_default() {
            self.pass_or_drop(delivery, (echo == Echo::Yes).then_some(DropReason::SelfWrite));
        }
        if self.continue_rescan() {
            return true;
        }
        let next = match &mut self.events {
            Events::All(feed) => feed.next(until),
            #[cfg(feature = "restricted")]
            Events::Restricted(gate) => gate.next(until),
        };
        match next {
            Next::Event(topic, Event::Change { change, is_one_write }) => {
                self.filter(Delivery { topic, change, is_one_write });
            }
            Next::Event(_, Event::State(state)) => self.ready.push_back(Item::State(*state)),
            Next::Event(_, Event::Missed(count)) => {
                self.ready.push_back(Item::Missed(count));
                self.begin_rescan();
            }
            Next::Marker(Marker::Synced(gaps)) => self.ready.push_back(Item::Synced(self.count, gaps)),
            Next::Marker(Marker::EntrySynced(topic, listing)) => {
                self.ready.push_back(Item::EntrySynced(topic, listing.total()));
            }
            Next::Busy => {}
            Next::Idle => return false,
        }
        true
    }

    fn resync_if_due(&mut self) {
        if let Some((period, at)) = &mut self.resync
            && at.is_some_and(|at| at <= Instant::now())
        {
            *at = Instant::now().checked_add(*period);
            match &mut self.events {
                Events::All(feed) => feed.begin_resync(),
                #[cfg(feature = "restricted")]
                Events::Restricted(gate) => gate.begin_resync(),
            }
        }
    }

    /// Runs the timer-driven work that is due. `drain` needs this, because it never polls the timers.
    pub(crate) fn prepare_to_drain(&mut self) {
        #[cfg(feature = "restricted")]
        if let Events::Restricted(gate) = &mut self.events {
            gate.check_rights();
        }
        self.resync_if_due();
    }

    fn filter(&mut self, Delivery { topic, change, is_one_write }: Delivery) {
        let narrowed = match &mut self.seen {
            Some(seen) => seen.first_sight(&change, &self.filter),
            None => self.filter.narrow(change),
        };
        let Some(change) = narrowed else { return };
        match change.operation() {
            Operation::Add => self.count += 1,
            Operation::Delete => self.count = self.count.saturating_sub(1),
            Operation::Update => {}
        }
        // Deliver any held change to this object first, to keep its changes in order. Even if that one is an
        // echo, it costs little: the current change wakes the subscriber anyway.
        if let Some(earlier) =
            self.held_echoes.as_mut().and_then(|held| held.release(&topic, change.object()))
        {
            self.pass_or_drop(earlier, None);
        }
        let skips_unchanged = self.makes_batches && topic.options().batches_skip_unchanged;
        let reason = self.filter.reason_to_drop(&change, skips_unchanged);
        let delivery = Delivery { topic, change, is_one_write };
        match (reason, &mut self.held_echoes) {
            (None, Some(held)) => match held.judge(&delivery) {
                Echo::Perhaps(until) => held.hold(delivery, until),
                echo => self.pass_or_drop(delivery, (echo == Echo::Yes).then_some(DropReason::SelfWrite)),
            },
            _ => self.pass_or_drop(delivery, reason),
        }
    }

    fn pass_or_drop(&mut self, mut delivery: Delivery, reason: Option<DropReason>) {
        // This change overtakes a held one. Give it a revision before the held one, or a subscriber that
        // resumed from it would miss the held change.
        if let Some(held) = self.held_echoes.as_ref().and_then(HeldEchoes::first_revision) {
            delivery.change = placed_before(held, delivery.change);
        }
        let Some(reason) = reason else { return self.ready.push_back(Item::Change(delivery)) };
        let mut drops = delivery.topic.drops();
        drops.add(&delivery.change, reason);
        delivery.topic.report(drops);
    }

    /// Starts a replay after a unique subscription has overflowed, to find the missed objects that still
    /// exist.
    fn begin_rescan(&mut self) {
        let Some(seen) = &mut self.seen else { return };
        seen.begin_rescan();
        self.rescan.extend(match &self.events {
            Events::All(feed) => feed.replays(),
            #[cfg(feature = "restricted")]
            Events::Restricted(gate) => gate.replays(),
        });
    }

    /// Processes one object of the rescan. Returns `false` if there is no rescan, or it is waiting for a
    /// review.
    fn continue_rescan(&mut self) -> bool {
        let Some((topic, objects)) = self.rescan.front_mut() else { return false };
        let Difference::Change(add) =
            self.rescanned_in_doubt.take().map_or_else(|| objects.next(), Difference::Change)
        else {
            self.rescan.pop_front();
            if let Some(seen) = self.seen.as_mut().filter(|_| self.rescan.is_empty()) {
                seen.end_rescan();
            }
            return true;
        };
        let (topic, change) = (topic.clone(), Change::add(add.object().clone(), false));
        let decision = match &self.events {
            Events::All(_) => Decision::Allowed,
            #[cfg(feature = "restricted")]
            Events::Restricted(gate) => gate.decide(&change),
        };
        match decision {
            Decision::Allowed => self.filter(Delivery { topic, change, is_one_write: false }),
            Decision::Pending => self.rescanned_in_doubt = Some(change),
            Decision::Denied(_) | Decision::Failed(_) => {}
        }
        self.rescanned_in_doubt.is_none()
    }
}
