//! Lets a reader check, without a lock, that a namespace has not changed since it last read it.

use std::{
    hash::BuildHasher,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use crate::Commit;

/// Namespaces share this many counters, so that the memory is fixed however many there are.
const COUNTERS: usize = 64;

/// Counts the writes to a live store. A write is counted while the store's lock is still held. So a reader
/// that takes a [`WriteMark`] and then reads the store has seen every write that the mark includes.
#[derive(Debug)]
pub struct WriteCounts {
    by_namespace: [AtomicU64; COUNTERS],
    /// Lists, changes of state or scope, and whatever else changes more than one object.
    to_all: AtomicU64,
}

/// How many writes could have affected one namespace, up to some moment.
#[derive(Clone, Copy, Debug)]
pub struct WriteMark {
    counter: usize,
    writes: u64,
}

fn counter_of(namespace: &str) -> usize {
    foldhash::fast::FixedState::default().hash_one(namespace) as usize % COUNTERS
}

impl WriteCounts {
    pub(super) fn new() -> Self {
        Self { by_namespace: std::array::from_fn(|_| AtomicU64::new(0)), to_all: AtomicU64::new(0) }
    }

    pub(super) fn count(&self, commit: &Commit) {
        match &commit.changes[..] {
            _ if commit.from_list || !commit.states.is_empty() => self.count_write_to_all(),
            // A bookmark, or a note of progress or failure.
            [] => {}
            [change] => {
                self.by_namespace[counter_of(change.object().namespace())].fetch_add(1, SeqCst);
            }
            _ => self.count_write_to_all(),
        }
    }

    pub(super) fn count_write_to_all(&self) {
        self.to_all.fetch_add(1, SeqCst);
    }

    /// Marks the present moment for `namespace`. Call this before you read the store.
    pub fn mark(&self, namespace: &str) -> WriteMark {
        let counter = counter_of(namespace);
        WriteMark { counter, writes: self.writes_to(counter) }
    }

    /// Whether the mark's namespace certainly reads as it did when the mark was taken.
    #[inline]
    pub fn is_unchanged_since(&self, mark: WriteMark) -> bool {
        self.writes_to(mark.counter) == mark.writes
    }

    /// Returns the number of writes that could have affected every namespace.
    #[inline]
    pub fn writes_to_all(&self) -> u64 {
        self.to_all.load(SeqCst)
    }

    #[inline]
    fn writes_to(&self, counter: usize) -> u64 {
        self.by_namespace[counter].load(SeqCst) + self.writes_to_all()
    }
}
