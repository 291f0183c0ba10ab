//! A trie of small hash tables.

use std::sync::Arc;

use hashbrown::HashTable;

use super::Slot;

const BITS: u32 = 4;
const WIDTH: usize = 1 << BITS;
/// A table is split when it has this many slots, which is the capacity of one with 2,048 buckets. So no write
/// copies or rehashes more than that. Smaller tables would be scattered over more pages of memory, which
/// would slow every lookup.
const SPLIT_AT: usize = 1792;
const MERGE_AT: usize = 56;
/// Tables at this depth are never split. Only equal hashes get this deep, and splitting would not separate
/// them.
const MAX_DEPTH: u32 = 8;

/// A persistent multimap from hashes to slots. It stores neither keys nor hashes. So the caller must check
/// the object in each slot that a lookup returns, and must pass `hash_of` so that a write can rehash the
/// slots that it moves.
#[derive(Clone, Default)]
pub(crate) struct HashIndex(Option<Node>);

#[derive(Clone)]
enum Node {
    Table(Arc<HashTable<Slot>>),
    Branch(Arc<Branch>),
}

#[derive(Clone, Default)]
struct Branch {
    children: [HashIndex; WIDTH],
    len: usize,
}

/// Branches use the middle of the hash, because hashbrown uses both its ends.
#[inline]
fn digit(hash: u64, depth: u32) -> usize {
    (hash >> (20 + depth * BITS)) as usize % WIDTH
}

impl HashIndex {
    /// Returns the slots that were inserted with this hash, and occasionally a false positive.
    pub(crate) fn all(&self, hash: u64) -> impl Iterator<Item = Slot> {
        self.table(hash).into_iter().flat_map(move |table| table.iter_hash(hash)).copied()
    }

    /// Calls `check` on each of [those slots](Self::all), and returns the first result that is `Some`.
    #[inline]
    pub(crate) fn find_map<T>(&self, hash: u64, check: impl Fn(Slot) -> Option<T>) -> Option<T> {
        let mut found = None;
        self.table(hash)?.find(hash, |&slot| {
            found = check(slot);
            found.is_some()
        });
        found
    }

    #[inline]
    fn table(&self, hash: u64) -> Option<&HashTable<Slot>> {
        let (mut index, mut depth) = (self, 0);
        loop {
            match index.0.as_ref()? {
                Node::Table(table) => return Some(table),
                Node::Branch(branch) => index = &branch.children[digit(hash, depth)],
            }
            depth += 1;
        }
    }

    pub(crate) fn insert(&mut self, hash: u64, slot: Slot, hash_of: impl Fn(Slot) -> u64) {
        self.insert_at(0, hash, slot, &hash_of);
    }

    /// The slot must have been inserted with this hash.
    pub(crate) fn remove(&mut self, hash: u64, slot: Slot, hash_of: impl Fn(Slot) -> u64) {
        self.remove_at(0, hash, slot, &hash_of);
    }

    fn insert_at(&mut self, depth: u32, hash: u64, slot: Slot, hash_of: &impl Fn(Slot) -> u64) {
        // Tables below a branch start with spare capacity. Otherwise each would grow and rehash several times
        // in a row.
        let capacity = if depth == 0 { 0 } else { SPLIT_AT / 8 };
        match self.0.get_or_insert_with(|| Node::Table(Arc::new(HashTable::with_capacity(capacity)))) {
            Node::Table(table) if table.len() < SPLIT_AT || depth == MAX_DEPTH => {
                let table = Arc::make_mut(table);
                // Rehashing has to read every object, so a table that has grown this far goes straight to its
                // full size.
                if table.len() == SPLIT_AT / 4 && table.num_buckets() < SPLIT_AT {
                    table.reserve(SPLIT_AT - table.len(), |&slot| hash_of(slot));
                }
                table.insert_unique(hash, slot, |&slot| hash_of(slot));
            }
            Node::Table(table) => {
                let mut split = Self(Some(Node::Branch(Arc::default())));
                for &moved in table.iter() {
                    split.insert_at(depth, hash_of(moved), moved, hash_of);
                }
                split.insert_at(depth, hash, slot, hash_of);
                *self = split;
            }
            Node::Branch(branch) => {
                let branch = Arc::make_mut(branch);
                branch.len += 1;
                branch.children[digit(hash, depth)].insert_at(depth + 1, hash, slot, hash_of);
            }
        }
    }

    fn remove_at(&mut self, depth: u32, hash: u64, slot: Slot, hash_of: &impl Fn(Slot) -> u64) {
        match &mut self.0 {
            None => {}
            Some(Node::Table(table)) => {
                let table = Arc::make_mut(table);
                if let Ok(entry) = table.find_entry(hash, |&other| other == slot) {
                    entry.remove();
                }
                if table.is_empty() {
                    self.0 = None;
                } else if table.len() < table.capacity() / 32 {
                    table.shrink_to(2 * table.len(), |&slot| hash_of(slot));
                }
            }
            Some(Node::Branch(branch)) => {
                let branch = Arc::make_mut(branch);
                branch.len -= 1;
                branch.children[digit(hash, depth)].remove_at(depth + 1, hash, slot, hash_of);
                if branch.len <= MERGE_AT {
                    let mut merged = Self::default();
                    self.for_each(&mut |slot| merged.insert_at(depth, hash_of(slot), slot, hash_of));
                    *self = merged;
                }
            }
        }
    }

    fn for_each(&self, visit: &mut impl FnMut(Slot)) {
        match &self.0 {
            None => {}
            Some(Node::Table(table)) => table.iter().for_each(|&slot| visit(slot)),
            Some(Node::Branch(branch)) => branch.children.iter().for_each(|child| child.for_each(visit)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_is_found_through_splits_merges_and_collisions() {
        let mut random = fastrand::Rng::with_seed(3);
        // One hash in five is the same, which is more than a table should hold.
        let hashes: Vec<_> = (0..10_000).map(|slot| if slot % 5 == 0 { 7 } else { random.u64(..) }).collect();
        let hash_of = |slot: Slot| hashes[slot as usize];
        let holds = |index: &HashIndex, slot| index.all(hash_of(slot)).any(|found| found == slot);
        let mut index = HashIndex::default();
        (0..10_000).for_each(|slot| index.insert(hash_of(slot), slot, hash_of));
        let clone = index.clone();
        (50..10_000).for_each(|slot| index.remove(hash_of(slot), slot, hash_of));
        assert!((0..10_000).all(|slot| holds(&clone, slot) && holds(&index, slot) == (slot < 50)));
        assert!(matches!(index.0, Some(Node::Table(_))));
    }
}
