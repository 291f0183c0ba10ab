use std::time::SystemTime;

use crate::{Cause, State};

/// A [`State`], together with when it began and its cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    state: State,
    since: SystemTime,
    cause: Option<Cause>,
}

impl Health {
    /// Creates a health whose state begins now.
    pub fn new(state: State, cause: Option<Cause>) -> Self {
        Self { state, since: SystemTime::now(), cause }
    }

    pub(crate) fn begun_at(self, since: SystemTime) -> Self {
        Self { since, ..self }
    }

    /// Replaces this with `next`, but keeps the start time if the state is the same.
    pub fn update(&mut self, next: Self) {
        let since = if next.state == self.state { self.since } else { next.since };
        *self = Self { since, ..next };
    }

    /// The state.
    pub fn state(&self) -> State {
        self.state
    }

    /// When the state began.
    pub fn since(&self) -> SystemTime {
        self.since
    }

    /// Why it is not ready, if that is known. This is usually a failed request.
    pub fn cause(&self) -> Option<&Cause> {
        self.cause.as_ref()
    }
}

impl From<State> for Health {
    fn from(state: State) -> Self {
        Self::new(state, None)
    }
}

impl Default for Health {
    fn default() -> Self {
        State::Loading.into()
    }
}

/// The progress of a list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Progress {
    /// Objects received so far.
    pub objects: u64,
    /// The total number of objects, if the server has reported it.
    pub expected: Option<u64>,
}

impl Progress {
    /// Creates the progress of a list that has received `objects` out of `expected`.
    pub fn new(objects: u64, expected: Option<u64>) -> Self {
        Self { objects, expected }
    }
}

/// The sum's `expected` is known only if every part's is.
impl std::iter::Sum for Progress {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::new(0, Some(0)), |sum, part| Self {
            objects: sum.objects + part.objects,
            expected: sum.expected.zip(part.expected).map(|(a, b)| a.saturating_add(b)),
        })
    }
}

/// A failed request and its time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// What went wrong.
    pub cause: Cause,
    /// When the failure was recorded.
    pub at: SystemTime,
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self { cause, at: SystemTime::now() }
    }
}

/// Everything known about one partition: one entry in one namespace, or in all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// The partition's namespace, or `None` if it covers all namespaces.
    pub namespace: Option<String>,
    /// Its state, with when that began and its cause.
    pub health: Health,
    /// Set if the cache only tried this scope, and has not been allowed to list it so far. An excluded
    /// partition does not count towards its entry's state.
    pub excluded: bool,
    /// The number of objects that it holds.
    pub items: usize,
    /// The packed size of those objects in bytes, without indexes.
    pub bytes: usize,
    /// The progress of the latest list.
    pub progress: Progress,

    /// The resourceVersion that the store has reached.
    pub resource_version: Option<String>,
    /// When the first list was stored.
    pub synced_at: Option<SystemTime>,
    /// When the saved objects were last known to be current, if the partition was loaded from a state file
    /// and has not listed since.
    pub saved_at: Option<SystemTime>,
    /// Whether neither a list nor a watch has succeeded since those objects were loaded.
    pub(crate) is_unconfirmed: bool,
    /// The latest failed request, even if the partition has recovered since.
    pub last_error: Option<Failure>,
    /// Whether any request got 401 or 403.
    pub forbidden_seen: bool,
    /// The number of completed lists after the first.
    pub relists: u64,
    /// The number of failed requests.
    pub errors: u64,
}

impl PartitionStatus {
    /// Creates the status of an empty partition with the given health.
    pub fn new(namespace: Option<&str>, health: impl Into<Health>) -> Self {
        Self { namespace: namespace.map(str::to_owned), health: health.into(), ..Self::default() }
    }

    /// Counts a failed request. The state is not touched.
    pub fn record_failure(&mut self, cause: Cause) {
        self.errors += 1;
        self.forbidden_seen |= cause.is_denial();
        self.last_error = Some(cause.into());
    }

    /// Finds the partition that covers `namespace`: its own if it has one, and otherwise the cluster-wide
    /// one.
    pub fn answering_for<'a>(partitions: &'a [Self], namespace: &str) -> Option<&'a Self> {
        let with = |wanted| partitions.iter().find(|partition| partition.namespace.as_deref() == wanted);
        with(Some(namespace)).or_else(|| with(None))
    }

    /// Finds the partition that determines an entry's state: the first in the worst state, ignoring excluded
    /// ones.
    pub fn worst(partitions: &[Self]) -> Option<&Self> {
        partitions.iter().rev().filter(|p| !p.excluded).max_by_key(|p| p.health.state())
    }
}
