use std::{
    collections::BTreeMap,
    fmt,
    ops::Deref,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use kubecache_diagnostics::DropReason;
use kubecache_store::{Change, Commit, Listener, StoreReader};
use parking_lot::Mutex;

use super::{Dropped, Hub, Registry, Shared};

/// What a topic's subscribers get unless they ask otherwise. Start from the default and set fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicOptions {
    /// The window of its batches, if not [`DEFAULT_DEBOUNCE`](crate::DEFAULT_DEBOUNCE).
    pub debounce: Option<Duration>,
    /// Whether its batches leave out updates that touch only trimmed fields.
    pub batches_skip_unchanged: bool,
}

/// One store's way into a [`Hub`]. It is the [`Listener`] of that store's partitions. Clones share it.
#[derive(Clone)]
pub struct Topic(Arc<Inner>);

struct Inner {
    hub: Weak<Shared>,
    key: String,
    options: TopicOptions,
    /// The store holds its listener, so this is cleared when the topic closes.
    store: Mutex<Option<Arc<dyn StoreReader>>>,
    backlog: AtomicUsize,
    dropped: [AtomicU64; DropReason::ALL.len()],
}

impl Topic {
    pub(super) fn new(hub: &Hub, key: &str, options: TopicOptions) -> Self {
        let (store, backlog, dropped) = Default::default();
        Self(Arc::new(Inner {
            hub: Arc::downgrade(&hub.0),
            key: key.into(),
            options,
            store,
            backlog,
            dropped,
        }))
    }

    /// The key of its store.
    pub fn key(&self) -> &str {
        &self.0.key
    }

    /// How many of its changes wait, summed over all subscribers.
    pub fn backlog(&self) -> usize {
        self.0.backlog.load(Relaxed)
    }

    /// How many of its changes were dropped, by reason, summed over all subscribers.
    pub fn dropped(&self) -> BTreeMap<DropReason, u64> {
        let counts =
            DropReason::ALL.iter().copied().zip(self.0.dropped.iter().map(|count| count.load(Relaxed)));
        counts.filter(|&(_, count)| count > 0).collect()
    }

    /// Like [`Listener::commit`], with no other write going on, for changing which partitions there are.
    /// Observers are called before this returns, so the caller must hold no lock that they might need.
    pub fn commit_alone(&self, write: impl FnOnce() -> Commit) {
        match self.hub() {
            Some(hub) => self.publish(&hub, hub.registry().write(), write),
            None => drop(write()),
        }
    }

    fn publish(&self, hub: &Hub, registry: impl Deref<Target = Registry>, write: impl FnOnce() -> Commit) {
        let commit = write();
        if commit.changes.is_empty() && commit.states.is_empty() {
            return;
        }
        let (mut dropped, mut markers_may_be_due) = (Vec::new(), false);
        for mailbox in &registry.mailboxes {
            markers_may_be_due |= mailbox.post(self, &commit, &mut |change, reason| {
                let drop = self.count_drop(change, reason);
                dropped.extend(hub.wants_drops().then_some(drop));
            });
        }
        let observers = registry.observers.clone();
        drop(registry);
        if markers_may_be_due {
            hub.registry().write().look_for_markers();
        }
        dropped.iter().for_each(|dropped| hub.report(dropped));
        observers.iter().for_each(|observer| observer.see(hub, self, &commit));
    }

    pub(crate) fn count_drop(&self, change: &Change, reason: DropReason) -> Dropped {
        self.0.dropped[reason as usize].fetch_add(1, Relaxed);
        Dropped { object: change.object().clone(), operation: change.operation(), reason }
    }

    fn hub(&self) -> Option<Hub> {
        self.0.hub.upgrade().map(Hub)
    }

    pub(crate) fn options(&self) -> &TopicOptions {
        &self.0.options
    }

    pub(crate) fn store(&self) -> Option<Arc<dyn StoreReader>> {
        self.0.store.lock().clone()
    }

    pub(super) fn set_store(&self, store: Option<Arc<dyn StoreReader>>) {
        let _old = std::mem::replace(&mut *self.0.store.lock(), store);
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn enter_backlog(&self) {
        self.0.backlog.fetch_add(1, Relaxed);
    }

    pub(crate) fn leave_backlog(&self) {
        self.0.backlog.fetch_sub(1, Relaxed);
    }
}

impl Listener for Topic {
    fn commit(&self, write: &mut dyn FnMut() -> Commit) {
        match self.hub() {
            Some(hub) => self.publish(&hub, hub.registry().read(), write),
            None => drop(write()),
        }
    }
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.0.key).finish()
    }
}
