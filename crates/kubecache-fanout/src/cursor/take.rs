//! The subscriber's side of a cursor. Each call does a bounded amount of work.

use kubecache_store::{Change, ObjectKey, Revision};

use super::{Cursor, DeliveryOrder, Difference, Event, State, view_differences::PAGE};
use crate::drops::Drops;

/// The most log items, or pairs of objects in two views, that one call processes. Tokio's cooperative budget
/// gives a task 128 calls before it must yield.
const ITEMS_PER_CALL: u64 = 8;

/// A round of resync that is under way.
pub(super) struct Resync {
    /// The last object that has been queued.
    after: Option<ObjectKey>,
}

impl Cursor {
    /// A lower bound on the place of the next event, or `None` if nothing is waiting.
    pub(crate) fn first_place(&self) -> Option<DeliveryOrder> {
        self.state.lock().first_place()
    }

    /// Returns `false` if the cursor is locked, instead of blocking.
    pub(crate) fn is_known_to_be_empty(&self) -> bool {
        self.state.try_lock().is_some_and(|state| state.first_place().is_none())
    }

    /// Does some work towards the next event, and returns the event if it is ready and does not come after
    /// `place`. Also returns the new [`first_place`](Self::first_place).
    pub(crate) fn take(
        &self,
        place: DeliveryOrder,
        drops: &mut Drops,
    ) -> (Option<Event>, Option<DeliveryOrder>) {
        let mut state = self.state.lock();
        let event = self.take_from(&mut state, place, drops);
        if event.is_some() {
            state.merge_goal = None;
        }
        self.publish_counts(&state);
        (event, state.first_place())
    }

    fn take_from(&self, state: &mut State, place: DeliveryOrder, drops: &mut Drops) -> Option<Event> {
        if state.opening.differences.is_some() {
            return self.take_difference(state, drops);
        }
        if state.is_due_a_resync_page() {
            self.queue_resync_page(state, drops);
            return None;
        }
        if !state.has_opening_state_first() && state.unread.is_in_last_commit() {
            for _ in 0..ITEMS_PER_CALL {
                let is_next = state.unread.is_in_last_commit()
                    && state.unread.first_revision().map(DeliveryOrder::At)? <= place;
                if is_next && let Some((_, event)) = state.unread.pass_one(&self.inbox, drops)? {
                    return Some(event);
                }
            }
            return None;
        }
        if !self.merge_some(state, drops) || state.first_place()? > place {
            return None;
        }
        if state.has_opening_state_first() {
            let opening = state.opening.states.pop_front()?;
            let is_outdated = self.inbox.coalesces_always() && state.unread.has_later_state(&opening);
            return (!is_outdated).then(|| Event::State(Box::new(opening)));
        }
        state.unread.pop(&self.inbox)
    }

    /// Merges a few log items into the queue. Returns whether `merge_goal` has been reached, which is where
    /// the log ended when the subscriber began to wait for this event.
    fn merge_some(&self, state: &mut State, drops: &mut Drops) -> bool {
        let goal = *state.merge_goal.get_or_insert_with(|| self.topic.logged());
        let passed = state.unread.passed();
        // `logged` may lag behind a commit that is already on the log, so an empty queue takes at least one
        // item.
        let goal = goal.max(passed + u64::from(state.unread.is_queue_empty()));
        state.unread.merge(goal.min(passed + ITEMS_PER_CALL), &self.inbox, drops);
        let is_done = state.unread.passed() >= goal || !state.unread.has_more_on_log();
        if is_done {
            state.merge_goal = None;
        }
        is_done
    }

    fn take_difference(&self, state: &mut State, drops: &mut Drops) -> Option<Event> {
        if state.opening.differences.take_if(|differences| differences.has_ended()).is_some() {
            return None;
        }
        let coalesces = self.inbox.coalesces_always();
        if coalesces && !self.merge_some(state, drops) {
            return None;
        }
        for _ in 0..ITEMS_PER_CALL {
            let Difference::Change(mut change) = state.opening.differences.as_mut()?.next() else { continue };
            if coalesces {
                change = state.unread.coalesce_into(change, &self.inbox, drops)?;
            }
            return Some(Event::Change { change, is_one_write: false });
        }
        None
    }

    /// Starts a resync, which queues every object as an update to itself. Does nothing while the previous
    /// resync or a replay is still being delivered.
    pub(crate) fn begin_resync(&self) {
        let mut state = self.state.lock();
        if state.opening.differences.is_none() && !state.unread.has_queued_resyncs() {
            state.resync.get_or_insert(Resync { after: None });
        }
    }

    /// Queues the next page of a resync, once the queue has caught up with the store. Each page comes from a
    /// new view, because an older one could hold an older version than the subscriber has already seen.
    fn queue_resync_page(&self, state: &mut State, drops: &mut Drops) {
        let Some((view, logged, revision)) = self.topic.freeze() else {
            state.resync = None;
            return;
        };
        state.unread.merge(logged.min(state.unread.passed() + ITEMS_PER_CALL), &self.inbox, drops);
        let Some(resync) = state.resync.take_if(|_| state.unread.passed() >= logged) else { return };
        let mut filter = self.inbox.filter.as_filter().limit(PAGE);
        if let Some(after) = resync.after {
            filter = filter.after(after);
        }
        let Ok(page) = view.select(&filter) else { return };
        state.resync = page.next_page().map(|last| Resync { after: Some(last) });
        for object in page {
            let event = Event::Change { change: Change::update(object.clone(), object), is_one_write: false };
            state.unread.push(revision, event, &self.inbox, drops);
        }
    }

    /// Called when the subscription ends, so that changes that would have coalesced are still counted as
    /// drops.
    pub(crate) fn finish(&self, drops: &mut Drops) {
        let mut state = self.state.lock();
        let until = state.unread.passed() + crate::log::MAX_ITEMS;
        state.unread.merge(until, &self.inbox, drops);
    }
}

impl State {
    fn first_place(&self) -> Option<DeliveryOrder> {
        if self.opening.differences.is_some() {
            return Some(DeliveryOrder::Replay);
        }
        if self.is_due_a_resync_page() {
            return Some(DeliveryOrder::At(Revision::default()));
        }
        if self.has_opening_state_first() {
            return Some(self.opening.place_of_states);
        }
        self.unread.first_revision().map(DeliveryOrder::At)
    }

    fn has_opening_state_first(&self) -> bool {
        !self.opening.states.is_empty()
            && self
                .unread
                .first_revision()
                .is_none_or(|first| DeliveryOrder::At(first) > self.opening.place_of_states)
    }

    fn is_due_a_resync_page(&self) -> bool {
        self.resync.is_some() && !self.unread.has_queued_resyncs()
    }
}
