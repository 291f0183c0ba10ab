//! Debouncing: many changes, one call to action.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{Stream, StreamExt, stream::BoxStream};
use kubecache_store::{ObjectKey, Operation};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::reader::{Delivery, Item, Reader};

/// The debounce window of an entry and a subscription that set none: 100 ms.
pub const DEFAULT_DEBOUNCE: Duration = Duration::from_millis(100);

/// Changes to one entry, taken together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Batch {
    /// The entry's key.
    pub entry: String,
    /// How many adds.
    pub created: usize,
    /// How many updates.
    pub modified: usize,
    /// How many deletes.
    pub deleted: usize,
    /// The objects that they were about.
    pub keys: BTreeSet<ObjectKey>,
}

/// One item of [`Batches`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BatchNotice {
    /// An entry has changed.
    Changed(Batch),
    /// An entry can be read as a whole. It comes once for each, after the batches of its first lists.
    #[non_exhaustive]
    Synced {
        /// The entry's key.
        entry: String,
        /// How many objects it holds.
        count: usize,
    },
}

/// A `Stream` of debounced [`BatchNotice`]s. For each entry, a change after a quiet spell fires at once,
/// together with any that are already waiting. Those within the window after it make one trailing batch,
/// which opens the next window.
#[must_use = "dropping it ends the subscription"]
pub struct Batches {
    /// The mutex is never locked; it only makes the type `Sync`.
    stream: Mutex<BoxStream<'static, BatchNotice>>,
}

impl Stream for Batches {
    type Item = BatchNotice;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<BatchNotice>> {
        self.get_mut().stream.get_mut().poll_next_unpin(context)
    }
}

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches").finish_non_exhaustive()
    }
}

impl Batches {
    pub(crate) fn new(reader: Reader, window: Option<Duration>) -> Self {
        let debouncer = Debouncer { reader, window, windows: BTreeMap::new(), fired: VecDeque::new() };
        let notices = futures::stream::unfold(debouncer, |mut debouncer| async move {
            Some((debouncer.next().await?, debouncer))
        });
        Self { stream: Mutex::new(notices.fuse().boxed()) }
    }
}

struct Debouncer {
    reader: Reader,
    window: Option<Duration>,
    windows: BTreeMap<String, Window>,
    fired: VecDeque<BatchNotice>,
}

struct Window {
    length: Duration,
    /// `None` if it is too long to end.
    ends: Option<Instant>,
    batch: Option<Batch>,
}

impl Debouncer {
    async fn next(&mut self) -> Option<BatchNotice> {
        while self.fired.is_empty() {
            let deadline =
                self.windows.values().filter_map(|window| window.batch.as_ref().and(window.ends)).min();
            tokio::select! {
                biased;
                () = sleep_until(deadline) => {}
                item = std::future::poll_fn(|context| self.reader.poll_next(context)) => match item {
                    Some(item) => self.take_in(item),
                    None => return self.windows.values_mut().find_map(|window| window.batch.take()).map(BatchNotice::Changed),
                },
            }
            // What arrives from now on is left for the next batch.
            let until = self.reader.latest_revision();
            while let Some(item) = self.reader.next_waiting(until).await {
                self.take_in(item);
            }
            let now = Instant::now();
            self.windows.retain(|_, window| {
                window.ends.is_none_or(|ends| ends > now) || window.fire(&mut self.fired)
            });
        }
        self.fired.pop_front()
    }

    fn take_in(&mut self, item: Item) {
        match item {
            Item::Change(Delivery { topic, change, .. }) => {
                let length = self.window.or(topic.options().debounce).unwrap_or(DEFAULT_DEBOUNCE);
                let closed = || Window { length, ends: Some(Instant::now()), batch: None };
                let window = self.windows.entry(topic.key().into()).or_insert_with(closed);
                let batch = window
                    .batch
                    .get_or_insert_with(|| Batch { entry: topic.key().into(), ..Batch::default() });
                *match change.operation() {
                    Operation::Add => &mut batch.created,
                    Operation::Update => &mut batch.modified,
                    Operation::Delete => &mut batch.deleted,
                } += 1;
                batch.keys.insert(change.object().key());
                if length.is_zero() {
                    window.fire(&mut self.fired);
                }
            }
            Item::EntrySynced(topic, count) => {
                if let Some(window) = self.windows.get_mut(topic.key()) {
                    window.fire(&mut self.fired);
                }
                self.fired.push_back(BatchNotice::Synced { entry: topic.key().into(), count });
            }
            Item::State(..) | Item::Missed(_) | Item::Synced(..) => {}
        }
    }
}

impl Window {
    /// Fires the batch, if there is one, and opens the next window.
    fn fire(&mut self, fired: &mut VecDeque<BatchNotice>) -> bool {
        let Some(batch) = self.batch.take() else { return false };
        fired.push_back(BatchNotice::Changed(batch));
        self.ends = Instant::now().checked_add(self.length);
        true
    }
}

/// Sleeps until `deadline`, or for ever without one.
async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
