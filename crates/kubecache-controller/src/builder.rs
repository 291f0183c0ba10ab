use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture, stream::BoxStream};
use kubecache_store::{CallbackError, Object, ObjectKey};
use serde::de::DeserializeOwned;

use crate::{
    ControllerError, ControllerErrorKind, LeaderElection, ReconcileFailure, Requeue,
    internal::Input,
    job::{Handlers, OnDelete},
    queue::{Backoff, LONGEST_DELAY},
    runner,
    triggers::{Related, Relation},
};

/// A store of `K` that a controller can watch. The only implementation is kubecache's `Store<K>`.
pub trait Watched<K> {
    /// Internal to kubecache. It may change in any release.
    #[doc(hidden)]
    fn input(&self) -> Arc<dyn Input>;
}

/// Reconciles the objects of one store whenever they, or objects related to them, change.
///
/// This controller keeps a ConfigMap for every Deployment:
///
/// ```
/// use std::{sync::Arc, time::Duration};
///
/// use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
/// use kube_client::api::{Api, Patch, PatchParams};
/// use kube_client::{Client, Resource, ResourceExt};
/// use kubecache::controller::{Controller, Requeue};
/// use kubecache::{Cache, Entry};
/// use serde_json::json;
///
/// async fn reconcile(owner: Arc<Deployment>, client: Arc<Client>) -> kube_client::Result<Requeue> {
///     let maps = Api::<ConfigMap>::namespaced(Client::clone(&client), &owner.namespace().unwrap());
///     let metadata = json!({"ownerReferences": [owner.controller_owner_ref(&())]});
///     let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
///     maps.patch(&owner.name_any(), &PatchParams::apply("example"), &Patch::Apply(map)).await?;
///     Ok(Requeue::await_change())
/// }
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// # let metadata = json!({"namespace": "shop", "name": "web"});
/// # api.apply(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata}))?;
/// let entries = [Entry::of::<Deployment>(), Entry::of::<ConfigMap>()];
/// let cache = Cache::builder(api.client()).entries(entries).build()?;
/// cache.start();
///
/// Controller::of(&cache.store::<Deployment>()?)
///     .owns(&cache.store::<ConfigMap>()?)
///     .shutdown_on(tokio::time::sleep(Duration::from_secs(10)))
///     .run(reconcile, Arc::new(cache.cached_client()?))
///     .await?;
/// assert!(api.get("configmaps", "shop", "web").is_some());
/// # Ok(())
/// # }
/// ```
///
/// # Guarantees
///
/// - At most one reconcile runs for each key at a time. Changes have priority over requeues, and requeues
///   over the first pass and resyncs.
/// - A key is reconciled only while all the controller's stores are `ready` in its namespace. A store that
///   was `stale` must also have caught up with the server. Triggers that arrive in the meantime are kept.
/// - The object is read just before its reconcile starts, and includes the program's own writes through the
///   cache's `cached_client`. Writes through any other client may not show yet.
/// - An object that is gone, or no longer watched, is not reconciled. See [`on_delete`](Self::on_delete) and
///   [`finalizer`](crate::finalizer).
///
/// # If nothing is reconciled
///
/// Check that the cache was started, and that its `status` shows every store of the controller as `ready`. A
/// store that is forbidden, or not served and not optional, pauses the reconciles that depend on it, and the
/// controller logs a warning. With leader election, check who holds the Lease.
#[must_use = "nothing is reconciled until `run` is awaited"]
pub struct Controller<K> {
    spec: ControllerSpec,
    on_delete: Option<OnDelete>,
    election: Option<Result<LeaderElection, ControllerError>>,
    reconciles: PhantomData<fn() -> K>,
}

type OnFailure = Box<dyn Fn(&ReconcileFailure) + Send + Sync>;

/// The controller's settings that do not depend on the reconciled type.
pub(crate) struct ControllerSpec {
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
    /// Creates a controller that reconciles the objects of `store`.
    pub fn of(store: &impl Watched<K>) -> Self {
        let primary = store.input();
        let spec = ControllerSpec {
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
        Self { spec, on_delete: None, election: None, reconciles: PhantomData }
    }

    /// Sets the controller's name in logs and metrics. Default: the kind, in lower case.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.spec.name = name.into();
        self
    }

    fn with<T>(mut self, store: &impl Watched<T>, relation: Relation) -> Self {
        self.spec.related.push(Related { input: store.input(), relation });
        self
    }

    /// When an object in `children` changes, reconciles the owners in its owner references, from both before
    /// and after the change.
    pub fn owns<T>(self, children: &impl Watched<T>) -> Self {
        self.with(children, Relation::Owned)
    }

    /// When an object in `others` changes, reconciles the objects that refer to it by name. `index` is an
    /// index of the reconciled store whose first component is that name. If both kinds are namespaced, only
    /// objects in the same namespace are reconciled.
    pub fn watches_index<T>(self, others: &impl Watched<T>, index: &str) -> Self {
        self.with(others, Relation::NamedIn(index.into()))
    }

    /// When an object in `others` changes, reconciles the objects that the cache's relation of this name
    /// connects it with, in either direction, both before and after the change.
    ///
    /// With `secret`, a change to a Secret reconciles the Deployments that use it. With `service-selector`, a
    /// change to a pod reconciles the Services that select it. This needs kubecache's feature `graph`, and a
    /// call to `relations` on the cache's builder.
    pub fn watches_relation<T>(self, others: &impl Watched<T>, relation: &str) -> Self {
        self.with(others, Relation::InGraph(relation.into()))
    }

    /// When an object in `others` changes, reconciles the keys that `wakes` returns for its old and its new
    /// version. `wakes` must not block. If it fails or panics, every object is reconciled, so that none is
    /// missed.
    pub fn watches<T: 'static, Keys: IntoIterator<Item = ObjectKey>>(
        self,
        others: &impl Watched<T>,
        wakes: impl Fn(&Object<T>) -> Result<Keys, CallbackError> + Send + Sync + 'static,
    ) -> Self {
        let wakes = move |object: &Object| Ok(wakes(&object.clone().cast())?.into_iter().collect());
        self.with(others, Relation::Custom(Box::new(wakes)))
    }

    /// Declares that the reconciler reads `store`, so that reconciles wait until it is ready. Its changes
    /// trigger nothing.
    pub fn reads<T>(self, store: &impl Watched<T>) -> Self {
        self.with(store, Relation::OnlyRead)
    }

    /// Reconciles each key that `keys` yields. Use it for triggers from outside the cluster, such as a
    /// webhook or a timer.
    pub fn reconcile_on(mut self, keys: impl Stream<Item = ObjectKey> + Send + 'static) -> Self {
        self.spec.outside_triggers.push(keys.boxed());
        self
    }

    /// Ignores updates to a reconciled object that change only its `status`. Changes to labels, annotations,
    /// finalizers and the deletion timestamp still trigger a reconcile, and so do changes to the status of
    /// related objects.
    pub fn skip_status_only(mut self) -> Self {
        self.spec.skips_status_only = true;
        self
    }

    /// Reconciles every object again each `period`. Zero, the default, turns that off.
    pub fn resync(mut self, period: Duration) -> Self {
        self.spec.resync = period;
        self
    }

    /// Sets how many keys are reconciled at once. Default: 8. Zero counts as one.
    pub fn concurrency(mut self, limit: usize) -> Self {
        self.spec.concurrency = limit.max(1);
        self
    }

    /// Sets the delay before a failed key is retried. It starts at `first`, and doubles with each failure up
    /// to `longest`. A new trigger retries the key at once. Default: 100 ms and 5 min.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.spec.backoff = Backoff::new(first, longest);
        self
    }

    /// Calls `handle` with the last state of each object that is deleted or stops matching the entry's
    /// selectors. It is not called for an object that is only no longer watched. It never runs at the same
    /// time as a reconcile of the same key, and is retried if it fails.
    ///
    /// Deletions are missed while the controller is not running or is not the leader. For clean-up that must
    /// happen, use a [`finalizer`](crate::finalizer).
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
    pub fn on_failure(mut self, report: impl Fn(&ReconcileFailure) + Send + Sync + 'static) -> Self {
        self.spec.on_failure = Some(Box::new(report));
        self
    }

    /// Stops starting reconciles when `signal` completes. [`run`](Self::run) then returns once the running
    /// ones have finished.
    pub fn shutdown_on(mut self, signal: impl Future<Output: Send> + Send + 'static) -> Self {
        self.spec.shutdown = signal.map(drop).boxed();
        self
    }

    /// Sets how long a shutdown waits for running reconciles before it cancels them. Default: 25 s, which is
    /// within a pod's default grace period.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.spec.shutdown_timeout = timeout.min(LONGEST_DELAY);
        self
    }

    /// Reconciles only while this process holds the Lease `name` in `namespace`. This uses the defaults of
    /// [`LeaderElection`] and the cache's client.
    pub fn leader_election(mut self, namespace: &str, name: &str) -> Self {
        let problem = "the cache has no client to hold a Lease with; build it with one, or use `elected_by`";
        let client = self
            .spec
            .primary
            .client()
            .ok_or_else(|| ControllerError::new(ControllerErrorKind::Invalid, problem));
        self.election = Some(client.map(|client| LeaderElection::new(client, namespace, name)));
        self
    }

    /// Reconciles only while this process is the leader of `election`. Several controllers can share one
    /// election.
    pub fn elected_by(mut self, election: &LeaderElection) -> Self {
        self.election = Some(Ok(election.clone()));
        self
    }

    /// Runs the controller until it is [shut down](Self::shutdown_on). Each reconcile runs as a separate
    /// task, and dropping this future cancels them all. You must start the cache yourself, either before or
    /// after this call.
    ///
    /// # Errors
    /// If the controller is misconfigured, the cache stops, or the lease is lost. Running reconciles are then
    /// cancelled. A former leader should exit, so that it is restarted as a standby.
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
        // `view` does not cache the decoded object, so a pass over all objects does not fill the decode
        // budget.
        let reconcile = move |object: Object| {
            let done = reconcile(Arc::new(object.view::<K>()?), context.clone());
            Ok(done.map(|done| done.map_err(Into::into)).boxed())
        };
        let handlers = Handlers { reconcile: Box::new(reconcile), on_delete: self.on_delete };
        runner::run(self.spec, handlers, self.election.transpose()?).await
    }
}

impl<K> fmt::Debug for Controller<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller").field("name", &self.spec.name).finish_non_exhaustive()
    }
}
