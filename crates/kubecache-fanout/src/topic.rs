//! One store's log, with the cursors and observers that follow it.
//!
//! A write:
//! 1. takes the topic's lock, writes the store, and appends the commit to the log. A joining subscriber takes
//!    the same lock to freeze the store and note the log's end, which is why replay has no gap or repeat;
//! 2. flags the cursors that want the commit, and releases the lock;
//! 3. wakes their subscribers, [advances](sweep) the cursors that are too far behind, and calls the
//!    observers.

mod join;
mod sweep;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
    task::Waker,
    time::Duration,
};

pub(crate) use join::Start;
use kubecache_diagnostics::DropReason;
use kubecache_store::{Commit, Listener, Revision, StoreReader, internal::assign_revisions};

use crate::{
    Hub,
    cursor::Cursor,
    drops::Drops,
    hub::Shared,
    log::{Log, Position, Record},
    observer::{Dispatcher, ObserverHandle},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

/// Settings for the batches made from a topic's changes. Start from the default and set fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicOptions {
    /// The debounce window, unless a subscriber sets its own. `None` means
    /// [`DEFAULT_DEBOUNCE`](crate::DEFAULT_DEBOUNCE).
    pub debounce: Option<Duration>,
    /// Whether its batches leave out updates that touch only trimmed fields.
    pub batches_skip_unchanged: bool,
}

/// Connects one store to a [`Hub`]. It is the [`Listener`] of that store's partitions, and keeps a log of
/// their recent writes. Clones share the same topic.
#[derive(Clone)]
pub struct Topic(Arc<Inner>);

struct Inner {
    hub: Weak<Shared>,
    /// Counts up in the order in which topics are made.
    id: u64,
    key: String,
    options: TopicOptions,
    /// `None` while the topic is closed.
    open: Mutex<Option<OpenTopic>>,
    /// The store holds this topic as its listener. Clearing this when the topic closes breaks the reference
    /// cycle.
    store: Mutex<Option<Arc<dyn StoreReader>>>,
    /// The total number of changes and states appended to the log.
    logged: AtomicU64,
    /// Held during a [`sweep`].
    sweeping: Mutex<()>,
    dispatcher: Dispatcher,
    dropped: [AtomicU64; DropReason::ALL.len()],
}

struct OpenTopic {
    log: Log,
    /// Copy-on-write, so that a writer can keep using the list after it has released the lock.
    cursors: Arc<Vec<Arc<Cursor>>>,
    observers: Arc<Vec<Arc<ObserverHandle>>>,
}

/// What a closed topic held. Dropping it frees objects, so it should be done with no lock held.
pub(crate) struct Closed {
    open: Option<OpenTopic>,
    _store: Option<Arc<dyn StoreReader>>,
}

impl Closed {
    pub(crate) fn cursors(&self) -> impl Iterator<Item = &Arc<Cursor>> {
        self.open.iter().flat_map(|open| open.cursors.iter())
    }
}

/// What is left to do for a commit once the lock is released.
struct Appended {
    /// The place just before the commit.
    start: Position,
    /// The number of items evicted from the log so far. A cursor that has passed fewer has fallen off.
    oldest: u64,
    cursors: Arc<Vec<Arc<Cursor>>>,
    wakers: Vec<Waker>,
    has_observers: bool,
    _evicted: Position,
}

impl Topic {
    pub(crate) fn new(hub: &Hub, id: u64, key: &str, options: TopicOptions) -> Self {
        Self(Arc::new(Inner {
            hub: Arc::downgrade(&hub.0),
            id,
            key: key.into(),
            options,
            open: Mutex::default(),
            store: Mutex::default(),
            logged: AtomicU64::default(),
            sweeping: Mutex::default(),
            dispatcher: Dispatcher::default(),
            dropped: Default::default(),
        }))
    }

    /// The key of its store.
    pub fn key(&self) -> &str {
        &self.0.key
    }

    /// The number of this topic's changes that are waiting to be read, summed over all subscribers.
    pub fn backlog(&self) -> usize {
        self.backlog_and_dropped().0
    }

    /// How many of its changes were dropped, by reason, summed over all subscribers.
    pub fn dropped(&self) -> BTreeMap<DropReason, u64> {
        self.backlog_and_dropped().1
    }

    pub(crate) fn backlog_and_dropped(&self) -> (usize, BTreeMap<DropReason, u64>) {
        let backlog = self.bring_counts_up_to_date().iter().map(|cursor| cursor.backlog()).sum();
        let counts = self.0.dropped.iter().map(|count| count.load(Ordering::Relaxed));
        (backlog, DropReason::ALL.iter().copied().zip(counts).filter(|&(_, count)| count > 0).collect())
    }

    /// Like [`Listener::commit`], but for a write that adds or removes partitions. No other write to this
    /// topic runs while `write` does.
    ///
    /// Observers may be called before this returns, so the caller must hold no lock that they might need.
    pub fn commit_alone(&self, write: impl FnOnce() -> Commit) {
        let Some(hub) = self.hub() else { return drop(write()) };
        let Some(appended) = self.write_and_append(&hub, write) else { return };
        appended.wakers.iter().for_each(Waker::wake_by_ref);
        self.sweep_after_write(&appended);
        if appended.has_observers {
            self.0.dispatcher.run(self);
        }
    }

    fn write_and_append(&self, hub: &Hub, write: impl FnOnce() -> Commit) -> Option<Appended> {
        let mut guard = self.0.open.lock();
        let mut commit = write();
        let revisions = assign_revisions(&mut commit, hub.revisions())?;
        let count = u64::from(*revisions.end()) - u64::from(*revisions.start()) + 1;
        let Some(open) = &mut *guard else {
            hub.note_published(count);
            // Unlock first, because dropping the commit frees objects.
            drop(guard);
            return None;
        };
        let store = if commit.states.is_empty() { None } else { self.store() };
        let start = open.log.newest().clone();
        let evicted =
            open.log.append(Record::new(commit, revisions, store.as_ref().map(|store| store.collection())));
        self.0.logged.store(open.log.newest().items(), Ordering::SeqCst);

        let (record, _) = start.next()?;
        let mut wakers = Vec::new();
        for cursor in open.cursors.iter() {
            wakers.extend(cursor.announce(&start));
            if let Some(store) = &store {
                wakers.extend(cursor.look_for_markers(
                    &**store,
                    &record.commit.states,
                    record.last_revision(),
                ));
            }
        }
        let has_observers = !open.observers.is_empty() && !record.commit.changes.is_empty();
        if has_observers {
            self.0.dispatcher.push(start.clone(), open.observers.clone());
        }
        hub.note_published(count);
        let (oldest, cursors) = (open.log.oldest().items(), open.cursors.clone());
        Some(Appended { start, oldest, cursors, wakers, has_observers, _evicted: evicted })
    }

    /// Returns once the write that is under way, if any, is in the log.
    pub(crate) fn wait_for_write(&self) {
        drop(self.0.open.lock());
    }

    /// Counts drops, and passes them to the hook. This runs the user's code, so no lock may be held.
    pub(crate) fn report(&self, drops: Drops) {
        for (total, count) in self.0.dropped.iter().zip(drops.counts).filter(|(_, count)| *count > 0) {
            total.fetch_add(count, Ordering::Relaxed);
        }
        if let Some(each) = drops.each.filter(|each| !each.is_empty())
            && let Some(hub) = self.hub()
        {
            each.iter().for_each(|dropped| hub.report(dropped));
        }
    }

    /// Creates an empty collection of drops, to fill and then [`report`](Self::report).
    pub(crate) fn drops(&self) -> Drops {
        Drops::new(self.hub().is_some_and(|hub| hub.has_drop_hook()))
    }

    /// Starts a new log. Returns `false`, and does nothing, if the topic already has one.
    pub(crate) fn begin_log(&self, complete_after: Revision) -> bool {
        let mut open = self.0.open.lock();
        if open.is_some() {
            return false;
        }
        self.0.logged.store(0, Ordering::SeqCst);
        *open = Some(OpenTopic {
            log: Log::new(complete_after),
            cursors: Arc::default(),
            observers: Arc::default(),
        });
        true
    }

    /// Ends the log. Its cursors can still be read to that end.
    pub(crate) fn close(&self) -> Closed {
        Closed { open: self.0.open.lock().take(), _store: self.0.store.lock().take() }
    }

    pub(crate) fn add_observer(&self, observer: &Arc<ObserverHandle>) {
        if let Some(open) = &mut *self.0.open.lock() {
            Arc::make_mut(&mut open.observers).push(observer.clone());
        }
    }

    pub(crate) fn remove_observer(&self, observer: &Arc<ObserverHandle>) {
        if let Some(open) = &mut *self.0.open.lock() {
            Arc::make_mut(&mut open.observers).retain(|other| !Arc::ptr_eq(other, observer));
        }
    }

    fn hub(&self) -> Option<Hub> {
        self.0.hub.upgrade().map(Hub)
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    pub(crate) fn options(&self) -> &TopicOptions {
        &self.0.options
    }

    /// The total number of changes and states appended to the log.
    pub(crate) fn logged(&self) -> u64 {
        self.0.logged.load(Ordering::SeqCst)
    }

    /// `None` unless the topic is open.
    pub(crate) fn store(&self) -> Option<Arc<dyn StoreReader>> {
        self.0.store.lock().clone()
    }

    pub(crate) fn set_store(&self, store: Option<Arc<dyn StoreReader>>) {
        let _old = std::mem::replace(&mut *self.0.store.lock(), store);
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Listener for Topic {
    fn commit(&self, write: &mut dyn FnMut() -> Commit) {
        self.commit_alone(write);
        self.0.dispatcher.wait_if_far_behind();
    }
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.0.key).finish()
    }
}
