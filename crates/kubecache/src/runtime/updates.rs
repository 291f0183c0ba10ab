//! Turns a store's changes into the updates that a kube-runtime store needs, without decoding them yet.

use std::time::Duration;

use futures::StreamExt;
use kubecache_fanout::{Subscription, internal::for_each_waiting};

use crate::{Change, DeleteReason, Notice, Object, State, Store};

const PAGE: usize = 256;

pub(super) enum Update<K> {
    /// Replace all objects with those of this frozen view. It is either fully readable, or its kind is not
    /// served.
    Reset(Store<K>),
    /// An add, an update, or a real deletion.
    Change(Change<K>),
    /// The object is no longer watched, but may still exist.
    Unwatched(Object<K>),
    Lost {
        code: u16,
        message: String,
    },
}

/// Reads a store's changes in rounds.
pub(super) struct Follower<K> {
    notices: Subscription<K>,
    round: Round<K>,
}

struct Round<K> {
    store: Store<K>,
    has_reset: bool,
    needs_reset: bool,
    has_reported_error: bool,
    /// The updates collected in the current round.
    updates: Vec<Update<K>>,
    has_lost_objects: bool,
}

impl<K: 'static> Follower<K> {
    pub(super) fn new(store: &Store<K>) -> Self {
        let round = Round {
            store: store.clone(),
            has_reset: false,
            needs_reset: true,
            has_reported_error: false,
            updates: Vec::new(),
            has_lost_objects: false,
        };
        Self { notices: store.subscribe().states().start(), round }
    }

    /// Waits for the next notice. `None` once the store has stopped. This is cancel safe.
    pub(super) async fn until_notice(&mut self) -> Option<()> {
        self.notices.next().await.map(|notice| self.round.handle_notice(notice))
    }

    /// Takes all waiting notices as one round, so that a lost namespace causes only one error and one reset.
    pub(super) async fn take_round(&mut self) -> Vec<Update<K>> {
        // What is reconciled must never come from a state file.
        if let Some(entry) = self.round.store.live_entry()
            && let Err(error) = entry.until_listed(None, Duration::MAX).await
        {
            return vec![Update::Lost { code: 503, message: error.to_string() }];
        }
        for_each_waiting(&mut self.notices, |notice| self.round.handle_notice(notice)).await;
        let updates = self.round.end();
        if let Some(Update::Reset(view)) = updates.last() {
            // Subscribe again from the view. It may hold an object whose add is still unread in the old
            // subscription, where that add and a later delete would cancel out.
            self.notices = self.round.store.subscribe().states().since(view.reader()).start();
        }
        updates
    }
}

/// Every object of a frozen view, read a page at a time.
pub(super) fn objects_of<K>(view: Store<K>) -> impl Iterator<Item = Object<K>> {
    let mut next_page = Some(view.query().limit(PAGE));
    let pages = std::iter::from_fn(move || {
        let query = next_page.take()?;
        let page = query.list().ok()?;
        next_page = page.next_page().map(|last| query.after(last));
        Some(page)
    });
    pages.flatten()
}

impl<K> Round<K> {
    fn handle_notice(&mut self, notice: Notice<K>) {
        let Some(change) = notice.into_change().filter(|_| self.has_reset) else { return };
        if change.reason() == Some(DeleteReason::Unwatched) {
            self.has_lost_objects = true;
            self.updates.push(Update::Unwatched(change.object().clone()));
        } else {
            self.updates.push(Update::Change(change));
        }
    }

    fn end(&mut self) -> Vec<Update<K>> {
        let mut updates = std::mem::take(&mut self.updates);
        let has_lost_objects = std::mem::take(&mut self.has_lost_objects);
        self.needs_reset |= has_lost_objects;
        if !self.needs_reset {
            return updates;
        }
        let view = self.store.freeze();
        match view.count() {
            Ok(_) => {
                if has_lost_objects {
                    let message = format!("some objects of {} are no longer watched", self.store.key());
                    updates.push(Update::Lost { code: 410, message });
                }
                updates.push(Update::Reset(view));
                self.has_reset = true;
                self.needs_reset = false;
                self.has_reported_error = false;
            }
            Err(error) => {
                let is_news =
                    has_lost_objects || (!self.has_reported_error && error.state() != Some(State::Loading));
                if is_news {
                    self.has_reported_error = true;
                    updates.push(Update::Lost { code: error.http_hint(), message: error.to_string() });
                }
                // When a CRD is deleted its objects are really gone, so the store is reset to empty. When
                // rights are revoked they still exist.
                let is_not_served = |partition: &crate::diagnostics::PartitionStatus| {
                    partition.health.state() == State::NotServed
                };
                if has_lost_objects && view.reader().partitions().iter().all(is_not_served) {
                    updates.push(Update::Reset(view));
                }
            }
        }
        updates
    }
}
