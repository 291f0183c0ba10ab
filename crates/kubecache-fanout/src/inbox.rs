//! The part of a subscriber that its topics share: its filter, and the means to wake it when there is news.
//!
//! The changes themselves wait in the [cursors](crate::cursor). So when a subscriber follows several kinds,
//! their writers contend only on the inbox's lock, which they hold just long enough to push a pointer.

use std::{
    collections::{BTreeMap, HashSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    task::Waker,
};

use kubecache_store::{Listing, ReadError, ReadErrorKind, Revision};

use crate::{
    Topic,
    cursor::{Cursor, WhenFull},
    filters::EnqueueFilter,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

pub(crate) struct Inbox {
    pub(crate) filter: EnqueueFilter,
    pub(crate) filter_hash: u64,
    pub(crate) wants_entry_synced: bool,
    when_full: WhenFull,
    /// The number of events that count against the capacity, summed over all of its cursors' queues.
    queued: AtomicUsize,
    /// Whether `InboxState::loading` is set, for writers to check without the lock.
    awaits_synced: AtomicBool,
    /// Take this lock after a topic's lock, never before.
    inside: Mutex<InboxState>,
}

#[derive(Default)]
struct InboxState {
    /// Keyed by topic id.
    cursors: BTreeMap<u64, Arc<Cursor>>,
    news: News,
    /// Present until the `Synced` marker that ends the replay has been queued.
    loading: Option<Loading>,
    has_joined: bool,
    is_closed: bool,
    waker: Option<Waker>,
}

/// What has happened since the subscriber last looked.
#[derive(Default)]
pub(crate) struct News {
    pub(crate) cursors: Vec<Arc<Cursor>>,
    /// Each marker is delivered after the events of its revision.
    pub(crate) markers: Vec<(Revision, Marker)>,
}

pub(crate) enum Marker {
    /// One entry has synced. The listing holds no objects, and is there for its total.
    EntrySynced(Topic, Box<Listing>),
    Synced(Vec<ReadError>),
}

#[derive(Default)]
struct Loading {
    /// The ids of the open topics that have not settled.
    topics: HashSet<u64>,
    /// The revision at which a topic most recently settled.
    settled_at: Revision,
}

impl Inbox {
    pub(crate) fn new(
        filter: EnqueueFilter,
        when_full: WhenFull,
        wants_synced: bool,
        wants_entry_synced: bool,
    ) -> Self {
        let filter_hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(filter.within_a_topic());
        Self {
            filter,
            filter_hash,
            wants_entry_synced,
            when_full,
            queued: AtomicUsize::new(0),
            awaits_synced: AtomicBool::new(wants_synced),
            inside: Mutex::new(InboxState {
                loading: wants_synced.then(Loading::default),
                ..InboxState::default()
            }),
        }
    }

    /// Whether this is the default delivery, which has no queue of a given size.
    pub(crate) fn coalesces_always(&self) -> bool {
        self.when_full == WhenFull::Coalesce(0)
    }

    pub(crate) fn policy_if_full(&self) -> Option<WhenFull> {
        let (WhenFull::Coalesce(capacity) | WhenFull::Drop(capacity)) = self.when_full;
        (self.queued.load(Ordering::Relaxed) >= capacity).then_some(self.when_full)
    }

    /// Updates `queued` after one cursor's share of it has gone from `before` to `after`.
    pub(crate) fn note_queued(&self, before: usize, after: usize) {
        if !self.coalesces_always() {
            // If the queue shrank, the wrapped difference makes this a subtraction.
            self.queued.fetch_add(after.wrapping_sub(before), Ordering::Relaxed);
        }
    }

    pub(crate) fn attach(&self, cursor: Arc<Cursor>) {
        self.inside.lock().cursors.insert(cursor.topic.id(), cursor);
    }

    /// Call this once the inbox has a cursor in each of its topics. Returns whether it is still open.
    pub(crate) fn finish_joining(&self) -> bool {
        let mut inside = self.inside.lock();
        inside.has_joined = true;
        self.mark_synced_if_due(&mut inside);
        inside.is_closed |= self.has_no_topic_left(&inside);
        !inside.is_closed
    }

    /// Removes the cursor of a topic that closed at `revision`.
    pub(crate) fn detach(&self, topic: &Topic, revision: Revision) {
        let mut inside = self.inside.lock();
        let _cursor = inside.cursors.remove(&topic.id());
        // Drop the drained cursors of closed topics. Otherwise a subscriber that is not reading would
        // accumulate one for every topic that has come and gone.
        let InboxState { cursors, news, .. } = &mut *inside;
        let is_spent = |cursor: &mut Arc<Cursor>| {
            !cursors.contains_key(&cursor.topic.id()) && cursor.is_known_to_be_empty()
        };
        let _spent: Vec<_> = news.cursors.extract_if(.., is_spent).collect();
        if let Some(loading) = &mut inside.loading
            && loading.topics.remove(&topic.id())
        {
            loading.settled_at = revision;
        }
        self.mark_synced_if_due(&mut inside);
        inside.is_closed |= self.has_no_topic_left(&inside);
        let waker = inside.waker.take();
        drop(inside);
        waker.into_iter().for_each(Waker::wake);
    }

    /// Makes the subscription end once it has delivered what is waiting. Returns the cursors that it had.
    pub(crate) fn close(&self) -> Vec<Arc<Cursor>> {
        let mut inside = self.inside.lock();
        inside.is_closed = true;
        let (cursors, waker) = (std::mem::take(&mut inside.cursors), inside.waker.take());
        drop(inside);
        waker.into_iter().for_each(Waker::wake);
        cursors.into_values().collect()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.inside.lock().is_closed
    }

    pub(crate) fn cursors(&self) -> Vec<Arc<Cursor>> {
        self.inside.lock().cursors.values().cloned().collect()
    }

    /// Records that `cursor` has news. Returns the subscriber's waker if it is waiting.
    pub(crate) fn add_news(&self, cursor: Arc<Cursor>) -> Option<Waker> {
        let mut inside = self.inside.lock();
        inside.news.cursors.push(cursor);
        inside.waker.take()
    }

    /// Queues a marker. Returns the subscriber's waker if it is waiting.
    pub(crate) fn add_marker(&self, revision: Revision, marker: Marker) -> Option<Waker> {
        let mut inside = self.inside.lock();
        inside.news.markers.push((revision, marker));
        inside.waker.take()
    }

    /// Swaps the news with `empty`, so that the allocations are reused.
    pub(crate) fn take_news(&self, empty: &mut News) {
        std::mem::swap(&mut self.inside.lock().news, empty);
    }

    /// Registers `waker` for the next news, unless there is some already.
    pub(crate) fn park(&self, waker: &Waker) -> Parked {
        let mut inside = self.inside.lock();
        if !inside.news.cursors.is_empty() || !inside.news.markers.is_empty() {
            return Parked::HasNews;
        }
        inside.waker = Some(waker.clone());
        if inside.is_closed { Parked::Closed } else { Parked::Waiting }
    }

    pub(crate) fn awaits_synced(&self) -> bool {
        self.awaits_synced.load(Ordering::SeqCst)
    }

    /// Records whether an open topic has settled as of `revision`. Returns the waker if that completes the
    /// replay.
    pub(crate) fn note_settled(&self, topic: &Topic, is_settled: bool, revision: Revision) -> Option<Waker> {
        let mut inside = self.inside.lock();
        let loading = inside.loading.as_mut()?;
        if !is_settled {
            loading.topics.insert(topic.id());
            return None;
        }
        loading.topics.remove(&topic.id());
        loading.settled_at = loading.settled_at.max(revision);
        self.mark_synced_if_due(&mut inside);
        if inside.loading.is_none() { inside.waker.take() } else { None }
    }

    fn mark_synced_if_due(&self, inside: &mut InboxState) {
        let Some(loading) = inside.loading.take_if(|loading| inside.has_joined && loading.topics.is_empty())
        else {
            return;
        };
        self.awaits_synced.store(false, Ordering::SeqCst);
        let only_gaps = self.filter.as_filter().limit(0);
        let stores = inside.cursors.values().filter_map(|cursor| cursor.topic.store());
        let listings = stores.filter_map(|store| store.select(&only_gaps).ok());
        let mut gaps: Vec<_> = listings.flat_map(|listing| listing.gaps().to_vec()).collect();
        // A subscriber to all entries no longer follows one that is being removed, so that entry is not a
        // gap.
        gaps.retain(|gap| self.filter.keys.is_some() || gap.kind() != ReadErrorKind::Stopped);
        gaps.extend(self.keys_without_topic(inside).map(|key| ReadError::kind_not_watched(key)));
        inside.news.markers.push((loading.settled_at, Marker::Synced(gaps)));
    }

    /// The entries that were asked for by key, and have no open topic.
    fn keys_without_topic<'a>(&'a self, inside: &'a InboxState) -> impl Iterator<Item = &'a String> {
        self.filter.keys.iter().flat_map(|keys| {
            let topics = inside.cursors.values().map(|cursor| &cursor.topic);
            let open: HashSet<_> = topics.filter(|topic| topic.store().is_some()).map(Topic::key).collect();
            keys.iter().filter(move |key| !open.contains(key.as_str()))
        })
    }

    fn has_no_topic_left(&self, inside: &InboxState) -> bool {
        self.filter.keys.as_ref().is_some_and(|keys| self.keys_without_topic(inside).count() == keys.len())
    }
}

/// The result of [`Inbox::park`].
pub(crate) enum Parked {
    Waiting,
    HasNews,
    Closed,
}
