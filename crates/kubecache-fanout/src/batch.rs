//! Debouncing: groups an entry's changes into batches, so that a subscriber acts once for many changes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{Stream, StreamExt, stream::BoxStream};
use kubecache_store::{ObjectKey, Operation, State};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    StateChange, Topic,
    reader::{Delivery, Item, Reader},
};

/// The debounce window, 100 ms, that applies if neither the entry nor the subscription sets one.
pub const DEFAULT_DEBOUNCE: Duration = Duration::from_millis(100);

/// A summary of the changes to one entry during one debounce window. It holds no objects, so read the store
/// for their current state.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Batch {
    /// The entry's key.
    pub entry: String,
    /// The number of adds.
    pub created: usize,
    /// The number of updates.
    pub modified: usize,
    /// The number of deletes.
    pub deleted: usize,
    /// The keys of the objects that were added, updated or deleted.
    pub keys: BTreeSet<ObjectKey>,
}

/// One item of [`Batches`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BatchNotice {
    /// An entry has changed. The batch can be empty: when a namespace with no objects becomes readable or
    /// unreadable, no object changes, but the result of a read does.
    Changed(Batch),
    /// The whole entry has become readable. This comes once per entry, after the batches of its first lists.
    #[non_exhaustive]
    Synced {
        /// The entry's key.
        entry: String,
        /// The number of its objects in the subscribed namespaces that match the label selector.
        count: usize,
    },
}

/// A `Stream` of debounced [`BatchNotice`]s.
///
/// Each entry is debounced separately. The first change after a quiet period is delivered at once, together
/// with any others that are already waiting, and opens a window. Changes during the window are delivered as
/// one batch when it ends, and that batch opens the next window.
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
        let debouncer = Debouncer {
            reader,
            window,
            windows: BTreeMap::new(),
            entries: HashMap::new(),
            fired: VecDeque::new(),
        };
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
    entries: HashMap<String, EntryStates>,
    fired: VecDeque<BatchNotice>,
}

#[derive(Default)]
struct EntryStates {
    /// Set once the subscriber has been told that the entry is synced. Before that, a change of state
    /// produces no batch, because the `Synced` notice will wake the subscriber anyway.
    synced: Option<Topic>,
    partitions: HashMap<Option<String>, State>,
}

struct Window {
    length: Duration,
    /// `None` if the window is so long that its end overflows an `Instant`.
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
                let (length, batch) = self.open_batch(&topic);
                *match change.operation() {
                    Operation::Add => &mut batch.created,
                    Operation::Update => &mut batch.modified,
                    Operation::Delete => &mut batch.deleted,
                } += 1;
                batch.keys.insert(change.object().key());
                if length.is_zero() {
                    self.fire(&topic);
                }
            }
            Item::State(state) => {
                if let Some(topic) = self.topic_if_reads_differ(&state)
                    && self.open_batch(&topic).0.is_zero()
                {
                    self.fire(&topic);
                }
            }
            Item::EntrySynced(topic, count) => {
                self.fire(&topic);
                self.entries.entry(topic.key().into()).or_default().synced = Some(topic.clone());
                self.fired.push_back(BatchNotice::Synced { entry: topic.key().into(), count });
            }
            Item::Missed(_) | Item::Synced(..) => {}
        }
    }

    /// Returns the length of the entry's window and its pending batch, creating both if necessary.
    fn open_batch(&mut self, topic: &Topic) -> (Duration, &mut Batch) {
        let length = self.window.or(topic.options().debounce).unwrap_or(DEFAULT_DEBOUNCE);
        let closed = || Window { length, ends: Some(Instant::now()), batch: None };
        let window = self.windows.entry(topic.key().into()).or_insert_with(closed);
        (length, window.batch.get_or_insert_with(|| Batch { entry: topic.key().into(), ..Batch::default() }))
    }

    fn fire(&mut self, topic: &Topic) {
        if let Some(window) = self.windows.get_mut(topic.key()) {
            window.fire(&mut self.fired);
        }
    }

    /// Records a partition's state. Returns its topic if the entry has synced and the new state may change
    /// the result of a read.
    fn topic_if_reads_differ(&mut self, change: &StateChange) -> Option<Topic> {
        let state = match change.health().state() {
            State::Stale => State::Ready,
            State::Overdue => State::Loading,
            other => other,
        };
        let entry = self.entries.entry(change.entry().into()).or_default();
        let namespace = change.namespace().map(str::to_owned);
        let before = match state {
            State::Stopped => entry.partitions.remove(&namespace),
            _ => entry.partitions.insert(namespace, state),
        };
        let topic = entry.synced.clone().filter(|_| before.is_some_and(|before| before != state));
        if entry.partitions.is_empty() {
            self.entries.remove(change.entry());
        }
        topic
    }
}

impl Window {
    /// Emits the pending batch and opens the next window. Returns `false` if there was no batch.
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
