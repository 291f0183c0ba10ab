//! The recent changes of a partition, which all its watches share.
//!
//! Within one partition and between two lists, the cluster's versions only grow. So every version from the `oldest` on has one
//! exact place among the events, and a watch is just a version. A list breaks that order, since it brings old versions and
//! skips others. The history then begins a new *epoch*, and the watches of the last one get 410.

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
use kubecache_fanout::{DEFAULT_QUEUE, Notice, Subscription};
use kubecache_store::{Change, Collection, DeleteReason, Revision, StoreReader, internal::is_from_list};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use crate::{
    answering::{Answering, partition_for},
    form::Accepted,
};

const MOST_EVENTS: usize = 10_000;
const MOST_BYTES: usize = 16 << 20;
/// Also how long a history outlives its last use.
const LIFETIME: Duration = Duration::from_secs(300);
/// Enough for the watch that follows a list.
const LIFETIME_OF_SECRETS: Duration = Duration::from_secs(10);
/// The watches that keep up all send the same few events, which are encoded once.
const EVENTS_WITH_FRAMES: usize = 64;

/// The collection's address, and the partition's namespace.
type Key = (usize, Option<String>);
type Registry = Mutex<HashMap<Key, Arc<History>>>;

#[derive(Default)]
pub(crate) struct Histories(Arc<Registry>);

pub(crate) struct History {
    /// Keeps the key's address taken.
    collection: Arc<Collection>,
    pub(crate) namespace: Option<String>,
    pub(crate) recent: watch::Sender<Recent>,
    used: Mutex<Use>,
}

struct Use {
    at: Instant,
    /// The highest version that a client may have been told, and the store's revision then.
    highest: Option<(u64, Revision)>,
}

#[derive(Default)]
pub(crate) struct Recent {
    pub(crate) epoch: u64,
    /// Every event after this version is here. `None` if the kind's versions are no numbers.
    pub(crate) oldest: Option<u64>,
    pub(crate) events: VecDeque<Arc<Event>>,
    bytes: usize,
    /// The store's changes up to this one are accounted for.
    pub(crate) revision: Option<Revision>,
    /// After etcd was restored, a version up to this one may be from before.
    reissued_up_to: u64,
    pub(crate) ending: Option<Ending>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    /// The partition is forbidden, not served, or has been replaced.
    Lost,
    /// The store tells of no more changes.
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

impl Histories {
    /// The history of the partition that answers, which is told that its version is about to be served.
    pub(crate) fn hand_out(&self, answering: &Answering) -> Arc<History> {
        let (collection, namespace) = (answering.view.collection(), answering.partition.namespace.clone());
        let key = (Arc::as_ptr(&collection).addr(), namespace.clone());
        let mut registry = self.0.lock();
        let history = registry.entry(key.clone()).or_insert_with(|| {
            let subscribe =
                namespace.iter().fold(answering.store.subscribe(), |all, name| all.namespaces([name]));
            // Starting from the view leaves no gap after the version that is being served.
            let changes = subscribe.since(&answering.view).states().every_change(DEFAULT_QUEUE).start();
            let recent = Recent {
                oldest: answering.version().parse().ok(),
                revision: answering.view.revision(),
                ..Recent::default()
            };
            let used = Mutex::new(Use { at: Instant::now(), highest: None });
            let history =
                Arc::new(History { collection, namespace, recent: watch::Sender::new(recent), used });
            tokio::spawn(history.clone().follow(
                answering.store.reader().clone(),
                changes,
                Arc::downgrade(&self.0),
                key,
            ));
            history
        });
        history.note_served(answering.version(), answering.view.revision());
        history.clone()
    }
}

impl History {
    pub(crate) fn note_served(&self, version: &str, revision: Option<Revision>) {
        let mut used = self.used.lock();
        *used = Use { at: Instant::now(), highest: used.highest.max(version.parse().ok().zip(revision)) };
    }

    async fn follow(
        self: Arc<Self>,
        store: Arc<dyn StoreReader>,
        mut changes: Subscription,
        registry: Weak<Registry>,
        key: Key,
    ) {
        let lifetime = if self.collection.is_sensitive() { LIFETIME_OF_SECRETS } else { LIFETIME };
        let mut tidying = tokio::time::interval_at(Instant::now() + lifetime / 5, lifetime / 5);
        let ending = loop {
            tokio::select! {
                biased;
                notice = changes.next() => match notice {
                    Some(Notice::Change(change)) => self.record(change, &*store),
                    Some(Notice::Missed(_)) => self.begin_anew(&*store),
                    Some(Notice::State(state)) if state.namespace() == self.namespace.as_deref() && !state.health().state().is_synced() => {
                        break Ending::Lost;
                    }
                    Some(_) => {}
                    None => break Ending::Closed,
                },
                _ = tidying.tick() => {
                    self.recent.send_if_modified(|recent| {
                        recent.evict_while(|recent| recent.events.front().is_some_and(|event| event.at.elapsed() > lifetime));
                        false
                    });
                    // It leaves under the registry's lock, so that nobody takes it up meanwhile.
                    let is_unused = || self.recent.receiver_count() == 0 && self.used.lock().at.elapsed() > LIFETIME;
                    if registry.upgrade().is_none_or(|registry| registry.lock().extract_if(|other, _| *other == key && is_unused()).count() > 0) {
                        return self.recent.send_modify(|recent| recent.ending = Some(Ending::Closed));
                    }
                }
            }
        };
        registry.upgrade().into_iter().for_each(|registry| drop(registry.lock().remove(&key)));
        self.recent.send_modify(|recent| recent.ending = Some(ending));
    }

    fn record(&self, change: Change, store: &dyn StoreReader) {
        let (revision, latest) = (self.recent.borrow().revision, self.recent.borrow().latest());
        if change.revision().is_some() && change.revision() <= revision {
            return;
        }
        // A client that was told a higher version before this change would pass over it.
        let highest = self.used.lock().highest.filter(|&(_, served_at)| Some(served_at) < change.revision());
        let version = change.object().resource_version().parse::<u64>().ok();
        let is_in_order =
            latest.is_some() && version > latest && version > highest.map(|(version, _)| version);
        let is_watched = change.revision().is_some()
            && !is_from_list(&change)
            && change.reason() != Some(DeleteReason::Unwatched);
        let Some(version) = version.filter(|_| is_in_order && is_watched) else {
            return self.begin_anew(store);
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

    fn begin_anew(&self, store: &dyn StoreReader) {
        let view = store.freeze();
        let partition = partition_for(&*view, self.namespace.as_deref()).ok();
        let oldest = partition.and_then(|partition| partition.resource_version?.parse().ok());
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

    /// Whether a watch can go on from `version`, while the partition is at `current`.
    pub(crate) fn has_place_for(&self, version: u64, current: Option<u64>) -> bool {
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
