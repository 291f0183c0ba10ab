use std::fmt;

use kubecache_diagnostics::printable;
use kubecache_store::{CallbackError, ObjectKey};

/// Why a controller has ended without being asked to.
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
    /// It was put together wrongly, as with an index that its store lacks.
    Invalid,
    /// Its cache was shut down, or one of its entries was removed.
    Stopped,
    /// It could not renew its lease, or another has taken it.
    LeadershipLost,
}

impl ControllerError {
    pub(crate) fn new(kind: ControllerErrorKind, problem: impl fmt::Display) -> Self {
        Self { kind, message: printable(&problem.to_string()).into() }
    }

    /// The class of failure.
    pub fn kind(&self) -> ControllerErrorKind {
        self.kind
    }
}

/// What went wrong for one key. The other keys are not affected.
#[derive(Debug)]
#[non_exhaustive]
pub struct Failure {
    /// The object's namespace and name.
    pub key: ObjectKey,
    /// The class of failure.
    pub kind: FailureKind,
    /// The reconciler's own error, or one that says what happened.
    pub error: CallbackError,
}

/// The class of a [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FailureKind {
    /// The reconciler, or the handler of a deletion, returned an error. It is tried again after a pause.
    Error,
    /// One of them panicked. It is tried again after a pause.
    Panic,
    /// The object does not fit its Rust type. It is tried again when it changes.
    IllTyped,
    /// The store could not be shown to hold the program's last write to the object. It is tried again after a pause.
    NotCaughtUp,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = format!("{}: {}", self.key, self.error);
        for source in
            std::iter::successors(self.error.source(), |&error| error.source()).map(ToString::to_string)
        {
            // Many errors repeat their source.
            if !text.contains(&source) {
                text = format!("{text}: {source}");
            }
        }
        f.write_str(&printable(&text))
    }
}
