//! The vocabulary that every kubecache crate shares: what is watched, what state it is in and why,
//! and the status JSON built from those. It knows neither kube nor tokio.

mod cause;
mod duration;
mod health;
mod identity;
#[doc(hidden)]
pub mod internal;
mod name;
mod resource;
mod state;
mod status;
mod text;

pub use cause::{Cause, CauseKind, Verb};
pub use duration::{DurationError, parse_duration};
pub use health::{Failure, Health, PartitionStatus, Progress};
pub use identity::Identity;
pub use name::{CacheName, NameError, Registration};
pub use resource::Resource;
pub use state::{DropReason, Encoding, Phase, State, Tier};
pub use status::{EntryStatus, Snapshot, SnapshotEntry, Status, Totals};
pub use text::printable;
