//! The registry that connects topics to subscribers.

use std::{collections::BTreeMap, fmt, sync::Arc};

use kubecache_store::{Commit, Revision, StoreReader, internal::RevisionCounter};

use crate::{
    Dropped, Subscribe, Topic, TopicOptions,
    filters::EnqueueFilter,
    inbox::Inbox,
    observer::ObserverHandle,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

type DropHook = dyn Fn(&Dropped) + Send + Sync;

/// Passes the changes of many stores to many subscribers. Clones share the same hub.
///
/// For each store, create a [`topic`](Self::topic) and [`open`](Self::open) it before the first write. Call
/// [`close`](Self::close) at shutdown, or subscribers will wait for more changes for ever.
#[derive(Clone, Default)]
pub struct Hub(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    /// Locked when a topic or a subscriber is added or removed, and never by a write. Take it before a
    /// topic's lock.
    registry: Mutex<Registry>,
    revisions: RevisionCounter,
    /// The counter's value when the hub was created.
    start: Revision,
    /// `start` plus the number of revisions that have reached their topics' logs. If this equals the latest
    /// revision, no write is under way.
    published: AtomicU64,
    drop_hook: Option<Box<DropHook>>,
}

impl Default for Shared {
    fn default() -> Self {
        let revisions = RevisionCounter::default();
        let start = revisions.latest();
        Self {
            registry: Mutex::default(),
            revisions,
            start,
            published: AtomicU64::new(start.into()),
            drop_hook: None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Registry {
    /// By key. The values are lists because two topics may have the same key.
    topics: BTreeMap<String, Vec<Topic>>,
    topics_made: u64,
    pub(crate) inboxes: Vec<Arc<Inbox>>,
    pub(crate) observers: Vec<Arc<ObserverHandle>>,
    /// The revision at which a topic was last closed. That topic's log is gone, so a subscriber that starts
    /// from an earlier revision could miss changes.
    pub(crate) last_closing: Revision,
    pub(crate) is_closed: bool,
}

impl Registry {
    /// The topics that a subscriber with this filter wants.
    pub(crate) fn topics_for(&self, filter: &EnqueueFilter) -> Vec<&Topic> {
        match &filter.keys {
            Some(keys) => keys.iter().filter_map(|key| self.topics.get(key)).flatten().collect(),
            None => self.topics.values().flatten().collect(),
        }
    }

    pub(crate) fn has_topic(&self, key: &str) -> bool {
        self.topics.contains_key(key)
    }

    /// Connects a topic to the subscribers and observers that want it, unless it is already connected.
    fn register(&mut self, topic: &Topic) {
        if self.is_closed || !topic.begin_log(self.last_closing) {
            return;
        }
        self.topics.entry(topic.key().into()).or_default().push(topic.clone());
        for inbox in self.inboxes.iter().filter(|inbox| inbox.filter.wants(topic) && !inbox.is_closed()) {
            topic.attach_at_end(inbox);
        }
        for observer in self.observers.iter().filter(|observer| observer.enqueue_filter.wants(topic)) {
            topic.add_observer(observer);
        }
    }

    fn unregister(&mut self, topic: &Topic) {
        let Some(namesakes) = self.topics.get_mut(topic.key()) else { return };
        namesakes.retain(|other| !other.is(topic));
        if namesakes.is_empty() {
            self.topics.remove(topic.key());
        }
    }
}

impl Hub {
    /// Creates a hub with no topics.
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates a hub that calls `hook` for every dropped change. The hook can run on a writer's thread, so it
    /// must not block.
    pub fn with_drop_hook(hook: impl Fn(&Dropped) + Send + Sync + 'static) -> Self {
        Self(Arc::new(Shared { drop_hook: Some(Box::new(hook)), ..Shared::default() }))
    }

    /// Creates a topic for the store with this key. Make it the listener of the store's partitions, and then
    /// [`open`](Self::open) it.
    pub fn topic(&self, key: &str, options: TopicOptions) -> Topic {
        let mut registry = self.registry().lock();
        registry.topics_made += 1;
        let topic = Topic::new(self, registry.topics_made, key, options);
        registry.register(&topic);
        topic
    }

    /// Lets subscribers replay `topic` from `store`. Open it before the store is written to.
    pub fn open(&self, topic: &Topic, store: Arc<dyn StoreReader>) {
        self.registry().lock().register(topic);
        topic.commit_alone(|| {
            let mut commit = Commit::default();
            commit.states = store.partitions();
            topic.set_store(Some(store));
            commit
        });
    }

    /// Removes a topic. A subscription that named its entries ends when the last of them is removed, after
    /// delivering the changes that are still waiting.
    pub fn close_topic(&self, topic: &Topic) {
        let mut registry = self.registry().lock();
        registry.unregister(topic);
        let closed = topic.close();
        registry.last_closing = self.revisions().latest();
        for cursor in closed.cursors() {
            cursor.inbox.detach(topic, registry.last_closing);
        }
        drop(registry);
        topic.sweep_to_end(closed.cursors().cloned().collect());
    }

    /// Shuts the hub down. Observers stop at once, and subscriptions end after delivering what is still
    /// waiting.
    pub fn close(&self) {
        let registry = std::mem::replace(
            &mut *self.registry().lock(),
            Registry { is_closed: true, ..Registry::default() },
        );
        for topic in registry.topics.values().flatten() {
            topic.close();
        }
        for observer in &registry.observers {
            observer.end();
        }
        for inbox in &registry.inboxes {
            inbox.close();
        }
    }

    /// Starts building a subscription. Unless you narrow it, it covers every topic, including future ones.
    pub fn subscribe(&self) -> Subscribe {
        Subscribe::new(self.clone())
    }

    pub(crate) fn registry(&self) -> &Mutex<Registry> {
        &self.0.registry
    }

    pub(crate) fn revisions(&self) -> &RevisionCounter {
        &self.0.revisions
    }

    /// Whether `revision` is in the range that this hub has issued.
    pub(crate) fn knows(&self, revision: Revision) -> bool {
        (self.0.start..=self.revisions().latest()).contains(&revision)
    }

    pub(crate) fn note_published(&self, revisions: u64) {
        self.0.published.fetch_add(revisions, Ordering::SeqCst);
    }

    /// Returns the latest revision, and whether every revision up to it has reached its topic's log.
    pub(crate) fn latest_revision(&self) -> (Revision, bool) {
        let published = Revision::from(self.0.published.load(Ordering::SeqCst));
        let latest = self.revisions().latest();
        (latest, published == latest)
    }

    pub(crate) fn has_drop_hook(&self) -> bool {
        self.0.drop_hook.is_some()
    }

    /// Calls the drop hook. That is user code, so the caller must hold no lock.
    pub(crate) fn report(&self, dropped: &Dropped) {
        if let Some(hook) = &self.0.drop_hook {
            dropped.object.collection().guard("drop hook", || hook(dropped));
        }
    }
}

impl fmt::Debug for Hub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hub").finish_non_exhaustive()
    }
}
