use std::{fmt, sync::Arc};

use kubecache_diagnostics::{Cause, CauseKind, Progress, printable};

use crate::{Collection, Object, ObjectKey, PartitionStatus, State, internal::NAMESPACES_UNKNOWN};

/// Why a read could not be answered. An object that is known not to exist is never an error: that result is
/// `None` or an empty listing. So do not treat this error as "not found".
///
/// Match on [`kind`](Self::kind), and not on the text. The message names the cause and the remedy. If you are
/// answering an HTTP request, [`http_hint`](Self::http_hint) suggests a status code.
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
    /// The first list has not completed yet, or a viewer's rights are still being reviewed. Wait, and read
    /// again.
    Loading,
    /// The first list has not completed by its deadline. The cache keeps trying, and [`ReadError::cause`]
    /// reports a request that has failed.
    Overdue,
    /// The server refuses to list the resource, or the viewer of a restricted view may not read it. Grant the
    /// missing rights, or narrow the scope.
    Forbidden,
    /// The server does not serve the resource. Install its CRD, or check its name and version.
    NotServed,
    /// The cache was shut down, or the entry removed.
    Stopped,
    /// The cache has no entry for this kind. Add one.
    KindNotWatched,
    /// The namespace is outside the entry's scope. Add it to the scope.
    NamespaceNotWatched,
    /// The store has no index of that name.
    UnknownIndex,
    /// The index was added after the start, and is still being filled. Try again shortly.
    IndexBuilding,
    /// An index failed to compute the keys of one object, so that object may be missing from the answer.
    /// [`ReadError::object`] names it.
    IndexFailed,
    /// The query is invalid, for example because of a bad selector, a missing namespace or the wrong type.
    /// Retrying does not help.
    InvalidQuery,
    /// One object's table row could not be computed, or its fields could not be read, so that object may be
    /// missing from the answer. [`ReadError::object`] names it.
    ObjectFailed,
    /// The answer may be in a shard that this cache does not hold. Ask the processes that hold the other
    /// shards.
    ShardNotWatched,
}

impl ReadError {
    /// Creates an error about the entry with the key `entry`. `problem` should name the cause and the remedy.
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

    /// Creates the error for a key that no entry has.
    pub fn kind_not_watched(key: &str) -> Self {
        Self::new(ReadErrorKind::KindNotWatched, key, "it is not watched; add it to the cache")
    }

    /// Returns the error for reading a partition with this status, or `None` if the partition can be read.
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
                // Quote the server's message, because nothing else says which user was refused.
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

    /// Returns the error for a read whose answer may be in a shard that `collection` does not hold. `None` if
    /// the collection is not sharded.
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

    /// The partition's state, if that is the reason for the error.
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
            // 421 is Misdirected Request. A 404 would be wrong, because the object may well exist.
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

    /// The namespace that could not be read. `None` if the error is not about a single namespace.
    pub fn namespace(&self) -> Option<&str> {
        self.0.namespace.as_deref()
    }

    /// The object that an index, a row or a field selector failed on.
    pub fn object(&self) -> Option<&ObjectKey> {
        self.0.object.as_ref()
    }

    /// Why the partition is not readable, if that is known. Usually this is a request that failed.
    pub fn cause(&self) -> Option<&Cause> {
        self.0.cause.as_ref()
    }

    /// How far the first list has progressed, if the partition is still loading.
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
