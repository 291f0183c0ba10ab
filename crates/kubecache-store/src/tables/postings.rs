use std::{collections::BTreeMap, ops::Bound};

use smallvec::SmallVec;

use super::Slot;
use crate::{IndexKey, index::Searchable};

/// Sorted. Most keys have a few objects, which then need no allocation.
type Slots = SmallVec<[Slot; 4]>;

/// For each key, the objects that have it. A key goes with its last object.
#[derive(Clone, Default)]
pub(super) struct Postings(BTreeMap<Searchable, Slots>);

impl Postings {
    pub(super) fn add(&mut self, key: &str, slot: Slot) {
        self.add_all(key, &[slot]);
    }

    /// `added` must be sorted.
    pub(super) fn add_all(&mut self, key: &str, added: &[Slot]) {
        let Some(slots) = self.0.get_mut(key) else {
            self.0.insert(Searchable(IndexKey::from_text(key)), added.into());
            return;
        };
        for &slot in added {
            // A list fills slots in rising order.
            if slots.last() < Some(&slot) {
                slots.push(slot);
            } else if let Err(position) = slots.binary_search(&slot) {
                slots.insert(position, slot);
            }
        }
    }

    pub(super) fn remove(&mut self, key: &str, slot: Slot) {
        let Some(slots) = self.0.get_mut(key) else { return };
        if let Ok(position) = slots.binary_search(&slot) {
            slots.remove(position);
        }
        if slots.is_empty() {
            self.0.remove(key);
        } else if slots.len() < slots.capacity() / 4 {
            slots.shrink_to_fit();
        }
    }

    pub(super) fn shrink(&mut self) {
        // Built from sorted input, a B-tree's nodes are full.
        self.0 = std::mem::take(&mut self.0).into_iter().collect();
        self.0.values_mut().for_each(Slots::shrink_to_fit);
    }

    /// The stored copy of a key, so that holders can share one allocation.
    pub(super) fn shared_key(&self, key: &str) -> Option<&IndexKey> {
        self.0.get_key_value(key).map(|(key, _)| &key.0)
    }

    pub(super) fn exact(&self, key: &IndexKey) -> &[Slot] {
        self.0.get(key.text()).map_or(&[], |slots| slots)
    }

    pub(super) fn starting_with<'a>(
        &'a self,
        leading: &'a IndexKey,
    ) -> impl Iterator<Item = (&'a IndexKey, &'a [Slot])> {
        let from = self.0.range::<str, _>((Bound::Included(leading.text()), Bound::Unbounded));
        from.map(|(key, slots)| (&key.0, slots.as_slice()))
            .take_while(|(key, _)| key.text().starts_with(leading.text()))
    }
}
