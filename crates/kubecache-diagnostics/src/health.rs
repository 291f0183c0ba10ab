use std::time::SystemTime;

use crate::{Cause, State};

/// A [`State`], with since when it holds and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    state: State,
    since: SystemTime,
    cause: Option<Cause>,
}

impl Health {
    /// A state that begins now.
    pub fn new(state: State, cause: Option<Cause>) -> Self {
        Self { state, since: SystemTime::now(), cause }
    }

    pub(crate) fn begun_at(self, since: SystemTime) -> Self {
        Self { since, ..self }
    }

    /// Moves on to `next`, keeping the start time if only the cause differs.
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

    /// Why it is not ready, if a request has failed.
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

/// How far a list has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Progress {
    /// Objects received so far.
    pub objects: u64,
    /// Objects in all, where the server says.
    pub expected: Option<u64>,
}

impl Progress {
    /// `objects` out of `expected`.
    pub fn new(objects: u64, expected: Option<u64>) -> Self {
        Self { objects, expected }
    }
}

/// The total is known only if every part's is.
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
    /// When.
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
    /// `None` for all namespaces.
    pub namespace: Option<String>,
    /// Its state, since when and why.
    pub health: Health,
    /// Set on a scope that was only tried, and is not allowed so far. It does not count towards its
    /// entry's state.
    pub excluded: bool,
    /// Objects held.
    pub items: usize,
    /// The packed size of those objects, without indexes.
    pub bytes: usize,
    /// How far the latest list has come.
    pub progress: Progress,

    /// The version that the store has reached.
    pub resource_version: Option<String>,
    /// When the first list landed.
    pub synced_at: Option<SystemTime>,
    /// Set while its objects go back to a state file, and not to a list: when they were last known to be current.
    pub saved_at: Option<SystemTime>,
    /// Whether neither a list nor a watch has succeeded since those objects were loaded.
    pub(crate) is_unconfirmed: bool,
    /// The latest failed request, even if the partition has healed since.
    pub last_error: Option<Failure>,
    /// Whether any request got 401 or 403.
    pub forbidden_seen: bool,
    /// Lists that landed after the first.
    pub relists: u64,
    /// Failed requests.
    pub errors: u64,
}

impl PartitionStatus {
    /// An empty partition in the given health.
    pub fn new(namespace: Option<&str>, health: impl Into<Health>) -> Self {
        Self { namespace: namespace.map(str::to_owned), health: health.into(), ..Self::default() }
    }

    /// Counts a failed request. The state is not touched.
    pub fn record_failure(&mut self, cause: Cause) {
        self.errors += 1;
        self.forbidden_seen |= cause.is_denial();
        self.last_error = Some(cause.into());
    }

    /// The partition of `namespace`, or else that of all namespaces.
    pub fn answering_for<'a>(partitions: &'a [Self], namespace: &str) -> Option<&'a Self> {
        let with = |wanted| partitions.iter().find(|partition| partition.namespace.as_deref() == wanted);
        with(Some(namespace)).or_else(|| with(None))
    }

    /// The partition that gives an entry its state: the first of the worst that count.
    pub fn worst(partitions: &[Self]) -> Option<&Self> {
        partitions.iter().rev().filter(|p| !p.excluded).max_by_key(|p| p.health.state())
    }
}
