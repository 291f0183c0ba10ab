//! The Kubernetes read API as a tower `Service` over stores: discovery, get, list and watch, for kubectl,
//! k9s, informers and kube's own client.
//!
//! An [`ApiServer`] answers from the stores of a [`Backend`]. It either answers a request completely or
//! refuses it, and never changes anything. **It does not authenticate its callers**, so put authentication in
//! front of it.
//!
//! To serve a cache, call `Cache::api_server` in the `kubecache` crate; see [`ApiServer`] for an example. To
//! serve other stores, implement [`Backend`]:
//!
//! ```
//! use std::sync::Arc;
//!
//! use k8s_openapi::api::core::v1::Pod;
//! use kube_client::{Api, Client};
//! use kubecache::changes::Subscribe;
//! use kubecache::seams::StoreReader;
//! use kubecache::{Cause, Entry, ServedResource, Store, resource_of};
//! use kubecache_server::{ApiServer, Backend, ServedStore};
//!
//! #[derive(Clone, Debug)]
//! struct OnlyPods(Store);
//!
//! impl ServedStore for OnlyPods {
//!     fn reader(&self) -> &Arc<dyn StoreReader> {
//!         self.0.reader()
//!     }
//!     fn subscribe(&self) -> Subscribe {
//!         self.0.subscribe()
//!     }
//! }
//!
//! #[async_trait::async_trait]
//! impl Backend for OnlyPods {
//!     async fn kinds(&self) -> Result<Vec<ServedResource>, Cause> {
//!         Ok(vec![ServedResource::new(resource_of::<Pod>(), &["po"])])
//!     }
//!     async fn stores_of(&self, version: &str, plural: &str) -> Result<Vec<Arc<dyn ServedStore>>, Cause> {
//!         match (version, plural) {
//!             ("v1", "pods") => Ok(vec![Arc::new(self.clone())]),
//!             // A 404 would tell the client that the cluster has no such resource.
//!             _ => Err(Cause::from_status(403, "only pods are served")),
//!         }
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let fake = Entry::of::<Pod>().fake_store()?;
//! fake.sync([serde_json::json!({"metadata": {"namespace": "shop", "name": "web-0"}})])?;
//!
//! let server = ApiServer::new(OnlyPods(Store::from_reader(fake.reader())));
//! let pods = Api::<Pod>::namespaced(Client::new(server, "default"), "shop");
//! assert!(pods.get_opt("web-0").await?.is_some());
//! # Ok(())
//! # }
//! ```
//!
//! A request passes through these modules:
//!
//! ```text
//! request → route ─┬─ discovery, access reviews, and requests that are passed on
//!                  └─ read → answering (picks a store) ─┬─ list, get ───────┬─ form (JSON, protobuf, Table)
//!                                                       └─ watch ← history ─┘
//! ```

mod answering;
mod backend;
mod discovery;
mod fields;
mod form;
mod history;
mod list;
mod open_lists;
mod pass_on;
mod read;
mod refusal;
mod reply;
mod review;
mod route;
mod server;
mod target;
mod watch;

pub use backend::{Backend, ServedStore};
pub use reply::ReplyBody;
pub use server::ApiServer;

/// What the other kubecache crates need, and users do not. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        backend::PrinterColumns,
        discovery::Groups,
        fields::is_selectable,
        form::watch_frame,
        refusal::{reason_of, refusal_reply, status_body},
        route::{METRICS_GROUP, parse_request},
        server::{answer_in_full, can_answer_in_full},
        target::{Target, parameter},
    };
}
