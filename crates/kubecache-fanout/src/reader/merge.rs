//! Puts the events of all a subscriber's topics in the order of their revisions.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use foldhash::HashSet;
use kubecache_store::Revision;

use crate::{
    Hub, Topic,
    cursor::{Cursor, Event, Place},
    drops::Drops,
    inbox::{Inbox, Marker, News},
};

/// Topics are written side by side, so revision 6 may be on one log before revision 5 is on another. Nothing is
/// therefore handed out until the writes with lower revisions are known to have ended.
#[derive(Default)]
pub(super) struct Merge {
    /// The cursors in which something waits: by its place, then by their topics' ids, and then by address, as a
    /// topic that is opened again has a second cursor.
    waiting: BTreeMap<(Place, u64, usize), Arc<Cursor>>,
    /// The addresses of those cursors.
    is_waiting: HashSet<usize>,
    /// Sorted by revision.
    markers: VecDeque<(Revision, Marker)>,
    /// Every event up to this revision is in `waiting` or `markers`, or has been handed out. `None` before the
    /// first look.
    complete_through: Option<Revision>,
    news: News,
}

/// The result of a bounded amount of work.
pub(super) enum Merged {
    Event(Topic, Event),
    Marker(Marker),
    /// There is more to do.
    Busy,
    /// Nothing waits, up to the revision that was asked for.
    Idle,
}

impl Merge {
    pub(super) fn next(&mut self, hub: &Hub, inbox: &Inbox, until: Option<Revision>) -> Merged {
        if !self.is_first_certain() {
            self.collect_news(inbox);
            if self.first_place().is_none() {
                return Merged::Idle;
            }
            self.wait_for_earlier_writes(hub, inbox);
        }
        let Some(place) = self.first_place() else { return Merged::Idle };
        if !self.is_first_certain() {
            return Merged::Busy;
        }
        if until.is_some_and(|until| place > Place::At(until)) {
            return Merged::Idle;
        }
        let Some(first) = self.waiting.first_entry().filter(|first| first.key().0 == place) else {
            return self.markers.pop_front().map_or(Merged::Busy, |(_, marker)| Merged::Marker(marker));
        };
        let cursor = first.remove();
        // The cursor may pass over unwanted events, as far as nothing else can come between.
        let certain = self.complete_through.into_iter().chain(until).min().map(Place::At);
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
        event.map_or(Merged::Busy, |event| Merged::Event(topic, event))
    }

    fn first_place(&self) -> Option<Place> {
        let event = self.waiting.first_key_value().map(|((place, ..), _)| *place);
        event.into_iter().chain(self.markers.front().map(|(revision, _)| Place::At(*revision))).min()
    }

    fn is_first_certain(&self) -> bool {
        self.first_place()
            .zip(self.complete_through)
            .is_some_and(|(first, complete)| first <= Place::At(complete))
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
            cursor.unmark();
            self.look_at(cursor);
        }
        for (revision, marker) in self.news.markers.drain(..) {
            let position = self.markers.partition_point(|(other, _)| *other <= revision);
            self.markers.insert(position, (revision, marker));
        }
    }

    /// Finds out whether anything waits in `cursor`.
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
