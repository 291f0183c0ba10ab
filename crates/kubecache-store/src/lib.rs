//! In-memory stores of Kubernetes objects, which are kept compressed ("packed") and indexed. This crate needs
//! neither a Kubernetes client nor an async runtime.
//!
//! A [`Packer`] turns the bytes of a response into [`Object`]s. A [`Partition`] holds the objects of one
//! [`Collection`], in one namespace or in all of them. You write it through [`StoreWriter`] and read it
//! through [`StoreReader`]. A [`Union`] reads several partitions as one store.
//!
//! A store that cannot know the answer, for example before its first list, reports a [`ReadError`] and never
//! just an empty result. [`StoreReader::select`] puts such errors into the listing as gaps, so call
//! [`Listing::complete`] if you need the whole answer.
//!
//! ```
//! use kubecache_store::{Collection, Filter, Object, Partition, Resource, State, StoreReader, StoreWriter};
//! use serde_json::json;
//!
//! let pods = Partition::new(Collection::new("pods", Resource::namespaced("v1", "Pod", "pods")), None);
//! assert!(pods.get("shop", "web-0").is_err(), "before the first list, nothing is known");
//!
//! let mut list = pods.stage();
//! list.insert(Object::from_json(&json!({
//!     "apiVersion": "v1", "kind": "Pod",
//!     "metadata": {"namespace": "shop", "name": "web-0", "labels": {"app": "web"}},
//! }))?);
//! pods.replace(list, "7", State::Ready.into());
//!
//! let web = pods.select(&Filter::default().labels("app=web".parse()?))?.complete()?;
//! assert_eq!(web[0].name(), "web-0");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod answer_json;
mod change;
mod collection;
mod coverage;
mod entry;
mod error;
mod fake;
mod field_selector;
mod filter;
mod index;
#[doc(hidden)]
pub mod internal;
mod listing;
mod object;
mod packer;
mod partition;
mod persistent;
mod reclaim;
mod restricted;
mod revision;
mod selector;
mod shard;
mod tables;
mod traits;
mod union;

pub use change::{Change, DeleteReason, Operation};
pub use collection::Collection;
pub use coverage::Coverage;
pub use error::{ReadError, ReadErrorKind};
pub use fake::FakeStore;
pub use field_selector::FieldSelector;
pub use filter::Filter;
pub use index::{Index, IndexError, IndexKey};
pub use kubecache_codec::{FieldPath, PathError, Trim};
pub use kubecache_diagnostics::{Health, PartitionStatus, Resource, State};
pub use listing::Listing;
pub use object::{
    DecodeError, DecodeErrorKind, DecodeMemory, InvalidObject, Labels, Object, ObjectKey, OwnerRef,
};
pub use packer::{Packed, Packer, Rules, Transform};
pub use partition::{Partition, Staged};
pub use revision::Revision;
pub use selector::{Operator, Selector, SelectorError};
pub use shard::{Shard, ShardBy, ShardError};
pub use traits::{Activity, Commit, Listener, StoreReader, StoreWriter};
pub use union::{Membership, Union};

/// The error type of transforms and index closures.
pub type CallbackError = Box<dyn std::error::Error + Send + Sync>;
