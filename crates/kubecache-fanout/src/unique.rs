//! Remembers which objects a unique subscription has delivered.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::{BuildHasher, RandomState},
};

use kubecache_store::{
    Change, Object, Operation,
    internal::{drop_elsewhere_if_large, in_place_of},
};

use crate::filters::DequeueFilter;

/// A watch reports an object that leaves its selector as deleted, and the object may come back. So the uids
/// of this many deleted objects are remembered.
const DEPARTED_KEPT: usize = 1 << 16;

/// A 128-bit keyed hash of a uid. It needs no allocation, and a collision is as unlikely as two equal uids.
type Fingerprint = [u64; 2];

#[derive(Default)]
pub(crate) struct Seen {
    hasher: RandomState,
    /// A B-tree, because a hash table that grows rehashes everything at once.
    uids: BTreeMap<Fingerprint, Presence>,
    departed: VecDeque<(Fingerprint, u64)>,
    departures: u64,
    rescans: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    /// The object exists. Holds the value of `rescans` when it was last seen.
    Present(u64),
    /// The object was deleted. Holds the value of `departures` at the time.
    Departed(u64),
}

impl Seen {
    /// Returns an add if this is the first time that the changed object matches, and otherwise `None`.
    pub(crate) fn first_sight(&mut self, change: &Change, filter: &DequeueFilter) -> Option<Change> {
        let object = change.object();
        let uid = self.fingerprint(object);
        let is_new = !self.uids.contains_key(&uid);
        if is_new && !filter.matches(object) {
            return None;
        }
        self.uids.insert(uid, Presence::Present(self.rescans));
        if change.operation() == Operation::Delete {
            self.depart(uid);
        }
        is_new.then(|| in_place_of(change, Change::add(object.clone(), change.is_initial())))
    }

    /// Call this before passing every current object to `first_sight`.
    pub(crate) fn begin_rescan(&mut self) {
        self.rescans += 1;
    }

    /// Marks the objects that the rescan did not find as departed, since their deletes were missed.
    pub(crate) fn end_rescan(&mut self) {
        let is_absent = |presence: &Presence| matches!(presence, Presence::Present(at) if *at < self.rescans);
        let absent: Vec<_> =
            self.uids.iter().filter(|(_, seen)| is_absent(seen)).map(|(uid, _)| *uid).collect();
        for uid in absent {
            self.depart(uid);
        }
    }

    fn fingerprint(&self, object: &Object) -> Fingerprint {
        // Some aggregated APIs give their objects no uid.
        let name = object.uid().is_empty().then(|| (object.entry(), object.namespace(), object.name()));
        [0_u8, 1].map(|half| self.hasher.hash_one((half, object.uid(), name)))
    }

    fn depart(&mut self, uid: Fingerprint) {
        self.departures += 1;
        self.uids.insert(uid, Presence::Departed(self.departures));
        self.departed.push_back((uid, self.departures));
        if self.departed.len() > DEPARTED_KEPT
            && let Some((oldest, departure)) = self.departed.pop_front()
            && self.uids.get(&oldest) == Some(&Presence::Departed(departure))
        {
            self.uids.remove(&oldest);
        }
    }
}

impl Drop for Seen {
    fn drop(&mut self) {
        drop_elsewhere_if_large(self.uids.len(), || std::mem::take(self));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_departures_are_remembered() {
        let mut seen = Seen::default();
        seen.uids.insert([1, 0], Presence::Present(0));
        (0..2 * DEPARTED_KEPT).for_each(|number| seen.depart([0, number as u64]));
        assert_eq!(seen.uids.len(), DEPARTED_KEPT + 1);
        assert!(seen.uids.contains_key(&[1, 0]) && !seen.uids.contains_key(&[0, 0]));
    }
}
