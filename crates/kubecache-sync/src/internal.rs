//! Items that other kubecache crates need, but users do not. They may change in any release.

use std::sync::Arc;

pub use crate::orchestrator::Reporter;
use crate::{Informer, Orchestrator, Wait, WaitError};

/// Like [`Orchestrator::add`], for an informer that tells the [`Reporter`] of its changes instead of the
/// [`Notifier`](crate::Notifier). The orchestrator then knows which entry has changed, and need not ask the rest.
pub fn add_reporting(orchestrator: &Orchestrator, informer: Arc<dyn Informer>) -> Reporter {
    orchestrator.add_member(informer, true)
}

/// Like [`Orchestrator::synced`], but calls `key` on every check, because the entry that is meant can change.
pub fn synced_with_changing_key(
    orchestrator: &Orchestrator,
    key: impl Fn() -> String + Send + Sync + 'static,
    namespace: Option<&str>,
) -> Wait<()> {
    orchestrator.synced_as(Arc::new(key), namespace)
}

/// Starts one informer ahead of its tier.
pub fn start_now(orchestrator: &Orchestrator, key: &str) {
    orchestrator.start_now(key);
}

/// Replaces the message of `error` with `explanation`.
pub fn explained(error: WaitError, explanation: String) -> WaitError {
    error.explained(explanation)
}
