//! Delivers the changes in stores to any number of subscribers. A writer never waits for a subscriber, and a
//! subscriber is told if it has lost changes.
//!
//! A [`Hub`] has a [`Topic`] for each store, which listens to that store's writes. [`Hub::subscribe`] returns
//! a [`Subscribe`] builder, which produces a [`Subscription`], debounced [`Batches`], or an inline
//! [`Observer`].
//!
//! ```
//! use std::sync::Arc;
//!
//! use futures::{FutureExt, StreamExt};
//! use kubecache_fanout::{Hub, Notice, TopicOptions};
//! use kubecache_store::{Collection, Partition, Resource};
//!
//! let hub = Hub::new();
//! let topic = hub.topic("pods", TopicOptions::default());
//! let collection = Collection::new("pods", Resource::namespaced("v1", "Pod", "pods"));
//! let pods = kubecache_testkit::FakeStore::from(Partition::new(collection, None).with_listener(Arc::new(topic.clone())));
//! hub.open(&topic, pods.reader());
//!
//! let mut changes = hub.subscribe().start();
//! pods.sync([serde_json::json!({"metadata": {"namespace": "shop", "name": "web-0"}})])?;
//! let added = changes.next().now_or_never().flatten().and_then(Notice::into_change).unwrap();
//! assert_eq!(added.object().name(), "web-0");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batch;
mod cursor;
mod diff;
mod drops;
mod feed;
mod filters;
mod hub;
mod inbox;
#[cfg(test)]
mod interleavings;
#[doc(hidden)]
pub mod internal;
mod log;
mod notice;
mod observer;
mod reader;
#[cfg(feature = "restricted")]
mod restricted;
mod self_write;
mod subscribe;
mod subscription;
mod sync;
mod topic;
mod unique;

pub use batch::{Batch, BatchNotice, Batches, DEFAULT_DEBOUNCE};
pub use diff::{Diff, Differ, FieldChange};
pub use drops::Dropped;
pub use hub::Hub;
pub use notice::{Notice, StateChange, Synced};
pub use observer::Observer;
pub use self_write::{SelfWrite, SelfWrites};
pub use subscribe::{DEFAULT_QUEUE, RevisionError, Subscribe};
pub use subscription::Subscription;
pub use topic::{Topic, TopicOptions};
