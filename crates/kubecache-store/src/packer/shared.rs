use std::sync::{Arc, Weak};

/// Finds shared values by hash without keeping them alive.
pub(super) struct WeakTable<T> {
    values: foldhash::HashMap<u64, Weak<T>>,
    /// Inserts since the dead were last swept out.
    unswept: usize,
}

impl<T> Default for WeakTable<T> {
    fn default() -> Self {
        Self { values: Default::default(), unswept: 0 }
    }
}

impl<T> WeakTable<T> {
    pub(super) fn get(&self, hash: u64) -> Option<Arc<T>> {
        self.values.get(&hash)?.upgrade()
    }

    pub(super) fn insert(&mut self, hash: u64, value: &Arc<T>) {
        self.unswept += 1;
        if self.unswept > 16 + self.values.len() / 2 {
            self.unswept = 0;
            self.values.retain(|_, value| value.strong_count() > 0);
            self.values.shrink_to(2 * self.values.len());
        }
        self.values.insert(hash, Arc::downgrade(value));
    }
}
