//! Waiting for a milestone, or checking it without waiting.

mod error;

use std::{fmt, sync::Arc, time::Duration};

pub use error::{WaitError, WaitErrorKind};
use futures::future::BoxFuture;
use kubecache_diagnostics::{EntryStatus, PartitionStatus, State, Tier};

use crate::{
    FirstPaint, Orchestrator,
    orchestrator::{Milestones, Observation},
};

/// A start-up milestone that you can await at any time, or [`check`](Self::check) without waiting. Any number
/// of tasks can wait for the same milestone.
///
/// There is no timeout by default, and the cache keeps retrying an unreachable server. Set a
/// [`timeout`](Self::timeout) if you must not wait long.
#[must_use = "a wait does nothing until it is awaited or checked"]
pub struct Wait<T> {
    orchestrator: Orchestrator,
    judge: Box<Judge<T>>,
    /// A constant-time test that skips calling `judge`, which has to read every partition's status.
    is_too_early: Box<dyn Fn(&Orchestrator) -> bool + Send + Sync>,
    /// Set if the wait is for a single entry. Awaiting it then starts that entry.
    entry: Option<Arc<KeyOfEntry>>,
    timeout: Option<Duration>,
}

/// Decides a wait's result. A `TimedOut` error means "not yet", and says what is missing.
type Judge<T> = dyn Fn(&Observation) -> Result<T, WaitError> + Send + Sync;

/// Returns the entry's current key. A name may resolve to a different entry during the wait.
type KeyOfEntry = dyn Fn() -> String + Send + Sync;

impl<T> Wait<T> {
    /// Gives up after this long, with an error that names what was still missing and why.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Returns the result if it is already decided, or `None` if awaiting would have to wait. Unlike
    /// awaiting, this never starts an entry.
    pub fn check(&self) -> Option<Result<T, WaitError>> {
        Some(self.verdict()).filter(|verdict| !is_pending(verdict))
    }

    /// Whether the milestone has been reached.
    pub fn is_reached(&self) -> bool {
        self.verdict().is_ok()
    }

    fn verdict(&self) -> Result<T, WaitError> {
        let key = || self.entry.as_ref().map(|key| key());
        let seen = loop {
            let before = key();
            let seen = self.orchestrator.observe(before.as_deref());
            if key() == before {
                break seen;
            }
        };
        (self.judge)(&seen).map_err(|error| if seen.is_stopped { WaitError::stopped() } else { error })
    }
}

fn is_pending<T>(verdict: &Result<T, WaitError>) -> bool {
    verdict.as_ref().is_err_and(|error| error.kind() == WaitErrorKind::TimedOut)
}

impl<T: Send + 'static> IntoFuture for Wait<T> {
    type Output = Result<T, WaitError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let mut changes = self.orchestrator.notifier().states.subscribe();
            let decided = async {
                loop {
                    if let Some(key) = &self.entry {
                        self.orchestrator.start_now(&key());
                    }
                    if !(self.is_too_early)(&self.orchestrator)
                        && let Some(verdict) = self.check()
                    {
                        return verdict;
                    }
                    changes.changed().await.map_err(|_| WaitError::stopped())?;
                }
            };
            match self.timeout {
                Some(timeout) => {
                    tokio::time::timeout(timeout, decided).await.unwrap_or_else(|_| self.verdict())
                }
                None => decided.await,
            }
        })
    }
}

impl<T> fmt::Debug for Wait<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wait").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

impl Orchestrator {
    fn wait<T>(
        &self,
        is_too_early: fn(&Milestones) -> bool,
        judge: impl Fn(&Observation) -> Result<T, WaitError> + Send + Sync + 'static,
    ) -> Wait<T> {
        let is_too_early = Box::new(move |orchestrator: &Self| {
            let milestones = orchestrator.milestones();
            !milestones.is_stopped && is_too_early(&milestones)
        });
        Wait { orchestrator: self.clone(), judge: Box::new(judge), is_too_early, entry: None, timeout: None }
    }

    /// Waits for first paint, the moment from which a program should show what it has.
    pub fn first_paint(&self) -> Wait<FirstPaint> {
        let schedule = self.schedule().clone();
        self.wait(
            |now| !now.is_painted,
            move |seen| {
                let blockers = || schedule.blockers(&seen.status.entries, seen.status.elapsed);
                seen.paint.clone().ok_or_else(|| WaitError::pending(blockers()))
            },
        )
    }

    /// Waits until every critical and deferred entry has settled. It fails once all the remaining ones are
    /// overdue.
    pub fn deferred_done(&self) -> Wait<()> {
        let is_too_early = |now: &Milestones| match now.census.unsettled_foreground {
            0 => !now.is_painted,
            unsettled => now.census.overdue_foreground < unsettled,
        };
        self.wait(is_too_early, |seen| {
            let pending: Vec<_> =
                seen.status.pending().filter(|entry| entry.tier != Tier::Background).collect();
            let is_overdue = |entry: &&EntryStatus| {
                entry.pending_partition().is_some_and(|partition| partition.health.state() == State::Overdue)
            };
            match pending.first() {
                Some(first) if pending.iter().all(is_overdue) => Err(WaitError::of_pending_entry(first)),
                _ => nothing_pending(seen, pending),
            }
        })
    }

    /// Waits until every entry has settled, whether it synced or was refused. It keeps waiting for overdue
    /// entries.
    pub fn settled(&self) -> Wait<()> {
        self.wait(is_anything_pending, |seen| nothing_pending(seen, seen.status.pending().collect()))
    }

    /// Waits until every entry can be read, except optional ones that are not served. It fails as soon as any
    /// other is forbidden, not served or overdue.
    pub fn all_synced(&self) -> Wait<()> {
        self.wait(
            |now| now.census.failed == 0 && is_anything_pending(now),
            |seen| match seen
                .status
                .entries
                .iter()
                .find(|entry| entry.state().is_failed() && !entry.is_satisfied())
            {
                Some(failed) => Err(WaitError::of_entry(failed)),
                None => nothing_pending(seen, seen.status.pending().collect()),
            },
        )
    }

    /// Waits until one entry can be read, as a whole or in one namespace. It fails as soon as that is
    /// forbidden, not served or overdue. Awaiting it starts the entry ahead of its tier.
    pub fn synced(&self, key: &str, namespace: Option<&str>) -> Wait<()> {
        let key = key.to_owned();
        self.synced_as(Arc::new(move || key.clone()), namespace)
    }

    pub(crate) fn synced_as(&self, key: Arc<KeyOfEntry>, namespace: Option<&str>) -> Wait<()> {
        let (entry, namespace) = (Some(key.clone()), namespace.map(str::to_owned));
        let is_too_early = Box::new({
            let (key, namespace) = (key.clone(), namespace.clone());
            move |orchestrator: &Self| {
                orchestrator.state_of(&key(), namespace.as_deref()) == Some(State::Loading)
            }
        });
        let judge = Box::new(move |seen: &Observation| {
            let not_watched = || WaitError::not_watched(&key(), namespace.as_deref());
            // The observation holds only this entry.
            let entry = seen.status.entries.first().ok_or_else(not_watched)?;
            let partition = match &namespace {
                Some(namespace) => entry.partition_for(namespace),
                None => PartitionStatus::worst(&entry.partitions),
            };
            match partition.ok_or_else(not_watched)? {
                partition if partition.health.state().is_synced() => Ok(()),
                partition => Err(WaitError::of_partition(&entry.key, partition)),
            }
        });
        Wait { orchestrator: self.clone(), judge, is_too_early, entry, timeout: None }
    }
}

fn is_anything_pending(now: &Milestones) -> bool {
    now.census.unsettled > 0 || !now.is_painted
}

fn nothing_pending(seen: &Observation, pending: Vec<&EntryStatus>) -> Result<(), WaitError> {
    if pending.is_empty() && seen.paint.is_some() && !seen.is_stopped {
        Ok(())
    } else {
        Err(WaitError::pending(pending))
    }
}
