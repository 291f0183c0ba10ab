//! Merges the events of all of a subscriber's topics into revision order.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use foldhash::HashSet;
use kubecache_store::Revision;

use crate::{
    Hub, Topic,
    cursor::{Cursor, DeliveryOrder, Event},
    drops::Drops,
    inbox::{Inbox, Marker, News},
};

/// Topics are written concurrently, so revision 6 may reach one log before revision 5 reaches another. An
/// event is therefore delivered only once all writes with lower revisions are known to have finished.
#[derive(Default)]
pub(super) struct RevisionOrder {
    /// The cursors that have undelivered events, ordered by the place of their next event and then by topic
    /// id. The cursor's address breaks ties, because a topic that is reopened has a second cursor.
    waiting: BTreeMap<(DeliveryOrder, u64, usize), Arc<Cursor>>,
    /// The addresses of the cursors in `waiting`.
    is_waiting: HashSet<usize>,
    /// Sorted by revision.
    markers: VecDeque<(Revision, Marker)>,
    /// Every event up to this revision is in `waiting` or `markers`, or has been delivered. `None` until
    /// `wait_for_earlier_writes` has first run.
    complete_through: Option<Revision>,
    news: News,
}

/// The result of a bounded amount of work.
pub(crate) enum Next {
    Event(Topic, Event),
    Marker(Marker),
    /// There is no event yet, but more work to do, so call again.
    Busy,
    /// Nothing is waiting, up to the revision that was asked for.
    Idle,
}

impl RevisionOrder {
    pub(super) fn next(&mut self, hub: &Hub, inbox: &Inbox, until: Option<Revision>) -> Next {
        if !self.is_first_certain() {
            self.collect_news(inbox);
            if self.first_place().is_none() {
                return Next::Idle;
            }
            self.wait_for_earlier_writes(hub, inbox);
        }
        let Some(place) = self.first_place() else { return Next::Idle };
        if !self.is_first_certain() {
            return Next::Busy;
        }
        if until.is_some_and(|until| place > DeliveryOrder::At(until)) {
            return Next::Idle;
        }
        let Some(first) = self.waiting.first_entry().filter(|first| first.key().0 == place) else {
            return self.markers.pop_front().map_or(Next::Busy, |(_, marker)| Next::Marker(marker));
        };
        let cursor = first.remove();
        // The cursor may skip unwanted events and deliver a later one, up to the first place where another
        // cursor or an unfinished write could have an event.
        let certain = self.complete_through.into_iter().chain(until).min().map(DeliveryOrder::At);
        let limit =
            self.first_place().into_iter().chain(certain).min().map_or(place, |limit| limit.max(place));
        let mut drops = Drops::new(hub.has_drop_hook());
        let (event, next_place) = cursor.take(limit, &mut drops);
        let topic = cursor.topic.clone();
        let address = Arc::as_ptr(&cursor).addr();
        match next_place {
            Some(place) => _ = self.waiting.insert((place, topic.id(), address), cursor),
            None => _ = self.is_waiting.remove(&address),
        }
        topic.report(drops);
        event.map_or(Next::Busy, |event| Next::Event(topic, event))
    }

    /// A revision up to which every event has been delivered. `None` until the cursors' openings have been
    /// read.
    pub(super) fn handed_out_through(&mut self, hub: &Hub, inbox: &Inbox) -> Option<Revision> {
        self.wait_for_earlier_writes(hub, inbox);
        match self.first_place() {
            None => self.complete_through,
            Some(DeliveryOrder::At(first)) => self.complete_through.min(just_before(first)),
            Some(DeliveryOrder::Replay | DeliveryOrder::OpeningStates) => None,
        }
    }

    fn first_place(&self) -> Option<DeliveryOrder> {
        let event = self.waiting.first_key_value().map(|((place, ..), _)| *place);
        event.into_iter().chain(self.markers.front().map(|(revision, _)| DeliveryOrder::At(*revision))).min()
    }

    fn is_first_certain(&self) -> bool {
        self.first_place()
            .zip(self.complete_through)
            .is_some_and(|(first, complete)| first <= DeliveryOrder::At(complete))
    }

    fn wait_for_earlier_writes(&mut self, hub: &Hub, inbox: &Inbox) {
        let (latest, are_all_logged) = hub.latest_revision();
        if !are_all_logged {
            for cursor in inbox.cursors() {
                cursor.topic.wait_for_write();
            }
        }
        self.collect_news(inbox);
        self.complete_through = Some(latest);
    }

    fn collect_news(&mut self, inbox: &Inbox) {
        inbox.take_news(&mut self.news);
        while let Some(cursor) = self.news.cursors.pop() {
            cursor.clear_news_flag();
            self.look_at(cursor);
        }
        for (revision, marker) in self.news.markers.drain(..) {
            let position = self.markers.partition_point(|(other, _)| *other <= revision);
            self.markers.insert(position, (revision, marker));
        }
    }

    /// Adds `cursor` to `waiting` if it has undelivered events.
    pub(super) fn look_at(&mut self, cursor: Arc<Cursor>) {
        let address = Arc::as_ptr(&cursor).addr();
        if !self.is_waiting.contains(&address)
            && let Some(place) = cursor.first_place()
        {
            self.is_waiting.insert(address);
            self.waiting.insert((place, cursor.topic.id(), address), cursor);
        }
    }
}

pub(crate) fn just_before(revision: Revision) -> Option<Revision> {
    u64::from(revision).checked_sub(1).map(Revision::from)
}
