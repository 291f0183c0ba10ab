use std::{fmt, sync::Arc};

use kubecache_diagnostics::{Cause, CauseKind, Progress, printable};

use crate::{Collection, Object, ObjectKey, PartitionStatus, State, internal::NAMESPACES_UNKNOWN};

/// Why a read has no answer. "Nothing there" is never one of these: it is `None` or an empty listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReadError(Arc<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    kind: ReadErrorKind,
    entry: String,
    namespace: Option<String>,
    object: Option<ObjectKey>,
    cause: Option<Cause>,
    progress: Option<Progress>,
    problem: String,
}

/// The class of a [`ReadError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReadErrorKind {
    /// The first list has not landed yet.
    Loading,
    /// The first list has not landed by its deadline. The cache keeps trying.
    Overdue,
    /// The server refuses to list it.
    Forbidden,
    /// The server has no such resource.
    NotServed,
    /// The cache was shut down, or the entry removed.
    Stopped,
    /// The cache has no such entry.
    KindNotWatched,
    /// The entry's scope does not hold that namespace.
    NamespaceNotWatched,
    /// The store has no index of that name.
    UnknownIndex,
    /// The index was added after the start, and is still being filled.
    IndexBuilding,
    /// One object's keys could not be worked out, so it may belong in the answer.
    IndexFailed,
    /// The question cannot be asked: a bad selector, a missing namespace, or the wrong type.
    InvalidQuery,
    /// One object's row could not be made, or its fields could not be read, so it may belong in the answer.
    ObjectFailed,
    /// The answer may lie with the reader of another shard.
    ShardNotWatched,
}

impl ReadError {
    /// An error about the entry with this key. `problem` should name the cause and the remedy.
    pub fn new(kind: ReadErrorKind, entry: &str, problem: impl fmt::Display) -> Self {
        let problem = problem.to_string();
        Self(Arc::new(Details {
            kind,
            entry: entry.into(),
            namespace: None,
            object: None,
            cause: None,
            progress: None,
            problem,
        }))
    }

    /// There is no entry with this key.
    pub fn kind_not_watched(key: &str) -> Self {
        Self::new(ReadErrorKind::KindNotWatched, key, "it is not watched; add it to the cache")
    }

    /// Why a partition cannot be read, if it cannot.
    pub fn of_partition(collection: &Collection, status: &PartitionStatus) -> Option<Self> {
        let cause = status.health.cause();
        let because = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
        let resource = collection.resource();
        let (kind, problem) = match status.health.state() {
            State::Ready | State::Stale => return None,
            State::Loading => (
                ReadErrorKind::Loading,
                format!("still loading{}{because}; {}", so_far(status.progress), remedy(cause)),
            ),
            State::Overdue => (
                ReadErrorKind::Overdue,
                format!(
                    "still loading past its deadline{}{because}; {}",
                    so_far(status.progress),
                    remedy(cause)
                ),
            ),
            State::Forbidden if matches!(cause.map(Cause::kind), Some(CauseKind::ViewerDenied | CauseKind::ReviewFailed)) => {
                (ReadErrorKind::Forbidden, cause.map(Cause::to_string).unwrap_or_default())
            }
            State::Forbidden if because.contains(NAMESPACES_UNKNOWN) => (
                ReadErrorKind::Forbidden,
                format!(
                    "{}; grant `list` and `watch` on namespaces, or name the namespaces",
                    cause.map(Cause::message).unwrap_or_default()
                ),
            ),
            State::Forbidden => {
                let place = if status.namespace.is_some() { "there" } else { "cluster-wide" };
                // Only the server's own words tell who was refused.
                let said = cause.map(Cause::message).filter(|said| !said.is_empty());
                let said = said.map(|said| format!(" ({said})")).unwrap_or_default();
                let remedy = match said.contains(" cannot impersonate ") {
                    true => "grant `impersonate`, or act as yourself",
                    false => "grant `list` and `watch` on it, or change the scope",
                };
                let problem = format!("listing {resource} {place} is forbidden (403); {remedy}{said}");
                (ReadErrorKind::Forbidden, problem)
            }
            State::NotServed => (
                ReadErrorKind::NotServed,
                format!(
                    "the server does not serve it{because}; install its CRD, or check its name and version"
                ),
            ),
            _ => (
                ReadErrorKind::Stopped,
                "the cache was shut down or the entry was removed; read from a running cache, and keep the handle of a kind that you open".into(),
            ),
        };
        Some(Self::new(kind, collection.key(), problem).with(|details| {
            details.namespace.clone_from(&status.namespace);
            details.cause = cause.cloned();
            details.progress = (!status.health.state().is_settled()).then_some(status.progress);
        }))
    }

    pub(crate) fn namespace_not_watched(collection: &Collection, namespace: &str) -> Self {
        if namespace.is_empty() {
            return Self::new(
                ReadErrorKind::InvalidQuery,
                collection.key(),
                "its objects live in namespaces; name one",
            );
        }
        let problem = "that namespace is not watched; add it to the entry's scope";
        Self::new(ReadErrorKind::NamespaceNotWatched, collection.key(), problem).in_namespace(Some(namespace))
    }

    /// What is asked for may be in another shard than the one that `collection` holds. `None` if it is not sharded.
    #[doc(hidden)]
    pub fn of_shard(collection: &Collection) -> Option<Self> {
        let problem = format!(
            "only shard {} is watched, and this may be in another; ask the readers of the others",
            collection.shard()?
        );
        Some(Self::new(ReadErrorKind::ShardNotWatched, collection.key(), problem))
    }

    pub(crate) fn index_failed(index: &str, object: &Object) -> Self {
        let problem = format!(
            "the index `{index}` failed on {}; see the log, and mend the object or the index",
            object.key()
        );
        Self::new(ReadErrorKind::IndexFailed, object.entry(), problem)
            .with(|details| details.object = Some(object.key()))
    }

    pub(crate) fn object_failed(object: &Object, problem: impl fmt::Display) -> Self {
        Self::new(ReadErrorKind::ObjectFailed, object.entry(), problem)
            .with(|details| details.object = Some(object.key()))
    }

    pub(crate) fn in_namespace(self, namespace: Option<&str>) -> Self {
        self.with(|details| details.namespace = namespace.map(Into::into))
    }

    fn with(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// The class of failure.
    pub fn kind(&self) -> ReadErrorKind {
        self.0.kind
    }

    /// The state of the partition, if that is what stands in the way.
    pub fn state(&self) -> Option<State> {
        Some(match self.kind() {
            ReadErrorKind::Loading => State::Loading,
            ReadErrorKind::Overdue => State::Overdue,
            ReadErrorKind::Forbidden => State::Forbidden,
            ReadErrorKind::NotServed => State::NotServed,
            ReadErrorKind::Stopped => State::Stopped,
            _ => return None,
        })
    }

    /// The HTTP status that a server in front of the cache should answer with.
    pub fn http_hint(&self) -> u16 {
        match self.kind() {
            ReadErrorKind::KindNotWatched | ReadErrorKind::NamespaceNotWatched => 404,
            // Misdirected Request: the object may well exist.
            ReadErrorKind::ShardNotWatched => 421,
            ReadErrorKind::UnknownIndex | ReadErrorKind::InvalidQuery => 400,
            ReadErrorKind::IndexFailed | ReadErrorKind::ObjectFailed => 500,
            _ => self.state().map_or(503, State::http_hint),
        }
    }

    /// The key of the entry.
    pub fn entry(&self) -> &str {
        &self.0.entry
    }

    /// The namespace, unless it is about all of them.
    pub fn namespace(&self) -> Option<&str> {
        self.0.namespace.as_deref()
    }

    /// The object that an index, a row or a field selector failed on.
    pub fn object(&self) -> Option<&ObjectKey> {
        self.0.object.as_ref()
    }

    /// The failed request behind it.
    pub fn cause(&self) -> Option<&Cause> {
        self.0.cause.as_ref()
    }

    /// How far loading has come.
    pub fn progress(&self) -> Option<Progress> {
        self.0.progress
    }
}

fn so_far(progress: Progress) -> String {
    match (progress.objects, progress.expected) {
        (0, _) => String::new(),
        (objects, Some(expected)) => format!(", {objects} of {expected} objects so far"),
        (objects, None) => format!(", {objects} objects so far"),
    }
}

fn remedy(cause: Option<&Cause>) -> &'static str {
    match cause.map(Cause::kind) {
        None | Some(CauseKind::WaitingForReview) => "wait for it, or try again shortly",
        Some(CauseKind::WaitingForTier) => {
            "allow those more time, or make it critical; awaiting it starts it too"
        }
        Some(CauseKind::Unauthorized) => "renew the credentials",
        Some(CauseKind::Rejected) => "check the entry's selectors",
        Some(CauseKind::Unreachable) => "check the server's address and that it is running",
        Some(_) => "the cache keeps trying",
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { entry, namespace, problem, .. } = &*self.0;
        let place =
            namespace.as_ref().map(|namespace| format!(" in namespace `{namespace}`")).unwrap_or_default();
        f.write_str(&printable(&format!("cannot read {entry}{place}: {problem}")))
    }
}

impl std::error::Error for ReadError {}
