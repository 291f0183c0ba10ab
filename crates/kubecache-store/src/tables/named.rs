//! The user's indexes. Their keys come from the user's code, and they may be added when the tables already
//! hold objects.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Objects, Postings, Tables};
use crate::{
    Index, IndexKey, Object,
    persistent::{Slot, SlotMap},
};

/// The result of computing one object's keys for one index.
#[derive(Clone, PartialEq)]
pub(crate) enum Indexed {
    Keys(SmallVec<[IndexKey; 1]>),
    Failed,
}

impl Indexed {
    /// Runs the user's code, so no lock may be held.
    pub(crate) fn of(index: &Index, object: &Object) -> Self {
        index.keys(object).map_or(Self::Failed, |keys| Self::Keys(keys.into_iter().collect()))
    }

    /// [`of`](Self::of) for each index.
    pub(crate) fn of_each(indexes: &[Index], object: &Object) -> Vec<Option<Self>> {
        indexes.iter().map(|index| Some(Self::of(index, object))).collect()
    }
}

#[derive(Clone, Default)]
pub(super) struct NamedIndex {
    pub(super) postings: Postings,
    /// Each object's keys, kept so that removing the object need not run the user's code again. An object
    /// that is missing here is *pending*: it was stored before the index was added, and has not been indexed
    /// yet.
    by_slot: SlotMap<Indexed>,
    pub(super) failed: SlotMap<()>,
}

impl NamedIndex {
    pub(super) fn keys(&self, slot: Slot) -> &[IndexKey] {
        match self.by_slot.get(slot) {
            Some(Indexed::Keys(keys)) => keys,
            _ => &[],
        }
    }

    fn set(&mut self, slot: Slot, next: Option<Indexed>, objects: &Objects) {
        if self.by_slot.get(slot) == next.as_ref() {
            return;
        }
        match self.by_slot.remove(slot) {
            Some(Indexed::Keys(keys)) => {
                keys.iter().for_each(|key| self.postings.remove(key.text(), objects.seek(slot)))
            }
            Some(Indexed::Failed) => _ = self.failed.remove(slot),
            None => {}
        }
        let Some(mut next) = next else { return };
        match &mut next {
            Indexed::Keys(keys) => {
                for key in keys {
                    self.postings.insert(key.text(), objects.seek(slot));
                    // All objects with this key share one allocation for it.
                    if let Some((stored, _)) = self.postings.get(key) {
                        *key = stored.clone();
                    }
                }
            }
            Indexed::Failed => _ = self.failed.insert(slot, ()),
        }
        self.by_slot.insert(slot, next);
    }
}

impl Tables {
    /// Returns an object's keys in each of the user's indexes, with `None` where it is pending.
    pub(crate) fn keys(&self, slot: Slot) -> Vec<Option<Indexed>> {
        self.named.iter().map(|index| index.by_slot.get(slot).cloned()).collect()
    }

    pub(super) fn set_keys(&mut self, slot: Slot, keys: Vec<Option<Indexed>>) {
        let mut keys = keys.into_iter();
        for index in &mut self.named {
            index.set(slot, keys.next().flatten(), &self.objects);
        }
    }

    /// Sets the index definitions. In an index that is new, every object starts out pending.
    pub(crate) fn declare(&mut self, definitions: Arc<[Index]>) {
        let kept = self.definitions.iter().zip(&*definitions).take_while(|(old, new)| old == new).count();
        self.named.truncate(kept);
        self.named.resize_with(definitions.len(), NamedIndex::default);
        self.definitions = definitions;
    }

    /// Whether some objects are pending in the index at this position.
    pub(crate) fn is_building(&self, position: usize) -> bool {
        self.named[position].by_slot.len() < self.len()
    }

    /// The position of the first index that is building.
    pub(crate) fn first_building(&self) -> Option<usize> {
        (0..self.named.len()).find(|&position| self.is_building(position))
    }

    /// The objects from slot `first` on that are pending in the index at this position.
    pub(crate) fn pending(&self, position: usize, first: Slot) -> impl Iterator<Item = (Slot, &Object)> {
        let done = &self.named[position].by_slot;
        self.objects.iter_from(first).filter(|(slot, _)| done.get(*slot).is_none())
    }

    /// Computes the keys of all pending objects. This runs the user's code, so use it only on tables that are
    /// not in a store yet, where no lock is held.
    pub(crate) fn fill_indexes(&mut self) {
        while let Some(position) = self.first_building() {
            let pending = self.pending(position, 0).map(|(slot, _)| slot).collect::<Vec<_>>();
            for slot in pending {
                let keys = Indexed::of(&self.definitions[position], self.objects.at(slot));
                self.named[position].set(slot, Some(keys), &self.objects);
            }
        }
    }

    /// Stores the keys of a pending object, unless the object has been replaced since they were computed.
    pub(crate) fn resolve(&mut self, position: usize, slot: Slot, object: &Object, keys: Indexed) {
        if self.objects.get(slot).is_some_and(|current| current.is_same(object)) {
            self.named[position].set(slot, Some(keys), &self.objects);
        }
    }
}
