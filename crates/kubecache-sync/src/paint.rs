//! The rules of first paint, as functions of the entries' states and the time.

use std::time::Duration;

use kubecache_diagnostics::{EntryStatus, Tier};

use crate::Schedule;

/// The moment when enough has loaded, or enough time has passed, for a program to show what it has. Some
/// kinds may still be loading or may have failed, so check the state of what you read.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct FirstPaint {
    /// Which rule triggered it.
    pub reason: PaintReason,
    /// The time from the cache's start to first paint.
    #[serde(skip)]
    pub after: Duration,
    /// The keys of the critical entries that were still loading, and count as deferred from then on.
    pub promoted: Vec<String>,
}

/// Why first paint came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PaintReason {
    /// Every critical kind had settled.
    AllCritical,
    /// The schedule's `patience` had passed, and its minimal set had settled.
    MinimalSet,
    /// The schedule's `backstop` had passed, although required kinds were still loading.
    Backstop,
}

pub(crate) fn unsettled_critical(entries: &[EntryStatus]) -> impl Iterator<Item = &EntryStatus> {
    entries.iter().filter(|entry| entry.tier == Tier::Critical && !entry.is_settled())
}

fn has_passed(deadline: Option<Duration>, elapsed: Duration) -> bool {
    deadline.is_some_and(|deadline| elapsed >= deadline)
}

impl Schedule {
    /// The unsettled entries that first paint waits for even after `patience`: those in the minimal set, or
    /// all critical ones if that is empty.
    fn unsettled_minimal<'e>(&self, entries: &'e [EntryStatus]) -> Vec<&'e EntryStatus> {
        let has_minimal_set =
            entries.iter().any(|entry| entry.tier == Tier::Critical && self.is_minimal(&entry.key));
        unsettled_critical(entries).filter(|entry| !has_minimal_set || self.is_minimal(&entry.key)).collect()
    }

    /// The entries that first paint is waiting for, ignoring the backstop.
    pub(crate) fn blockers<'e>(&self, entries: &'e [EntryStatus], elapsed: Duration) -> Vec<&'e EntryStatus> {
        if has_passed(self.patience, elapsed) {
            self.unsettled_minimal(entries)
        } else {
            unsettled_critical(entries).collect()
        }
    }

    pub(crate) fn paint(&self, entries: &[EntryStatus], elapsed: Duration) -> Option<FirstPaint> {
        let promoted: Vec<_> = unsettled_critical(entries).map(|entry| entry.key.clone()).collect();
        let reason = if promoted.is_empty() {
            PaintReason::AllCritical
        } else if self.blockers(entries, elapsed).is_empty() {
            PaintReason::MinimalSet
        } else if has_passed(self.backstop, elapsed) {
            PaintReason::Backstop
        } else {
            return None;
        };
        Some(FirstPaint { reason, after: elapsed, promoted })
    }

    /// The next time at which the result of [`paint`](Self::paint) could change without any change of state.
    pub(crate) fn next_paint_deadline(&self, elapsed: Duration) -> Option<Duration> {
        [self.patience, self.backstop].into_iter().flatten().filter(|&deadline| deadline > elapsed).min()
    }
}
