//! Where topics and subscribers find each other.

use std::{collections::BTreeMap, fmt, sync::Arc};

use kubecache_store::{Commit, Revision, StoreReader, internal::RevisionCounter};

use crate::{
    Dropped, Subscribe, Topic, TopicOptions,
    filters::EnqueueFilter,
    inbox::Inbox,
    observer::Observing,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

type DropHook = dyn Fn(&Dropped) + Send + Sync;

/// Passes the changes of many stores to many subscribers. Clones share it.
#[derive(Clone, Default)]
pub struct Hub(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    /// Taken when a topic or a subscriber comes or goes, and never by a write. It comes before a topic's lock.
    registry: Mutex<Registry>,
    revisions: RevisionCounter,
    /// The revision before its first.
    start: Revision,
    /// `start`, plus how many revisions are in their topics' logs. If that is the latest, no write is under way.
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
    /// By key. Nothing keeps two topics from having the same one.
    topics: BTreeMap<String, Vec<Topic>>,
    topics_made: u64,
    pub(crate) inboxes: Vec<Arc<Inbox>>,
    pub(crate) observers: Vec<Arc<Observing>>,
    /// When a topic was last closed. Its changes went with it.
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

    /// Connects a topic to those who want it, unless it is connected.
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
    /// A hub with no topics.
    pub fn new() -> Self {
        Self::default()
    }

    /// A hub that calls `hook` for every dropped change. The hook must not block.
    pub fn with_drop_hook(hook: impl Fn(&Dropped) + Send + Sync + 'static) -> Self {
        Self(Arc::new(Shared { drop_hook: Some(Box::new(hook)), ..Shared::default() }))
    }

    /// A topic for the store with this key. Make it the listener of the store's partitions, and then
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

    /// Takes a topic away. Subscriptions to it alone end once they have been read to the end.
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

    /// Ends every subscription once it has been read to the end, and every observer now.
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

    /// Begins a subscription to every topic, present and future.
    pub fn subscribe(&self) -> Subscribe {
        Subscribe::new(self.clone())
    }

    pub(crate) fn registry(&self) -> &Mutex<Registry> {
        &self.0.registry
    }

    pub(crate) fn revisions(&self) -> &RevisionCounter {
        &self.0.revisions
    }

    /// Whether `revision` can be one of this hub's.
    pub(crate) fn knows(&self, revision: Revision) -> bool {
        (self.0.start..=self.revisions().latest()).contains(&revision)
    }

    pub(crate) fn note_published(&self, revisions: u64) {
        self.0.published.fetch_add(revisions, Ordering::SeqCst);
    }

    /// The latest revision, and whether every one up to it is in its topic's log.
    pub(crate) fn latest_revision(&self) -> (Revision, bool) {
        let published = Revision::from(self.0.published.load(Ordering::SeqCst));
        let latest = self.revisions().latest();
        (latest, published == latest)
    }

    pub(crate) fn has_drop_hook(&self) -> bool {
        self.0.drop_hook.is_some()
    }

    /// Runs the user's code, so no lock may be held.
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
