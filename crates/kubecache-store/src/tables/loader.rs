//! Fills tables in bulk.

use smallvec::{SmallVec, smallvec};

use super::{Indexed, Tables, appends::PendingAppends, are_siblings, header_keys};
use crate::{Object, persistent::Slot};

/// Bounds the work of one [`Loader::flush`].
const LONGEST_RUN: usize = 1024;

/// Inserts objects faster than [`Tables::insert`] if they arrive sorted, as the objects of a list do.
///
/// Neighbouring objects then share most of their keys in the header indexes. So instead of looking up every
/// key of every object, the loader waits until an object arrives that lacks a key. It then appends all the
/// consecutive objects that had the key in one step, without comparing names.
pub(crate) struct Loader {
    tables: Tables,
    /// The most recent objects, which sort after all others and have not yet been added under all their keys.
    run: Vec<Slot>,
    /// For each key of the run's last object, the position in `run` of the first object that has yet to be
    /// added under that key.
    starts: Vec<usize>,
    appends: PendingAppends,
}

impl Loader {
    pub(crate) fn new(tables: Tables) -> Self {
        Self { tables, run: Vec::new(), starts: Vec::new(), appends: PendingAppends::default() }
    }

    pub(crate) fn len(&self) -> usize {
        self.tables.len()
    }

    pub(crate) fn find(&self, namespace: &str, name: &str) -> Option<(Slot, &Object)> {
        self.tables.find(namespace, name)
    }

    pub(crate) fn at(&self, slot: Slot) -> &Object {
        self.tables.objects.at(slot)
    }

    /// As [`Tables::insert`].
    pub(crate) fn insert(&mut self, object: Object, keys: Vec<Option<Indexed>>) -> Slot {
        let last = self.tables.order.last().map(|slot| self.tables.objects.at(slot));
        let sorts_last = last.is_none_or(|last| last.sort_key() < object.sort_key());
        if !sorts_last || self.run.len() == LONGEST_RUN {
            self.flush();
        }
        if !sorts_last {
            return self.tables.insert(object, keys).0;
        }
        if !self.run.last().is_some_and(|&last| are_siblings(self.at(last), &object)) {
            self.end_keys_missing_from(Some(&object));
        }
        let (slot, _) = self.tables.occupy_slot(object, keys);
        self.run.push(slot);
        slot
    }

    pub(crate) fn finish(mut self) -> Tables {
        self.flush();
        self.tables
    }

    fn flush(&mut self) {
        self.end_keys_missing_from(None);
        self.appends.apply_to(&mut self.tables.header);
        self.run.clear();
    }

    /// For each key of the run's last object that `next` lacks, adds the waiting objects to the index. Then
    /// starts tracking the keys that are new in `next`.
    fn end_keys_missing_from(&mut self, next: Option<&Object>) {
        let Tables { objects, header, .. } = &mut self.tables;
        let last_keys = self.run.last().map(|&last| header_keys(objects.at(last))).unwrap_or_default();
        let next_keys = next.map(header_keys).unwrap_or_default();
        let mut next_starts: SmallVec<[usize; 32]> = smallvec![self.run.len(); next_keys.len()];
        let mut position = 0;
        for (&key, &start) in last_keys.iter().zip(&self.starts) {
            // Both are sorted, so one pass finds the keys that they share.
            while next_keys.get(position).is_some_and(|next_key| *next_key < key) {
                position += 1;
            }
            if next_keys.get(position) == Some(&key) {
                next_starts[position] = start;
                position += 1;
            } else {
                self.appends.push(key, &self.run[start..]);
            }
        }
        if self.appends.is_full() {
            self.appends.apply_to(header);
        }
        self.starts.clear();
        self.starts.extend(next_starts);
    }
}

impl Tables {
    /// New tables with just some of these tables' objects.
    pub(crate) fn copy_of<'a>(&self, objects: impl Iterator<Item = (Slot, &'a Object)>) -> Self {
        let mut loader = Loader::new(Self::new(self.definitions.clone()));
        for (slot, object) in objects {
            loader.insert(object.clone(), self.keys(slot));
        }
        loader.finish()
    }
}
