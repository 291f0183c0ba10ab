//! Finds a row without comparing names, because each comparison of names would be a CPU cache miss.

use std::hash::BuildHasher;

use foldhash::HashMap;
use kubecache_store::Object;

use super::rows::{Made, Rows, key_of};

/// Maps the hash of each row's name to its [rank](super::rows::Listed). Only the table's task uses this, so
/// it can be an ordinary map that is not part of any snapshot. Hashes can collide, so a hint is verified
/// before use.
#[derive(Default)]
pub(super) struct RankHints(HashMap<u64, u64>);

impl RankHints {
    pub(super) fn with_capacity(rows: usize) -> Self {
        Self(HashMap::with_capacity_and_hasher(rows, Default::default()))
    }

    fn hash(&self, object: &Object) -> u64 {
        self.0.hasher().hash_one(key_of(object))
    }

    pub(super) fn insert(&mut self, object: &Object, rank: u64) {
        self.0.insert(self.hash(object), rank);
    }

    /// Calls [`Rows::set`] with the hint for `object`, and then updates the hint.
    pub(super) fn set<V: Send + Sync>(&mut self, rows: &mut Rows<V>, object: &Object, made: Option<Made<V>>) {
        let hash = self.hash(object);
        match rows.set(object, made, self.0.get(&hash).copied()) {
            Some(rank) => _ = self.0.insert(hash, rank),
            None => _ = self.0.remove(&hash),
        }
        if self.0.len() < self.0.capacity() / 8 {
            self.0.shrink_to_fit();
        }
    }
}
