//! Decides when each kind starts loading, when a program may paint, and when a kind is overdue.
//!
//! The [`Orchestrator`] works on [`Informer`]s, and knows nothing of HTTP or objects. Every status and
//! the verdict of every [`Wait`] come from asking them; running totals only say when it is worth asking.

mod census;
mod informer;
#[doc(hidden)]
pub mod internal;
mod orchestrator;
mod paint;
mod progress;
mod schedule;
mod wait;

pub use informer::{Informer, Notifier};
pub use orchestrator::Orchestrator;
pub use paint::{FirstPaint, PaintReason};
pub use progress::{ProgressStream, SyncProgress};
pub use schedule::Schedule;
pub use wait::{Wait, WaitError, WaitErrorKind};
