use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::{Postings, Slot};
use crate::{Index, IndexKey, Object};

/// What a named index knows of one object.
#[derive(Clone, PartialEq)]
pub(crate) enum Indexed {
    Keys(SmallVec<[IndexKey; 1]>),
    /// The index is newer than the object, and has not come to it yet.
    Pending,
    Failed,
}

impl Default for Indexed {
    fn default() -> Self {
        Self::Keys(SmallVec::new())
    }
}

impl Indexed {
    /// Runs the user's code, so no lock may be held.
    pub(crate) fn of(index: &Index, object: &Object) -> Self {
        index.keys(object).map_or(Self::Failed, |keys| Self::Keys(keys.into_iter().collect()))
    }
}

#[derive(Clone, Default)]
pub(super) struct NamedIndex {
    pub(super) postings: Postings,
    /// Kept so that removing an object need not run the user's code again.
    by_slot: Vec<Indexed>,
    pending: BTreeSet<Slot>,
    pub(super) failed: BTreeSet<Slot>,
}

impl NamedIndex {
    pub(super) fn keys(&self, slot: Slot) -> &Indexed {
        &self.by_slot[slot as usize]
    }

    pub(super) fn pending(&self) -> impl Iterator<Item = Slot> {
        self.pending.iter().copied()
    }

    pub(super) fn set(&mut self, slot: Slot, mut next: Indexed) {
        if self.by_slot.len() <= slot as usize {
            self.by_slot.resize(slot as usize + 1, Indexed::default());
        }
        match &self.by_slot[slot as usize] {
            same if *same == next => return,
            Indexed::Keys(keys) => keys.iter().for_each(|key| self.postings.remove(key.text(), slot)),
            Indexed::Pending => drop(self.pending.remove(&slot)),
            Indexed::Failed => drop(self.failed.remove(&slot)),
        }
        match &mut next {
            Indexed::Keys(keys) => {
                for key in keys {
                    self.postings.add(key.text(), slot);
                    *key = self.postings.shared_key(key.text()).unwrap_or(key).clone();
                }
            }
            Indexed::Pending => drop(self.pending.insert(slot)),
            Indexed::Failed => drop(self.failed.insert(slot)),
        }
        self.by_slot[slot as usize] = next;
    }
}
