//! Runs a reconciler on a kubecache's stores, with no second copy of the objects. Use it as `kubecache::controller`.
//! [`LeaderElection`] and [`finalizer`] need only a kube client.
//!
//! ```text
//! changes → triggers → work queue → gate → job: wait for own writes, decode, reconcile
//!                          ↑          │                                           │
//!                          └─ parked ←┘ not ready, or not caught up               │
//!                          └────────────────────── backoff, or a requeue ←────────┘
//! ```

mod builder;
mod election;
mod error;
mod finalizer;
mod gate;
#[doc(hidden)]
pub mod internal;
mod job;
mod metrics;
mod queue;
mod runner;
mod triggers;

pub use builder::{Controller, Watched};
pub use election::{LeaderElection, Leadership};
pub use error::{ControllerError, ControllerErrorKind, Failure, FailureKind};
pub use finalizer::{FinalizerError, FinalizerEvent, finalizer};
pub use job::Requeue;
