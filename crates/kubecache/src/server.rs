//! The Kubernetes read API over a cache, as a tower `Service`: discovery, get, list and watch.
//!
//! ```
//! use k8s_openapi::api::core::v1::Pod;
//! use kube_client::{Api, Client};
//! use kubecache::{Cache, Entry};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let api = kubecache_testkit::FakeApi::new();
//! # api.load(kubecache_testkit::Generator::new(1, 5).objects())?;
//! let cache = Cache::builder(api.client()).entry(Entry::of::<Pod>()).build()?;
//! cache.start();
//!
//! let pods = Api::<Pod>::all(Client::new(cache.api_server(), "default"));
//! assert_eq!(pods.list(&Default::default()).await?.items.len(), 5);
//! # Ok(())
//! # }
//! ```

mod backend;
mod columns;

use backend::CacheBackend;
pub(crate) use columns::ColumnsByEntry;
pub use kubecache_server::{ApiServer, ReplyBody};

use crate::Cache;

impl Cache {
    /// Returns a service that answers Kubernetes API reads for the kinds that this cache watches, and refuses
    /// other kinds. The service keeps the cache running.
    ///
    /// **Whoever can call the service reads with the cache's rights**, so put authentication in front of it.
    pub fn api_server(&self) -> ApiServer {
        ApiServer::new(CacheBackend::new(self.clone(), false))
    }

    /// Like [`api_server`](Self::api_server), but it [opens](Self::open) any other kind when that is first
    /// asked for.
    pub fn api_server_on_demand(&self) -> ApiServer {
        ApiServer::new(CacheBackend::new(self.clone(), true))
    }
}
