//! Test programs that use kubecache, or any Kubernetes client, without a cluster.
//!
//! | Fake | Stands in for |
//! |---|---|
//! | [`FakeApi`] | The API server: as a `Source`, as a kube `Client`, or on a loopback port. It takes [`Fault`]s. |
//! | [`FakeSource`] | A server whose every byte the test writes. |
//! | [`FakeStore`] | A store, filled from JSON. |
//! | [`FakeInformer`] | An entry under an orchestrator, in whatever state the test says. |
//! | [`Generator`], [`Churn`] | A production-shaped cluster, and its daily changes. |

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
