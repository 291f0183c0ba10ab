//! One entry of a restricted subscription.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    task::Waker,
};

use kubecache_diagnostics::Verb;
use kubecache_store::{
    Change, Collection, DeleteReason, Listing, Object, PartitionStatus, ReadError, Revision, State,
    StoreReader, Union,
    internal::{Decision, Permission, Place, without_revision},
};

use super::{
    Shared,
    channel::{Channel, Namespaces},
    told::Told,
};
use crate::{
    StateChange, Topic,
    cursor::Event,
    feed::Next,
    filters::EnqueueFilter,
    inbox::{Marker, Parked},
    topic::Start,
};

pub(super) struct GatedEntry {
    pub(super) topic: Topic,
    /// Where the first channel begins. `None` once the rights have been decided.
    opening: Option<Opening>,
    channels: VecDeque<Channel>,
    /// The objects that the subscriber is yet to be told as `unwatched`.
    lost: VecDeque<Box<dyn Iterator<Item = Option<Object>> + Send>>,
    /// The states that the subscriber has been told, by namespace.
    states: BTreeMap<Option<String>, State>,
    collection: Option<Arc<Collection>>,
    has_told_synced: bool,
}

struct Opening {
    /// The store when the subscription began, unless the entry came later. Nothing is missed while the first review runs.
    joined_at: Option<Arc<dyn StoreReader>>,
    /// The subscriber's own view.
    since: Option<Arc<dyn StoreReader>>,
}

impl GatedEntry {
    pub(super) fn new(
        topic: Topic,
        joined_at: Option<Arc<dyn StoreReader>>,
        since: Option<Arc<dyn StoreReader>>,
    ) -> Self {
        let (channels, lost, states, collection) = Default::default();
        let opening = Some(Opening { joined_at, since });
        Self { topic, opening, channels, lost, states, collection, has_told_synced: false }
    }

    pub(super) fn is_decided(&self) -> bool {
        self.opening.is_none()
    }

    pub(super) fn has_loaded(&self) -> bool {
        self.is_decided() && self.lost.is_empty() && self.channels.iter().all(|channel| channel.has_loaded)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.channels.is_empty() && self.lost.is_empty() && self.topic.store().is_none()
    }

    pub(super) fn check_rights(&mut self, shared: &mut Shared) {
        self.channels.iter_mut().for_each(|channel| channel.is_paused = false);
        let store = self.topic.store();
        // These views are taken before the rights are asked, so that they hold nothing from after a loss.
        let caught_up: Vec<_> =
            self.channels.iter_mut().map(|it| it.view_if_caught_up(store.as_deref()?)).collect();
        let view = store.map(|store| store.freeze()).filter(|view| view.summary().state != State::Stopped);
        if let Some(view) = &view {
            self.collection = Some(view.collection());
        }
        let Some(collection) = self.collection.clone() else { return };
        // What still waits from an entry that has been removed is held to the rights too.
        let is_live = view.is_some();
        let view = view.unwrap_or_else(|| Arc::new(Union::new(collection.clone())));
        let asked = shared.options.enqueue_filter.namespaces.clone();
        let permission = Permission::new(view, &*shared.authorizer, Verb::Watch, asked.as_ref());

        for (position, caught_up) in caught_up.into_iter().enumerate() {
            self.check_channel(position, caught_up, &permission, &collection, shared);
        }
        self.channels
            .retain(|channel| !matches!(&channel.namespaces, Namespaces::Only(names) if names.is_empty()));
        if !is_live {
            return;
        }
        if !permission.is_undecided() {
            self.open_channel(&permission, &collection, shared);
            self.withdraw_outdated_states(&permission, shared);
        }
        if !permission.is_undecided() || !self.is_decided() {
            self.tell_states(permission.refusals().to_vec(), shared);
        }
        if shared.options.makes_batches
            && !self.has_told_synced
            && self.has_loaded()
            && let Ok(listing) = listing(&permission, shared).and_then(Listing::complete)
        {
            self.has_told_synced = true;
            shared.ready.push_back(Next::Marker(Marker::EntrySynced(self.topic.clone(), Box::new(listing))));
        }
    }

    /// Takes from a channel the namespaces that are no longer allowed.
    fn check_channel(
        &mut self,
        position: usize,
        caught_up: Option<Told>,
        permission: &Permission,
        collection: &Collection,
        shared: &mut Shared,
    ) {
        let (channel, resource) = (&mut self.channels[position], collection.resource());
        let (mut kept, mut refusals, mut is_in_doubt) = (None, Vec::new(), false);
        match &channel.namespaces {
            _ if permission.is_cluster_wide() => {}
            Namespaces::AllBut(_) if permission.is_undecided() => is_in_doubt = true,
            Namespaces::AllBut(others) => kept = permission.namespaces().map(|allowed| allowed - others),
            Namespaces::Only(names) => {
                let mut still_allowed = names.clone();
                for name in names {
                    match shared.authorizer.decide(Verb::Watch, resource, Place::Named(name)) {
                        Decision::Allowed => {}
                        Decision::Pending => is_in_doubt = true,
                        denied => {
                            still_allowed.remove(name);
                            refusals.extend(
                                denied.refusal(resource).map(|it| PartitionStatus::new(Some(name), it)),
                            );
                        }
                    }
                }
                kept = Some(still_allowed).filter(|_| !refusals.is_empty());
            }
        }
        match (kept, caught_up) {
            (Some(kept), _) => self.lost.push_back(Box::new(channel.narrow_to(kept))),
            (None, Some(told)) if !is_in_doubt => channel.told = told,
            (None, _) => {}
        }
        self.tell_states(refusals, shared);
    }

    /// Opens one channel for all that is allowed and has none.
    fn open_channel(&mut self, permission: &Permission, collection: &Arc<Collection>, shared: &Shared) {
        let opening = self.opening.take();
        let mut taken = BTreeSet::new();
        for channel in &self.channels {
            let Namespaces::Only(names) = &channel.namespaces else { return };
            taken.extend(names.iter().cloned());
        }
        let options = &shared.options;
        let keys = Some([self.topic.key().to_owned()].into());
        let mut filter = EnqueueFilter { keys, wants_states: true, ..options.enqueue_filter.clone() };
        let namespaces = match permission.namespaces().map(|allowed| allowed - &taken) {
            Some(gained) if gained.is_empty() => return,
            Some(gained) => Namespaces::Only(filter.namespaces.insert(gained).clone()),
            None => Namespaces::AllBut(taken),
        };

        let nothing: Arc<dyn StoreReader> = Arc::new(Union::new(collection.clone()));
        let first_list = if filter.skips_initial { Start::Now } else { Start::Replay };
        let (starts, told) = match &opening {
            None => (vec![Start::Since(&nothing)], Told::default()),
            Some(Opening { since: Some(view), .. }) => {
                // The view is a restricted one, and would not show its objects once the rights are lost.
                (vec![Start::Since(view)], Told::just(view.select(&filter.as_filter()).into_iter().flatten()))
            }
            Some(Opening { joined_at: Some(view), .. }) if !options.replays => {
                let without_log = if view.summary().is_settled { Start::Since(view) } else { first_list };
                let starts = view.revision().map(Start::After).into_iter().chain([without_log]);
                (starts.collect(), Told::all_of(view.clone()))
            }
            Some(_) => (vec![first_list], Told::default()),
        };
        self.channels.push_back(Channel::new(
            options.join_topic(&self.topic, filter, &starts),
            namespaces,
            told,
        ));
    }

    /// Tells as stopped what was refused or loading and has no state of its own any more, as a partition that goes is told.
    fn withdraw_outdated_states(&mut self, permission: &Permission, shared: &mut Shared) {
        let is_current = |namespace: &Option<String>| {
            permission.refusals().iter().any(|refusal| refusal.namespace == *namespace)
                || self.channels.iter().any(|channel| match (&channel.namespaces, namespace) {
                    (Namespaces::Only(names), Some(name)) => names.contains(name),
                    (Namespaces::Only(_), None) => false,
                    (Namespaces::AllBut(_), _) => namespace.is_none() || channel.has_partition(namespace),
                })
        };
        let outdated = self.states.keys().filter(|namespace| !is_current(namespace));
        let stopped = outdated.map(|namespace| PartitionStatus::new(namespace.as_deref(), State::Stopped));
        self.tell_states(stopped.collect(), shared);
    }

    fn tell_states(&mut self, partitions: Vec<PartitionStatus>, shared: &mut Shared) {
        let Some(collection) =
            self.collection.as_ref().filter(|_| shared.options.enqueue_filter.wants_states)
        else {
            return;
        };
        for partition in partitions {
            let state = partition.health.state();
            let before = match state {
                State::Stopped => Some(self.states.remove(&partition.namespace).unwrap_or(state)),
                _ => self.states.insert(partition.namespace.clone(), state),
            };
            if before != Some(state) {
                let event = Event::State(Box::new(StateChange::new(collection.clone(), &partition)));
                shared.ready.push_back(Next::Event(self.topic.clone(), event));
            }
        }
    }

    /// What cannot be read, or may not be watched.
    pub(super) fn gaps(&self, shared: &Shared) -> Vec<ReadError> {
        let Some(store) = self.topic.store() else { return Vec::new() };
        let asked = shared.options.enqueue_filter.namespaces.as_ref();
        let permission = Permission::new(store.freeze(), &*shared.authorizer, Verb::Watch, asked);
        listing(&permission, shared).map(|listing| listing.gaps().to_vec()).unwrap_or_default()
    }

    /// Does a bounded amount of work. `None` if there is none to do.
    pub(super) fn next(&mut self, until: Option<Revision>, shared: &mut Shared) -> Option<Next> {
        if let Some(objects) = self.lost.front_mut() {
            match objects.next() {
                Some(Some(object)) => {
                    let change = Change::delete(object.clone(), object, DeleteReason::Unwatched);
                    return Some(Next::Event(
                        self.topic.clone(),
                        Event::Change { change, is_one_write: false },
                    ));
                }
                Some(None) => {}
                None => drop(self.lost.pop_front()),
            }
            return Some(Next::Busy);
        }
        // The channels take turns.
        for _ in 0..self.channels.len() {
            let mut channel = self.channels.pop_front()?;
            let next = if channel.is_paused { None } else { self.next_of(&mut channel, until, shared) };
            self.channels.push_back(channel);
            if next.is_some() {
                return next;
            }
        }
        None
    }

    fn next_of(
        &mut self,
        channel: &mut Channel,
        until: Option<Revision>,
        shared: &mut Shared,
    ) -> Option<Next> {
        let was_held = channel.held.is_some();
        let next = match channel.held.take() {
            Some(event) => Next::Event(self.topic.clone(), event),
            None => channel.feed.next(until),
        };
        let event = match next {
            Next::Event(_, Event::State(state)) => {
                channel.note_state(&state);
                return Some(Next::Busy);
            }
            Next::Busy => return Some(Next::Busy),
            Next::Marker(_) => {
                (channel.has_loaded, shared.is_check_due) = (true, true);
                None
            }
            Next::Idle if !channel.has_new_states() => return None,
            Next::Idle => None,
            Next::Event(_, event) => Some(event),
        };
        if channel.has_new_states() {
            channel.held = event;
            self.tell_states(channel.take_states(), shared);
            return Some(Next::Busy);
        }
        let event = match event {
            Some(Event::Change { change, .. })
                if !channel.namespaces.contains(change.object().namespace()) =>
            {
                None
            }
            Some(Event::Change { change, is_one_write }) if shared.decide(&change) == Decision::Allowed => {
                channel.told.record(&change);
                Some(Event::Change { change: without_revision(change), is_one_write })
            }
            Some(in_doubt @ Event::Change { .. }) => {
                (channel.held, channel.is_paused) = (Some(in_doubt), true);
                shared.is_check_due |= !was_held;
                None
            }
            // The true count would include changes in namespaces that are no longer allowed.
            Some(Event::Missed(_)) if channel.is_narrower_than_feed => Some(Event::Missed(1)),
            other => other,
        };
        Some(event.map_or(Next::Busy, |event| Next::Event(self.topic.clone(), event)))
    }

    /// Has `waker` woken at the next news. Tells whether there is some already.
    pub(super) fn park(&mut self, waker: &Waker) -> bool {
        let mut has_news = false;
        self.channels.retain(|channel| {
            let parked = if channel.is_paused { Parked::Waiting } else { channel.feed.inbox.park(waker) };
            has_news |= !matches!(parked, Parked::Waiting);
            !matches!(parked, Parked::Closed)
        });
        has_news || self.has_ended()
    }

    pub(super) fn begin_resync(&mut self) {
        self.channels.iter_mut().for_each(|channel| channel.feed.begin_resync());
    }
}

/// A listing with no objects, for its total and its gaps.
fn listing(permission: &Permission, shared: &Shared) -> Result<Listing, ReadError> {
    permission.select(&shared.options.enqueue_filter.as_filter().limit(0))
}
