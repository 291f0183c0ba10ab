use std::fmt;

use fixedbitset::FixedBitSet;
use kubecache_codec::Header;

use crate::{
    Object,
    tables::{Indexed, Loader, Tables},
};

/// A list that is being received. Its objects are indexed as they arrive, but readers see none of them until
/// the list is passed to [`replace`](crate::StoreWriter::replace).
///
/// It starts as a snapshot of the store, and only the differences are written to it. So a relist needs extra
/// memory only for the objects that have changed.
pub struct Staged {
    /// What the store held when the list began.
    stored: Tables,
    /// A copy of `stored`, into which the list's objects are written.
    loader: Loader,
    /// The slots of the objects that are in the list. All other objects are removed when the list is applied.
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

    /// If the store already has an object with this header's uid and resourceVersion, adds that one to the
    /// list and returns `true`. This saves packing and indexing it again.
    ///
    /// Do not use this if the server may have reissued resourceVersions, as after a restore of etcd: the same
    /// version could then have different content.
    pub fn reuse(&mut self, header: &Header<'_>) -> bool {
        let has_version = |object: &Object| {
            object.uid() == header.uid && object.resource_version() == header.resource_version
        };
        !header.resource_version.is_empty() && self.carry_over(&header.namespace, &header.name, has_version)
    }

    /// Adds an object, replacing any staged object with the same namespace and name.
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
        // Nothing is removed until the list is applied, so the object has the same slot in `loader` as in
        // `stored`.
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

    /// Removes an object from the list.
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

    /// Whether no object is staged.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What the store held when the list began, in no useful order.
    pub(crate) fn stored(&self) -> impl Iterator<Item = &Object> {
        self.stored.by_slot().map(|(_, object)| object)
    }

    /// How many objects will be removed when the list is applied.
    pub(crate) fn unlisted(&self) -> usize {
        self.loader.len() - self.len
    }

    /// Returns tables that hold only the list's objects.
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
