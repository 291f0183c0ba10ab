//! What a cursor has not delivered yet: its queue, and the log position from which the queue is filled.

use std::sync::Arc;

use kubecache_store::{Change, Operation, Revision};

use super::{Event, queue::Queue};
use crate::{
    StateChange,
    drops::Drops,
    inbox::Inbox,
    log::{LogItem, Position},
};

#[derive(Clone)]
pub(super) struct Unread {
    /// `None` if it is empty.
    queue: Option<Arc<Queue>>,
    position: Position,
    /// How many items of the commit after `position` have been passed.
    offset: usize,
}

impl Unread {
    pub(super) fn new(position: Position, offset: usize) -> Self {
        let mut unread = Self { queue: None, position, offset };
        unread.step_over_finished_commits();
        unread
    }

    /// How many of the log's items have been passed.
    pub(super) fn passed(&self) -> u64 {
        self.position.items() + self.offset as u64
    }

    pub(super) fn is_queue_empty(&self) -> bool {
        self.queue.is_none()
    }

    pub(super) fn queued_changes(&self) -> usize {
        self.queue.as_ref().map_or(0, |queue| queue.counts().changes)
    }

    pub(super) fn has_queued_resyncs(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| queue.counts().resyncs > 0)
    }

    /// The address of the queue, or 0 if it is empty. `None` if no other cursor shares it.
    pub(super) fn shared_queue_address(&self) -> Option<usize> {
        match &self.queue {
            Some(queue) => (Arc::strong_count(queue) > 1).then(|| Arc::as_ptr(queue).addr()),
            None => Some(0),
        }
    }

    /// A lower bound on the revisions of the waiting events.
    pub(super) fn first_revision(&self) -> Option<Revision> {
        let on_log = || self.position.next().map(|(record, _)| record.revision_at(self.offset));
        self.queue.as_ref().and_then(|queue| queue.first_revision()).or_else(on_log)
    }

    /// Whether only the rest of one commit is waiting. Nothing can coalesce then, so the queue can be
    /// bypassed.
    pub(super) fn is_in_last_commit(&self) -> bool {
        self.queue.is_none() && self.position.next().is_some_and(|(_, end)| end.next().is_none())
    }

    /// Skips a commit in which the subscriber wants nothing.
    pub(super) fn skip_to(&mut self, end: &Position) {
        self.position = end.clone();
    }

    /// Advances past the next log item. Returns `None` at the end of the log, and `Some(None)` for an item
    /// that the subscriber does not want.
    pub(super) fn pass_one(&mut self, inbox: &Inbox, drops: &mut Drops) -> Option<Option<(Revision, Event)>> {
        let (record, _) = self.position.next()?;
        let event = match record.item(self.offset) {
            Some(LogItem::Change(change)) => {
                let narrowed = inbox.filter.narrow(change, drops);
                narrowed.map(|change| Event::Change { change, is_one_write: !record.commit.from_list })
            }
            Some(LogItem::State(state))
                if inbox.filter.wants_states && inbox.filter.wants_namespace(state.namespace()) =>
            {
                Some(Event::State(Box::new(state)))
            }
            _ => None,
        };
        let revision = record.revision_at(self.offset);
        self.offset += 1;
        self.step_over_finished_commits();
        Some(event.map(|event| (revision, event)))
    }

    fn step_over_finished_commits(&mut self) {
        while let Some((record, end)) = self.position.next()
            && self.offset >= record.len()
        {
            self.position = end.clone();
            self.offset = 0;
        }
    }

    /// Moves log items into the queue until `until` of them have been passed in total.
    pub(super) fn merge(&mut self, until: u64, inbox: &Inbox, drops: &mut Drops) {
        while self.passed() < until
            && let Some(passed) = self.pass_one(inbox, drops)
        {
            if let Some((revision, event)) = passed {
                self.push(revision, event, inbox, drops);
            }
        }
    }

    pub(super) fn has_more_on_log(&self) -> bool {
        self.position.next().is_some()
    }

    pub(super) fn push(&mut self, revision: Revision, event: Event, inbox: &Inbox, drops: &mut Drops) {
        self.edit_queue(inbox, |queue| queue.push(revision, event, inbox.policy_if_full(), drops));
    }

    pub(super) fn pop(&mut self, inbox: &Inbox) -> Option<Event> {
        self.queue.as_ref()?;
        self.edit_queue(inbox, Queue::pop)
    }

    /// Merges a queued change to the same object into `earlier`, which comes from the opening. Returns `None`
    /// if the two cancel out.
    pub(super) fn coalesce_into(
        &mut self,
        earlier: Change,
        inbox: &Inbox,
        drops: &mut Drops,
    ) -> Option<Change> {
        let has_later = self.queue.as_ref().is_some_and(|queue| queue.has_change_to(earlier.object()));
        if !has_later || earlier.operation() == Operation::Delete {
            return Some(earlier);
        }
        self.edit_queue(inbox, |queue| queue.coalesce_into(earlier, drops))
    }

    pub(super) fn has_later_state(&self, state: &StateChange) -> bool {
        self.queue.as_ref().is_some_and(|queue| queue.has_later_state(state))
    }

    fn edit_queue<T>(&mut self, inbox: &Inbox, edit: impl FnOnce(&mut Queue) -> T) -> T {
        let queue = Arc::make_mut(self.queue.get_or_insert_default());
        let before = queue.counts().bounded;
        let result = edit(queue);
        inbox.note_queued(before, queue.counts().bounded);
        if queue.is_empty() {
            self.queue = None;
        }
        result
    }
}
