use std::fmt;

use kubecache_diagnostics::printable;
use kubecache_store::{CallbackError, ObjectKey};

/// The reason why a controller or a leader election has ended without being asked to.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ControllerError {
    kind: ControllerErrorKind,
    message: String,
}

/// The class of a [`ControllerError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ControllerErrorKind {
    /// The configuration is invalid, for example because it names an index that the store does not have.
    Invalid,
    /// Its cache was shut down, or one of its entries was removed.
    Stopped,
    /// The lease could not be renewed, or another process has taken it.
    LeadershipLost,
}

impl ControllerError {
    pub(crate) fn new(kind: ControllerErrorKind, problem: impl fmt::Display) -> Self {
        Self { kind, message: printable(&problem.to_string()).into() }
    }

    /// Returns the class of failure. Match on this instead of on the message.
    pub fn kind(&self) -> ControllerErrorKind {
        self.kind
    }
}

/// A failed reconcile of one key, as passed to [`Controller::on_failure`](crate::Controller::on_failure).
/// Other keys are not affected.
#[derive(Debug)]
#[non_exhaustive]
pub struct ReconcileFailure {
    /// The object's namespace and name.
    pub key: ObjectKey,
    /// The class of failure.
    pub kind: ReconcileFailureKind,
    /// The reconciler's own error, or one that says what happened.
    pub error: CallbackError,
}

/// The class of a [`ReconcileFailure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReconcileFailureKind {
    /// The reconciler or the deletion handler returned an error. The key is retried with backoff.
    Error,
    /// The reconciler or the deletion handler panicked. The key is retried with backoff.
    Panic,
    /// The object cannot be decoded into its Rust type. It is retried when it changes.
    IllTyped,
    /// The controller could not confirm that the store shows the program's last write to the object. The key
    /// is retried with backoff.
    NotCaughtUp,
}

impl fmt::Display for ReconcileFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = format!("{}: {}", self.key, self.error);
        for source in
            std::iter::successors(self.error.source(), |&error| error.source()).map(ToString::to_string)
        {
            // Many errors already include their source in their own message, so do not print it twice.
            if !text.contains(&source) {
                text = format!("{text}: {source}");
            }
        }
        f.write_str(&printable(&text))
    }
}
