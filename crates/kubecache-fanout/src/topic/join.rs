//! Attaches subscribers to a topic, and detaches them.

use std::sync::Arc;

use kubecache_store::{Revision, StoreReader, Union};

use super::{OpenTopic, Topic};
use crate::{
    StateChange,
    cursor::{Cursor, DeliveryOrder, InitialChanges, ViewDifferences},
    inbox::Inbox,
    log::Log,
};

/// Where a new subscriber starts reading a topic.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    /// It wants only future changes.
    Now,
    /// It wants an add for every current object first.
    Replay,
    After(Revision),
    Since(&'a Arc<dyn StoreReader>),
}

impl Topic {
    /// Creates a cursor for the subscriber. Returns `None` if the log no longer reaches back to a
    /// [`Start::After`].
    #[must_use]
    pub(crate) fn attach(&self, inbox: &Arc<Inbox>, start: Start<'_>) -> Option<()> {
        let mut guard = self.0.open.lock();
        let Some(open) = &mut *guard else { return Some(()) };
        let store = self.store();
        let in_log = match start {
            Start::Now | Start::Replay => None,
            Start::After(revision) => Some(open.log.seek(revision)?),
            Start::Since(view) => {
                // The revision of another cache's view would mean nothing here.
                let is_ours =
                    store.as_ref().is_some_and(|store| Arc::ptr_eq(&store.collection(), &view.collection()));
                view.revision().filter(|_| is_ours).and_then(|revision| open.log.seek(revision))
            }
        };
        let now = self.hub().map(|hub| hub.revisions().latest()).unwrap_or_default();
        // The current states normally come before all changes. But a subscriber that starts in the past must
        // first get the changes that led up to them.
        let present = if in_log.is_some() { DeliveryOrder::At(now) } else { DeliveryOrder::OpeningStates };
        let mut opening = InitialChanges::new(present);
        if let Some(store) = &store {
            let filter = || inbox.filter.as_filter();
            opening.differences = match (start, &in_log) {
                (Start::Replay, _) => Some(ViewDifferences::replay(store.freeze(), filter())),
                (Start::Since(view), None) => {
                    Some(ViewDifferences::between(view.clone(), store.freeze(), filter()))
                }
                _ => None,
            };
            if inbox.filter.wants_states {
                let partitions = store.partitions();
                let wanted = partitions.iter().filter(|partition| inbox.filter.wants_state_of(partition));
                opening.states =
                    wanted.map(|partition| StateChange::new(store.collection(), partition)).collect();
            }
        }
        let markers_at = if in_log.is_some() { now } else { Revision::default() };
        let (position, offset) = in_log.unwrap_or_else(|| (open.log.newest().clone(), 0));
        let cursor = open.add(Cursor::new(self.clone(), inbox.clone(), position, offset, opening));
        cursor.flag_news();
        if let Some(store) = &store {
            cursor.check_markers(&**store, markers_at);
        }
        Some(())
    }

    /// Delivers an `unwatched` delete for every object in `view`, whose entry has been removed. `self` is a
    /// placeholder for that entry's topic.
    pub(crate) fn unwatch(self, inbox: &Arc<Inbox>, view: &Arc<dyn StoreReader>) {
        if inbox.filter.wants(&self) {
            let nothing = Arc::new(Union::new(view.collection()));
            let mut opening = InitialChanges::new(DeliveryOrder::OpeningStates);
            opening.differences =
                Some(ViewDifferences::between(view.clone(), nothing, inbox.filter.as_filter()));
            let end = Log::new(Revision::default()).newest().clone();
            Arc::new(Cursor::new(self, inbox.clone(), end, 0, opening)).flag_news();
        }
    }

    /// Creates a cursor for an existing subscriber in a new topic, which has had no write yet.
    pub(crate) fn attach_at_end(&self, inbox: &Arc<Inbox>) {
        if let Some(open) = &mut *self.0.open.lock() {
            let (position, opening) =
                (open.log.newest().clone(), InitialChanges::new(DeliveryOrder::OpeningStates));
            open.add(Cursor::new(self.clone(), inbox.clone(), position, 0, opening));
        }
    }

    pub(crate) fn detach(&self, cursor: &Arc<Cursor>) {
        if let Some(open) = &mut *self.0.open.lock() {
            Arc::make_mut(&mut open.cursors).retain(|other| !Arc::ptr_eq(other, cursor));
        }
    }

    /// Returns a frozen view of the store, with the log's item count and the cache's revision at that same
    /// moment. Returns `None` unless the topic is open.
    pub(crate) fn freeze(&self) -> Option<(Arc<dyn StoreReader>, u64, Revision)> {
        let open = self.0.open.lock();
        Some((self.store()?.freeze(), open.as_ref()?.log.newest().items(), self.hub()?.revisions().latest()))
    }
}

impl OpenTopic {
    fn add(&mut self, cursor: Cursor) -> Arc<Cursor> {
        let cursor = Arc::new(cursor);
        Arc::make_mut(&mut self.cursors).push(cursor.clone());
        cursor.inbox.attach(cursor.clone());
        cursor
    }
}
