//! The subscriber's side of a mailbox, where its own code runs.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use kubecache_diagnostics::DropReason;
use kubecache_store::{Change, Operation};
use tokio::time::Instant;

use crate::{
    Hub, Topic,
    interest::Sieve,
    mailbox::{Delivery, Item, Mailbox},
    self_write::{Echo, Holding},
    stream::sleep_until,
    unique::Seen,
};

pub(crate) struct Reader {
    pub(crate) hub: Hub,
    pub(crate) mailbox: Arc<Mailbox>,
    pub(crate) sieve: Sieve,
    pub(crate) holding: Option<Holding>,
    pub(crate) seen: Option<Seen>,
    /// The period, and when it next ends.
    pub(crate) resync: Option<(Duration, Option<Instant>)>,
    pub(crate) makes_batches: bool,
    /// Items that have passed the filters.
    pub(crate) ready: VecDeque<Item>,
    /// Adds less deletes so far.
    pub(crate) count: usize,
}

impl Reader {
    /// The next item, or `None` at the end. Cancelling this loses nothing.
    pub(crate) async fn next(&mut self) -> Option<Item> {
        loop {
            tokio::task::coop::consume_budget().await;
            if let Some(item) = self.ready.pop_front() {
                return Some(item);
            }
            if self.take_one() {
                continue;
            }
            let held_until = self.holding.as_ref().and_then(Holding::deadline);
            if held_until.is_none() && self.mailbox.has_ended() {
                return None;
            }
            let resync_at = self.resync.and_then(|(_, at)| at);
            tokio::select! {
                () = self.mailbox.arrived.notified() => {}
                () = sleep_until(held_until.into_iter().chain(resync_at).min()) => {}
                Some(()) = async { self.holding.as_mut()?.outcome_known().await; Some(()) } => {}
            }
        }
    }

    /// The items that can be had without waiting. Those that arrive meanwhile are left for next time.
    pub(crate) async fn available(&mut self) -> VecDeque<Item> {
        for _ in 0..self.mailbox.waiting() {
            tokio::task::coop::consume_budget().await;
            self.take_one();
        }
        std::mem::take(&mut self.ready)
    }

    /// Tells whether it got anywhere.
    fn take_one(&mut self) -> bool {
        self.resync_if_due();
        for (delivery, echo) in self.holding.as_mut().map(Holding::take_decided).unwrap_or_default() {
            self.pass_or_drop(delivery, (echo == Echo::Yes).then_some(DropReason::SelfWrite));
        }
        match self.mailbox.take() {
            Some(Item::Change(delivery)) => self.sift(delivery),
            Some(Item::Missed(count)) => {
                self.ready.push_back(Item::Missed(count));
                self.catch_up_from_the_stores();
            }
            Some(other) => self.ready.push_back(other),
            None => return !self.ready.is_empty(),
        }
        true
    }

    fn resync_if_due(&mut self) {
        if let Some((period, at)) = &mut self.resync
            && at.is_some_and(|at| at <= Instant::now())
        {
            *at = Instant::now().checked_add(*period);
            self.mailbox.resync(&self.hub.registry().write().topics);
        }
    }

    fn sift(&mut self, Delivery { topic, change, is_one_write }: Delivery) {
        let narrowed = match &mut self.seen {
            Some(seen) => seen.first_sight(&change, &self.sieve),
            None => self.sieve.narrow(change),
        };
        let Some(change) = narrowed else { return };
        match change.operation() {
            Operation::Add => self.count += 1,
            Operation::Delete => self.count = self.count.saturating_sub(1),
            Operation::Update => {}
        }
        // Changes to one object stay in order. A subscriber is woken by this one anyway.
        if let Some(earlier) =
            self.holding.as_mut().and_then(|holding| holding.release(&topic, change.object()))
        {
            self.pass_or_drop(earlier, None);
        }
        let skips_unchanged = self.makes_batches && topic.options().batches_skip_unchanged;
        let reason = self.sieve.reason_to_drop(&change, skips_unchanged);
        let delivery = Delivery { topic, change, is_one_write };
        match (reason, &mut self.holding) {
            (None, Some(holding)) => match holding.judge(&delivery) {
                Echo::Perhaps(until) => holding.hold(delivery, until),
                echo => self.pass_or_drop(delivery, (echo == Echo::Yes).then_some(DropReason::SelfWrite)),
            },
            _ => self.pass_or_drop(delivery, reason),
        }
    }

    fn pass_or_drop(&mut self, delivery: Delivery, reason: Option<DropReason>) {
        match reason {
            Some(reason) => self.hub.report(&delivery.topic.count_drop(&delivery.change, reason)),
            None => self.ready.push_back(Item::Change(delivery)),
        }
    }

    /// Of the objects that a unique subscription has missed, those that still exist can be found.
    fn catch_up_from_the_stores(&mut self) {
        let Some(seen) = &mut self.seen else { return };
        let topics: Vec<Topic> = self.hub.registry().read().topics.clone();
        let present: Vec<_> = self.mailbox.present(&topics).collect();
        seen.keep_only(present.iter().map(|(_, object)| object));
        for (topic, object) in present {
            self.sift(Delivery {
                topic: topic.clone(),
                change: Change::add(object, false),
                is_one_write: false,
            });
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.hub.registry().write().mailboxes.retain(|other| !Arc::ptr_eq(other, &self.mailbox));
    }
}
