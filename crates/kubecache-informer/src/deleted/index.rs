//! One index over the deleted objects, which it identifies by serial number. Readers fill it, so that a write
//! does not have to run the user's index function again.

use std::collections::{BTreeMap, BTreeSet};

use kubecache_store::{
    IndexKey, ReadError,
    internal::{key_size, starts_with},
};

/// The maps' overhead for one object, and again for each of its keys, not counting the key's text.
const BOOKKEEPING_BYTES: usize = 96;

#[derive(Default)]
pub(super) struct DeletedIndex {
    by_key: BTreeSet<(IndexKey, u64)>,
    keys: BTreeMap<u64, Box<[IndexKey]>>,
    failed: BTreeMap<u64, ReadError>,
    next_serial: u64,
}

impl DeletedIndex {
    /// All objects with a lower serial number have been indexed.
    pub(super) fn next_serial(&self) -> u64 {
        self.next_serial
    }

    /// Indexes one object, and returns the bytes added. That is 0 if another reader has already indexed it.
    pub(super) fn insert(&mut self, serial: u64, keys: Result<Vec<IndexKey>, ReadError>) -> usize {
        if serial < self.next_serial {
            return 0;
        }
        self.next_serial = serial + 1;
        match keys {
            Ok(keys) => {
                self.by_key.extend(keys.iter().map(|key| (key.clone(), serial)));
                let bytes = keys.iter().map(|key| key_size(key) + BOOKKEEPING_BYTES).sum::<usize>();
                self.keys.insert(serial, keys.into());
                bytes + BOOKKEEPING_BYTES
            }
            Err(error) => {
                let bytes = error.to_string().len() + 4 * BOOKKEEPING_BYTES;
                self.failed.insert(serial, error);
                bytes
            }
        }
    }

    pub(super) fn remove(&mut self, serial: u64) {
        self.failed.remove(&serial);
        for key in self.keys.remove(&serial).into_iter().flatten() {
            self.by_key.remove(&(key, serial));
        }
    }

    pub(super) fn starting_with(&self, leading: &IndexKey) -> BTreeSet<u64> {
        let from_there = self.by_key.range((leading.clone(), 0)..);
        from_there.take_while(|(key, _)| starts_with(key, leading)).map(|&(_, serial)| serial).collect()
    }

    pub(super) fn failures(&self) -> Vec<(u64, ReadError)> {
        self.failed.iter().map(|(serial, error)| (*serial, error.clone())).collect()
    }
}
