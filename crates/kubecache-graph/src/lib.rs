//! Finds the relations between Kubernetes objects in both directions, such as the Secrets that a pod uses,
//! and the pods that use a Secret.
//!
//! Outgoing references are read from the object itself. Incoming ones are looked up in indexes of the stores.
//! An answer is therefore as current as the stores are, whether they are live, frozen or restricted. The
//! `kubecache` crate adds those indexes to its entries; for other stores, use [`Relations::indexes_for`].
//!
//! ```
//! use kubecache_graph::{Graph, Relations};
//! use kubecache_store::{FakeStore, Object, Resource};
//! use serde_json::json;
//!
//! let (relations, kind) = (Relations::builtin(), Resource::namespaced("v1", "Service", "services"));
//! let services = FakeStore::new(kind.clone()).with_indexes(relations.indexes_for(&kind))?;
//! services.sync([json!({
//!     "metadata": {"namespace": "shop", "name": "web"},
//!     "spec": {"selector": {"app": "web"}},
//! })])?;
//!
//! let metadata = json!({"namespace": "shop", "name": "web-0", "labels": {"app": "web"}});
//! let pod = Object::from_json(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}))?;
//! let graph = Graph::new(&relations, [services.reader()]);
//! assert_eq!(graph.only(["service-selector"])?.incoming(&pod)?[0].end().name(), "web");
//! assert!(graph.incoming(&pod).is_err(), "network policies could select it too, and are not watched");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod built_in;
mod edge;
mod graph;
#[doc(hidden)]
pub mod internal;
mod label_selector;
mod referrer;
mod relation;
mod relations;
mod selected;
mod subgraph;

pub use edge::{Direction, Edge, Edges, End, EndState};
pub use graph::Graph;
pub use relation::{Relation, Target};
pub use relations::Relations;
pub use subgraph::{Link, Subgraph};
