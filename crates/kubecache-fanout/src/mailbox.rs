//! What waits for one subscriber.

mod pair;
mod queue;

use std::{collections::BTreeSet, sync::Arc};

use kubecache_store::{Change, Commit, Object, PartitionStatus, ReadError, StoreReader};
use parking_lot::Mutex;
use queue::Queue;
pub(crate) use queue::{Delivery, Item, OnDrop, WhenFull};
use tokio::sync::Notify;

use crate::{StateChange, Topic, interest::Interest};

/// What a mailbox is to report besides changes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extras {
    pub(crate) replay: bool,
    pub(crate) states: bool,
    pub(crate) entry_synced: bool,
}

pub(crate) struct Mailbox {
    interest: Interest,
    extras: Extras,
    inside: Mutex<Inside>,
    pub(crate) arrived: Notify,
}

struct Inside {
    queue: Queue,
    awaits_marker: bool,
    /// The keys of the entries that have been announced as synced.
    announced: BTreeSet<String>,
    is_closed: bool,
}

impl Mailbox {
    pub(crate) fn new(interest: Interest, extras: Extras, when_full: WhenFull) -> Self {
        let inside = Inside {
            queue: Queue::new(when_full),
            awaits_marker: extras.replay,
            announced: BTreeSet::new(),
            is_closed: false,
        };
        Self { interest, extras, inside: Mutex::new(inside), arrived: Notify::new() }
    }

    /// Fills it with the present. No store may be written meanwhile.
    pub(crate) fn join(&self, topics: &[Topic]) {
        if self.extras.replay {
            let queue = &mut self.inside.lock().queue;
            self.present(topics).for_each(|(topic, object)| {
                queue.push(topic, Change::add(object, true), true, &mut |_, _| {})
            });
        }
        for (topic, store) in self.stores(topics) {
            self.push_states(&mut self.inside.lock().queue, topic, &*store, &store.partitions());
        }
        self.look_for_markers(topics);
    }

    /// Queues every object as an update to itself, unless the last round still waits. No store may be
    /// written meanwhile.
    pub(crate) fn resync(&self, topics: &[Topic]) {
        let queue = &mut self.inside.lock().queue;
        if !queue.holds_a_listing() {
            self.present(topics).for_each(|(topic, object)| {
                queue.push(topic, Change::update(object.clone(), object), true, &mut |_, _| {})
            });
        }
    }

    /// The objects of interest that can be read now.
    pub(crate) fn present<'t>(&self, topics: &'t [Topic]) -> impl Iterator<Item = (&'t Topic, Object)> {
        self.stores(topics).flat_map(|(topic, store)| {
            store.select(&self.interest.as_filter()).into_iter().flatten().map(move |object| (topic, object))
        })
    }

    /// Tells whether a marker may have become due.
    pub(crate) fn post(&self, topic: &Topic, commit: &Commit, on_drop: OnDrop<'_>) -> bool {
        if !self.interest.wants(topic) {
            return false;
        }
        let mut inside = self.inside.lock();
        if inside.is_closed {
            return false;
        }
        for change in &commit.changes {
            if let Some(change) = self.interest.narrow(change, on_drop) {
                inside.queue.push(topic, change, commit.from_list, on_drop);
            }
        }
        let store = if commit.states.is_empty() { None } else { topic.store() };
        store.iter().for_each(|store| self.push_states(&mut inside.queue, topic, &**store, &commit.states));
        if inside.queue.len() > 0 {
            self.arrived.notify_one();
        }
        store.is_some_and(|store| {
            (inside.awaits_marker || self.is_unannounced(&inside, topic)) && self.has_settled(&*store)
        })
    }

    /// Queues the markers that are due, and closes if all its topics are gone. No store may be written
    /// meanwhile, or a marker could overtake the adds of a list that has landed but is not posted yet.
    pub(crate) fn look_for_markers(&self, topics: &[Topic]) {
        let mut inside = self.inside.lock();
        let only_count = self.interest.as_filter().limit(0);
        inside.announced.retain(|key| topics.iter().any(|topic| topic.key() == key));
        for (topic, store) in self.stores(topics) {
            if self.is_unannounced(&inside, topic)
                && let Ok(listing) = store.select(&only_count).and_then(|listing| listing.complete())
            {
                inside.announced.insert(topic.key().into());
                inside.queue.push_item(Item::EntrySynced(topic.clone(), listing.total()));
            }
        }
        let keys = self.interest.keys.iter().flatten();
        let missing: Vec<_> = keys.filter(|&key| topics.iter().all(|topic| topic.key() != key)).collect();
        if inside.awaits_marker && self.stores(topics).all(|(_, store)| self.has_settled(&*store)) {
            inside.awaits_marker = false;
            let listings = self.stores(topics).filter_map(|(_, store)| store.select(&only_count).ok());
            let gaps = listings.flat_map(|listing| listing.gaps().to_vec());
            inside.queue.push_item(Item::Synced(
                gaps.chain(missing.iter().map(|key| ReadError::kind_not_watched(key))).collect(),
            ));
        }
        inside.is_closed |= self.interest.keys.as_ref().is_some_and(|keys| keys.len() == missing.len());
        self.arrived.notify_one();
    }

    fn is_unannounced(&self, inside: &Inside, topic: &Topic) -> bool {
        self.extras.entry_synced && !inside.announced.contains(topic.key())
    }

    fn has_settled(&self, store: &dyn StoreReader) -> bool {
        let matters = |partition: &&PartitionStatus| {
            !partition.excluded && self.interest.wants_namespace(partition.namespace.as_deref())
        };
        store.partitions().iter().filter(matters).all(|partition| partition.health.state().is_settled())
    }

    pub(crate) fn close(&self) {
        self.inside.lock().is_closed = true;
        self.arrived.notify_one();
    }

    pub(crate) fn take(&self) -> Option<Item> {
        self.inside.lock().queue.pop()
    }

    pub(crate) fn waiting(&self) -> usize {
        self.inside.lock().queue.len()
    }

    /// Whether it is empty for good.
    pub(crate) fn has_ended(&self) -> bool {
        let inside = self.inside.lock();
        inside.is_closed && inside.queue.len() == 0
    }

    fn stores<'t>(&self, topics: &'t [Topic]) -> impl Iterator<Item = (&'t Topic, Arc<dyn StoreReader>)> {
        topics
            .iter()
            .filter(|topic| self.interest.wants(topic))
            .filter_map(|topic| Some((topic, topic.store()?)))
    }

    fn push_states(
        &self,
        queue: &mut Queue,
        topic: &Topic,
        store: &dyn StoreReader,
        partitions: &[PartitionStatus],
    ) {
        for partition in partitions.iter().filter(|partition| {
            self.extras.states && self.interest.wants_namespace(partition.namespace.as_deref())
        }) {
            let (namespace, health) = (partition.namespace.clone(), partition.health.clone());
            queue.push_state(topic, StateChange { collection: store.collection(), namespace, health });
        }
    }
}
