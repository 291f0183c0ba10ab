//! An entry's recent commits.
//!
//! The log is an append-only linked list, so it is read without a lock. Each subscriber has a
//! [cursor](crate::cursor) somewhere in it. A link is freed once `oldest` and every cursor have moved past
//! it.
//!
//! ```text
//!                    oldest                       newest
//!                      ▼                            ▼
//!    ○──[rev 3..4]──▶  ○──[rev 9]──▶ ○──[rev 12]──▶ ○
//!    ▲                               ▲              ▲
//!    a cursor that has               a slow one     one that keeps up
//!    fallen off the log
//! ```
//!
//! Revisions have gaps, because the other entries draw from the same counter. When the log is over its limits,
//! `oldest` moves on. The writer then moves any cursor that is left behind, and coalesces the changes that it
//! passes into that cursor's queue. So a subscriber that falls off the log loses only intermediate versions:
//! it still learns why each object went, and each version that it skips is counted.

use std::{
    ops::RangeInclusive,
    sync::{Arc, OnceLock},
};

use kubecache_store::{
    Change, Collection, Commit, Object, Revision,
    internal::{drop_elsewhere_if_large, stamped_change},
};

use crate::StateChange;

/// The most changes and states that a log holds. It is tiny in unit tests, so that they can fall off the log
/// in a few steps.
pub(crate) const MAX_ITEMS: u64 = if cfg!(test) { 2 } else { 1024 };
/// The most packed bytes of objects that a log holds.
const MAX_BYTES: u64 = 1 << 20;

pub(crate) struct Log {
    oldest: Position,
    newest: Position,
    /// The log still holds every change after this revision.
    complete_after: Revision,
}

/// A place between two commits.
#[derive(Clone)]
pub(crate) struct Position(Arc<Link>);

struct Link {
    /// The total number of changes and states appended before this link.
    items: u64,
    bytes: u64,
    next: OnceLock<(Record, Position)>,
}

/// One commit. Its items are its changes, and then its states.
pub(crate) struct Record {
    pub(crate) commit: Commit,
    revisions: RangeInclusive<Revision>,
    /// Needed to build a `StateChange`. If it is `None`, the commit's states are not delivered.
    collection: Option<Arc<Collection>>,
}

pub(crate) enum LogItem {
    /// A change, stamped with its revision and time.
    Change(Change),
    State(StateChange),
}

impl Record {
    pub(crate) fn new(
        commit: Commit,
        revisions: RangeInclusive<Revision>,
        collection: Option<Arc<Collection>>,
    ) -> Self {
        Self { commit, revisions, collection }
    }

    pub(crate) fn len(&self) -> usize {
        self.commit.changes.len() + self.collection.as_ref().map_or(0, |_| self.commit.states.len())
    }

    /// Whether this commit alone has more items than a log holds, as a first list often does.
    pub(crate) fn is_large(&self) -> bool {
        self.len() as u64 > MAX_ITEMS
    }

    pub(crate) fn item(&self, offset: usize) -> Option<LogItem> {
        let Some(offset) = offset.checked_sub(self.commit.changes.len()) else {
            return Some(LogItem::Change(stamped_change(&self.commit, offset)));
        };
        let partition = self.commit.states.get(offset)?;
        Some(LogItem::State(StateChange::new(self.collection.clone()?, partition)))
    }

    pub(crate) fn revision_at(&self, offset: usize) -> Revision {
        Revision::from(u64::from(*self.revisions.start()) + offset as u64).min(self.last_revision())
    }

    pub(crate) fn last_revision(&self) -> Revision {
        *self.revisions.end()
    }

    /// How much this commit counts against `MAX_BYTES`.
    fn bytes(&self) -> u64 {
        let changes = &self.commit.changes;
        // The log must not keep an old Secret's bytes. A size over the limit gets the commit evicted at once.
        if self.is_large()
            || changes.first().is_some_and(|change| change.object().collection().is_sensitive())
        {
            return MAX_BYTES + 1;
        }
        let objects =
            changes.iter().flat_map(|change| change.previous().into_iter().chain([change.object()]));
        objects.map(Object::packed_size).sum::<usize>() as u64
    }
}

impl Log {
    pub(crate) fn new(complete_after: Revision) -> Self {
        let start = Position::new(0, 0);
        Self { oldest: start.clone(), newest: start, complete_after }
    }

    pub(crate) fn oldest(&self) -> &Position {
        &self.oldest
    }

    pub(crate) fn newest(&self) -> &Position {
        &self.newest
    }

    /// Appends a commit and evicts old ones. Returns the previous `oldest`: dropping that frees objects, so
    /// do it with no lock held.
    pub(crate) fn append(&mut self, record: Record) -> Position {
        let Link { items, bytes, .. } = *self.newest.0;
        let end = Position::new(items + record.len() as u64, bytes + record.bytes());
        let start = std::mem::replace(&mut self.newest, end.clone());
        start.0.next.get_or_init(|| (record, end));

        let previous_oldest = self.oldest.clone();
        while self.is_over_its_limits()
            && let Some((evicted, next)) = self.oldest.next()
        {
            self.complete_after = evicted.last_revision();
            self.oldest = next.clone();
        }
        previous_oldest
    }

    fn is_over_its_limits(&self) -> bool {
        let (oldest, newest) = (&self.oldest.0, &self.newest.0);
        newest.items - oldest.items > MAX_ITEMS || newest.bytes - oldest.bytes > MAX_BYTES
    }

    /// Finds the first item after `revision`, as a position and an offset into the commit there. Returns
    /// `None` if it has been evicted.
    pub(crate) fn seek(&self, revision: Revision) -> Option<(Position, usize)> {
        if revision < self.complete_after {
            return None;
        }
        let mut position = &self.oldest;
        while let Some((record, next)) = position.next() {
            if record.last_revision() > revision {
                let passed = (u64::from(revision) + 1).saturating_sub((*record.revisions.start()).into());
                return Some((position.clone(), passed as usize));
            }
            position = next;
        }
        Some((position.clone(), 0))
    }
}

impl Position {
    fn new(items: u64, bytes: u64) -> Self {
        Self(Arc::new(Link { items, bytes, next: OnceLock::new() }))
    }

    /// The commit that follows, and the place after it.
    pub(crate) fn next(&self) -> Option<&(Record, Self)> {
        self.0.next.get()
    }

    /// The total number of changes and states appended before this position.
    pub(crate) fn items(&self) -> u64 {
        self.0.items
    }
}

/// Frees the chain in a loop. The default drop would recurse once per link, and could overflow the stack.
impl Drop for Link {
    fn drop(&mut self) {
        let mut next = self.next.take();
        while let Some((record, Position(link))) = next {
            drop_elsewhere_if_large(record.len(), || record);
            next = Arc::into_inner(link).and_then(|mut link| link.next.take());
        }
    }
}
