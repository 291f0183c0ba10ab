//! One key's turn.

use std::{
    panic::AssertUnwindSafe,
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{FutureExt, future::BoxFuture};
use kubecache_store::{CallbackError, DecodeError, Object, ObjectKey};

use crate::{FailureKind, gate::is_steady_since, internal::Input};

/// When to reconcile an object again, even if nothing changes. A later reconcile's answer replaces this one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Requeue(Option<Duration>);

impl Requeue {
    /// Only when something changes.
    pub fn await_change() -> Self {
        Self(None)
    }

    /// After this long, or sooner if something changes.
    pub fn after(delay: Duration) -> Self {
        Self(Some(delay))
    }

    /// The delay, if there is one.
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
    /// The stores changed their state while the job waited, so it must pass the gate again.
    Interrupted,
    Failed(FailureKind, CallbackError),
}

pub(crate) struct Job {
    pub(crate) key: ObjectKey,
    /// The last states of objects under this key whose deletion has not been handled, oldest first.
    pub(crate) deleted: Vec<Object>,
    /// The first is the reconciled one.
    pub(crate) inputs: Arc<[Arc<dyn Input>]>,
    pub(crate) handlers: Arc<Handlers>,
}

impl Job {
    pub(crate) async fn run(&mut self) -> Outcome {
        match AssertUnwindSafe(self.handle()).catch_unwind().await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err((kind, error))) => Outcome::Failed(kind, error),
            // The panic's message may quote a Secret, and the panic hook has shown it already.
            Err(_) => Outcome::Failed(FailureKind::Panic, "the reconciler panicked".into()),
        }
    }

    async fn handle(&mut self) -> Result<Outcome, (FailureKind, CallbackError)> {
        while let Some((on_delete, last)) = self.handlers.on_delete.as_ref().zip(self.deleted.first()) {
            on_delete(last.clone()).await.map_err(|error| (FailureKind::Error, error))?;
            self.deleted.remove(0);
        }
        let (primary, began) = (&self.inputs[0], SystemTime::now());
        let mut reading = pin!(primary.get_consistent(&self.key));
        let read = match reading.as_mut().now_or_never() {
            Some(read) => read,
            None => match reading.await {
                _ if !is_steady_since(&self.inputs, self.key.namespace(), began) => {
                    return Ok(Outcome::Interrupted);
                }
                read => read,
            },
        };
        let object = match read {
            Ok(Some(object)) => object,
            Ok(None) => return Ok(Outcome::Absent),
            Err(error) if primary.reader().get(self.key.namespace(), self.key.name()).is_ok() => {
                return Err((FailureKind::NotCaughtUp, error.into()));
            }
            // If it can be read again, it comes as an add.
            Err(_) => return Ok(Outcome::Absent),
        };
        let reconciling =
            (self.handlers.reconcile)(object).map_err(|error| (FailureKind::IllTyped, error.into()))?;
        reconciling.await.map(Outcome::Reconciled).map_err(|error| (FailureKind::Error, error))
    }
}
