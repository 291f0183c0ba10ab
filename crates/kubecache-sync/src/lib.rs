//! Decides when each kind starts loading, when a program has enough data to show ("first paint"), and when a
//! kind is overdue.
//!
//! The [`Orchestrator`] works on [`Informer`]s, and knows nothing of HTTP or objects. Every status, and the
//! result of every [`Wait`], comes from asking the informers. Running totals are used only to decide when to
//! ask.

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
