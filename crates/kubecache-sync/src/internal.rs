//! What the other kubecache crates need, and users do not. It may change in any release.

use std::sync::Arc;

pub use crate::orchestrator::Reporter;
use crate::{Informer, Orchestrator, WaitError};

/// Like [`Orchestrator::add`], for an informer that tells the [`Reporter`] of its changes instead of the
/// [`Notifier`](crate::Notifier). The orchestrator then knows which entry has changed, and need not ask the rest.
pub fn add_reporting(orchestrator: &Orchestrator, informer: Arc<dyn Informer>) -> Reporter {
    orchestrator.add_member(informer, true)
}

/// `error`, with this text in place of its own.
pub fn explained(error: WaitError, explanation: String) -> WaitError {
    error.explained(explanation)
}
