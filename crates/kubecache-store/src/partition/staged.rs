use std::{fmt, sync::Arc};

use kubecache_codec::Header;

use crate::{
    Object,
    tables::{Indexed, Tables},
};

/// A list that is being received. It is indexed as it grows, and readers see none of it until it lands.
pub struct Staged {
    pub(super) tables: Tables,
    /// What the store held when the list began.
    current: Arc<Tables>,
}

impl Default for Staged {
    fn default() -> Self {
        Self::beside(Arc::default())
    }
}

impl Staged {
    pub(super) fn beside(current: Arc<Tables>) -> Self {
        Self { tables: Tables::staging(current.definitions().clone()), current }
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
            let keys = self.tables.definitions().iter().map(|index| Indexed::of(index, &object)).collect();
            self.tables.insert(object, keys);
        }
    }

    fn carry_over(&mut self, namespace: &str, name: &str, is_wanted: impl Fn(&Object) -> bool) -> bool {
        let slot = self.current.find(namespace, name).filter(|&slot| is_wanted(self.current.at(slot)));
        slot.map(|slot| self.tables.insert(self.current.at(slot).clone(), self.current.keys(slot))).is_some()
    }

    /// Takes an object out again.
    pub fn remove(&mut self, namespace: &str, name: &str) {
        self.tables.remove(namespace, name);
    }

    /// How many objects are staged.
    pub fn len(&self) -> usize {
        self.tables.len()
    }

    /// Whether none is.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl fmt::Debug for Staged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Staged").field("len", &self.len()).finish_non_exhaustive()
    }
}
