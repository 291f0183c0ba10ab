use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture, stream::BoxStream};
use kubecache_store::{CallbackError, Object, ObjectKey};
use serde::de::DeserializeOwned;

use crate::{
    ControllerError, ControllerErrorKind, Failure, LeaderElection, Requeue,
    internal::Input,
    job::{Handlers, OnDelete},
    queue::{Backoff, LONGEST_DELAY},
    runner,
    triggers::{Related, Relation},
};

/// A store of `K` that a controller can follow. kubecache's `Store<K>` is the only one.
pub trait Watched<K> {
    /// Outside the compatibility promise.
    #[doc(hidden)]
    fn input(&self) -> Arc<dyn Input>;
}

/// Reconciles the objects of one store whenever they, or objects that are related to them, change.
///
/// - One reconcile runs for each key at a time. Changes go ahead of requeues, and those ahead of the first pass and
///   of resyncs.
/// - A key is reconciled only while all the controller's stores are `ready` in its namespace. After one has been
///   `stale`, it must have caught up with the server too. No trigger is lost meanwhile.
/// - The object is read when its turn comes, with the program's own writes to it. One that is gone, or no longer
///   watched, is not reconciled.
#[must_use = "nothing is reconciled until `run` is awaited"]
pub struct Controller<K> {
    plan: Plan,
    on_delete: Option<OnDelete>,
    election: Option<Result<LeaderElection, ControllerError>>,
    reconciles: PhantomData<fn() -> K>,
}

type OnFailure = Box<dyn Fn(&Failure) + Send + Sync>;

/// All that does not depend on the reconciled type.
pub(crate) struct Plan {
    pub(crate) name: String,
    pub(crate) primary: Arc<dyn Input>,
    pub(crate) related: Vec<Related>,
    pub(crate) outside_triggers: Vec<BoxStream<'static, ObjectKey>>,
    pub(crate) skips_status_only: bool,
    pub(crate) resync: Duration,
    pub(crate) concurrency: usize,
    pub(crate) backoff: Backoff,
    pub(crate) on_failure: Option<OnFailure>,
    pub(crate) shutdown: BoxFuture<'static, ()>,
    pub(crate) shutdown_timeout: Duration,
}

impl<K: DeserializeOwned + Send + Sync + 'static> Controller<K> {
    /// Begins a controller for the objects of `store`.
    pub fn of(store: &impl Watched<K>) -> Self {
        let primary = store.input();
        let plan = Plan {
            name: primary.reader().collection().resource().kind().to_lowercase(),
            primary,
            related: Vec::new(),
            outside_triggers: Vec::new(),
            skips_status_only: false,
            resync: Duration::ZERO,
            concurrency: 8,
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(300)),
            on_failure: None,
            shutdown: std::future::pending().boxed(),
            shutdown_timeout: Duration::from_secs(25),
        };
        Self { plan, on_delete: None, election: None, reconciles: PhantomData }
    }

    /// Its name in logs and metrics. Default: the kind, in lower case.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.plan.name = name.into();
        self
    }

    fn with<T>(mut self, store: &impl Watched<T>, relation: Relation) -> Self {
        self.plan.related.push(Related { input: store.input(), relation });
        self
    }

    /// A change in `children` wakes the owners that the child names, before and after the change.
    pub fn owns<T>(self, children: &impl Watched<T>) -> Self {
        self.with(children, Relation::Owned)
    }

    /// A change in `others` wakes the objects whose key in `index` begins with the changed object's name. If both
    /// kinds have namespaces, only those in the same one. `index` belongs to the reconciled store.
    pub fn watches_index<T>(self, others: &impl Watched<T>, index: &str) -> Self {
        self.with(others, Relation::NamedIn(index.into()))
    }

    /// A change in `others` wakes the objects that the cache's relation of this name joins with the changed one, either way,
    /// before and after the change. With `secret`, a Secret wakes the Deployments that use it; with `service-selector`, a
    /// pod wakes the Services that select it. This needs kubecache's feature `graph`, and `relations` on its builder.
    pub fn watches_relation<T>(self, others: &impl Watched<T>, relation: &str) -> Self {
        self.with(others, Relation::InGraph(relation.into()))
    }

    /// A change in `others` wakes the keys that `wakes` gives for the object, before and after the change. It must
    /// not block. If it fails or panics, every object is woken, so that none is missed.
    pub fn watches<T: 'static, Keys: IntoIterator<Item = ObjectKey>>(
        self,
        others: &impl Watched<T>,
        wakes: impl Fn(&Object<T>) -> Result<Keys, CallbackError> + Send + Sync + 'static,
    ) -> Self {
        let wakes = move |object: &Object| Ok(wakes(&object.clone().cast())?.into_iter().collect());
        self.with(others, Relation::Custom(Box::new(wakes)))
    }

    /// The reconciler reads `store`, so it must be ready too. Its changes wake nothing.
    pub fn reads<T>(self, store: &impl Watched<T>) -> Self {
        self.with(store, Relation::OnlyRead)
    }

    /// Wakes the keys that come from outside the cluster, as from a webhook or a timer.
    pub fn reconcile_on(mut self, keys: impl Stream<Item = ObjectKey> + Send + 'static) -> Self {
        self.plan.outside_triggers.push(keys.boxed());
        self
    }

    /// An update of a reconciled object that changes only its `status` wakes nothing. Labels, annotations, finalizers
    /// and deletion still do, and so does the status of related objects.
    pub fn skip_status_only(mut self) -> Self {
        self.plan.skips_status_only = true;
        self
    }

    /// Reconciles every object again each `period`. Zero, the default, turns that off.
    pub fn resync(mut self, period: Duration) -> Self {
        self.plan.resync = period;
        self
    }

    /// How many keys are reconciled at once. Default: 8. Zero counts as one.
    pub fn concurrency(mut self, limit: usize) -> Self {
        self.plan.concurrency = limit.max(1);
        self
    }

    /// A key that fails is tried again after `first`, doubling to `longest`, or at once if it is woken.
    /// Default: 100 ms and 5 min.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.plan.backoff = Backoff::new(first, longest);
        self
    }

    /// Calls `handle` with the last state of each object that is deleted, or leaves the entry's selectors, while the
    /// controller runs and leads; never for one that has merely stopped being watched. It takes the key's turn, and is tried
    /// again if it fails. What is deleted at other times goes unheard: use a [`finalizer`](crate::finalizer)
    /// for what must be cleaned up.
    pub fn on_delete<Done, E>(mut self, handle: impl Fn(Object<K>) -> Done + Send + Sync + 'static) -> Self
    where
        Done: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<CallbackError>,
    {
        self.on_delete =
            Some(Box::new(move |last| handle(last.cast()).map(|done| done.map_err(Into::into)).boxed()));
        self
    }

    /// Calls `report` for each failure, besides logging it. It must not block.
    pub fn on_failure(mut self, report: impl Fn(&Failure) + Send + Sync + 'static) -> Self {
        self.plan.on_failure = Some(Box::new(report));
        self
    }

    /// When `signal` completes, no more reconciles begin. [`run`](Self::run) returns when those under way have ended.
    pub fn shutdown_on(mut self, signal: impl Future<Output: Send> + Send + 'static) -> Self {
        self.plan.shutdown = signal.map(drop).boxed();
        self
    }

    /// How long a shutdown may take, after which the reconciles that are left are cancelled. Default: 25 s, which is
    /// within a pod's grace period.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.plan.shutdown_timeout = timeout.min(LONGEST_DELAY);
        self
    }

    /// Reconciles only while this process holds that Lease, with [`LeaderElection`]'s defaults and the cache's client.
    pub fn leader_election(mut self, namespace: &str, name: &str) -> Self {
        let problem = "the cache has no client to hold a Lease with; build it with one, or use `elected_by`";
        let client = self
            .plan
            .primary
            .client()
            .ok_or_else(|| ControllerError::new(ControllerErrorKind::Invalid, problem));
        self.election = Some(client.map(|client| LeaderElection::new(client, namespace, name)));
        self
    }

    /// Reconciles only while `election` is won. Several controllers can share one.
    pub fn elected_by(mut self, election: &LeaderElection) -> Self {
        self.election = Some(Ok(election.clone()));
        self
    }

    /// Runs until it is [shut down](Self::shutdown_on). Each reconcile is a task of its own; dropping this future
    /// cancels them. The cache must be started, before or after.
    ///
    /// # Errors
    /// If it was put together wrongly, if the cache stops, or if it loses its lease. The reconciles under way are then
    /// cancelled. A former leader should exit, and be restarted as a standby.
    pub async fn run<Context, Done, E>(
        self,
        reconcile: impl Fn(Arc<K>, Arc<Context>) -> Done + Send + Sync + 'static,
        context: Arc<Context>,
    ) -> Result<(), ControllerError>
    where
        Context: Send + Sync + 'static,
        Done: Future<Output = Result<Requeue, E>> + Send + 'static,
        E: Into<CallbackError>,
    {
        // `view` remembers nothing, so a pass over all objects does not fill the decode budget.
        let reconcile = move |object: Object| {
            let done = reconcile(Arc::new(object.view::<K>()?), context.clone());
            Ok(done.map(|done| done.map_err(Into::into)).boxed())
        };
        let handlers = Handlers { reconcile: Box::new(reconcile), on_delete: self.on_delete };
        runner::run(self.plan, handlers, self.election.transpose()?).await
    }
}

impl<K> fmt::Debug for Controller<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller").field("name", &self.plan.name).finish_non_exhaustive()
    }
}
