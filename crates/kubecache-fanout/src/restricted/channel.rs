//! One feed of a restricted subscription, and the namespaces that it may tell of.

use std::collections::{BTreeMap, BTreeSet};

use kubecache_store::{Health, Object, PartitionStatus, State, StoreReader, internal::censored_health};

use super::told::Told;
use crate::{StateChange, cursor::Event, feed::Feed};

#[derive(Clone)]
pub(super) enum Namespaces {
    Only(BTreeSet<String>),
    /// All but those that an earlier channel has.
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
    /// Whether the feed also brings changes that are not for this channel.
    pub(super) is_narrower_than_feed: bool,
    pub(super) told: Told,
    /// An event that was taken from the feed, and cannot be passed on yet.
    pub(super) held: Option<Event>,
    /// Set while a right is in doubt, until the rights are next checked.
    pub(super) is_paused: bool,
    pub(super) has_loaded: bool,
    /// The states that the feed has told, by their partitions' namespaces.
    partitions: BTreeMap<Option<String>, Health>,
    has_new_states: bool,
}

impl Channel {
    pub(super) fn new(feed: Feed, namespaces: Namespaces, told: Told) -> Self {
        Self {
            is_narrower_than_feed: matches!(&namespaces, Namespaces::AllBut(others) if !others.is_empty()),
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

    /// The store as it is now, if the subscriber has been told just that.
    pub(super) fn view_if_caught_up(&mut self, store: &dyn StoreReader) -> Option<Told> {
        let reached = self.feed.handed_out_through().filter(|_| self.held.is_none())?;
        let view = store.freeze();
        (view.revision()? <= reached).then(|| Told::all_of(view))
    }

    /// Keeps only these of its namespaces, and gives the objects that the subscriber has in the others.
    pub(super) fn narrow_to(
        &mut self,
        kept: BTreeSet<String>,
    ) -> impl Iterator<Item = Option<Object>> + Send + use<> {
        let before = std::mem::replace(&mut self.namespaces, Namespaces::Only(kept.clone()));
        (self.is_narrower_than_feed, self.has_new_states) = (true, true);
        let is_lost =
            move |object: &Object| before.contains(object.namespace()) && !kept.contains(object.namespace());
        self.told
            .clone()
            .into_objects(self.feed.inbox.filter.as_filter())
            .map(move |object| object.filter(&is_lost))
    }

    pub(super) fn note_state(&mut self, state: &StateChange) {
        self.partitions.insert(state.namespace().map(Into::into), censored_health(state.health()));
        self.has_new_states = true;
    }

    pub(super) fn has_partition(&self, namespace: &Option<String>) -> bool {
        self.partitions.contains_key(namespace)
    }

    pub(super) fn has_new_states(&self) -> bool {
        self.has_new_states
    }

    /// The state in each of its namespaces. Call it after a run of states: those of one commit make sense only together.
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
