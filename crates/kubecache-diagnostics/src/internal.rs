//! Items that other kubecache crates need, but users do not. They may change in any release.

use std::time::SystemTime;

use crate::{Cause, CauseKind, Health, PartitionStatus, Progress, State};
pub use crate::{identity::IdentityParts, status::json::rfc3339, text::short_line};

/// The health of objects from a state file, which were current at `saved_at`.
pub fn health_of_saved(saved_at: SystemTime) -> Health {
    let message = format!("it is from the state file, as of {}", rfc3339(saved_at));
    Health::new(State::Stale, Some(Cause::new(CauseKind::FromStateFile, message))).begun_at(saved_at)
}

/// Whether a partition was loaded from a state file, and neither a list nor a watch has succeeded since.
pub fn is_unconfirmed(partition: &PartitionStatus) -> bool {
    partition.is_unconfirmed
}

/// See [`is_unconfirmed`].
pub fn set_unconfirmed(partition: &mut PartitionStatus, is_unconfirmed: bool) {
    partition.is_unconfirmed = is_unconfirmed;
}

/// The server and the user of a request. kube's client does not expose these, so `connect` adds an `Arc` of
/// this to the extensions of each response.
#[derive(Clone, Debug)]
pub struct Peer {
    /// The server's URL, without any user name or password.
    pub url: String,
    /// The user who is impersonated, or else the name of the kubeconfig's user.
    pub user: Option<String>,
}

/// A request extension that says that the response may be many megabytes long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LargeResponse {
    /// One of possibly many, such as a page or one namespace, so its connection is worth reusing.
    Part,
    /// All objects of a kind. Such a request is rare enough to be worth a new connection.
    WholeKind,
}

/// The part of an entry's status that waits and deadlines depend on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EntrySummary {
    /// The state of its worst partition.
    pub state: State,
    /// Whether a partition is loading, and not overdue yet.
    pub is_loading: bool,
    /// Whether no partition is loading or overdue.
    pub is_settled: bool,
    /// Whether a partition is overdue.
    pub is_overdue: bool,
    /// Whether a request for any of its partitions has ever failed, or a list has gone silent.
    pub has_met_trouble: bool,
    /// As [`EntryStatus::progress`](crate::EntryStatus::progress).
    pub progress: Progress,
}

impl EntrySummary {
    /// The summary of these partitions, leaving out the excluded ones.
    pub fn of(partitions: &[PartitionStatus]) -> Self {
        let mut counts = PartitionCounts::default();
        for partition in partitions.iter().filter(|partition| !partition.excluded) {
            counts.add(PartitionCount::new(partition, partition.items));
        }
        counts.summary()
    }
}

/// One partition's contribution to [`PartitionCounts`].
#[derive(Clone, Copy, Debug)]
pub struct PartitionCount {
    state: State,
    progress: Progress,
    has_met_trouble: bool,
}

impl PartitionCount {
    /// Creates the contribution of a partition that has this status and holds `items` objects.
    pub fn new(status: &PartitionStatus, items: usize) -> Self {
        let state = status.health.state();
        let held = Progress::new(items as u64, Some(items as u64));
        let progress = if state.is_settled() { held } else { status.progress };
        let has_failed = status.health.cause().is_some_and(|cause| cause.kind() != CauseKind::WaitingForTier);
        Self { state, progress, has_met_trouble: has_failed || status.errors > 0 }
    }

    /// Counts a list that has gone silent as trouble. The partition's status does not show that.
    #[must_use]
    pub fn with_silence(mut self, has_gone_silent: bool) -> Self {
        self.has_met_trouble |= has_gone_silent;
        self
    }
}

const WORST_FIRST: [State; 7] = [
    State::Stopped,
    State::Forbidden,
    State::NotServed,
    State::Overdue,
    State::Loading,
    State::Stale,
    State::Ready,
];

/// Running totals over partitions, from which a summary is read in constant time.
#[derive(Clone, Copy, Debug, Default)]
pub struct PartitionCounts {
    by_state: [usize; WORST_FIRST.len()],
    progress: ProgressSum,
    troubled: usize,
}

impl PartitionCounts {
    /// Counts one more partition.
    pub fn add(&mut self, partition: PartitionCount) {
        self.by_state[partition.state as usize] += 1;
        self.progress.add(partition.progress);
        self.troubled += usize::from(partition.has_met_trouble);
    }

    /// Removes a partition that was added earlier.
    pub fn subtract(&mut self, partition: PartitionCount) {
        self.by_state[partition.state as usize] -= 1;
        self.progress.subtract(partition.progress);
        self.troubled -= usize::from(partition.has_met_trouble);
    }

    /// Whether it counts no partition.
    pub fn is_empty(&self) -> bool {
        self.by_state == [0; WORST_FIRST.len()]
    }

    /// Whether it counts at least one partition, and none that is not ready.
    pub fn are_all_ready(&self) -> bool {
        let ready = self.by_state[State::Ready as usize];
        ready > 0 && self.by_state.iter().sum::<usize>() == ready
    }

    /// The summary of the counted partitions.
    pub fn summary(&self) -> EntrySummary {
        let has = |state: State| self.by_state[state as usize] > 0;
        EntrySummary {
            state: WORST_FIRST.into_iter().find(|&state| has(state)).unwrap_or_default(),
            is_loading: has(State::Loading),
            is_settled: !has(State::Loading) && !has(State::Overdue),
            is_overdue: has(State::Overdue),
            has_met_trouble: self.troubled > 0,
            progress: self.progress.total(),
        }
    }
}

/// A running sum of [`Progress`] values, which can also be subtracted again.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProgressSum {
    objects: u64,
    /// A `u128`, so that the sum cannot overflow whatever totals a server claims.
    expected: u128,
    /// The number of parts whose `expected` is `None`.
    unknown: usize,
}

impl ProgressSum {
    /// Adds one part.
    pub fn add(&mut self, part: Progress) {
        self.objects = self.objects.wrapping_add(part.objects);
        self.expected += u128::from(part.expected.unwrap_or(0));
        self.unknown += usize::from(part.expected.is_none());
    }

    /// Removes a part that was added earlier.
    pub fn subtract(&mut self, part: Progress) {
        self.objects = self.objects.wrapping_sub(part.objects);
        self.expected -= u128::from(part.expected.unwrap_or(0));
        self.unknown -= usize::from(part.expected.is_none());
    }

    /// The sum, whose `expected` is known only if every part's is.
    pub fn total(&self) -> Progress {
        Progress::new(self.objects, (self.unknown == 0).then(|| self.expected.try_into().unwrap_or(u64::MAX)))
    }
}
