use std::fmt::Debug;

use kubecache_diagnostics::{EntryStatus, State, internal::EntrySummary};
use tokio::sync::watch;

/// One entry, as the orchestrator sees it. It must tell its [`Notifier`] whenever its state changes.
///
/// The orchestrator holds none of its own locks while it calls these, and none of them may block.
pub trait Informer: Debug + Send + Sync + 'static {
    /// Begins to load. It is called at most once.
    fn start(&self);

    /// Its status now. Its key and tier must never change.
    fn status(&self) -> EntryStatus;

    /// Its deadline has passed: partitions that are still loading become overdue.
    fn mark_overdue(&self);

    /// It is not started yet, because its tier is not. This may race with [`start`](Self::start).
    fn mark_waiting(&self) {}

    /// Outside the compatibility promise. A cache's own informers answer this in constant time.
    #[doc(hidden)]
    fn summary(&self) -> EntrySummary {
        EntrySummary::of(&self.status().partitions)
    }

    /// Outside the compatibility promise. The state of the partition that answers for `namespace`.
    #[doc(hidden)]
    fn state_in(&self, namespace: &str) -> Option<State> {
        self.status().partition_for(namespace).map(|partition| partition.health.state())
    }
}

/// How informers wake the orchestrator and those who wait on it.
#[derive(Clone, Debug, Default)]
pub struct Notifier {
    pub(crate) states: watch::Sender<()>,
    /// Sent to with `states` too.
    pub(crate) progress: watch::Sender<()>,
}

impl Notifier {
    /// A partition has come, gone, or changed its state.
    pub fn state_changed(&self) {
        self.states.send_replace(());
        self.progressed();
    }

    /// A first list has brought more objects.
    pub fn progressed(&self) {
        self.progress.send_replace(());
    }
}
