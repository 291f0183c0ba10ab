//! The limiter's bookkeeping, with no waiting and no clock.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Urgency;

/// Identifies one lister.
pub(super) type LaneId = u64;

/// The queue of lists. It holds a `W`, such as a channel's sender, for each one that is waiting.
#[derive(Debug)]
pub(super) struct Queue<W> {
    cap: usize,
    counted: usize,
    /// The part of `counted` that belongs to lanes that also have a silent list.
    counted_beside_silent: usize,
    /// Only those that have a list waiting or running.
    lanes: HashMap<LaneId, Lane<W>>,
    /// The first waiting list of each lane that has not used up its share of the cap.
    heads: BTreeSet<Head>,
    /// The counter from which both lane ids and arrival numbers are taken.
    issued: u64,
}

#[derive(Debug)]
struct Lane<W> {
    rank: u8,
    counted: usize,
    silent: usize,
    /// Sorted by urgency, and then by arrival.
    waiting: BTreeMap<(Urgency, u64), W>,
}

/// The first waiting list of a lane. The derived `Ord` decides which goes next, so the order of the fields
/// matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    urgency: Urgency,
    /// Such lanes go later, because if one list of a kind hangs, the next is likely to hang too.
    has_silent_lists: bool,
    rank: u8,
    arrival: u64,
    lane: LaneId,
}

impl<W> Queue<W> {
    pub(super) fn new(cap: usize) -> Self {
        Self {
            cap,
            counted: 0,
            counted_beside_silent: 0,
            lanes: HashMap::new(),
            heads: BTreeSet::new(),
            issued: 0,
        }
    }

    pub(super) fn new_lane(&mut self) -> LaneId {
        self.next_number()
    }

    pub(super) fn push(&mut self, lane: LaneId, urgency: Urgency, rank: u8, waiter: W) {
        let arrival = self.next_number();
        self.edit(lane, |lane| {
            lane.rank = rank;
            lane.waiting.insert((urgency, arrival), waiter);
        });
    }

    /// Counts the next list as running, if there is room for it.
    pub(super) fn admit_next(&mut self) -> Option<(LaneId, W)> {
        // Lanes with silent lists share half of the cap. Otherwise kinds that hang would take every slot
        // again as it falls silent, and starve all less urgent lists.
        let has_room = |head: &&Head| !head.has_silent_lists || self.counted_beside_silent < self.share();
        let id = self.heads.iter().find(has_room).filter(|_| self.counted < self.cap)?.lane;
        self.edit(id, |lane| {
            let (_, waiter) = lane.waiting.pop_first()?;
            lane.counted += 1;
            Some((id, waiter))
        })
    }

    pub(super) fn mark_silent(&mut self, lane: LaneId) {
        self.edit(lane, |lane| (lane.counted, lane.silent) = (lane.counted - 1, lane.silent + 1));
    }

    pub(super) fn end_counted(&mut self, lane: LaneId) {
        self.edit(lane, |lane| lane.counted -= 1);
    }

    pub(super) fn end_silent(&mut self, lane: LaneId) {
        self.edit(lane, |lane| lane.silent -= 1);
    }

    fn share(&self) -> usize {
        (self.cap / 2).max(1)
    }

    fn next_number(&mut self) -> u64 {
        self.issued += 1;
        self.issued
    }

    /// Runs `edit` on a lane, and updates the totals and `heads` to match.
    fn edit<T>(&mut self, id: LaneId, edit: impl FnOnce(&mut Lane<W>) -> T) -> T {
        let share = self.share();
        let idle = || Lane { rank: 0, counted: 0, silent: 0, waiting: BTreeMap::new() };
        let lane = self.lanes.entry(id).or_insert_with(idle);
        if let Some(head) = lane.head(id, share) {
            self.heads.remove(&head);
        }
        self.counted -= lane.counted;
        self.counted_beside_silent -= lane.counted_beside_silent();
        let result = edit(lane);
        self.counted_beside_silent += lane.counted_beside_silent();
        self.counted += lane.counted;
        self.heads.extend(lane.head(id, share));
        if lane.counted == 0 && lane.silent == 0 && lane.waiting.is_empty() {
            self.lanes.remove(&id);
        }
        result
    }
}

impl<W> Lane<W> {
    fn counted_beside_silent(&self) -> usize {
        if self.silent > 0 { self.counted } else { 0 }
    }

    fn head(&self, id: LaneId, share: usize) -> Option<Head> {
        let &(urgency, arrival) = self.waiting.keys().next().filter(|_| self.counted < share)?;
        Some(Head { urgency, has_silent_lists: self.silent > 0, rank: self.rank, arrival, lane: id })
    }
}
