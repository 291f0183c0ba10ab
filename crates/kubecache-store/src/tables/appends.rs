//! Collects appends to the header indexes, so that a key which comes up again and again is searched for once.

use std::{hash::BuildHasher, ops::Range};

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::header::{HeaderIndex, HeaderIndexes, HeaderKey};
use crate::persistent::Slot;

/// Bounds the work of one [`PendingAppends::apply_to`].
const MOST_KEYS: usize = 512;
const MOST_SLOTS: usize = 32_768;

/// Searching an index for a key takes several CPU cache misses. This small table stays in the CPU's cache.
#[derive(Default)]
pub(super) struct PendingAppends {
    appends: Vec<Append>,
    /// Positions in `appends`, by the hash of their keys.
    positions: HashTable<usize>,
    hasher: foldhash::fast::RandomState,
    /// The encoded keys, one after another.
    texts: String,
    /// A reusable buffer for one encoded key.
    text: String,
    slots: usize,
}

struct Append {
    hash: u64,
    index: HeaderIndex,
    /// Where its key is in `texts`.
    key: Range<usize>,
    slots: SmallVec<[Slot; 8]>,
}

impl PendingAppends {
    /// Adds objects that sort after all that have been added under `key` before.
    pub(super) fn push(&mut self, key: HeaderKey<'_>, slots: &[Slot]) {
        let Self { appends, positions, texts, text, .. } = self;
        let index = key.encode_into(text);
        let hash = self.hasher.hash_one(&*text);
        let is_same = |&at: &usize| appends[at].index == index && texts[appends[at].key.clone()] == **text;
        match positions.find(hash, is_same) {
            Some(&at) => appends[at].slots.extend_from_slice(slots),
            None => {
                let key = texts.len()..texts.len() + text.len();
                texts.push_str(text);
                appends.push(Append { hash, index, key, slots: SmallVec::from_slice(slots) });
                positions.insert_unique(hash, appends.len() - 1, |&at| appends[at].hash);
            }
        }
        self.slots += slots.len();
    }

    pub(super) fn is_full(&self) -> bool {
        self.appends.len() >= MOST_KEYS || self.slots >= MOST_SLOTS
    }

    pub(super) fn apply_to(&mut self, indexes: &mut HeaderIndexes) {
        for Append { index, key, slots, .. } in self.appends.drain(..) {
            indexes.get_mut(index).append(&self.texts[key], &slots);
        }
        self.positions.clear();
        self.texts.clear();
        self.slots = 0;
    }
}
