use std::fmt;

use kubecache_diagnostics::{Cause, CauseKind, EntryStatus, PartitionStatus, State, printable};

/// Why a wait ended before its milestone was reached. Match on [`kind`](Self::kind), and not on the text.
/// Unless it was shut down, the cache keeps retrying, so a later wait may succeed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitError {
    kind: WaitErrorKind,
    entry: Option<String>,
    namespace: Option<String>,
    cause: Option<Cause>,
    /// Replaces the kind's usual message.
    explanation: Option<Box<str>>,
}

/// The class of a [`WaitError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WaitErrorKind {
    /// The wait's own timeout passed.
    TimedOut,
    /// An entry is still loading past its deadline. The cache keeps trying.
    Overdue,
    /// An entry is forbidden.
    Forbidden,
    /// The server does not serve an entry's resource.
    NotServed,
    /// There is no such entry, or it does not watch that namespace or kind.
    NotWatched,
    /// The cache was shut down, or the entry was removed.
    Stopped,
}

impl WaitError {
    fn new(kind: WaitErrorKind) -> Self {
        Self { kind, entry: None, namespace: None, cause: None, explanation: None }
    }

    pub(super) fn stopped() -> Self {
        Self::new(WaitErrorKind::Stopped)
    }

    /// Creates the error for an entry that does not exist, or does not watch this namespace.
    pub fn not_watched(key: &str, namespace: Option<&str>) -> Self {
        Self {
            entry: Some(key.into()),
            namespace: namespace.map(Into::into),
            ..Self::new(WaitErrorKind::NotWatched)
        }
    }

    /// Creates the error for a wait on this partition. Its kind follows from the partition's state, and is
    /// `TimedOut` if that is no failure.
    pub fn of_partition(key: &str, partition: &PartitionStatus) -> Self {
        let kind = match partition.health.state() {
            State::Overdue => WaitErrorKind::Overdue,
            State::Forbidden => WaitErrorKind::Forbidden,
            State::NotServed => WaitErrorKind::NotServed,
            State::Stopped => WaitErrorKind::Stopped,
            _ => WaitErrorKind::TimedOut,
        };
        Self {
            kind,
            entry: Some(key.into()),
            namespace: partition.namespace.clone(),
            cause: partition.health.cause().cloned(),
            explanation: None,
        }
    }

    pub(super) fn of_entry(entry: &EntryStatus) -> Self {
        let worst = PartitionStatus::worst(&entry.partitions);
        worst.map_or_else(
            || Self::not_watched(&entry.key, None),
            |partition| Self::of_partition(&entry.key, partition),
        )
    }

    pub(super) fn of_pending_entry(entry: &EntryStatus) -> Self {
        entry
            .pending_partition()
            .map_or_else(|| Self::of_entry(entry), |partition| Self::of_partition(&entry.key, partition))
    }

    pub(crate) fn explained(self, explanation: String) -> Self {
        Self { explanation: Some(explanation.into()), ..self }
    }

    /// Creates a `TimedOut` error that names one of `entries`. Prefers one with a failed request, and then
    /// one that has started.
    pub(super) fn pending(entries: Vec<&EntryStatus>) -> Self {
        let rank = |error: &Self| match error.cause.as_ref().map(Cause::kind) {
            Some(CauseKind::WaitingForTier) => 2,
            None => 1,
            Some(_) => 0,
        };
        let named = entries.into_iter().map(Self::of_pending_entry).min_by_key(rank);
        Self { kind: WaitErrorKind::TimedOut, ..named.unwrap_or_else(Self::stopped) }
    }

    /// The class of failure.
    pub fn kind(&self) -> WaitErrorKind {
        self.kind
    }

    /// The key of the entry that caused the error, if there is one.
    pub fn entry(&self) -> Option<&str> {
        self.entry.as_deref()
    }

    /// The namespace of the partition that caused the error, or `None` if it covers all namespaces.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// The cause of that partition's state, which is usually its last failed request.
    pub fn cause(&self) -> Option<&Cause> {
        self.cause.as_ref()
    }
}

impl fmt::Display for WaitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(explanation) = &self.explanation {
            return f.write_str(&printable(explanation));
        }
        let place = self
            .namespace
            .as_ref()
            .map(|namespace| format!(" in namespace `{namespace}`"))
            .unwrap_or_default();
        let what = format!("{}{place}", self.entry.as_deref().unwrap_or("the start-up"));
        let because = self.cause.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default();
        f.write_str(&printable(&match self.kind {
            WaitErrorKind::TimedOut if self.cause.is_some() => {
                format!("timed out waiting for {what}{because}; the cache keeps trying, so allow more time")
            }
            WaitErrorKind::TimedOut => format!(
                "timed out waiting for {what}{because}; check that the cache was started, or allow more time"
            ),
            WaitErrorKind::Overdue => {
                format!("{what} is still loading past its deadline{because}; the cache keeps trying")
            }
            WaitErrorKind::Forbidden
                if matches!(
                    self.cause().map(Cause::kind),
                    Some(CauseKind::ViewerDenied | CauseKind::ReviewFailed)
                ) =>
            {
                format!("{what} is forbidden{because}")
            }
            WaitErrorKind::Forbidden => {
                format!("{what} is forbidden{because}; grant `list` and `watch` on it, or change the scope")
            }
            WaitErrorKind::NotServed => {
                format!("{what} is not served{because}; install its CRD, or make the entry optional")
            }
            WaitErrorKind::NotWatched => format!("{what} is not watched; add it to the cache"),
            WaitErrorKind::Stopped => "the cache was shut down, or the entry removed, while waiting".into(),
        }))
    }
}

impl std::error::Error for WaitError {}
