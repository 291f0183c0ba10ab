//! One entry of a restricted subscription, and the delivery of its events.

mod check;

use std::{collections::VecDeque, sync::Arc, task::Waker};

use kubecache_diagnostics::Verb;
use kubecache_store::{
    Change, DeleteReason, Listing, ReadError, Revision, StoreReader,
    internal::{Decision, Permission, without_revision},
};

use super::{
    GateContext,
    channel::{Channel, Namespaces},
    states::ToldStates,
    told::LostObjects,
};
use crate::{
    Topic,
    cursor::{Event, ViewDifferences},
    feed::Next,
    inbox::Parked,
};

pub(super) struct GatedEntry {
    pub(super) topic: Topic,
    /// `None` once the rights are known. Until then, any channel only buffers changes.
    beginning: Option<Beginning>,
    channels: VecDeque<Channel>,
    /// The objects for which an `unwatched` delete still has to be delivered.
    lost: VecDeque<LostObjects>,
    states: ToldStates,
    has_told_synced: bool,
}

/// Where an entry's first channel begins.
#[derive(Clone)]
pub(super) enum Beginning {
    Now,
    /// The entry was added after this revision, and all of its changes are wanted.
    After(Revision),
    Replay,
    /// Begin with the differences from this view, which the subscriber supplied.
    Since(Arc<dyn StoreReader>),
}

impl GatedEntry {
    pub(super) fn new(topic: Topic, beginning: Beginning) -> Self {
        let (channels, lost, states) = (VecDeque::new(), VecDeque::new(), ToldStates::new(topic.clone()));
        Self { topic, beginning: Some(beginning), channels, lost, states, has_told_synced: false }
    }

    pub(super) fn has_loaded(&self) -> bool {
        self.beginning.is_none()
            && self.lost.is_empty()
            && self.channels.iter().all(|channel| channel.has_loaded)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.channels.is_empty() && self.lost.is_empty() && self.topic.store().is_none()
    }

    /// An error for each part of the entry that cannot be read, or that the viewer may not watch.
    pub(super) fn gaps(&self, context: &GateContext) -> Vec<ReadError> {
        let Some(store) = self.topic.store() else { return Vec::new() };
        let asked = context.options.enqueue_filter.namespaces.as_ref();
        let permission = Permission::new(store.freeze(), &*context.authorizer, Verb::Watch, asked);
        total_and_gaps(&permission, context).map(|listing| listing.gaps().to_vec()).unwrap_or_default()
    }

    /// Starts a replay of the current objects in the channels' namespaces.
    pub(super) fn replay(&self, context: &GateContext) -> Option<ViewDifferences> {
        let store = self.topic.store().filter(|_| self.beginning.is_none() && !self.channels.is_empty())?;
        let mut filter = context.options.enqueue_filter.clone();
        if self.channels.iter().all(|channel| matches!(channel.namespaces, Namespaces::Only(_))) {
            filter.namespaces = Some(self.named_namespaces());
        }
        Some(ViewDifferences::replay(store.freeze(), filter.as_filter()))
    }

    /// Does a bounded amount of work. `None` if there is none to do.
    pub(super) fn next(&mut self, until: Option<Revision>, context: &mut GateContext) -> Option<Next> {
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
            let next = if channel.is_paused { None } else { self.next_of(&mut channel, until, context) };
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
        context: &mut GateContext,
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
                context.is_check_due |= !std::mem::replace(&mut channel.has_loaded, true);
                None
            }
            Next::Idle if !channel.has_new_states() => return None,
            Next::Idle => None,
            Next::Event(_, event) => Some(event),
        };
        if channel.has_new_states() {
            context.is_check_due |= matches!(event, Some(Event::Missed(_)));
            channel.held = event;
            self.states.tell(&channel.take_states(), context);
            return Some(Next::Busy);
        }
        let passed = match event {
            None => None,
            Some(Event::Change { change, .. })
                if !channel.namespaces.contains(change.object().namespace()) =>
            {
                None
            }
            Some(Event::Change { change, is_one_write }) if context.decide(&change) == Decision::Allowed => {
                channel.told.record(&change);
                Some(Event::Change { change: without_revision(change), is_one_write })
            }
            // If the feed is wider than the channel, its count would reveal activity in denied namespaces, so
            // report 1.
            Some(Event::Missed(count)) if was_held && !context.is_in_doubt => {
                Some(Event::Missed(if channel.is_narrower_than_feed() { 1 } else { count }))
            }
            Some(in_doubt) => {
                (channel.held, channel.is_paused) = (Some(in_doubt), true);
                context.is_check_due |= !was_held;
                None
            }
        };
        Some(passed.map_or(Next::Busy, |event| Next::Event(self.topic.clone(), event)))
    }

    /// Registers `waker` for the next news. Returns whether there is some already.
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

/// Returns a listing with no objects, for its total and its gaps.
fn total_and_gaps(permission: &Permission, context: &GateContext) -> Result<Listing, ReadError> {
    permission.select(&context.options.enqueue_filter.as_filter().limit(0))
}
