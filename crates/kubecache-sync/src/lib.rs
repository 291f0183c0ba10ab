//! Decides when each kind starts loading, when a program may paint, and when a kind is overdue.
//!
//! The [`Orchestrator`] works on [`Informer`]s, and knows nothing of HTTP or objects. It keeps no copy of
//! their states: every status and every [`Wait`] asks them.

mod informer;
mod orchestrator;
mod plan;
mod progress;
mod schedule;
mod wait;

pub use informer::{Informer, Notifier};
pub use orchestrator::Orchestrator;
pub use plan::{FirstPaint, PaintReason};
pub use progress::{ProgressStream, SyncProgress};
pub use schedule::Schedule;
pub use wait::{Wait, WaitError, WaitErrorKind};
