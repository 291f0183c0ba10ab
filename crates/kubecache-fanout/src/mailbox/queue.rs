use std::{collections::BTreeMap, hash::BuildHasher};

use foldhash::HashMap;
use hashbrown::HashTable;
use kubecache_diagnostics::DropReason;
use kubecache_store::{Change, Object, ReadError};

use super::pair::Pair;
use crate::{StateChange, Topic};

pub(crate) type OnDrop<'a> = &'a mut dyn FnMut(&Change, DropReason);

/// What happens to a change that finds so many others waiting.
#[derive(Clone, Copy, Debug)]
pub(crate) enum WhenFull {
    Coalesce(usize),
    Drop(usize),
}

pub(crate) struct Delivery {
    pub(crate) topic: Topic,
    pub(crate) change: Change,
    /// Whether it is one write on the server, and cannot stand for several.
    pub(crate) is_one_write: bool,
}

pub(crate) enum Item {
    Change(Delivery),
    State(Topic, StateChange),
    Missed(u64),
    EntrySynced(Topic, usize),
    Synced(Vec<ReadError>),
}

enum Slot {
    Pair { topic: Topic, pair: Pair, hash: u64, is_listing: bool },
    Other(Item),
}

/// Items in the order of their arrival. A change that is merged keeps the place of the earlier one.
pub(super) struct Queue {
    when_full: WhenFull,
    slots: BTreeMap<u64, Slot>,
    arrivals: u64,
    hasher: foldhash::fast::RandomState,
    /// The hash and place of the latest slot under each name, if changes may coalesce.
    by_name: HashTable<(u64, u64)>,
    /// The place of each partition's latest state.
    states: HashMap<(String, Option<String>), u64>,
    /// Slots from a first list, a replay or a resync. The store bounds them, so they take up no capacity.
    listing: usize,
}

impl Queue {
    pub(super) fn new(when_full: WhenFull) -> Self {
        let (slots, hasher, by_name, states) = Default::default();
        Self { when_full, slots, arrivals: 0, hasher, by_name, states, listing: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn holds_a_listing(&self) -> bool {
        self.listing > 0
    }

    fn is_full(&self) -> bool {
        let (WhenFull::Coalesce(capacity) | WhenFull::Drop(capacity)) = self.when_full;
        self.len() - self.listing >= capacity
    }

    pub(super) fn push(&mut self, topic: &Topic, change: Change, from_list: bool, on_drop: OnDrop<'_>) {
        let object = change.object();
        let hash = self.hasher.hash_one((topic.key(), object.namespace(), object.name()));
        let is_listing = change.is_initial() || change.is_resync();
        match self.when_full {
            WhenFull::Drop(_) if self.is_full() && !is_listing => return self.miss(&change, on_drop),
            WhenFull::Drop(_) => {}
            WhenFull::Coalesce(_) => {
                match self.place_of(hash, topic, object) {
                    Some(place) if self.is_full() => return self.merge(place, change, !from_list, on_drop),
                    Some(place) => self.forget(hash, place),
                    None => {}
                }
                self.by_name.insert_unique(hash, (hash, self.arrivals), |&(hash, _)| hash);
            }
        }
        topic.enter_backlog();
        self.listing += usize::from(is_listing);
        self.append(Slot::Pair {
            topic: topic.clone(),
            pair: Pair::new(change, !from_list),
            hash,
            is_listing,
        });
    }

    pub(super) fn push_state(&mut self, topic: &Topic, state: StateChange) {
        let earlier = self.states.insert((topic.key().into(), state.namespace.clone()), self.arrivals);
        if let Some(earlier) = earlier.filter(|_| self.is_full()) {
            self.slots.remove(&earlier);
        }
        self.push_item(Item::State(topic.clone(), state));
    }

    pub(super) fn push_item(&mut self, item: Item) {
        self.append(Slot::Other(item));
    }

    pub(super) fn pop(&mut self) -> Option<Item> {
        let mut first = self.slots.first_entry()?;
        let place = *first.key();
        let item = match first.get_mut() {
            Slot::Pair { topic, pair, .. } => {
                let delivery =
                    Delivery { topic: topic.clone(), change: pair.pop()?, is_one_write: pair.is_one_write };
                if pair.object().is_none() {
                    self.remove(place);
                }
                Item::Change(delivery)
            }
            Slot::Other(_) => self.remove(place)?,
        };
        if self.slots.is_empty() {
            // Give back the room of a backlog that has passed.
            self.by_name.shrink_to(64, |&(hash, _)| hash);
        }
        Some(item)
    }

    fn append(&mut self, slot: Slot) {
        self.slots.insert(self.arrivals, slot);
        self.arrivals += 1;
    }

    fn miss(&mut self, change: &Change, on_drop: OnDrop<'_>) {
        on_drop(change, DropReason::Overflow);
        // States coalesce at the end of a full queue, and must not leave a count behind each time.
        let mut latest_first = self.slots.values_mut().rev();
        match latest_first.find(|slot| !matches!(slot, Slot::Other(Item::State(..)))) {
            Some(Slot::Other(Item::Missed(count))) => *count += 1,
            _ => self.push_item(Item::Missed(1)),
        }
    }

    fn place_of(&self, hash: u64, wanted: &Topic, object: &Object) -> Option<u64> {
        let has_name =
            |other: &Object| other.name() == object.name() && other.namespace() == object.namespace();
        let is_it = |place| matches!(self.slots.get(place), Some(Slot::Pair { topic, pair, .. }) if topic.is(wanted) && pair.object().is_some_and(has_name));
        self.by_name
            .iter_hash(hash)
            .find(|(other, place)| *other == hash && is_it(place))
            .map(|&(_, place)| place)
    }

    fn merge(&mut self, place: u64, change: Change, is_one_write: bool, on_drop: OnDrop<'_>) {
        if let Some(Slot::Pair { pair, .. }) = self.slots.get_mut(&place) {
            pair.merge(change, is_one_write, on_drop);
            if pair.object().is_none() {
                self.remove(place);
            }
        }
    }

    fn forget(&mut self, hash: u64, place: u64) {
        if let Ok(entry) = self.by_name.find_entry(hash, |&(_, other)| other == place) {
            entry.remove();
        }
    }

    /// Gives the slot's item, unless it is a pair.
    fn remove(&mut self, place: u64) -> Option<Item> {
        match self.slots.remove(&place)? {
            Slot::Pair { topic, hash, is_listing, .. } => {
                topic.leave_backlog();
                self.listing -= usize::from(is_listing);
                self.forget(hash, place);
                None
            }
            Slot::Other(item) => {
                if let Item::State(topic, state) = &item {
                    let partition = (topic.key().to_owned(), state.namespace.clone());
                    if self.states.get(&partition) == Some(&place) {
                        self.states.remove(&partition);
                    }
                }
                Some(item)
            }
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        for slot in self.slots.values() {
            if let Slot::Pair { topic, .. } = slot {
                topic.leave_backlog();
            }
        }
    }
}
