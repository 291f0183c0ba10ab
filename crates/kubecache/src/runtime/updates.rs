//! What a second store must do to follow one of ours, in kube-runtime's terms but not yet decoded.

use futures::{Stream, StreamExt, stream};
use kubecache_fanout::internal::for_each_waiting;

use crate::{DeleteReason, Notice, Object, Store};

const PAGE: usize = 256;

pub(super) enum Update<K> {
    /// With a frozen view that can be read as a whole.
    Reset(Store<K>),
    Apply {
        object: Object<K>,
        is_trigger: bool,
    },
    Delete(Object<K>),
    Lost {
        code: u16,
        message: String,
    },
}

struct Follower<K> {
    store: Store<K>,
    has_reset: bool,
    needs_reset: bool,
    has_complained: bool,
    /// Those of the round that is under way.
    updates: Vec<Update<K>>,
    has_lost_objects: bool,
}

pub(super) fn updates<K: 'static>(store: &Store<K>) -> impl Stream<Item = Update<K>> + Send + use<K> {
    let follower = Follower {
        store: store.clone(),
        has_reset: false,
        needs_reset: true,
        has_complained: false,
        updates: Vec::new(),
        has_lost_objects: false,
    };
    let rounds =
        stream::unfold((store.subscribe().states().start(), follower), |(mut notices, mut follower)| async {
            follower.take_in(notices.next().await?);
            // All that waits is one round, so that a lost namespace is one error and one reset.
            for_each_waiting(&mut notices, |notice| follower.take_in(notice)).await;
            let updates = follower.end_round();
            if let Some(Update::Reset(view)) = updates.last() {
                // The view may hold an object whose add is still unread, and would cancel against its delete.
                notices = follower.store.subscribe().states().since(view.reader()).start();
            }
            Some((stream::iter(updates), (notices, follower)))
        });
    rounds.flatten()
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

impl<K> Follower<K> {
    fn take_in(&mut self, notice: Notice<K>) {
        let Some(change) = notice.into_change().filter(|_| self.has_reset) else { return };
        let object = change.object();
        match change.reason() {
            Some(DeleteReason::Unwatched) => self.has_lost_objects = true,
            Some(_) => self.updates.push(Update::Delete(object.clone())),
            // A trigger may have applied a later version already, and the follower must not go back.
            None => self.updates.extend(
                (self.store.get(object.namespace(), object.name()).ok().flatten())
                    .map(|object| Update::Apply { object, is_trigger: change.is_initial() }),
            ),
        }
    }

    fn end_round(&mut self) -> Vec<Update<K>> {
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
                self.has_complained = false;
            }
            Err(error) => {
                let is_news = has_lost_objects
                    || (!self.has_complained && error.state() != Some(crate::State::Loading));
                if is_news {
                    self.has_complained = true;
                    updates.push(Update::Lost { code: error.http_hint(), message: error.to_string() });
                }
            }
        }
        updates
    }
}
