//! Where writes meet subscribers.

mod topic;

use std::{fmt, sync::Arc};

use kubecache_diagnostics::DropReason;
use kubecache_store::{Commit, Object, Operation, StoreReader};
use parking_lot::RwLock;
pub use topic::{Topic, TopicOptions};

use crate::{Subscribe, mailbox::Mailbox, observer::Observing};

/// A change that did not reach one subscriber.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dropped {
    /// The object, which tells its entry, kind, namespace and name.
    pub object: Object,
    /// What had happened to it.
    pub operation: Operation,
    /// Why it was dropped.
    pub reason: DropReason,
}

type DropHook = dyn Fn(&Dropped) + Send + Sync;

/// Passes the changes of many stores to many subscribers. Clones share it.
#[derive(Clone, Default)]
pub struct Hub(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Writers share this lock while they write and post; a subscriber takes it alone to replay and join.
    /// That is what makes replay and stream meet exactly. No user code runs under it.
    registry: RwLock<Registry>,
    drop_hook: Option<Box<DropHook>>,
}

#[derive(Default)]
pub(crate) struct Registry {
    pub(crate) topics: Vec<Topic>,
    pub(crate) mailboxes: Vec<Arc<Mailbox>>,
    pub(crate) observers: Arc<Vec<Arc<Observing>>>,
    pub(crate) is_closed: bool,
}

impl Registry {
    /// Takes `&mut` to prove that no store is being written.
    fn look_for_markers(&mut self) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.look_for_markers(&self.topics));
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
        Topic::new(self, key, options)
    }

    /// Lets subscribers replay `topic` from `store`. Open it before the store is written to.
    pub fn open(&self, topic: &Topic, store: Arc<dyn StoreReader>) {
        let mut commit = Commit::default();
        commit.states = store.partitions();
        topic.set_store(Some(store));
        self.registry().write().topics.push(topic.clone());
        topic.commit_alone(|| commit);
    }

    /// Takes a topic away. Subscriptions to it alone end once they have been read to the end.
    pub fn close_topic(&self, topic: &Topic) {
        let mut registry = self.registry().write();
        registry.topics.retain(|other| !other.is(topic));
        registry.look_for_markers();
        topic.set_store(None);
    }

    /// Ends every subscription once it has been read to the end, and every observer now.
    pub fn close(&self) {
        let closed = std::mem::replace(
            &mut *self.registry().write(),
            Registry { is_closed: true, ..Registry::default() },
        );
        closed.mailboxes.iter().for_each(|mailbox| mailbox.close());
        closed.topics.iter().for_each(|topic| topic.set_store(None));
    }

    /// Begins a subscription to every topic, present and future.
    pub fn subscribe(&self) -> Subscribe {
        Subscribe::new(self.clone())
    }

    pub(crate) fn registry(&self) -> &RwLock<Registry> {
        &self.0.registry
    }

    pub(crate) fn wants_drops(&self) -> bool {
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
