//! Debouncing: many changes, one call to action.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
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
    /// An entry has changed. The batch is empty if a namespace with no objects has become readable or stopped being
    /// so, which changes what a read gives.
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
        let debouncer = Debouncer {
            reader,
            window,
            windows: BTreeMap::new(),
            entries: BTreeMap::new(),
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
    entries: BTreeMap<String, EntryStates>,
    fired: VecDeque<BatchNotice>,
}

#[derive(Default)]
struct EntryStates {
    /// Set once the subscriber has been told that the entry is synced. Until then, that notice is what wakes it.
    synced: Option<Topic>,
    partitions: BTreeMap<Option<String>, State>,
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

    /// The length of the entry's window, and the batch that is gathering in it.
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

    /// Takes note of a partition's state. Gives its topic if the entry has synced, and may now read differently.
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
