//! One feed of a restricted subscription, and the namespaces whose changes it may deliver.

use std::collections::{BTreeMap, BTreeSet};

use kubecache_store::{Health, PartitionStatus, State, StoreReader, internal::censored_health};

use super::told::{DeliveredState, LostObjects};
use crate::{StateChange, cursor::Event, feed::Feed};

#[derive(Clone)]
pub(super) enum Namespaces {
    Only(BTreeSet<String>),
    /// All namespaces except these, which earlier channels cover.
    AllBut(BTreeSet<String>),
}

impl Namespaces {
    pub(super) fn contains(&self, namespace: &str) -> bool {
        match self {
            Self::Only(names) => names.contains(namespace),
            Self::AllBut(names) => !names.contains(namespace),
        }
    }
}

pub(super) struct Channel {
    pub(super) feed: Feed,
    /// This only ever shrinks. A namespace that is allowed again gets a new channel.
    pub(super) namespaces: Namespaces,
    pub(super) told: DeliveredState,
    /// An event that was taken from the feed, and cannot be passed on yet.
    pub(super) held: Option<Event>,
    /// Set while a right is pending review. The next check of the rights may clear it.
    pub(super) is_paused: bool,
    pub(super) has_loaded: bool,
    /// The latest state that the feed has reported for each partition, by namespace.
    partitions: BTreeMap<Option<String>, Health>,
    has_new_states: bool,
}

impl Channel {
    pub(super) fn new(feed: Feed, namespaces: Namespaces, told: DeliveredState) -> Self {
        Self {
            feed,
            namespaces,
            told,
            held: None,
            is_paused: false,
            has_loaded: false,
            partitions: BTreeMap::new(),
            has_new_states: false,
        }
    }

    /// Whether the feed also brings changes that are not for this channel.
    pub(super) fn is_narrower_than_feed(&self) -> bool {
        match &self.namespaces {
            Namespaces::Only(names) => self.feed.inbox.filter.namespaces.as_ref() != Some(names),
            Namespaces::AllBut(others) => !others.is_empty(),
        }
    }

    /// Whether the subscriber has received every change in `view`. The result is valid only if nothing has
    /// been delivered since `view` was taken.
    pub(super) fn has_caught_up_with(&mut self, view: &dyn StoreReader) -> bool {
        let reached = self.feed.handed_out_through().filter(|_| self.held.is_none() && !self.has_new_states);
        reached.is_some() && view.revision() <= reached
    }

    /// Narrows the channel to `kept`. Returns the objects that the subscriber knows of in the namespaces that
    /// were lost.
    pub(super) fn narrow_to(&mut self, kept: BTreeSet<String>) -> LostObjects {
        let before = std::mem::replace(&mut self.namespaces, Namespaces::Only(kept.clone()));
        self.has_new_states = true;
        let is_lost = move |namespace: &str| before.contains(namespace) && !kept.contains(namespace);
        self.told.clone().into_lost(self.feed.inbox.filter.as_filter(), is_lost)
    }

    pub(super) fn note_state(&mut self, state: &StateChange) {
        self.partitions.insert(state.namespace().map(Into::into), censored_health(state.health()));
        self.has_new_states = true;
    }

    /// Whether this channel reports the state of `namespace`, where `None` means the cluster-wide partition.
    pub(super) fn tells_state_of(&self, namespace: &Option<String>) -> bool {
        match (&self.namespaces, namespace) {
            (Namespaces::Only(names), _) => namespace.as_ref().is_some_and(|name| names.contains(name)),
            // If the feed has reported no state yet, it is about to, so assume that this one is among them.
            (Namespaces::AllBut(_), _) => {
                self.partitions.is_empty() || self.partitions.contains_key(namespace)
            }
        }
    }

    pub(super) fn has_new_states(&self) -> bool {
        self.has_new_states
    }

    /// Returns the state of each of the channel's namespaces. Call it only after a whole run of state events,
    /// because the states in one commit are consistent only when taken together.
    pub(super) fn take_states(&mut self) -> Vec<PartitionStatus> {
        self.has_new_states = false;
        let is_stopped = |health: &Health| health.state() == State::Stopped;
        let states = match &self.namespaces {
            Namespaces::AllBut(others) => {
                let is_ours = |(namespace, _): &(&Option<String>, _)| {
                    namespace.as_ref().is_none_or(|it| !others.contains(it))
                };
                let status = |(namespace, health): (&Option<String>, &Health)| {
                    PartitionStatus::new(namespace.as_deref(), health.clone())
                };
                self.partitions.iter().filter(is_ours).map(status).collect()
            }
            Namespaces::Only(names) => {
                let status = |name: &String| {
                    let (own, rest) = (self.partitions.get(&Some(name.clone())), self.partitions.get(&None));
                    let health = own.filter(|own| !is_stopped(own)).or(rest).or(own)?;
                    Some(PartitionStatus::new(Some(name), health.clone()))
                };
                names.iter().filter_map(status).collect()
            }
        };
        self.partitions.retain(|_, health| !is_stopped(health));
        states
    }
}
