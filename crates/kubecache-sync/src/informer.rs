use std::fmt::Debug;

use kubecache_diagnostics::EntryStatus;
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
