//! A queue of events in revision order, in which changes to the same object can coalesce.

use std::hash::BuildHasher;

use kubecache_diagnostics::DropReason;
use kubecache_store::{
    Change, Object, Operation, Revision,
    internal::{MOST_FREED_IN_PLACE, SortedList, drop_elsewhere_if_large, in_place_of},
};

use super::Event;
use crate::{StateChange, drops::Drops};

/// What to do with a new change once the given number of events is queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WhenFull {
    Coalesce(usize),
    Drop(usize),
}

/// The queue is a persistent data structure. Subscribers that are stuck at the same revision share one, and
/// each copies only the part that it reads.
#[derive(Clone, Default)]
pub(super) struct Queue {
    /// Keyed by arrival number.
    events: SortedList<u64, (Revision, Event)>,
    arrivals: u64,
    hasher: foldhash::fast::RandomState,
    /// An index into `events`: the hash of each event's `Subject`, paired with its arrival number.
    by_subject: SortedList<(u64, u64)>,
    counts: Counts,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) changes: usize,
    pub(super) resyncs: usize,
    /// The events that count against the capacity. First lists and resyncs do not, because the size of the
    /// store already bounds them.
    pub(super) bounded: usize,
}

/// The object or partition that an event is about.
#[derive(Clone, Copy, PartialEq, Hash)]
enum Subject<'a> {
    Object(&'a str, &'a str),
    Partition(Option<&'a str>),
}

impl<'a> Subject<'a> {
    fn of_object(object: &'a Object) -> Self {
        Self::Object(object.namespace(), object.name())
    }

    fn of(event: &'a Event) -> Option<Self> {
        match event {
            Event::Change { change, .. } => Some(Self::of_object(change.object())),
            Event::State(state) => Some(Self::Partition(state.namespace())),
            Event::Missed(_) => None,
        }
    }
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub(super) fn counts(&self) -> Counts {
        self.counts
    }

    pub(super) fn first_revision(&self) -> Option<Revision> {
        self.events.get(0).map(|(_, (revision, _))| *revision)
    }

    pub(super) fn pop(&mut self) -> Option<Event> {
        self.remove(0)
    }

    /// `full` is the subscriber's policy if its queues are full, and `None` if there is room.
    pub(super) fn push(
        &mut self,
        revision: Revision,
        event: Event,
        full: Option<WhenFull>,
        drops: &mut Drops,
    ) {
        match (&event, full) {
            (Event::State(state), Some(_)) => {
                if let Some(earlier) = self.last_position_of(Subject::Partition(state.namespace())) {
                    self.remove(earlier);
                }
            }
            (Event::Change { change, .. }, Some(WhenFull::Drop(_))) if !is_exempt_from_capacity(change) => {
                drops.add(change, DropReason::Overflow);
                return self.count_missed(revision);
            }
            (Event::Change { change, .. }, Some(WhenFull::Coalesce(_))) if self.coalesce(change, drops) => {
                return;
            }
            _ => {}
        }
        self.append(revision, event);
    }

    /// Merges `later` into the last queued change to the same object. Returns `false` if `later` still has to
    /// be appended.
    fn coalesce(&mut self, later: &Change, drops: &mut Drops) -> bool {
        let Some(position) = self.last_position_of(Subject::of_object(later.object())) else { return false };
        let Some(earlier) = self.change_at(position).cloned() else { return false };
        if earlier.operation() == Operation::Delete {
            return false;
        }
        if later.is_resync() {
            return true;
        }
        if earlier.is_resync() {
            self.remove(position);
            return false;
        }
        match (coalesced(&earlier, later, drops), self.events.get_mut(position)) {
            (Some(change), Some((_, event))) => *event = Event::Change { change, is_one_write: false },
            _ => drop(self.remove(position)),
        }
        true
    }

    /// Removes the first queued change to the same object and merges it into `earlier`, which precedes the
    /// whole queue. Returns `None` if the two cancel out.
    pub(super) fn coalesce_into(&mut self, earlier: Change, drops: &mut Drops) -> Option<Change> {
        let Some(position) = self.positions_of(Subject::of_object(earlier.object())).next() else {
            return Some(earlier);
        };
        match self.remove(position) {
            Some(Event::Change { change: later, .. }) if !later.is_resync() => {
                coalesced(&earlier, &later, drops)
            }
            _ => Some(earlier),
        }
    }

    pub(super) fn has_change_to(&self, object: &Object) -> bool {
        self.positions_of(Subject::of_object(object)).next().is_some()
    }

    pub(super) fn has_later_state(&self, state: &StateChange) -> bool {
        self.positions_of(Subject::Partition(state.namespace())).next().is_some()
    }

    fn count_missed(&mut self, revision: Revision) {
        // Look past trailing states for a `Missed` to increment. In a full queue, a new state replaces the
        // old one and moves to the end, so appending a `Missed` after each would grow the queue without
        // bound.
        let is_state = |position| matches!(self.events.get(position), Some((_, (_, Event::State(_)))));
        let last = (0..self.events.len()).rev().find(|&position| !is_state(position));
        match last.and_then(|position| self.events.get_mut(position)) {
            Some((_, Event::Missed(count))) => *count += 1,
            _ => self.append(revision, Event::Missed(1)),
        }
    }

    fn change_at(&self, position: usize) -> Option<&Change> {
        match self.events.get(position)? {
            (_, (_, Event::Change { change, .. })) => Some(change),
            _ => None,
        }
    }

    /// The positions of the events about `subject`, earliest first.
    fn positions_of(&self, subject: Subject<'_>) -> impl DoubleEndedIterator<Item = usize> {
        let hash = self.hasher.hash_one(subject);
        let first = self.by_subject.partition_point(|key| key.0 < hash);
        let candidates = first..self.by_subject.partition_point(|key| key.0 <= hash);
        candidates.filter_map(move |candidate| {
            let &((_, arrival), ()) = self.by_subject.get(candidate)?;
            let position = self.events.partition_point(|&other| other < arrival);
            let (_, (_, event)) = self.events.get(position)?;
            (Subject::of(event) == Some(subject)).then_some(position)
        })
    }

    fn last_position_of(&self, subject: Subject<'_>) -> Option<usize> {
        self.positions_of(subject).next_back()
    }

    fn append(&mut self, revision: Revision, event: Event) {
        self.arrivals += 1;
        if let Some(subject) = Subject::of(&event) {
            let key = (self.hasher.hash_one(subject), self.arrivals);
            self.by_subject.insert(self.by_subject.partition_point(|other| *other < key), key, ());
        }
        self.counts.update(&event, |count| count + 1);
        self.events.insert(self.events.len(), self.arrivals, (revision, event));
    }

    fn remove(&mut self, position: usize) -> Option<Event> {
        let (arrival, (_, event)) = self.events.remove(position)?;
        if let Some(subject) = Subject::of(&event) {
            let key = (self.hasher.hash_one(subject), arrival);
            self.by_subject.remove(self.by_subject.partition_point(|other| *other < key));
        }
        self.counts.update(&event, |count| count - 1);
        Some(event)
    }
}

impl Counts {
    fn update(&mut self, event: &Event, step: fn(usize) -> usize) {
        let change = if let Event::Change { change, .. } = event { Some(change) } else { None };
        for (count, applies) in [
            (&mut self.changes, change.is_some()),
            (&mut self.resyncs, change.is_some_and(Change::is_resync)),
            (&mut self.bounded, !change.is_some_and(is_exempt_from_capacity)),
        ] {
            if applies {
                *count = step(*count);
            }
        }
    }
}

fn is_exempt_from_capacity(change: &Change) -> bool {
    change.is_initial() || change.is_resync()
}

/// Combines two changes into one, which keeps the earlier one's place in the order. Returns `None` if they
/// cancel out, as an add and a delete do.
fn coalesced(earlier: &Change, later: &Change, drops: &mut Drops) -> Option<Change> {
    drops.add(earlier, DropReason::Coalesced);
    let latest = later.object().clone();
    let change = match (earlier.previous().cloned(), later.reason()) {
        (None, None) => Change::add(latest, earlier.is_initial()),
        (Some(known), None) => Change::update(known, latest),
        (Some(known), Some(reason)) => Change::delete(known, latest, reason),
        (None, Some(_)) => {
            drops.add(later, DropReason::Coalesced);
            return None;
        }
    };
    Some(in_place_of(earlier, change))
}

impl Drop for Queue {
    fn drop(&mut self) {
        drop_elsewhere_if_large(self.events.unshared(MOST_FREED_IN_PLACE + 1), || std::mem::take(self));
    }
}
