use std::fmt::Debug;

use kubecache_diagnostics::{EntryStatus, State, internal::EntrySummary};
use tokio::sync::watch;

/// One entry, as the orchestrator sees it. It must call the orchestrator's [`Notifier`] whenever its state
/// changes, or waits on it will not wake up.
///
/// The orchestrator holds none of its own locks while it calls these, and none of them may block.
pub trait Informer: Debug + Send + Sync + 'static {
    /// Starts loading. This is called at most once.
    fn start(&self);

    /// Returns the current status. The key and tier in it must never change.
    fn status(&self) -> EntryStatus;

    /// Called when the deadline has passed. Partitions that are still loading must become overdue.
    fn mark_overdue(&self);

    /// Called when the informer has to wait for its tier. This may race with [`start`](Self::start).
    #[doc(hidden)]
    fn mark_waiting(&self) {}

    /// Outside the compatibility promise. A cache's own informers answer this in constant time, because the
    /// orchestrator calls it on them while it holds its lock.
    #[doc(hidden)]
    fn summary(&self) -> EntrySummary {
        EntrySummary::of(&self.status().partitions)
    }

    /// Outside the compatibility promise. The state of the partition that covers `namespace`.
    #[doc(hidden)]
    fn state_in(&self, namespace: &str) -> Option<State> {
        self.status().partition_for(namespace).map(|partition| partition.health.state())
    }
}

/// How informers wake the orchestrator and those who wait on it.
#[derive(Clone, Debug, Default)]
pub struct Notifier {
    pub(crate) states: watch::Sender<()>,
    /// Notified of progress, and also whenever `states` is.
    pub(crate) progress: watch::Sender<()>,
}

impl Notifier {
    /// Call this when a partition has been added or removed, or has changed state.
    pub fn state_changed(&self) {
        self.states.send_replace(());
        self.progressed();
    }

    /// Call this when a first list has received more objects.
    pub fn progressed(&self) {
        self.progress.send_replace(());
    }
}
