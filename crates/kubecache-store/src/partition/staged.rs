use std::fmt;

use fixedbitset::FixedBitSet;
use kubecache_codec::Header;

use crate::{
    Object,
    tables::{Indexed, Loader, Tables},
};

/// A list that is being received. It is indexed as it grows, and readers see none of it until it lands.
///
/// It starts as a snapshot of the store, and only the differences are written to it. So a relist takes the
/// memory of what has changed.
pub struct Staged {
    /// What the store held when the list began.
    stored: Tables,
    /// That, with the list's objects written over it.
    loader: Loader,
    /// The slots of the objects that are in the list. The others go when it lands.
    listed: FixedBitSet,
    len: usize,
}

impl Default for Staged {
    fn default() -> Self {
        Self::beside(Tables::default())
    }
}

impl Staged {
    pub(super) fn beside(stored: Tables) -> Self {
        Self { loader: Loader::new(stored.clone()), stored, listed: FixedBitSet::new(), len: 0 }
    }

    /// Carries over the stored object with this header's uid and resourceVersion, if there is one, which
    /// saves packing and indexing it again. Not to be used once versions may have been reissued.
    pub fn reuse(&mut self, header: &Header<'_>) -> bool {
        let has_version = |object: &Object| {
            object.uid() == header.uid && object.resource_version() == header.resource_version
        };
        !header.resource_version.is_empty() && self.carry_over(&header.namespace, &header.name, has_version)
    }

    /// Adds an object, or replaces the staged one of its name.
    pub fn insert(&mut self, object: Object) {
        let is_equal = |stored: &Object| {
            stored.resource_version() == object.resource_version()
                && stored.uid() == object.uid()
                && stored.has_same_content(&object)
        };
        if !self.carry_over(object.namespace(), object.name(), is_equal) {
            let keys = Indexed::of_each(self.stored.definitions(), &object);
            let slot = self.loader.insert(object, keys);
            self.mark_listed(slot as usize);
        }
    }

    fn carry_over(&mut self, namespace: &str, name: &str, is_wanted: impl Fn(&Object) -> bool) -> bool {
        let Some((slot, stored)) = self.stored.find(namespace, name).filter(|(_, stored)| is_wanted(stored))
        else {
            return false;
        };
        // Nothing is removed before the list lands, so a stored name keeps its slot.
        if !self.loader.at(slot).is_same(stored) {
            self.loader.insert(stored.clone(), self.stored.keys(slot));
        }
        self.mark_listed(slot as usize);
        true
    }

    fn mark_listed(&mut self, slot: usize) {
        if slot >= self.listed.len() {
            self.listed.grow((slot + 1).next_power_of_two());
        }
        self.len += usize::from(!self.listed.put(slot));
    }

    /// Takes an object out again.
    pub fn remove(&mut self, namespace: &str, name: &str) {
        if let Some((slot, _)) = self.loader.find(namespace, name)
            && self.listed.contains(slot as usize)
        {
            self.listed.remove(slot as usize);
            self.len -= 1;
        }
    }

    /// How many objects are staged.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether none is.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What the store held when the list began, in no useful order.
    pub(crate) fn stored(&self) -> impl Iterator<Item = &Object> {
        self.stored.by_slot().map(|(_, object)| object)
    }

    /// How many objects will be removed when it lands.
    pub(crate) fn unlisted(&self) -> usize {
        self.loader.len() - self.len
    }

    /// Tables with just the list's objects.
    pub(super) fn finish(self) -> Tables {
        let unlisted = self.unlisted();
        let mut tables = self.loader.finish();
        let is_listed = |slot| self.listed.contains(slot as usize);
        if unlisted > self.len {
            return tables.copy_of(tables.in_order().filter(|(slot, _)| is_listed(*slot)));
        }
        let gone = tables.by_slot().filter(|(slot, _)| !is_listed(*slot)).take(unlisted);
        for object in gone.map(|(_, object)| object.clone()).collect::<Vec<_>>() {
            tables.remove(object.namespace(), object.name());
        }
        tables
    }
}

impl fmt::Debug for Staged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Staged").field("len", &self.len()).finish_non_exhaustive()
    }
}
