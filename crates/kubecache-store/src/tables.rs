//! The objects of one partition and their indexes. Nothing here locks, or runs a user's code.
//!
//! Each object has a numbered slot, and every index holds those numbers. So an update that leaves an object's
//! labels and owners as they were only has to replace one pointer.
//!
//! ```text
//!   objects      0: shop/web-1   1: db/pg-0   2: (vacant)   3: shop/web-0
//!
//!   by_name      hash of namespace and name ──▶ slot
//!   by_uid       hash of uid ──▶ slot
//!   order        [1, 3, 0]
//!   namespaces   db ──▶ [1]          shop ──▶ [3, 0]
//!   owners       owner's uid ──▶ [3, 0]
//!   labels       app,pg ──▶ [1]      app,web ──▶ [3, 0]
//!   label_keys   app ──▶ [1, 3, 0]
//!   named        the same for each of the user's indexes
//! ```
//!
//! Every list of slots is sorted by its objects' namespaces and names, as listings are. So in any list, one
//! namespace or one page is a contiguous range, which can be found by binary search and counted without
//! walking it.
//!
//! All parts are [persistent](crate::persistent), so a clone of the tables is a snapshot.

mod appends;
mod candidates;
mod conditions;
mod differences;
mod header;
mod loader;
mod named;
mod postings;
mod search;
mod slot_list;

use std::{hash::BuildHasher, sync::Arc};

pub(crate) use conditions::{Conditions, IndexId, Wanted};
use header::{HeaderIndexes, header_keys};
pub(crate) use loader::Loader;
pub(crate) use named::Indexed;
use named::NamedIndex;
use postings::Postings;
use slot_list::{Objects, SlotList, Sought};

use crate::{
    Index, Object,
    persistent::{HashIndex, Slot},
    reclaim::{MOST_FREED_IN_PLACE, drop_elsewhere_if_large},
};

#[derive(Clone, Default)]
pub(crate) struct Tables {
    hasher: foldhash::fast::RandomState,
    by_name: HashIndex,
    by_uid: HashIndex,
    order: SlotList,
    header: HeaderIndexes,
    /// The user's indexes. Indexes can be added, but never removed.
    definitions: Arc<[Index]>,
    named: Vec<NamedIndex>,
    bytes: usize,
    /// Declared last, so that it is dropped last. Freeing objects makes the allocator merge free blocks (see
    /// `reclaim`), and that then includes the blocks of the indexes.
    objects: Objects,
}

impl Tables {
    pub(crate) fn new(definitions: Arc<[Index]>) -> Self {
        let mut tables = Self::default();
        tables.declare(definitions);
        tables
    }

    pub(crate) fn len(&self) -> usize {
        self.objects.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn definitions(&self) -> &Arc<[Index]> {
        &self.definitions
    }

    #[inline]
    pub(crate) fn find(&self, namespace: &str, name: &str) -> Option<(Slot, &Object)> {
        let key = (namespace, name);
        self.by_name.find_map(self.hasher.hash_one(key), |slot| {
            Some((slot, self.objects.at(slot))).filter(|(_, object)| object.sort_key() == key)
        })
    }

    /// Every object, by namespace and name.
    pub(crate) fn in_order(&self) -> impl Iterator<Item = (Slot, &Object)> {
        self.order.range(0..self.len()).map(|slot| (slot, self.objects.at(slot)))
    }

    /// The objects of one namespace, by name.
    pub(crate) fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = (Slot, &Object)> {
        let window = slot_list::Window { namespace: Some(namespace), after: None };
        self.order
            .range(window.range_in(&self.order, &self.objects))
            .map(|slot| (slot, self.objects.at(slot)))
    }

    /// Every object, in no useful order, but faster than [`in_order`](Self::in_order).
    pub(crate) fn by_slot(&self) -> impl Iterator<Item = (Slot, &Object)> {
        self.objects.iter_from(0)
    }

    /// Adds an object, or replaces the one with the same namespace and name. Returns its slot and the
    /// replaced object. `keys` has one item for each of the user's indexes. Where an item is missing or
    /// `None`, the object is left pending in that index.
    pub(crate) fn insert(&mut self, object: Object, keys: Vec<Option<Indexed>>) -> (Slot, Option<Object>) {
        let Some((slot, _)) = self.find(object.namespace(), object.name()) else {
            let (slot, rank) = self.occupy_slot(object.clone(), keys);
            let sought = Sought { rank: Some(rank), ..self.objects.seek(slot) };
            self.header.edit_each(&header_keys(&object), &[], |postings, key| postings.insert(key, sought));
            return (slot, None);
        };
        let previous = self.objects.replace(slot, object.clone());
        self.bytes = self.bytes + object.packed_size() - previous.packed_size();
        if previous.uid() != object.uid() {
            self.unlist_uid(&previous, slot);
            self.list_uid(slot);
        }
        if !are_siblings(&previous, &object) {
            // The object is already in `order`, so this only finds its position.
            let rank = self.order.insert(self.objects.seek(slot));
            let sought = Sought { rank: Some(rank), ..self.objects.seek(slot) };
            let (old, new) = (header_keys(&previous), header_keys(&object));
            self.header.edit_each(&old, &new, |postings, key| postings.remove(key, sought));
            self.header.edit_each(&new, &old, |postings, key| postings.insert(key, sought));
        }
        self.set_keys(slot, keys);
        (slot, Some(previous))
    }

    /// Adds an object with a new name to everything except the header indexes. Returns its slot, and its
    /// rank, which is its position in `order`.
    fn occupy_slot(&mut self, object: Object, keys: Vec<Option<Indexed>>) -> (Slot, usize) {
        let slot = self.objects.first_vacant();
        self.bytes += object.packed_size();
        self.objects.insert(slot, object);
        let hash_of = |slot| self.hasher.hash_one(self.objects.at(slot).sort_key());
        self.by_name.insert(hash_of(slot), slot, hash_of);
        self.list_uid(slot);
        let rank = self.order.insert(self.objects.seek(slot));
        self.set_keys(slot, keys);
        (slot, rank)
    }

    pub(crate) fn remove(&mut self, namespace: &str, name: &str) -> Option<Object> {
        let (slot, object) = self.find(namespace, name).map(|(slot, object)| (slot, object.clone()))?;
        // The lists find a slot by comparing its object's name, so the object itself must be removed last.
        let sought = Sought { rank: self.order.remove(self.objects.seek(slot)), ..self.objects.seek(slot) };
        self.header.edit_each(&header_keys(&object), &[], |postings, key| postings.remove(key, sought));
        self.set_keys(slot, Vec::new());
        let hash_of = |slot| self.hasher.hash_one(self.objects.at(slot).sort_key());
        self.by_name.remove(hash_of(slot), slot, hash_of);
        self.unlist_uid(&object, slot);
        self.bytes -= object.packed_size();
        self.objects.remove(slot)
    }

    // Empty uids are not indexed. Some aggregated APIs give their objects none, and those would all collide.
    fn list_uid(&mut self, slot: Slot) {
        let hash_of = |slot| self.hasher.hash_one(self.objects.at(slot).uid());
        if !self.objects.at(slot).uid().is_empty() {
            self.by_uid.insert(hash_of(slot), slot, hash_of);
        }
    }

    fn unlist_uid(&mut self, object: &Object, slot: Slot) {
        let hash_of = |slot| self.hasher.hash_one(self.objects.at(slot).uid());
        if !object.uid().is_empty() {
            self.by_uid.remove(self.hasher.hash_one(object.uid()), slot, hash_of);
        }
    }

    /// Estimates how many objects dropping these tables would release. Counting stops a little over `limit`.
    pub(crate) fn unshared_objects(&self, limit: usize) -> usize {
        self.objects.unshared(limit)
    }
}

impl Drop for Tables {
    fn drop(&mut self) {
        if self.len() > MOST_FREED_IN_PLACE {
            drop_elsewhere_if_large(self.unshared_objects(MOST_FREED_IN_PLACE + 1), || std::mem::take(self));
        }
    }
}

/// Whether both objects share one copy of their namespace, labels and owners.
fn are_siblings(a: &Object, b: &Object) -> bool {
    Arc::ptr_eq(&a.record.shared, &b.record.shared)
}
