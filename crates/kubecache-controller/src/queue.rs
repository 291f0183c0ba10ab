//! The work queue, which decides which key is reconciled next. It does no I/O and reads no clock.
//!
//! ```text
//! (unknown) ─add→ waiting ─pop→ running ─finish→ (unknown), or delayed until a timer or the next add
//!                    ↑             │
//!                    └─ parked ←───┘ its namespace is not ready
//! ```
//!
//! A key that is added while it is running is queued again as soon as it finishes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use kubecache_store::ObjectKey;
use tokio::time::Instant;

/// Effectively unlimited, but small enough to add to an `Instant` without overflow.
pub(crate) const LONGEST_DELAY: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// Once in this many turns, the key that has waited longest goes first, so that urgent keys cannot starve the
/// others.
const TURNS_PER_OLDEST: u64 = 16;

/// The reason why a key is queued. The most urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    Change,
    /// A requeue, or a retry after a failure.
    Timer,
    /// The first pass, or a resync.
    Routine,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    pub(crate) fn new(first: Duration, longest: Duration) -> Self {
        let first = first.max(Duration::from_millis(1));
        Self { first, longest: longest.max(first) }
    }
}

/// What happens to a key after it has been processed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Next {
    AwaitChange,
    After(Duration),
    BackOff,
}

/// A position in the queue, which is ordered by priority and then by arrival.
type Position = (Priority, u64);

#[derive(Clone, Copy, Debug)]
enum Stage {
    Waiting(Position, Instant),
    /// Holds the priority of any trigger that has arrived while the key was running.
    Running(Option<Priority>),
    Parked(Priority),
    Delayed(Instant),
}

#[derive(Debug)]
struct Item {
    stage: Stage,
    failures: u32,
}

/// A key that has been taken from the queue to be processed.
#[derive(Debug)]
pub(crate) struct Turn {
    pub(crate) key: ObjectKey,
    pub(crate) priority: Priority,
    pub(crate) waited: Duration,
}

#[derive(Debug)]
pub(crate) struct WorkQueue {
    backoff: Backoff,
    /// Only the keys that are waiting, running, parked or delayed.
    items: HashMap<ObjectKey, Item>,
    line: BTreeMap<Position, ObjectKey>,
    timers: BTreeSet<(Instant, ObjectKey)>,
    parked_by_namespace: BTreeMap<String, Vec<ObjectKey>>,
    parked: usize,
    arrivals: u64,
    turns: u64,
}

impl WorkQueue {
    pub(crate) fn new(backoff: Backoff) -> Self {
        let (items, line, timers, parked_by_namespace) = Default::default();
        Self { backoff, items, line, timers, parked_by_namespace, parked: 0, arrivals: 0, turns: 0 }
    }

    /// How many keys wait or are parked.
    #[cfg(any(feature = "prometheus", test))]
    pub(crate) fn depth(&self) -> usize {
        self.line.len() + self.parked
    }

    /// How many times a key has been queued, in total.
    #[cfg(feature = "prometheus")]
    pub(crate) fn arrivals(&self) -> u64 {
        self.arrivals
    }

    pub(crate) fn add(&mut self, key: ObjectKey, priority: Priority, now: Instant) {
        match self.items.get_mut(&key).map(|item| &mut item.stage) {
            Some(Stage::Waiting((held, _), _)) if *held <= priority => return,
            Some(Stage::Waiting(place, _)) => drop(self.line.remove(place)),
            Some(Stage::Running(woken)) => {
                return *woken = Some(woken.map_or(priority, |held| held.min(priority)));
            }
            Some(Stage::Parked(held)) => return *held = priority.min(*held),
            Some(Stage::Delayed(due)) => _ = self.timers.remove(&(*due, key.clone())),
            None => {}
        }
        self.join_line(key, priority, now);
    }

    fn join_line(&mut self, key: ObjectKey, priority: Priority, now: Instant) {
        self.arrivals += 1;
        let place = (priority, self.arrivals);
        self.line.insert(place, key.clone());
        self.set_stage(key, Stage::Waiting(place, now));
    }

    fn set_stage(&mut self, key: ObjectKey, stage: Stage) {
        self.items.entry(key).or_insert(Item { stage, failures: 0 }).stage = stage;
    }

    /// Takes the next key. It counts as running until it is [parked](Self::park), [postponed](Self::postpone)
    /// or [finished](Self::finish).
    pub(crate) fn pop(&mut self, now: Instant) -> Option<Turn> {
        while self.next_timer().is_some_and(|due| due <= now) {
            let (_, key) = self.timers.pop_first()?;
            self.join_line(key, Priority::Timer, now);
        }
        self.turns += u64::from(!self.line.is_empty());
        let first_of = |priority| self.line.range((priority, 0)..).next().map(|(&place, _)| place);
        let (priority, arrival) = match self.turns.is_multiple_of(TURNS_PER_OLDEST) {
            true => [Priority::Change, Priority::Timer, Priority::Routine]
                .into_iter()
                .filter_map(first_of)
                .min_by_key(|place| place.1)?,
            false => first_of(Priority::Change)?,
        };
        let key = self.line.remove(&(priority, arrival))?;
        let waited = match std::mem::replace(&mut self.items.get_mut(&key)?.stage, Stage::Running(None)) {
            Stage::Waiting(_, since) => now - since,
            _ => Duration::ZERO,
        };
        Some(Turn { key, priority, waited })
    }

    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub(crate) fn park(&mut self, Turn { key, priority, .. }: Turn) {
        self.parked_by_namespace.entry(key.namespace().into()).or_default().push(key.clone());
        self.parked += 1;
        self.set_stage(key, Stage::Parked(priority));
    }

    /// Delays a key that was popped but not started. Its failure count is kept.
    pub(crate) fn postpone(&mut self, key: ObjectKey, until: Instant) {
        self.timers.insert((until, key.clone()));
        self.set_stage(key, Stage::Delayed(until));
    }

    pub(crate) fn parked_namespaces(&self) -> Vec<String> {
        self.parked_by_namespace.keys().cloned().collect()
    }

    pub(crate) fn unpark(&mut self, namespace: &str, now: Instant) {
        for key in self.parked_by_namespace.remove(namespace).unwrap_or_default() {
            self.parked -= 1;
            if let Some(&Item { stage: Stage::Parked(priority), .. }) = self.items.get(&key) {
                self.join_line(key, priority, now);
            }
        }
    }

    pub(crate) fn finish(&mut self, key: ObjectKey, next: Next, now: Instant) {
        let Some(item) = self.items.get_mut(&key) else { return };
        item.failures = if next == Next::BackOff { item.failures.saturating_add(1) } else { 0 };
        let delay = match (item.stage, next) {
            (Stage::Running(Some(priority)), _) => return self.join_line(key, priority, now),
            (_, Next::AwaitChange) => {
                self.items.remove(&key);
                return;
            }
            (_, Next::After(delay)) => delay,
            (_, Next::BackOff) => self
                .backoff
                .first
                .saturating_mul(2u32.saturating_pow(item.failures - 1))
                .min(self.backoff.longest),
        };
        let due = now + delay.min(LONGEST_DELAY);
        item.stage = Stage::Delayed(due);
        self.timers.insert((due, key));
    }
}

#[cfg(test)]
mod tests {
    use super::{Priority::*, *};

    fn key(name: &str) -> ObjectKey {
        ObjectKey::new("a", name)
    }

    fn queue() -> (WorkQueue, Instant) {
        (WorkQueue::new(Backoff::new(Duration::from_secs(1), Duration::from_secs(5))), Instant::now())
    }

    fn names(queue: &mut WorkQueue, now: Instant) -> Vec<String> {
        std::iter::from_fn(|| queue.pop(now)).map(|turn| turn.key.name().into()).collect()
    }

    #[test]
    fn a_change_overtakes_the_first_pass_and_each_key_waits_once() {
        let (mut queue, now) = queue();
        for (name, priority) in [("1", Routine), ("2", Routine), ("3", Change), ("2", Change), ("3", Routine)]
        {
            queue.add(key(name), priority, now);
        }
        assert_eq!(names(&mut queue, now), ["3", "2", "1"]);
    }

    #[test]
    fn a_key_that_is_woken_while_it_runs_waits_until_it_has_finished() {
        let (mut queue, now) = queue();
        queue.add(key("1"), Change, now);
        queue.pop(now);
        queue.add(key("1"), Change, now);
        assert!(queue.pop(now).is_none());
        queue.finish(key("1"), Next::After(Duration::MAX), now);
        assert_eq!(names(&mut queue, now), ["1"]);
        queue.finish(key("1"), Next::AwaitChange, now);
        assert!(queue.items.is_empty() && queue.timers.is_empty());
    }

    #[test]
    fn failures_double_the_pause_until_one_succeeds_and_a_change_cuts_it_short() {
        let (mut queue, now) = queue();
        let pause_after = |next| {
            queue.add(key("1"), Change, now);
            assert_eq!((names(&mut queue, now).len(), queue.next_timer()), (1, None));
            queue.finish(key("1"), next, now);
            (queue.next_timer().unwrap() - now).as_secs()
        };
        let (fail, requeue) = (Next::BackOff, Next::After(Duration::from_secs(9)));
        assert_eq!([fail, fail, fail, fail, requeue, fail].map(pause_after), [1, 2, 4, 5, 9, 1]);
        assert!(queue.pop(now + Duration::from_millis(999)).is_none());
        assert!(queue.pop(now + Duration::from_secs(1)).is_some());
    }

    #[test]
    fn a_key_that_is_always_woken_does_not_starve_the_first_pass() {
        let (mut queue, now) = queue();
        queue.add(key("routine"), Routine, now);
        let turns_of_the_busy_key = std::iter::repeat_with(|| {
            queue.add(key("busy"), Change, now);
            let turn = queue.pop(now).unwrap();
            queue.finish(turn.key, Next::AwaitChange, now);
            turn.priority
        });
        assert_eq!(turns_of_the_busy_key.take(99).position(|priority| priority == Routine), Some(15));
    }

    #[test]
    fn a_parked_key_keeps_the_most_urgent_reason() {
        let (mut queue, now) = queue();
        ["1", "2"].into_iter().for_each(|name| queue.add(key(name), Routine, now));
        while let Some(turn) = queue.pop(now) {
            queue.park(turn);
        }
        queue.add(key("2"), Change, now);
        assert_eq!((queue.depth(), names(&mut queue, now).len()), (2, 0));
        queue.unpark("a", now);
        assert_eq!(names(&mut queue, now), ["2", "1"]);
    }
}
