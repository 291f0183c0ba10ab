use std::{
    fmt,
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::Stream;
use kubecache_store::Revision;
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    Notice, Synced,
    reader::{Item, Reader},
};

/// A `Stream` of [`Notice`]s. It ends at shutdown, or when its entries are removed, after delivering
/// everything that was still waiting. Dropping it unsubscribes, and cancelling a `next()` loses nothing.
#[must_use = "dropping a subscription ends it"]
pub struct Subscription<K = Value> {
    /// `None` once it has ended. The mutex is never locked; it only makes the type `Sync`.
    reader: Mutex<Option<Box<Reader>>>,
    decodes_to: PhantomData<fn() -> K>,
}

impl<K> Subscription<K> {
    pub(crate) fn new(reader: Reader) -> Self {
        Self { reader: Mutex::new(Some(Box::new(reader))), decodes_to: PhantomData }
    }

    /// Returns the notices that are ready now, without waiting for more. Any that you do not take stay for
    /// later.
    ///
    /// Use this instead of `next().now_or_never()`, which wrongly looks empty once the task has used up
    /// tokio's cooperative budget. `drain` needs no runtime, and so never yields to other tasks. It may
    /// process the whole backlog even if you take only one notice, so read a large first list from the stream
    /// instead.
    pub fn drain(&mut self) -> impl Iterator<Item = Notice<K>> {
        let mut reader = self.reader.get_mut().as_deref_mut().map(|reader| {
            reader.prepare_to_drain();
            let until = reader.latest_revision();
            (reader, until)
        });
        let items = std::iter::from_fn(move || {
            let (reader, until) = reader.as_mut()?;
            reader.take_waiting(*until)
        });
        items.filter_map(notice)
    }

    /// Returns the revision up to which every wanted change has been delivered. Pass it to
    /// [`start_after`](crate::Subscribe::start_after) to resume later. Unlike the revision of the last
    /// change, it keeps advancing while only unwanted changes happen.
    ///
    /// Returns `None` until a replay has been read, after the stream has ended, and on a restricted view.
    pub fn revision(&mut self) -> Option<Revision> {
        self.reader.get_mut().as_mut()?.revision()
    }

    /// Like [`drain`](Self::drain), yielding to other tasks during long work.
    pub(crate) async fn for_each_waiting(&mut self, mut visit: impl FnMut(Notice<K>)) {
        let Some(reader) = self.reader.get_mut() else { return };
        let until = reader.latest_revision();
        while let Some(item) = reader.next_waiting(until).await {
            if let Some(notice) = notice(item) {
                visit(notice);
            }
        }
    }
}

fn notice<K>(item: Item) -> Option<Notice<K>> {
    match item {
        Item::Change(delivery) => Some(Notice::Change(delivery.change.cast())),
        Item::State(state) => Some(Notice::State(state)),
        Item::Missed(count) => Some(Notice::Missed(count)),
        Item::Synced(count, gaps) => Some(Notice::Synced(Synced { count, gaps })),
        Item::EntrySynced(..) => None,
    }
}

impl<K> Stream for Subscription<K> {
    type Item = Notice<K>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Notice<K>>> {
        let reader = self.get_mut().reader.get_mut();
        while let Some(item) =
            ready!(reader.as_mut().map_or(Poll::Ready(None), |reader| reader.poll_next(context)))
        {
            if let Some(notice) = notice(item) {
                return Poll::Ready(Some(notice));
            }
        }
        *reader = None;
        Poll::Ready(None)
    }
}

impl<K> fmt::Debug for Subscription<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}
