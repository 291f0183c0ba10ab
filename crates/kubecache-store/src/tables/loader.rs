//! Fills tables in bulk.

use super::{Indexed, Tables, are_siblings};
use crate::{Object, persistent::Slot};

/// Bounds the work of one [`Loader::flush`].
const LONGEST_RUN: usize = 256;

/// Inserts objects faster than [`Tables::insert`] if they come sorted, as lists do.
///
/// Siblings then come together, and have the same keys in the header indexes. They are collected into a run,
/// so that each key is looked up once for all of them, and no names are compared.
pub(crate) struct Loader {
    tables: Tables,
    /// Siblings that sort last, and are not in the header indexes yet.
    run: Vec<Slot>,
}

impl Loader {
    pub(crate) fn new(tables: Tables) -> Self {
        Self { tables, run: Vec::new() }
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
        let continues_run = sorts_last && last.is_some_and(|last| are_siblings(last, &object));
        if !continues_run || self.run.len() == LONGEST_RUN {
            self.flush();
        }
        if !sorts_last {
            return self.tables.insert(object, keys).0;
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
        let Some(&first) = self.run.first() else { return };
        let object = self.tables.objects.at(first);
        // An object may name one owner twice, and must still be listed once.
        let has_one_owner_at_most = object.owners().len() <= 1;
        self.tables.header.for_each_key(object, |postings, key| {
            if has_one_owner_at_most {
                postings.append(key, &self.run);
            } else {
                self.run.iter().for_each(|&slot| postings.insert(key, self.tables.objects.seek(slot)));
            }
        });
        self.run.clear();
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
