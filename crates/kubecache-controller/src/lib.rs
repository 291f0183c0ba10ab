//! Runs a reconciler on the stores of a kubecache, without a second copy of the objects. Use it through
//! `kubecache::controller`, with the feature `controller`. [`LeaderElection`] and [`finalizer`] need only a
//! kube client.
//!
//! ```
//! use std::{sync::Arc, time::Duration};
//!
//! use k8s_openapi::api::core::v1::Pod;
//! use kube_client::ResourceExt;
//! use kubecache::controller::{Controller, Requeue};
//! use kubecache::{Cache, CallbackError, Entry};
//! use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
//!
//! async fn reconcile(pod: Arc<Pod>, seen: Arc<UnboundedSender<String>>) -> Result<Requeue, CallbackError> {
//!     seen.send(pod.name_any())?;
//!     Ok(Requeue::await_change())
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let api = kubecache_testkit::FakeApi::new();
//! # api.load(kubecache_testkit::Generator::new(1, 5).objects())?;
//! let cache = Cache::builder(api.client()).entry(Entry::of::<Pod>()).build()?;
//! cache.start();
//!
//! let (sender, seen) = unbounded_channel();
//! let stop = tokio::time::sleep(Duration::from_secs(10));
//! Controller::of(&cache.store::<Pod>()?).shutdown_on(stop).run(reconcile, Arc::new(sender)).await?;
//! assert_eq!(seen.len(), 5);
//! # Ok(())
//! # }
//! ```
//!
//! See [`Controller`] for its guarantees, and for what to check if nothing is reconciled.
//!
//! # How a change becomes a reconcile
//!
//! The *triggers* map each change to the keys that it affects, and the *work queue* orders those keys. The
//! *gate* lets a key through only if the stores are up to date in its namespace, and otherwise parks it. A
//! *job* then reads the object and calls the reconciler.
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
pub use error::{ControllerError, ControllerErrorKind, ReconcileFailure, ReconcileFailureKind};
pub use finalizer::{FinalizerError, FinalizerEvent, finalizer};
pub use job::Requeue;
