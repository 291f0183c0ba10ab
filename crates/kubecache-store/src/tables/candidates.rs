//! The objects that one condition allows, read from the indexes in the order of their names.

use std::{borrow::Cow, cmp::Reverse, collections::BinaryHeap, ops::Range};

use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

use super::{
    Objects, SlotList, Tables,
    slot_list::{Slots, Window},
};
use crate::persistent::Slot;

pub(super) enum Candidates<'a> {
    One(Cow<'a, SlotList>),
    /// Those in any of these lists.
    AnyOf {
        lists: SmallVec<[&'a SlotList; 2]>,
        are_disjoint: bool,
    },
    /// Every object but these.
    AllBut(&'a SlotList),
}

impl<'a> Candidates<'a> {
    pub(super) fn any_of(lists: impl Iterator<Item = &'a SlotList>, are_disjoint: bool) -> Self {
        let lists: SmallVec<_> = lists.collect();
        match lists[..] {
            [only] => Self::One(Cow::Borrowed(only)),
            _ => Self::AnyOf { lists, are_disjoint },
        }
    }

    /// An upper bound on the number of candidates, in all namespaces.
    pub(super) fn size(&self, tables: &Tables) -> usize {
        match self {
            Self::One(list) => list.len(),
            Self::AnyOf { lists, .. } => lists.iter().map(|list| list.len()).sum(),
            Self::AllBut(list) => tables.len() - list.len(),
        }
    }

    /// How many steps [`to_set`](Self::to_set) takes.
    pub(super) fn cost_of_set(&self, tables: &Tables) -> usize {
        let listed = if let Self::AllBut(list) = self { list.len() } else { self.size(tables) };
        listed + tables.objects.capacity() as usize / 256
    }

    /// Returns the candidates as a set with one bit per slot. The bits of vacant slots are meaningless.
    pub(super) fn to_set(&self, tables: &Tables) -> FixedBitSet {
        let mut set = FixedBitSet::with_capacity(tables.objects.capacity() as usize);
        match self {
            Self::One(list) => list.add_to(&mut set),
            Self::AnyOf { lists, .. } => lists.iter().for_each(|list| list.add_to(&mut set)),
            Self::AllBut(list) => {
                list.add_to(&mut set);
                set.toggle_range(..);
            }
        }
        set
    }

    /// Counts the candidates in `window`, or returns `None` if that would require visiting them.
    pub(super) fn count(&self, tables: &Tables, window: Window<'_>) -> Option<usize> {
        let count = |list: &SlotList| window.range_in(list, &tables.objects).len();
        match self {
            Self::One(list) => Some(count(list)),
            Self::AnyOf { lists, are_disjoint: true } => Some(lists.iter().map(|list| count(list)).sum()),
            Self::AnyOf { .. } => None,
            Self::AllBut(list) => Some(count(&tables.order) - count(list)),
        }
    }

    pub(super) fn iter<'s>(&'s self, tables: &'s Tables, window: Window<'_>) -> CandidateIter<'s> {
        let objects = &tables.objects;
        let inside = |list: &'s SlotList| list.range(window.range_in(list, objects));
        match self {
            Self::One(list) => CandidateIter::One(inside(list)),
            Self::AnyOf { lists, .. } => {
                CandidateIter::Merged(Merged::new(lists.iter().map(|list| inside(list)), objects))
            }
            Self::AllBut(list) => CandidateIter::Complement(Complement::new(
                Stretch::new(&tables.order, window.range_in(&tables.order, objects)),
                Stretch::new(list, window.range_in(list, objects)),
            )),
        }
    }
}

pub(super) enum CandidateIter<'a> {
    One(Slots<'a>),
    Merged(Merged<'a>),
    Complement(Complement<'a>),
}

impl Iterator for CandidateIter<'_> {
    type Item = Slot;

    #[inline]
    fn next(&mut self) -> Option<Slot> {
        match self {
            Self::One(slots) => slots.next(),
            Self::Merged(slots) => slots.next(),
            Self::Complement(slots) => slots.next(),
        }
    }
}

/// A heap entry for one list: the namespace and name of its next object, that object's slot, and the list's
/// index in `lists`.
type Head<'a> = Reverse<((&'a str, &'a str), Slot, usize)>;

/// Merges several sorted lists into one, without duplicates.
pub(super) struct Merged<'a> {
    objects: &'a Objects,
    lists: Vec<Slots<'a>>,
    heads: BinaryHeap<Head<'a>>,
    last: Option<Slot>,
}

impl<'a> Merged<'a> {
    fn new(lists: impl Iterator<Item = Slots<'a>>, objects: &'a Objects) -> Self {
        let mut merged = Self { objects, lists: lists.collect(), heads: BinaryHeap::new(), last: None };
        (0..merged.lists.len()).for_each(|list| merged.advance(list));
        merged
    }

    fn advance(&mut self, list: usize) {
        if let Some(slot) = self.lists[list].next() {
            self.heads.push(Reverse((self.objects.at(slot).sort_key(), slot, list)));
        }
    }

    fn next(&mut self) -> Option<Slot> {
        loop {
            let Reverse((_, slot, list)) = self.heads.pop()?;
            self.advance(list);
            if self.last.replace(slot) != Some(slot) {
                return Some(slot);
            }
        }
    }
}

/// The part of a list that is still to be read.
struct Stretch<'a> {
    list: &'a SlotList,
    positions: Range<usize>,
    slots: std::iter::Peekable<Slots<'a>>,
}

impl<'a> Stretch<'a> {
    fn new(list: &'a SlotList, positions: Range<usize>) -> Self {
        Self { list, slots: list.range(positions.clone()).peekable(), positions }
    }

    fn next(&mut self) -> Option<Slot> {
        self.positions.next();
        self.slots.next()
    }

    fn ahead(&self, distance: usize) -> Option<Slot> {
        self.list.get(self.positions.start + distance)
    }

    fn skip(&mut self, distance: usize) {
        *self = Self::new(self.list, self.positions.start + distance..self.positions.end);
    }
}

/// The slots of `all` that are not in `excluded`, which is a subset in the same order.
pub(super) struct Complement<'a> {
    all: Stretch<'a>,
    excluded: Stretch<'a>,
}

impl<'a> Complement<'a> {
    /// After this many excluded slots in a row, a binary search is faster than stepping through them.
    const LONGEST_WALK: usize = 64;

    fn new(all: Stretch<'a>, excluded: Stretch<'a>) -> Self {
        Self { all, excluded }
    }

    fn next(&mut self) -> Option<Slot> {
        for _ in 0..Self::LONGEST_WALK {
            let slot = self.all.next()?;
            if self.excluded.slots.peek() != Some(&slot) {
                return Some(slot);
            }
            self.excluded.next();
        }
        // `excluded` is a subset in the same order, so if both lists have the same slot at some distance
        // ahead, they are equal all the way there.
        let (mut agreeing, mut end) = (0, self.excluded.positions.len());
        while agreeing < end {
            let middle = agreeing.midpoint(end);
            if self.all.ahead(middle) == self.excluded.ahead(middle) {
                agreeing = middle + 1;
            } else {
                end = middle;
            }
        }
        self.all.skip(agreeing);
        self.excluded.skip(agreeing);
        self.all.next()
    }
}
