//! One entry at run time.

mod arrangement;
mod barrier;
mod bodies;
mod fresh;
mod lookup;
mod own_writes;
mod restoration;
mod tier;
mod warnings;

use std::{
    fmt,
    sync::{Arc, OnceLock, Weak},
};

pub(crate) use arrangement::{Arrangement, ResolvedResource};
pub(crate) use bodies::Bodies;
pub use bodies::BodyError;
use kubecache_diagnostics::{EntryStatus, Resource, State, internal::EntrySummary};
use kubecache_fanout::internal::{backlog_and_dropped, revision_counter};
use kubecache_lister::Lister;
use kubecache_store::{Collection, Listener, Partition, StoreReader, internal::EntryStore};
use kubecache_sync::{Informer, Orchestrator};
pub(crate) use lookup::{Age, Found};
pub use own_writes::Expectation;
use own_writes::OwnWrites;
use parking_lot::{Mutex, RwLock};
use restoration::Restoration;
pub use restoration::SavedLayout;
use tier::Stage;
use tokio::sync::{Notify, watch};

use crate::{
    context::{Context, Task},
    deleted::{DeletedObjects, Retention},
    listener::{CommitListener, EntryTimer},
    spec::EntrySpec,
    supervisor::supervise,
};

/// Keeps an entry's store filled, from when its orchestrator starts it until it is stopped.
///
/// Dropping it does not end its tasks, which hold a reference to it. Call [`stop`](Self::stop) or
/// [`remove`](Self::remove).
pub struct EntryInformer {
    pub(crate) spec: EntrySpec,
    pub(crate) context: Arc<Context>,
    store: Arc<EntryStore>,
    pub(crate) listener: Arc<CommitListener>,
    /// Held from planning the partitions until the store has them. Take it before the topic's lock.
    arrangement: Mutex<Arrangement>,
    /// A copy of `arrangement`, for readers that must not wait for its lock.
    pub(crate) latest: watch::Sender<Arc<Arrangement>>,
    /// `None` until the resource is known.
    pub(crate) resolved: RwLock<Option<ResolvedResource>>,
    /// Set if an entry that was given by name must stay on one API version.
    pinned: OnceLock<Resource>,
    supervisor: Mutex<Option<Task>>,
    /// Frees the deleted objects whose time is up.
    expiry: Mutex<Option<Task>>,
    stage: Mutex<Stage>,
    /// Warnings about field paths that can never match.
    path_warnings: Mutex<Vec<String>>,
    own_writes: Mutex<OwnWrites>,
    /// Set if the cache has a state file.
    pub(crate) restoration: OnceLock<Box<Restoration>>,
    /// Cuts short the backoff pauses of discovery and probing.
    pub(crate) retry: Notify,
    this: Weak<Self>,
}

impl EntryInformer {
    /// Creates an entry in the loading state. It can be read and subscribed to at once, but sends no request
    /// until it is started.
    pub fn new(spec: EntrySpec, context: Arc<Context>, timer: Option<Arc<dyn EntryTimer>>) -> Arc<Self> {
        let topic = context.hub.topic(&spec.key, spec.topic.clone());
        let known = spec.selection.resource.known(&context);
        let is_known = known.is_some();
        let collection =
            spec.collection(&context, known.unwrap_or_else(|| spec.selection.resource.stand_in()));
        let store = Arc::new(EntryStore::new(
            collection.clone(),
            &spec.indexes,
            Some(revision_counter(&context.hub)),
        ));
        let resolved = is_known.then(|| ResolvedResource::new(&spec, &context, collection.clone()));
        let mut arrangement = Arrangement::new(collection, spec.scope.clone());
        arrangement.plan_again(&context.candidates);
        store.start_with(&arrangement.partitions);
        context.hub.open(&topic, store.clone());

        let bodies = spec.selection.is_metadata_only.then(|| Bodies::new(spec.body_budget));
        let informer = Arc::new_cyclic(|this| Self {
            listener: Arc::new(CommitListener::new(topic, bodies, timer)),
            latest: watch::Sender::new(Arc::new(arrangement.clone())),
            arrangement: Mutex::new(arrangement),
            resolved: RwLock::new(resolved),
            pinned: OnceLock::new(),
            supervisor: Mutex::default(),
            expiry: Mutex::default(),
            stage: Mutex::new(Stage::New),
            path_warnings: Mutex::default(),
            own_writes: Mutex::default(),
            restoration: OnceLock::new(),
            retry: Notify::new(),
            this: this.clone(),
            spec,
            context,
            store,
        });
        informer.check_paths();
        informer.spec.keep_deleted.into_iter().for_each(|retention| informer.keep_deleted(retention));
        informer
    }

    /// Registers the entry with `orchestrator`, which starts it when its tier is due, and reports later
    /// changes of state to it.
    pub fn add_to(self: &Arc<Self>, orchestrator: &Orchestrator) {
        let reporter = kubecache_sync::internal::add_reporting(orchestrator, self.clone());
        // It may have been started, and changed state, before the reporter was set.
        self.listener.reporter.get_or_init(|| reporter).state_changed();
    }

    /// Keeps deleted objects from now on. If it already does, the longer time and the larger budget apply.
    pub fn keep_deleted(&self, retention: Retention) {
        let deleted = self
            .listener
            .deleted
            .get_or_init(|| Arc::new(DeletedObjects::new(self.store.clone(), retention)));
        deleted.widen(retention);
        let deleted = deleted.clone();
        self.expiry
            .lock()
            .get_or_insert_with(|| self.context.tasks.spawn(async move { deleted.expire().await }));
    }

    /// The recently deleted objects, or `None` if the entry does not keep them.
    pub fn deleted(&self) -> Option<&Arc<DeletedObjects>> {
        self.listener.deleted.get()
    }

    /// The entry's initial settings. The scope and indexes may have changed since.
    pub fn spec(&self) -> &EntrySpec {
        &self.spec
    }

    /// What it shares with the cache's other entries.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The store that holds the entry's objects.
    pub fn store(&self) -> &Arc<EntryStore> {
        &self.store
    }

    /// Its resource, or the best guess until that [is known](Self::is_resolved).
    pub fn resource(&self) -> Resource {
        self.store.collection().resource().clone()
    }

    /// Whether discovery has found its resource, or had no need to.
    pub fn is_resolved(&self) -> bool {
        self.resolved.read().is_some()
    }

    /// The collection for the entry's resource, or `None` until that is known. The store switches to it a
    /// moment later.
    pub fn resolved_collection(&self) -> Option<Arc<Collection>> {
        self.resolved.read().as_ref().map(|resolved| resolved.collection.clone())
    }

    /// The lister that sends the entry's requests, or `None` until its resource is known.
    pub fn lister(&self) -> Option<Lister> {
        self.resolved.read().as_ref().map(|resolved| resolved.lister.clone())
    }

    /// Whether it is the entry that publishes client-go's informer metrics for its resource.
    pub fn publishes_metrics(&self) -> bool {
        let resolved = self.resolved.read();
        let registration = resolved.as_ref().and_then(|resolved| resolved.registration.as_ref());
        registration.is_some_and(|registration| registration.publishes())
    }

    /// Returns a receiver that is notified of every write to the store, including bookmarks.
    pub fn writes(&self) -> watch::Receiver<()> {
        self.listener.writes.subscribe()
    }

    /// Makes every partition list again now.
    pub fn relist(&self) {
        if let Some(resolved) = &*self.resolved.read() {
            resolved.lister.relist();
        }
        self.retry.notify_waiters();
    }

    /// Ends all backoff pauses, so that failed requests are retried now.
    pub fn retry_now(&self) {
        if let Some(resolved) = &*self.resolved.read() {
            resolved.lister.retry_now();
        }
        self.retry.notify_waiters();
    }

    /// Returns a write handle for each partition.
    pub fn writers(&self) -> Vec<Partition> {
        self.store.writers(Some(&(self.listener.clone() as Arc<dyn Listener>)))
    }

    pub(crate) fn state(&self) -> State {
        self.store.summary().state
    }
}

impl Informer for EntryInformer {
    fn start(&self) {
        if self.context.is_offline() {
            return;
        }
        self.begin_restoring();
        self.advance(|_| Stage::Started);
        let mut supervisor = self.supervisor.lock();
        if let Some(this) = self.this.upgrade().filter(|_| !self.latest.borrow().is_stopped) {
            *supervisor = Some(self.context.tasks.spawn(supervise(this)));
        }
    }

    fn status(&self) -> EntryStatus {
        let (view, topic) = (self.store.view(), &self.listener.topic);
        let (collection, past) = (view.collection(), view.past());
        let mut status = EntryStatus::new(
            &self.spec.key,
            collection.resource().clone(),
            self.spec.tier,
            view.partitions(),
        );
        drop(view);
        status.optional = self.spec.optional;
        status.encoding =
            self.resolved.read().as_ref().map(|resolved| resolved.lister.encoding()).unwrap_or_default();
        status.forbidden_seen |= past.forbidden_seen;
        status.relists += past.relists;
        status.errors += past.errors;
        (status.backlog, status.dropped) = backlog_and_dropped(topic);
        status.panics = collection.panics();
        status.warnings = self.warnings();
        status
    }

    fn mark_overdue(&self) {
        self.writers().iter().for_each(Partition::mark_overdue);
    }

    fn mark_waiting(&self) {
        self.begin_restoring();
        self.advance(|_| Stage::WaitingForTier);
    }

    fn summary(&self) -> EntrySummary {
        self.store.summary()
    }

    fn state_in(&self, namespace: &str) -> Option<State> {
        self.partition_for(namespace).map(|partition| partition.health.state())
    }
}

impl fmt::Debug for EntryInformer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EntryInformer").field(&self.spec.key).finish()
    }
}
