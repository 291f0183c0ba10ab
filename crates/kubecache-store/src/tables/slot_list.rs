//! Lists of slots, sorted by the namespaces and names of the objects in them.

use std::ops::Range;

use fixedbitset::FixedBitSet;

use crate::{
    Object,
    persistent::{self, Slot, SlotMap, SortedList},
};

/// The objects by slot.
pub(super) type Objects = SlotMap<Object>;

impl Objects {
    #[inline]
    pub(super) fn at(&self, slot: Slot) -> &Object {
        self.get(slot).expect("the indexes refer only to occupied slots")
    }

    pub(super) fn seek(&self, slot: Slot) -> Sought<'_> {
        Sought { slot, objects: self, rank: None }
    }

    pub(super) fn replace(&mut self, slot: Slot, object: Object) -> Object {
        self.insert(slot, object).expect("the indexes refer only to occupied slots")
    }
}

/// An object to search for in a list. Its slot must be occupied in `objects`.
#[derive(Clone, Copy)]
pub(super) struct Sought<'a> {
    pub(super) slot: Slot,
    pub(super) objects: &'a Objects,
    /// Its position among all objects in sorted order, if that is known. It speeds up the search.
    pub(super) rank: Option<usize>,
}

/// This many slots fit next to the enum's tag, in the space that the tree's pointer needs anyway.
const MOST_INLINE: usize = 3;

#[derive(Clone)]
pub(super) enum SlotList {
    /// Most keys of an index have only one object, and this stores such a list without an allocation.
    Inline {
        len: u8,
        slots: [Slot; MOST_INLINE],
    },
    Tree(SortedList<Slot>),
}

impl Default for SlotList {
    fn default() -> Self {
        Self::Inline { len: 0, slots: [0; MOST_INLINE] }
    }
}

impl SlotList {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Inline { len, .. } => usize::from(*len),
            Self::Tree(slots) => slots.len(),
        }
    }

    pub(super) fn get(&self, position: usize) -> Option<Slot> {
        match self {
            Self::Inline { slots, .. } => slots[..self.len()].get(position).copied(),
            Self::Tree(slots) => slots.get(position).map(|item| item.0),
        }
    }

    pub(super) fn last(&self) -> Option<Slot> {
        self.get(self.len().checked_sub(1)?)
    }

    pub(super) fn range(&self, positions: Range<usize>) -> Slots<'_> {
        match self {
            Self::Inline { slots, .. } => Slots::Inline(slots[positions].iter()),
            Self::Tree(slots) => Slots::Tree(slots.iter_from(positions.start).take(positions.len())),
        }
    }

    pub(super) fn add_to(&self, set: &mut FixedBitSet) {
        match self {
            Self::Inline { .. } => set.extend(self.range(0..self.len()).map(|slot| slot as usize)),
            Self::Tree(slots) => slots.leaves().flatten().for_each(|item| set.insert(item.0 as usize)),
        }
    }

    fn partition_point(&self, mut is_before: impl FnMut(Slot) -> bool) -> usize {
        match self {
            Self::Inline { slots, .. } => slots[..self.len()].partition_point(|&slot| is_before(slot)),
            Self::Tree(slots) => slots.partition_point(|&slot| is_before(slot)),
        }
    }

    /// Returns `Ok` with the object's position, or `Err` with the position at which to insert it.
    fn search(&self, sought: Sought<'_>) -> Result<usize, usize> {
        /// If the list lacks at most this many of all objects, a binary search around the object's rank is
        /// faster than one from the tree's root.
        const NARROW: usize = 256;
        let Sought { slot, objects, rank } = sought;
        let key = objects.at(slot).sort_key();
        let is_before = |other| other != slot && objects.at(other).sort_key() < key;
        let missing = objects.len() - self.len();
        let position = match rank.filter(|_| missing <= NARROW) {
            // In a list of nearly all objects, such as that of a common label, an object's position is close
            // to its rank. Searching only there saves comparing names, each of which is a CPU cache miss.
            Some(rank) => {
                let (mut start, mut end) = (rank.saturating_sub(missing), rank.min(self.len()));
                while start < end {
                    let middle = start.midpoint(end);
                    if self.get(middle).is_some_and(is_before) { start = middle + 1 } else { end = middle }
                }
                start
            }
            // Lists arrive sorted, so most objects belong at the end.
            None if self.last().is_none_or(is_before) => self.len(),
            None => self.partition_point(is_before),
        };
        if self.get(position) == Some(slot) { Ok(position) } else { Err(position) }
    }

    /// Inserts the object unless it is already in the list, and returns its position.
    pub(super) fn insert(&mut self, sought: Sought<'_>) -> usize {
        self.search(sought).unwrap_or_else(|position| {
            self.insert_at(position, sought.slot);
            position
        })
    }

    /// Adds slots whose objects sort after all others, in the order given.
    pub(super) fn append(&mut self, added: &[Slot]) {
        if self.len() + added.len() > MOST_INLINE {
            return self.as_tree().extend(added.iter().map(|&slot| (slot, ())));
        }
        for &slot in added {
            self.insert_at(self.len(), slot);
        }
    }

    fn insert_at(&mut self, position: usize, slot: Slot) {
        match self {
            Self::Inline { len, slots } if usize::from(*len) < MOST_INLINE => {
                slots.copy_within(position..usize::from(*len), position + 1);
                slots[position] = slot;
                *len += 1;
            }
            _ => self.as_tree().insert(position, slot, ()),
        }
    }

    fn as_tree(&mut self) -> &mut SortedList<Slot> {
        if let Self::Inline { .. } = self {
            let mut tree = SortedList::default();
            tree.extend(self.range(0..self.len()).map(|slot| (slot, ())));
            *self = Self::Tree(tree);
        }
        match self {
            Self::Tree(tree) => tree,
            Self::Inline { .. } => unreachable!("it has just been made a tree"),
        }
    }

    /// Removes the object and returns the position that it had, or `None` if it was not in the list.
    pub(super) fn remove(&mut self, sought: Sought<'_>) -> Option<usize> {
        let position = self.search(sought).ok()?;
        match self {
            Self::Inline { len, slots } => {
                slots.copy_within(position + 1.., position);
                *len -= 1;
            }
            Self::Tree(slots) => _ = slots.remove(position),
        }
        Some(position)
    }
}

/// Some consecutive slots of a [`SlotList`].
pub(super) enum Slots<'a> {
    Inline(std::slice::Iter<'a, Slot>),
    Tree(std::iter::Take<persistent::Iter<'a, Slot>>),
}

impl Iterator for Slots<'_> {
    type Item = Slot;

    #[inline]
    fn next(&mut self) -> Option<Slot> {
        match self {
            Self::Inline(slots) => slots.next().copied(),
            Self::Tree(slots) => slots.next().map(|item| item.0),
        }
    }
}

/// A contiguous range of objects, in the order of namespace and name.
#[derive(Clone, Copy)]
pub(super) struct Window<'a> {
    /// `None` for all namespaces.
    pub(super) namespace: Option<&'a str>,
    /// The namespace and name that it starts after.
    pub(super) after: Option<(&'a str, &'a str)>,
}

impl Window<'_> {
    /// Returns the positions of `list` that are inside this window.
    pub(super) fn range_in(self, list: &SlotList, objects: &Objects) -> Range<usize> {
        let is_before_start = |slot| {
            let key = objects.at(slot).sort_key();
            self.namespace.is_some_and(|namespace| key.0 < namespace)
                || self.after.is_some_and(|after| key <= after)
        };
        let start = match (self.namespace, self.after) {
            (None, None) => 0,
            _ => list.partition_point(is_before_start),
        };
        let end = match self.namespace {
            Some(namespace) => list.partition_point(|slot| objects.at(slot).namespace() <= namespace),
            None => list.len(),
        };
        start.min(end)..end
    }
}
