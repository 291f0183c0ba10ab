//! The objects of one partition and their indexes. Nothing here locks, or runs a user's code.

mod named;
mod postings;
mod search;

use std::{hash::BuildHasher, sync::Arc};

use hashbrown::HashTable;
pub(crate) use named::Indexed;
use named::NamedIndex;
use postings::Postings;
pub(crate) use search::{IndexId, Wanted};

use crate::{Index, Object, index::encode};

/// An object's place in the tables. Indexes hold these instead of pointers or keys.
pub(crate) type Slot = u32;

#[derive(Clone, Default)]
pub(crate) struct Tables {
    slots: Vec<Option<Object>>,
    free: Vec<Slot>,
    hasher: foldhash::fast::RandomState,
    by_name: HashTable<Slot>,
    /// Every slot, by namespace and name. An add or a delete shifts it, which is a short `memmove`; in
    /// return a namespace is a range, and a listing needs no sorting.
    order: Vec<Slot>,
    /// While a list is staged, `order` and the built-in indexes are left empty.
    unordered: bool,
    namespaces: Postings,
    owners: Postings,
    labels: Postings,
    /// Only ever added to.
    definitions: Arc<[Index]>,
    named: Vec<NamedIndex>,
    bytes: usize,
}

impl Tables {
    pub(crate) fn new(definitions: Arc<[Index]>) -> Self {
        Self { named: vec![NamedIndex::default(); definitions.len()], definitions, ..Self::default() }
    }

    /// Tables for filling in bulk. Call [`finish_staging`](Self::finish_staging) before searching them.
    pub(crate) fn staging(definitions: Arc<[Index]>) -> Self {
        Self { unordered: true, ..Self::new(definitions) }
    }

    pub(crate) fn finish_staging(&mut self) {
        let slots: Vec<_> = self.occupied().collect();
        let mut order = slots.clone();
        // The server sends objects nearly sorted, and the stable sort makes use of that.
        order.sort_by(|&a, &b| self.at(a).sort_key().cmp(&self.at(b).sort_key()));
        (self.order, self.unordered) = (order, false);
        self.slots.shrink_to_fit();
        // Siblings arrive together and have the same keys, so each key is looked up once for all of them.
        let runs: Vec<_> = slots.chunk_by(|&a, &b| are_siblings(self.at(a), self.at(b))).collect();
        for siblings in runs {
            self.post_header(&self.at(siblings[0]).clone(), |postings, key| postings.add_all(key, siblings));
        }
        for postings in [&mut self.namespaces, &mut self.owners, &mut self.labels] {
            postings.shrink();
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.by_name.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn definitions(&self) -> &Arc<[Index]> {
        &self.definitions
    }

    #[inline]
    pub(crate) fn find(&self, namespace: &str, name: &str) -> Option<Slot> {
        let key = (namespace, name);
        self.by_name.find(self.hasher.hash_one(key), |&slot| self.at(slot).sort_key() == key).copied()
    }

    #[inline]
    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<&Object> {
        self.find(namespace, name).map(|slot| self.at(slot))
    }

    #[inline]
    pub(crate) fn at(&self, slot: Slot) -> &Object {
        object_in(&self.slots, slot)
    }

    /// Every slot, by namespace and name.
    pub(crate) fn order(&self) -> &[Slot] {
        &self.order
    }

    fn occupied(&self) -> impl Iterator<Item = Slot> {
        (0..).zip(&self.slots).filter_map(|(slot, object)| object.as_ref().map(|_| slot))
    }

    /// Adds an object, or replaces the one of its name and returns that. `keys` has one item for each
    /// named index; any that it lacks are left pending.
    pub(crate) fn insert(&mut self, object: Object, keys: Vec<Indexed>) -> Option<Object> {
        let slot = self.find(object.namespace(), object.name()).unwrap_or_else(|| self.claim(&object));
        let previous = self.slots[slot as usize].replace(object.clone());
        self.bytes += object.packed_size();
        self.bytes -= previous.as_ref().map_or(0, Object::packed_size);
        if !self.unordered && !previous.as_ref().is_some_and(|previous| are_siblings(previous, &object)) {
            previous
                .iter()
                .for_each(|previous| self.post_header(previous, |postings, key| postings.remove(key, slot)));
            self.post_header(&object, |postings, key| postings.add(key, slot));
        }
        let mut keys = keys.into_iter();
        self.named.iter_mut().for_each(|index| index.set(slot, keys.next().unwrap_or(Indexed::Pending)));
        previous
    }

    /// An empty slot, entered under the object's name.
    fn claim(&mut self, object: &Object) -> Slot {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as Slot - 1
        });
        if !self.unordered {
            self.order.insert(self.position(object.sort_key()), slot);
        }
        let Self { by_name, hasher, slots, .. } = self;
        by_name.insert_unique(hasher.hash_one(object.sort_key()), slot, |&slot| {
            hasher.hash_one(object_in(slots, slot).sort_key())
        });
        slot
    }

    pub(crate) fn remove(&mut self, namespace: &str, name: &str) -> Option<Object> {
        let slot = self.find(namespace, name)?;
        if !self.unordered {
            self.order.remove(self.position((namespace, name)));
        }
        self.by_name
            .find_entry(self.hasher.hash_one((namespace, name)), |&other| other == slot)
            .ok()?
            .remove();
        let object = self.slots[slot as usize].take()?;
        self.free.push(slot);
        self.bytes -= object.packed_size();
        self.post_header(&object, |postings, key| postings.remove(key, slot));
        self.named.iter_mut().for_each(|index| index.set(slot, Indexed::default()));
        // Give back the room of a peak that has passed.
        if !self.unordered && self.free.len() > 64 + 3 * self.len() {
            *self = self.copy_of(&self.order);
        }
        Some(object)
    }

    /// New tables with just these slots' objects.
    pub(crate) fn copy_of(&self, slots: &[Slot]) -> Self {
        let mut copy = Self::staging(self.definitions.clone());
        for &slot in slots {
            copy.insert(self.at(slot).clone(), self.keys(slot));
        }
        copy.finish_staging();
        copy
    }

    /// Where `key` is, or would be, in the order.
    fn position(&self, key: (&str, &str)) -> usize {
        self.order.partition_point(|&slot| self.at(slot).sort_key() < key)
    }

    fn post_header(&mut self, object: &Object, post: impl Fn(&mut Postings, &str)) {
        let mut text = String::with_capacity(128);
        let mut post_key = |postings: &mut Postings, components: &[&str]| {
            encode(&mut text, components);
            post(postings, &text);
        };
        if !object.namespace().is_empty() {
            post_key(&mut self.namespaces, &[object.namespace()]);
        }
        object.owners().for_each(|owner| post_key(&mut self.owners, &[owner.uid()]));
        object.labels().iter().for_each(|(key, value)| post_key(&mut self.labels, &[key, value]));
    }

    /// An object's keys in each named index.
    pub(crate) fn keys(&self, slot: Slot) -> Vec<Indexed> {
        self.named.iter().map(|index| index.keys(slot).clone()).collect()
    }

    /// Takes on definitions that extend ours. Every object is pending in the new ones.
    pub(crate) fn declare(&mut self, definitions: Arc<[Index]>) {
        while self.named.len() < definitions.len() {
            let mut index = NamedIndex::default();
            self.occupied().for_each(|slot| index.set(slot, Indexed::Pending));
            self.named.push(index);
        }
        self.definitions = definitions;
    }

    /// Some of the objects whose keys are still to be worked out, with the position of their index.
    pub(crate) fn pending(&self, at_most: usize) -> Vec<(usize, Object)> {
        let all = self
            .named
            .iter()
            .enumerate()
            .flat_map(|(position, index)| index.pending().map(move |slot| (position, slot)));
        all.take(at_most).map(|(position, slot)| (position, self.at(slot).clone())).collect()
    }

    /// Enters keys for a pending object, unless it has been replaced meanwhile.
    pub(crate) fn resolve(&mut self, position: usize, object: &Object, keys: Indexed) {
        if let Some(slot) =
            self.find(object.namespace(), object.name()).filter(|&slot| self.at(slot).is_same(object))
        {
            self.named[position].set(slot, keys);
        }
    }
}

/// Whether both have the very same namespace, labels and owners.
fn are_siblings(a: &Object, b: &Object) -> bool {
    Arc::ptr_eq(&a.record.family, &b.record.family)
}

#[inline]
fn object_in(slots: &[Option<Object>], slot: Slot) -> &Object {
    slots[slot as usize].as_ref().expect("the tables refer only to occupied slots")
}
