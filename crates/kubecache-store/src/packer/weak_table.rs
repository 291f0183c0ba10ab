use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use crate::reclaim::drop_elsewhere_if_large;

/// A B-tree, because a hash table would rehash everything at once when it grows or shrinks.
type Values<T> = Mutex<BTreeMap<u64, Weak<T>>>;

/// Finds shared values by hash without keeping them alive. A value leaves the table when it is dropped.
pub(super) struct WeakTable<T: Send + Sync + 'static>(Arc<Values<T>>);

/// A guard that a value holds. Dropping it removes the value from its [`WeakTable`].
pub(crate) struct Listed<T> {
    table: Weak<Values<T>>,
    hash: u64,
}

impl<T: Send + Sync> Default for WeakTable<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Send + Sync> WeakTable<T> {
    pub(super) fn get(&self, hash: u64) -> Option<Arc<T>> {
        self.0.lock().get(&hash)?.upgrade()
    }

    pub(super) fn insert(&self, hash: u64, make: impl FnOnce(Listed<T>) -> T) -> Arc<T> {
        let value = Arc::new(make(Listed { table: Arc::downgrade(&self.0), hash }));
        self.0.lock().insert(hash, Arc::downgrade(&value));
        value
    }
}

impl<T: Send + Sync> Drop for WeakTable<T> {
    fn drop(&mut self) {
        let values = std::mem::take(&mut *self.0.lock());
        drop_elsewhere_if_large(values.len(), || values);
    }
}

impl<T> Drop for Listed<T> {
    fn drop(&mut self) {
        let Some(table) = self.table.upgrade() else { return };
        let mut values = table.lock();
        // Another value may have been inserted under this hash since, and must stay.
        if values.get(&self.hash).is_some_and(|value| value.strong_count() == 0) {
            values.remove(&self.hash);
        }
    }
}
