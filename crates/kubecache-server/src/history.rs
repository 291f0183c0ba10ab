//! The recent changes of a partition, which all its watches share.
//!
//! Between two lists of a partition, the resourceVersions of its events only increase. Every version from
//! `oldest` on therefore has an exact position among the events, and a watch needs to remember only the last
//! version that it has seen.
//!
//! A relist breaks that order, because it delivers old versions and skips others. The history then starts a
//! new *epoch*, and the watches of the previous epoch get 410, so that their clients list again.

use std::{
    collections::{HashMap, VecDeque},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::StreamExt;
use kubecache_fanout::{DEFAULT_QUEUE, Notice, StateChange, Subscription};
use kubecache_store::{Change, Collection, DeleteReason, Revision, StoreReader, internal::is_from_list};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use crate::{
    answering::{Answering, partition_for},
    form::Accepted,
};

const MOST_EVENTS: usize = 10_000;
const MOST_BYTES: usize = 16 << 20;
/// How long an event is kept, and how long a history is kept after its last use.
const LIFETIME: Duration = Duration::from_secs(300);
/// Events of Secrets are kept only long enough for the watch that follows a list.
const LIFETIME_OF_SECRETS: Duration = Duration::from_secs(10);
/// This many of the latest events keep their encoded frames. Watches that keep up all send those events, so
/// each is encoded only once.
const EVENTS_WITH_FRAMES: usize = 64;

/// The collection's address, and the partition's namespace.
type Key = (usize, Option<String>);
type Registry = Mutex<HashMap<Key, Arc<History>>>;

#[derive(Default)]
pub(crate) struct Histories(Arc<Registry>);

pub(crate) struct History {
    /// Holding the collection prevents its address, which is part of the key, from being reused.
    collection: Arc<Collection>,
    pub(crate) namespace: Option<String>,
    pub(crate) recent: watch::Sender<Recent>,
    used: Mutex<Use>,
}

struct Use {
    at: Instant,
    /// The highest resourceVersion that may have been sent to a client, and the store's revision at that
    /// time.
    highest: Option<(u64, Revision)>,
}

#[derive(Default)]
pub(crate) struct Recent {
    pub(crate) epoch: u64,
    /// The history has every event after this version. `None` if the kind's resourceVersions are not numbers.
    pub(crate) oldest: Option<u64>,
    pub(crate) events: VecDeque<Arc<Event>>,
    bytes: usize,
    /// The store's revision up to which all changes have been recorded.
    pub(crate) revision: Option<Revision>,
    /// After an etcd restore, versions up to this one are ambiguous: a client may have got one before the
    /// restore.
    reissued_up_to: u64,
    pub(crate) ending: Option<Ending>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    /// The partition is forbidden, not served, or has been replaced.
    Lost,
    /// The store's subscription has ended.
    Closed,
}

pub(crate) struct Event {
    pub(crate) change: Change,
    pub(crate) version: u64,
    at: Instant,
    keeps_frames: AtomicBool,
    frames: Mutex<Vec<(Accepted, &'static str, Bytes)>>,
}

impl Event {
    pub(crate) fn frame<E>(
        &self,
        shape: Accepted,
        event_type: &'static str,
        encode: impl FnOnce() -> Result<Bytes, E>,
    ) -> Result<Bytes, E> {
        let mut frames = self.frames.lock();
        if let Some((.., frame)) = frames.iter().find(|frame| (frame.0, frame.1) == (shape, event_type)) {
            return Ok(frame.clone());
        }
        let frame = encode()?;
        frames.extend(self.keeps_frames.load(Relaxed).then(|| (shape, event_type, frame.clone())));
        Ok(frame)
    }

    fn size(&self) -> usize {
        self.change
            .previous()
            .into_iter()
            .chain([self.change.object()])
            .map(|object| object.packed_size())
            .sum()
    }
}

/// Held by the task that updates a history. However the task ends, dropping this notifies the history's
/// watches, and unregisters it so that no new watch uses it.
struct Registration {
    history: Arc<History>,
    registry: Weak<Registry>,
    key: Key,
}

/// The partition's resourceVersion in `store`. For a live store, that may be later than in any snapshot.
pub(crate) fn current_version(store: &dyn StoreReader, namespace: Option<&str>) -> Option<u64> {
    partition_for(store, namespace).ok()?.resource_version?.parse().ok()
}

impl Histories {
    /// Returns the history of the chosen partition, starting one if needed. It also records that the
    /// partition's current version is about to be sent to a client.
    pub(crate) fn history_for(&self, answering: &Answering) -> Arc<History> {
        let (collection, namespace) = (answering.view.collection(), answering.partition.namespace.clone());
        let key = (Arc::as_ptr(&collection).addr(), namespace.clone());
        let (mut registry, mut reissued_up_to) = (self.0.lock(), 0);
        if let Some(history) = registry.get(&key) {
            // Detect an etcd restore. It lowers the resourceVersion, and produces no change event if the
            // objects are the same.
            let highest = history.highest_version();
            if answering.version().parse().ok() >= highest
                || current_version(&**answering.store.reader(), namespace.as_deref()) >= highest
            {
                history.note_served(answering.version(), answering.view.revision());
                return history.clone();
            }
            reissued_up_to = highest.unwrap_or_default().max(history.recent.borrow().reissued_up_to);
            history
                .recent
                .send_modify(|recent| (recent.epoch, recent.ending) = (recent.epoch + 1, Some(Ending::Lost)));
        }
        let subscribe =
            namespace.iter().fold(answering.store.subscribe(), |all, name| all.namespaces([name]));
        // Starting from the view leaves no gap after the version that is being served.
        let changes = subscribe.since(&answering.view).states().every_change(DEFAULT_QUEUE).start();
        let recent = Recent {
            oldest: answering.version().parse().ok(),
            revision: answering.view.revision(),
            reissued_up_to,
            ..Recent::default()
        };
        let used = Mutex::new(Use { at: Instant::now(), highest: None });
        let history = Arc::new(History { collection, namespace, recent: watch::Sender::new(recent), used });
        history.note_served(answering.version(), answering.view.revision());
        registry.insert(key.clone(), history.clone());
        // Release the lock first. A runtime that is shutting down drops the task at once, and that takes this
        // lock.
        drop(registry);
        let registration = Registration { history: history.clone(), registry: Arc::downgrade(&self.0), key };
        tokio::spawn(registration.follow(answering.store.reader().clone(), changes));
        history
    }
}

impl Registration {
    async fn follow(self, store: Arc<dyn StoreReader>, mut changes: Subscription) {
        let history = &self.history;
        let lifetime = if history.collection.is_sensitive() { LIFETIME_OF_SECRETS } else { LIFETIME };
        let mut tidying = tokio::time::interval_at(Instant::now() + lifetime / 5, lifetime / 5);
        let is_lost = |state: &StateChange| {
            state.namespace() == history.namespace.as_deref() && !state.health().state().is_synced()
        };
        loop {
            tokio::select! {
                biased;
                notice = changes.next() => match notice {
                    Some(Notice::Change(change)) => history.record(change, &*store),
                    Some(Notice::Missed(_)) => history.start_new_epoch(&*store),
                    Some(Notice::State(state)) if is_lost(&state) => {
                        return history.recent.send_modify(|recent| recent.ending = Some(Ending::Lost));
                    }
                    Some(_) => {}
                    None => return,
                },
                _ = tidying.tick() => {
                    history.forget_older_than(lifetime);
                    if history.recent.receiver_count() > 0 {
                        history.used.lock().at = Instant::now();
                    } else if self.leave_if(|| history.used.lock().at.elapsed() > LIFETIME) {
                        return;
                    }
                }
            }
        }
    }

    /// Unregisters the history if `is_due`, and returns whether it is now unregistered. The check runs under
    /// the registry's lock, so that no request can start to use the history in between.
    fn leave_if(&self, is_due: impl FnOnce() -> bool) -> bool {
        let Some(registry) = self.registry.upgrade() else { return true };
        let mut registry = registry.lock();
        let is_there = registry.get(&self.key).is_some_and(|other| Arc::ptr_eq(other, &self.history));
        !is_there || (is_due() && registry.remove(&self.key).is_some())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.leave_if(|| true);
        self.history.recent.send_modify(|recent| _ = recent.ending.get_or_insert(Ending::Closed));
    }
}

impl History {
    pub(crate) fn note_served(&self, version: &str, revision: Option<Revision>) {
        let mut used = self.used.lock();
        *used = Use { at: Instant::now(), highest: used.highest.max(version.parse().ok().zip(revision)) };
    }

    /// The highest resourceVersion that was recorded or served in this epoch.
    fn highest_version(&self) -> Option<u64> {
        let served = self.used.lock().highest.map(|(version, _)| version);
        served.max(self.recent.borrow().latest())
    }

    fn forget_older_than(&self, lifetime: Duration) {
        // Evicting events gives the watches nothing new to send, so they are not woken.
        self.recent.send_if_modified(|recent| {
            recent.evict_while(|recent| {
                recent.events.front().is_some_and(|event| event.at.elapsed() > lifetime)
            });
            false
        });
    }

    fn record(&self, change: Change, store: &dyn StoreReader) {
        let (revision, latest) = (self.recent.borrow().revision, self.recent.borrow().latest());
        if change.revision().is_some() && change.revision() <= revision {
            return;
        }
        // If a client was sent a higher version before this change happened, a watch from there would skip
        // the change. That counts as out of order.
        let highest = self.used.lock().highest.filter(|&(_, served_at)| Some(served_at) < change.revision());
        let version = change.object().resource_version().parse::<u64>().ok();
        let is_in_order =
            latest.is_some() && version > latest && version > highest.map(|(version, _)| version);
        let is_watched = change.revision().is_some()
            && !is_from_list(&change)
            && change.reason() != Some(DeleteReason::Unwatched);
        let Some(version) = version.filter(|_| is_in_order && is_watched) else {
            return self.start_new_epoch(store);
        };
        let event = Arc::new(Event {
            change,
            version,
            at: Instant::now(),
            keeps_frames: true.into(),
            frames: Mutex::default(),
        });
        self.recent.send_modify(|recent| {
            (recent.revision, recent.bytes) = (event.change.revision(), recent.bytes + event.size());
            recent.events.push_back(event);
            if let Some(older) = recent.events.iter().nth_back(EVENTS_WITH_FRAMES) {
                older.keeps_frames.store(false, Relaxed);
                *older.frames.lock() = Vec::new();
            }
            recent.evict_while(|recent| {
                recent.events.len() > MOST_EVENTS || (recent.bytes > MOST_BYTES && recent.events.len() > 1)
            });
        });
    }

    fn start_new_epoch(&self, store: &dyn StoreReader) {
        let view = store.freeze();
        let oldest = current_version(&*view, self.namespace.as_deref());
        let served = self.used.lock().highest.take().map(|(version, _)| version);
        let before = self.recent.borrow();
        let highest = served.max(before.latest()).filter(|&highest| Some(highest) > oldest);
        let (epoch, reissued_up_to) =
            (before.epoch + 1, before.reissued_up_to.max(highest.unwrap_or_default()));
        drop(before);
        self.recent.send_replace(Recent {
            epoch,
            oldest,
            revision: view.revision(),
            reissued_up_to,
            ..Recent::default()
        });
    }
}

impl Recent {
    fn latest(&self) -> Option<u64> {
        self.events.back().map(|event| event.version).or(self.oldest)
    }

    /// Whether a watch can resume from `version`, given that the partition is at `current`.
    pub(crate) fn can_resume_from(&self, version: u64, current: Option<u64>) -> bool {
        let is_known =
            || self.oldest == Some(version) || self.events.iter().any(|event| event.version == version);
        current == Some(version)
            || (self.oldest.is_some_and(|oldest| oldest <= version)
                && Some(version) < current
                && (version > self.reissued_up_to || is_known()))
    }

    fn evict_while(&mut self, is_too_much: impl Fn(&Self) -> bool) {
        while is_too_much(self)
            && let Some(event) = self.events.pop_front()
        {
            (self.oldest, self.bytes) = (Some(event.version), self.bytes - event.size());
        }
    }
}
