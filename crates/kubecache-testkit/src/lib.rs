//! Test programs that use kubecache, or any Kubernetes client, without a cluster.
//!
//! ```
//! use k8s_openapi::api::core::v1::Pod;
//! use kube_client::Api;
//! use kubecache_testkit::{FakeApi, Fault, Generator};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let api = FakeApi::new();
//! api.load(Generator::new(1, 5).objects())?;
//! api.inject(Fault::status(503).kind("pods").times(1));
//!
//! let pods = Api::<Pod>::all(api.client());
//! assert!(pods.list(&Default::default()).await.is_err());
//! assert_eq!(pods.list(&Default::default()).await?.items.len(), 5);
//! # Ok(())
//! # }
//! ```
//!
//! To test a cache, pass [`FakeApi::client`] to `Cache::builder`. Run the test with
//! `#[tokio::test(start_paused = true)]`, so that retries and timeouts take no real time.
//!
//! | Type | What it replaces |
//! |---|---|
//! | [`FakeApi`] | The API server. A [`Fault`] makes it fail in a chosen way. |
//! | [`FakeSource`] | A server whose responses the test writes byte for byte. |
//! | [`FakeStore`] | A store. The test fills it from JSON and sets its state. |
//! | [`FakeInformer`] | A cache entry, for tests of the start-up orchestrator. |
//! | [`Generator`], [`Churn`] | The objects of a production cluster, and its everyday changes. |

mod api;
mod fault;
mod generator;
mod informer;
mod source;

pub use api::{Backup, FakeApi, Listening, Served};
pub use fault::{ErrorBody, Fault, FaultId};
pub use generator::{Churn, Generator};
pub use informer::FakeInformer;
pub use kubecache_store::FakeStore;
pub use source::FakeSource;
