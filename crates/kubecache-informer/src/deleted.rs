//! An entry's recently deleted objects, kept for a limited time and within a memory budget.
//!
//! A write holds this module's lock while it changes the store, and a reader looks in the store first. So an
//! object that is being deleted is always found in one of the two places.

mod index;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, SystemTime},
};

use index::DeletedIndex;
use kubecache_store::{
    Commit, DeleteReason, Index, IndexKey, Object, ObjectKey, Operation, ReadError, ReadErrorKind,
    StoreReader,
    internal::{EntryStore, EntryView, index_keys, retained_size},
};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

/// The maps' overhead for one object, not counting its name and uid.
const BOOKKEEPING_BYTES: usize = 448;

/// How long deleted objects are kept, and how much memory they may use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    /// How long each is kept, counted from when the cache saw the deletion.
    pub time: Duration,
    /// The limit in bytes. Above it, the oldest objects are dropped early.
    pub budget: usize,
}

/// A deleted object.
#[derive(Clone, Debug)]
pub struct Tombstone {
    /// Its last known state.
    pub object: Object,
    /// When the cache saw the deletion.
    pub seen_at: SystemTime,
}

/// One entry's deleted objects.
pub struct DeletedObjects {
    store: Arc<EntryStore>,
    kept: Mutex<Kept>,
    /// Wakes the expiry task when an object is added while none are kept.
    first_has_come: Notify,
}

struct Kept {
    retention: Retention,
    /// By serial number, so the oldest is first.
    by_age: BTreeMap<u64, Record>,
    by_uid: BTreeMap<String, u64>,
    by_name: BTreeSet<(ObjectKey, u64)>,
    /// Only the indexes that have been queried, since each is built on first use.
    indexes: HashMap<String, DeletedIndex>,
    next_serial: u64,
    bytes: usize,
}

struct Record {
    tombstone: Tombstone,
    since: Instant,
    bytes: usize,
}

impl DeletedObjects {
    pub(crate) fn new(store: Arc<EntryStore>, retention: Retention) -> Self {
        let (by_age, by_uid, by_name, indexes) = Default::default();
        let kept = Kept { retention, by_age, by_uid, by_name, indexes, next_serial: 0, bytes: 0 };
        Self { store, kept: Mutex::new(kept), first_has_come: Notify::new() }
    }

    /// Raises the time and the budget to those of `other`, where those are larger.
    pub(crate) fn widen(&self, other: Retention) {
        let retention = &mut self.kept.lock().retention;
        *retention =
            Retention { time: retention.time.max(other.time), budget: retention.budget.max(other.budget) };
    }

    /// Runs a write to the store, and keeps what it deletes.
    pub(crate) fn record(&self, write: impl FnOnce() -> Commit) -> Commit {
        let mut kept = self.kept.lock();
        let (was_empty, commit) = (kept.by_age.is_empty(), write());
        if !was_empty {
            // An object that had only left the entry's selectors can come back, and is then no longer
            // deleted.
            for added in commit.changes.iter().filter(|change| change.operation() == Operation::Add) {
                if let Some(&serial) = kept.by_uid.get(added.object().uid()) {
                    kept.remove(serial);
                }
            }
        }
        let is_deletion = |reason| reason != DeleteReason::Unwatched;
        let deleted = commit
            .changes
            .iter()
            .filter(|change| change.reason().is_some_and(is_deletion))
            .map(|change| change.object());
        // A relist can delete very many objects, so look only at the last ones that fit in the budget.
        let mut room = Some(kept.retention.budget);
        let fits = |object: &&Object| {
            room = room.and_then(|room| room.checked_sub(cost_of(object)));
            room.is_some()
        };
        let fitting: Vec<_> = deleted.rev().take_while(fits).collect();
        fitting.into_iter().rev().for_each(|object| kept.insert(object.clone()));
        if !commit.states.is_empty() {
            kept.forget_unreadable(&self.store.view());
        }
        if was_empty && !kept.by_age.is_empty() {
            self.first_has_come.notify_one();
        }
        commit
    }

    pub(crate) fn clear(&self) {
        self.kept.lock().remove_oldest_while(|_, _| true);
    }

    /// Frees each object when its time is up. It never returns.
    pub(crate) async fn expire(&self) {
        loop {
            let kept_for = {
                let kept = self.current();
                kept.by_age
                    .first_key_value()
                    .map(|(_, oldest)| kept.retention.time.saturating_sub(oldest.since.elapsed()))
            };
            match kept_for {
                // Sleep for at least a second, so that a busy entry does not wake this task for every object.
                Some(time) => tokio::time::sleep(time.max(Duration::from_secs(1))).await,
                None => self.first_has_come.notified().await,
            }
        }
    }

    fn current(&self) -> parking_lot::MutexGuard<'_, Kept> {
        let mut kept = self.kept.lock();
        kept.remove_oldest_while(|kept, oldest| oldest.since.elapsed() >= kept.retention.time);
        kept
    }

    /// The deleted object with this uid, if it is still kept.
    pub fn by_uid(&self, uid: &str) -> Option<Tombstone> {
        let kept = self.current();
        kept.tombstone(*kept.by_uid.get(uid)?)
    }

    /// The most recently deleted object with this namespace and name.
    pub fn by_name(&self, key: ObjectKey) -> Option<Tombstone> {
        let kept = self.current();
        kept.tombstone(kept.by_name.range((key.clone(), 0)..(key, u64::MAX)).next_back()?.1)
    }

    /// All the deleted objects that are kept, newest first.
    pub fn all(&self) -> Vec<Tombstone> {
        self.current().by_age.values().rev().map(|record| record.tombstone.clone()).collect()
    }

    /// Returns the deleted objects with a key in `index` that starts with `leading`, newest first. Also
    /// returns those for which the index function failed. The index must be one of the store's.
    pub fn by_index(&self, index: &str, leading: &IndexKey) -> (Vec<Tombstone>, Vec<(Object, ReadError)>) {
        let definitions: Vec<Index> = self.store.peek(|view| view.indexes().to_vec());
        let mut kept = self.current();
        let first_unindexed = kept.indexes.entry(index.into()).or_default().next_serial();
        let unindexed: Vec<_> = kept
            .by_age
            .range(first_unindexed..)
            .map(|(serial, it)| (*serial, it.tombstone.object.clone()))
            .collect();
        drop(kept);

        // Index functions are user code, so they run without the lock.
        let keys: Vec<_> = unindexed
            .iter()
            .map(|(serial, object)| (*serial, index_keys(&definitions, index, object)))
            .collect();
        let kept = &mut *self.kept.lock();
        let index = kept.indexes.entry(index.into()).or_default();
        for (serial, keys) in keys {
            if let Some(record) = kept.by_age.get_mut(&serial) {
                let bytes = index.insert(serial, keys);
                record.bytes += bytes;
                kept.bytes += bytes;
            }
        }
        let (found, failed) = (index.starting_with(leading), index.failures());
        let failed = failed
            .into_iter()
            .filter_map(|(serial, error)| Some((kept.tombstone(serial)?.object, error)))
            .collect();
        let found = found.into_iter().rev().filter_map(|serial| kept.tombstone(serial)).collect();
        kept.keep_to_budget();
        (found, failed)
    }
}

fn cost_of(object: &Object) -> usize {
    retained_size(object)
        + BOOKKEEPING_BYTES
        + object.namespace().len()
        + object.name().len()
        + object.uid().len()
}

impl Kept {
    fn tombstone(&self, serial: u64) -> Option<Tombstone> {
        self.by_age.get(&serial).map(|record| record.tombstone.clone())
    }

    fn insert(&mut self, object: Object) {
        let (serial, bytes) = (self.next_serial, cost_of(&object));
        self.next_serial += 1;
        // Some aggregated APIs give their objects no uid.
        if !object.uid().is_empty() {
            self.by_uid.insert(object.uid().into(), serial);
        }
        self.by_name.insert((object.key(), serial));
        let tombstone = Tombstone { object, seen_at: SystemTime::now() };
        self.by_age.insert(serial, Record { tombstone, since: Instant::now(), bytes });
        self.bytes += bytes;
        self.keep_to_budget();
    }

    fn keep_to_budget(&mut self) {
        self.remove_oldest_while(|kept, _| kept.bytes > kept.retention.budget);
    }

    fn remove_oldest_while(&mut self, is_due: impl Fn(&Self, &Record) -> bool) {
        while let Some((&serial, _)) =
            self.by_age.first_key_value().filter(|(_, oldest)| is_due(self, oldest))
        {
            self.remove(serial);
        }
    }

    fn remove(&mut self, serial: u64) {
        let Some(Record { tombstone: Tombstone { object, .. }, bytes, .. }) = self.by_age.remove(&serial)
        else {
            return;
        };
        if self.by_uid.get(object.uid()) == Some(&serial) {
            self.by_uid.remove(object.uid());
        }
        self.by_name.remove(&(object.key(), serial));
        self.indexes.values_mut().for_each(|index| index.remove(serial));
        self.bytes -= bytes;
    }

    /// Drops the objects whose namespace is forbidden or no longer watched, and those of the entry's previous
    /// API version. A namespace that is merely reloading under a new partition keeps its objects.
    fn forget_unreadable(&mut self, view: &EntryView) {
        let collection = view.collection();
        let is_lost = |object: &Object| {
            let refusal = view.get(object.namespace(), object.name()).err().map(|error| error.kind());
            object.collection().resource() != collection.resource()
                || !matches!(
                    refusal,
                    None | Some(
                        ReadErrorKind::Loading | ReadErrorKind::Overdue | ReadErrorKind::ShardNotWatched
                    )
                )
        };
        let lost: Vec<_> = self
            .by_age
            .iter()
            .filter(|(_, record)| is_lost(&record.tombstone.object))
            .map(|(serial, _)| *serial)
            .collect();
        lost.into_iter().for_each(|serial| self.remove(serial));
    }
}

impl std::fmt::Debug for DeletedObjects {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DeletedObjects").finish_non_exhaustive()
    }
}
