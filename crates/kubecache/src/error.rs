use std::fmt;

use kubecache_diagnostics::{NameError, printable};

/// The reason why a cache cannot be built, or changed as requested. The failed call has changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SetupError {
    kind: SetupErrorKind,
    message: String,
}

/// The class of a [`SetupError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SetupErrorKind {
    /// An entry's name, selector, path or index is bad.
    InvalidEntry,
    /// A namespace or a list of them is bad, or does not fit the entry.
    InvalidScope,
    /// The key belongs to an entry with another resource, or with other selectors or transforms.
    KeyTaken,
    /// The cache has no such entry.
    NotWatched,
    /// The minimal set names something other than a critical entry.
    InvalidMinimalSet,
    /// The cache's name is empty or taken.
    InvalidName,
    /// The cache was built outside a tokio runtime.
    NoRuntime,
    /// The call needs a kube client, and the cache was built from a source.
    NoClient,
    /// The cache was shut down.
    Stopped,
    /// A timeout is too short to work.
    InvalidTimeout,
    /// The server has no kind of that name, or several.
    UnknownKind,
    /// Discovery has failed. Trying again may help.
    DiscoveryFailed,
    /// As many kinds are open and in use as `max_open_kinds` allows.
    TooManyOpen,
}

impl SetupError {
    pub(crate) fn new(kind: SetupErrorKind, problem: impl fmt::Display) -> Self {
        Self { kind, message: printable(&problem.to_string()).into() }
    }

    pub(crate) fn of_entry(kind: SetupErrorKind, key: &str, problem: impl fmt::Display) -> Self {
        Self::new(kind, format_args!("entry `{key}`: {problem}"))
    }

    pub(crate) fn not_watched(key: &str) -> Self {
        Self::of_entry(SetupErrorKind::NotWatched, key, "it is not watched; add it first")
    }

    pub(crate) fn cluster_wide(key: &str) -> Self {
        let problem =
            "it is cluster-wide, so it has no list of namespaces; give it a scope of namespaces instead";
        Self::of_entry(SetupErrorKind::InvalidScope, key, problem)
    }

    pub(crate) fn stopped() -> Self {
        Self::new(SetupErrorKind::Stopped, "the cache was shut down; build another")
    }

    /// Returns the class of failure. Match on this instead of on the message.
    pub fn kind(&self) -> SetupErrorKind {
        self.kind
    }

    /// Returns the HTTP status for a request that led to this error, such as a dashboard's request to
    /// [open](crate::Cache::open) a kind.
    pub fn http_hint(&self) -> u16 {
        match self.kind {
            SetupErrorKind::UnknownKind | SetupErrorKind::NotWatched => 404,
            SetupErrorKind::InvalidEntry | SetupErrorKind::InvalidScope => 400,
            SetupErrorKind::KeyTaken => 409,
            SetupErrorKind::DiscoveryFailed | SetupErrorKind::TooManyOpen | SetupErrorKind::Stopped => 503,
            _ => 500,
        }
    }
}

pub(crate) fn of_name(error: NameError) -> SetupError {
    SetupError::new(SetupErrorKind::InvalidName, error)
}
