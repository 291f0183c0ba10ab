//! Processes one key: handles its deletions, reads the object and calls the reconciler.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    task::Poll,
    time::{Duration, SystemTime},
};

use futures::{FutureExt, future::BoxFuture};
use kubecache_store::{CallbackError, DecodeError, Object, ObjectKey, PartitionStatus};
use tokio_util::sync::CancellationToken;

use crate::{ReconcileFailureKind, gate::state_change_times, internal::Input};

/// A reconciler's result, which says when to reconcile the object again even if nothing changes. It replaces
/// any requeue that an earlier reconcile of the object asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Requeue(Option<Duration>);

impl Requeue {
    /// Reconcile again only when something changes.
    pub fn await_change() -> Self {
        Self(None)
    }

    /// Reconcile again after `delay`, or sooner if something changes.
    pub fn after(delay: Duration) -> Self {
        Self(Some(delay))
    }

    /// Returns the delay, or `None` for [`await_change`](Self::await_change).
    pub fn delay(self) -> Option<Duration> {
        self.0
    }
}

type Handled<T> = BoxFuture<'static, Result<T, CallbackError>>;
type Reconcile = Box<dyn Fn(Object) -> Result<Handled<Requeue>, DecodeError> + Send + Sync>;
pub(crate) type OnDelete = Box<dyn Fn(Object) -> Handled<()> + Send + Sync>;

/// The user's code.
pub(crate) struct Handlers {
    pub(crate) reconcile: Reconcile,
    pub(crate) on_delete: Option<OnDelete>,
}

pub(crate) enum Outcome {
    Reconciled(Requeue),
    /// There is no such object, or it is not watched any more.
    Absent,
    /// The controller is shutting down, or a store changed its state during the job, so the key must pass the
    /// gate again.
    Interrupted,
    Failed(ReconcileFailureKind, CallbackError),
}

pub(crate) struct Job {
    pub(crate) key: ObjectKey,
    /// The last states of objects under this key whose deletion has not been handled, oldest first.
    pub(crate) deleted: Vec<Object>,
    /// The first is the store of the reconciled kind.
    pub(crate) inputs: Arc<[Arc<dyn Input>]>,
    pub(crate) handlers: Arc<Handlers>,
    /// The [`state_change_times`] at the moment when the gate let this job through.
    pub(crate) admitted_in: Vec<SystemTime>,
    pub(crate) shutdown: CancellationToken,
}

type Failed = (ReconcileFailureKind, CallbackError);

impl Job {
    /// Handles the pending deletions, and then reconciles. A deletion that fails blocks neither the next one,
    /// nor the reconcile of a new object with the same name.
    pub(crate) async fn run(&mut self) -> Outcome {
        let mut failed_deletion = None;
        if let Some(on_delete) = &self.handlers.on_delete {
            for last in std::mem::take(&mut self.deleted) {
                let handling = async {
                    on_delete(last.clone()).await.map_err(|error| (ReconcileFailureKind::Error, error))
                };
                if let Err(failed) = guarded(handling).await {
                    failed_deletion = Some(failed);
                    self.deleted.push(last);
                }
            }
        }
        match (guarded(self.reconcile()).await, failed_deletion) {
            // A failed deletion takes precedence over an ill-typed object, because only the deletion is
            // retried.
            (Ok(_) | Err((ReconcileFailureKind::IllTyped, _)), Some((kind, error)))
            | (Err((kind, error)), _) => Outcome::Failed(kind, error),
            (Ok(outcome), None) => outcome,
        }
    }

    async fn reconcile(&self) -> Result<Outcome, Failed> {
        let (primary, namespace) = (&self.inputs[0], self.key.namespace());
        let before = primary.partition_for(namespace);
        let read = self.shutdown.run_until_cancelled(primary.get_consistent(&self.key)).await;
        let Some(read) = read.filter(|_| state_change_times(&self.inputs, namespace) == self.admitted_in)
        else {
            return Ok(Outcome::Interrupted);
        };
        let object = match read {
            Ok(Some(object)) => object,
            Ok(None) => return Ok(Outcome::Absent),
            Err(error) if primary.reader().get(namespace, self.key.name()).is_ok() => {
                return Err((ReconcileFailureKind::NotCaughtUp, error.into()));
            }
            // The namespace cannot be read. When it becomes readable again, the object arrives as an add.
            Err(_) => return Ok(Outcome::Absent),
        };
        let mut reconciling = (self.handlers.reconcile)(object)
            .map_err(|error| (ReconcileFailureKind::IllTyped, error.into()))?;
        // A reconcile can be suspended for a whole outage, in a request or a consistent read. By the time it
        // resumes, its object and that object's children may have been deleted, and it would create the
        // children again. So it is cancelled once its store has failed.
        let mut is_first_poll = true;
        std::future::poll_fn(|context| {
            if !std::mem::take(&mut is_first_poll) && has_failed_since(before.as_ref(), &**primary, namespace) {
                tracing::info!(key = %self.key, "cancelling a reconcile, since its store has failed meanwhile");
                return Poll::Ready(Ok(Outcome::Interrupted));
            }
            let polled = reconciling.poll_unpin(context);
            polled.map_ok(Outcome::Reconciled).map_err(|error| (ReconcileFailureKind::Error, error))
        })
        .await
    }
}

/// Whether the partition has recorded an error and changed its state since `before`, or has been replaced. An
/// error that left it `ready` does not count, and neither does being stale during a long relist.
fn has_failed_since(before: Option<&PartitionStatus>, input: &dyn Input, namespace: &str) -> bool {
    match (before, input.partition_for(namespace)) {
        (Some(before), Some(now))
            if (&now.namespace, now.synced_at) == (&before.namespace, before.synced_at) =>
        {
            now.errors != before.errors && now.health.since() != before.health.since()
        }
        (before, now) => before.is_some() || now.is_some(),
    }
}

async fn guarded<T>(work: impl Future<Output = Result<T, Failed>>) -> Result<T, Failed> {
    // Do not include the panic's message. It may quote a Secret, and the panic hook has already shown it.
    let panicked = |_| Err((ReconcileFailureKind::Panic, "the reconciler panicked".into()));
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(panicked)
}
