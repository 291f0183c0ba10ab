//! One index: for each key, the objects that have it.

use std::ops::Range;

use super::{SlotList, Sought};
use crate::{
    IndexKey,
    persistent::{Slot, SortedList},
};

/// Methods take a key as its [text](IndexKey::text), so that callers need not allocate. A key is removed
/// together with its last object.
#[derive(Clone, Default)]
pub(super) struct Postings(SortedList<IndexKey, SlotList>);

impl Postings {
    /// Returns `Ok` with the position of `key`, or `Err` with the position at which to insert it.
    fn search(&self, key: &str) -> Result<usize, usize> {
        let position = self.0.partition_point(|other| other.text() < key);
        if self.0.get(position).is_some_and(|(found, _)| found.text() == key) {
            Ok(position)
        } else {
            Err(position)
        }
    }

    fn edit(&mut self, key: &str, edit: impl FnOnce(&mut SlotList)) {
        match self.search(key) {
            Ok(position) => {
                let Some(slots) = self.0.get_mut(position) else { return };
                edit(slots);
                if slots.len() == 0 {
                    self.0.remove(position);
                }
            }
            Err(position) => {
                let mut slots = SlotList::default();
                edit(&mut slots);
                if slots.len() > 0 {
                    self.0.insert(position, IndexKey::from_text(key), slots);
                }
            }
        }
    }

    pub(super) fn insert(&mut self, key: &str, sought: Sought<'_>) {
        self.edit(key, |slots| _ = slots.insert(sought));
    }

    /// Adds slots whose objects sort after all others.
    pub(super) fn append(&mut self, key: &str, added: &[Slot]) {
        self.edit(key, |slots| slots.append(added));
    }

    pub(super) fn remove(&mut self, key: &str, sought: Sought<'_>) {
        self.edit(key, |slots| _ = slots.remove(sought));
    }

    /// The stored copy of a key, and its objects.
    pub(super) fn get(&self, key: &IndexKey) -> Option<&(IndexKey, SlotList)> {
        self.0.get(self.search(key.text()).ok()?)
    }

    /// The positions of the keys that start with these components.
    pub(super) fn starting_with(&self, leading: &IndexKey) -> Range<usize> {
        let leading = leading.text();
        let start = self.0.partition_point(|key| key.text() < leading);
        start..self.0.partition_point(|key| key.text() < leading || key.text().starts_with(leading))
    }

    pub(super) fn range(&self, positions: Range<usize>) -> impl Iterator<Item = &(IndexKey, SlotList)> {
        self.0.iter_from(positions.start).take(positions.len())
    }

    /// The keys whose text is not less than `first`, each with its objects.
    pub(super) fn entries_from<'a>(
        &'a self,
        first: &str,
    ) -> impl Iterator<Item = &'a (IndexKey, SlotList)> + use<'a> {
        self.0.iter_from(self.0.partition_point(|key| key.text() < first))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &IndexKey> {
        self.0.iter().map(|(key, _)| key)
    }
}
