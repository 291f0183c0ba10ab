//! A live, indexed, in-memory copy of many Kubernetes kinds. When the cache does not know an answer, because
//! a kind is still loading or is forbidden, a read fails and says why. It never returns an empty list
//! instead.
//!
//! # A short tour
//!
//! Build a [`Cache`] from a kube `Client`, start it, and read from its stores. The examples in these docs run
//! against the `FakeApi` of `kubecache-testkit`, which they call `api`. Most use three pods with the label
//! `app=web`: `blog/web-0` and `shop/web-0` on node `n1`, and `shop/web-1` on node `n2`.
//!
//! ```
//! use futures::StreamExt;
//! use k8s_openapi::api::core::v1::Pod;
//! use kubecache::{Cache, Entry, Notice, Operation, ReadErrorKind, State};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let api = kubecache_testkit::FakeApi::new();
//! # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
//! #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
//! #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
//! # });
//! # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
//! # let client = api.client();
//! // 1. Say what to watch, and how to index it.
//! let cache = Cache::builder(client).entry(Entry::of::<Pod>().index("node", ["spec.nodeName"])).build()?;
//! let pods = cache.store::<Pod>()?;
//! assert_eq!(pods.list().unwrap_err().kind(), ReadErrorKind::Loading);
//!
//! // 2. Start the watches, and wait for the first lists.
//! cache.start();
//! cache.all_synced().await?;
//!
//! // 3. Query the store. Reads come from memory and never wait.
//! let on_n2 = pods.query().labels("app=web").index("node", "n2").list()?;
//! assert_eq!(on_n2.len(), 1);
//!
//! // 4. An `Object` is stored compressed. Reading its name or labels is free; the rest needs decoding.
//! let object = &on_n2[0];
//! assert_eq!((object.namespace(), object.name()), ("shop", "web-1"));
//! assert_eq!(object.field("spec.nodeName")?, Some("n2".into()));
//! assert!(object.decode()?.spec.is_some());
//!
//! // 5. A `Subscription` is a stream of notices, most of which carry a `Change`.
//! let mut subscription = pods.subscribe().start();
//! api.delete("pods", "shop", "web-1")?;
//! let change = subscription.next().await.and_then(Notice::into_change).unwrap();
//! assert_eq!((change.operation(), change.object().name()), (Operation::Delete, "web-1"));
//!
//! // 6. The `Status` reports the state of every entry.
//! let status = cache.status();
//! assert_eq!(status.entry("pods").map(|entry| (entry.state(), entry.items())), Some((State::Ready, 2)));
//!
//! cache.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! # Terms
//!
//! - An **entry** is one watched resource with its selectors and indexes. Its **key**, such as `pods`, names
//!   it in the cache, and its **store** holds its objects.
//! - A **partition** is the part of an entry that one watch fills: either the whole cluster or one namespace.
//!   Each has its own [`State`].
//! - An entry's [`Tier`] says when it starts to load: critical entries at once, and the others at **first
//!   paint**, the moment when enough has loaded to show a user interface.
//! - An entry is **synced** when it can be read, and **settled** when it is synced, forbidden or not served.
//! - A **gap** is a part of an answer that is missing, such as a namespace that cannot be read.
//!
//! # When a read fails
//!
//! | [`ReadErrorKind`] | What to do |
//! |---|---|
//! | `Loading` | Call [`Cache::start`], and await [`Store::synced`]. |
//! | `Overdue` | The first list is taking too long. [`Cache::status`] shows its progress and last error. |
//! | `Forbidden` | Grant `list` and `watch`, or use [`Scope::widest_allowed`]. The cache keeps retrying. |
//! | `NotServed` | Install the CRD, or make the entry [optional](Entry::optional) and handle the error. |
//! | `KindNotWatched` | Add an [`Entry`] for the kind, or [open](Cache::open) it on demand. |
//! | `NamespaceNotWatched` | Widen the entry's [`Scope`]. |
//! | `Stopped` | Keep a clone of the [`Cache`] alive. A [`Store`] alone does not keep it running. |
//!
//! During an outage, reads still succeed with the last known objects. [`Listing::stale`] says since when.
//!
//! # Where to look next
//!
//! | To | See |
//! |---|---|
//! | Say what to watch | [`CacheBuilder`], [`Entry`], [`Scope`] |
//! | Watch kinds as they are needed | [`Cache::kinds`], [`Cache::open`], [`CacheBuilder::all_kinds`] |
//! | Wait for loading, and report what is missing | [`Cache::first_paint`], [`Cache::status`] |
//! | Read objects | [`Store`], [`Query`], [`Object`], [`Stores`] |
//! | Read a consistent snapshot | [`Store::freeze`], [`Cache::freeze`] |
//! | Show each user only what they may read | `Cache::restricted` |
//! | Find what was just deleted | [`Entry::keep_deleted`], [`Store::with_deleted`] |
//! | React to changes | [`Store::subscribe`], [`changes`] |
//! | Write, and read your writes | `Cache::cached_client`, [`Query::consistent`], [`Store::caught_up`] |
//! | Use fakes in tests | [`Cache::from_source`], [`Store::from_reader`], [`seams`] |
//!
//! # Cargo features
//!
//! | Feature | Adds |
//! |---|---|
//! | `connect` | `connect`: a client that reaches whatever kubectl does, on rustls |
//! | `config` | `Config`: entries from a YAML or JSON file |
//! | `cached-client` | `Cache::cached_client`: a kube client that reads from the cache, and records its writes |
//! | `controller` | `controller`: a work queue, a runner and leader election for operators; and `cached-client` |
//! | `table` | `table`: live, sorted tables with kubectl's columns, and rows of your own type |
//! | `restricted` | `Cache::restricted`: views that show each user only what they may read |
//! | `graph` | `graph`: who uses what, as relations between objects |
//! | `persist` | `persist`: warm starts from a state file, and reading one offline |
//! | `server` | `server`: the Kubernetes read API over a cache, for kubectl and informers |
//! | `prometheus` | `metrics`: a collector for prometheus-client |
//! | `kube-runtime` | `runtime`: feeds kube-runtime's `reflector` and `applier` |
//! | `kube-runtime-unstable` | `runtime::controller`, on kube-runtime's unstable entry points |

mod builder;
mod cache;
#[cfg(feature = "cached-client")]
mod cached_client;
mod catalogue;
#[cfg(feature = "config")]
mod config;
mod entry;
mod error;
#[cfg(feature = "graph")]
pub mod graph;
mod kind;
#[cfg(feature = "prometheus")]
pub mod metrics;
#[cfg(feature = "persist")]
pub mod persist;
mod query;
#[cfg(feature = "restricted")]
mod restricted;
#[cfg(feature = "kube-runtime")]
pub mod runtime;
mod scope;
mod selector;
mod self_writes;
#[cfg(feature = "cached-client")]
mod served_entry;
#[cfg(feature = "server")]
pub mod server;
mod store;
mod stores;
mod unique;

pub use builder::CacheBuilder;
pub use cache::{Cache, OpenStore};
#[cfg(feature = "config")]
pub use config::{Config, ConfigError};
pub use entry::Entry;
pub use error::{SetupError, SetupErrorKind};
pub use kind::{Kind, ObjectExt, resource_of};
#[cfg(feature = "connect")]
pub use kubecache_connect::{Connect, ConnectError, ConnectErrorKind, Identity, connect};
pub use kubecache_diagnostics::{Cause, CauseKind, Health, Resource, State, Status, Tier, Verb};
pub use kubecache_fanout::Notice;
pub use kubecache_lister::{Discovery, ListOptions, ListStrategy, ServedResource};
pub use kubecache_store::{
    CallbackError, Change, Collection, Coverage, DecodeError, DecodeErrorKind, DeleteReason, FieldPath,
    FieldSelector, Index, IndexError, IndexKey, InvalidObject, Labels, Listing, Object, ObjectKey, Operation,
    Operator, OwnerRef, PathError, ReadError, ReadErrorKind, Revision, Selector, SelectorError, Shard,
    ShardBy, ShardError, Transform,
};
pub use kubecache_sync::{Wait, WaitError, WaitErrorKind};
pub use query::Query;
#[cfg(feature = "restricted")]
pub use restricted::{Restricted, Rights};
pub use scope::Scope;
pub use selector::IntoSelector;
pub use self_writes::SelfWritesExt;
pub use store::{Barrier, CatchUp, CaughtUp, FetchError, Lookup, MaybeDeleted, Store, WithDeleted};
pub use stores::{Owned, Stores};
pub use unique::{Unique, UniqueError, UniqueWatcher};

/// Subscriptions, batches, observers and diffs. Start with [`Store::subscribe`] or [`Cache::subscribe`].
///
/// A subscription delivers single changes. To rebuild something once after a burst of changes, use debounced
/// batches instead:
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// # use kubecache::{Cache, Entry};
/// use futures::StreamExt;
/// use kubecache::changes::BatchNotice;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
/// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
/// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
/// # });
/// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
/// # let cache = Cache::builder(api.client()).entry(Entry::of::<Pod>()).build()?;
/// # cache.start();
/// # cache.all_synced().await?;
/// let mut batches = cache.subscribe().entries(["pods"]).batches();
/// api.delete("pods", "shop", "web-0")?;
/// api.delete("pods", "shop", "web-1")?;
///
/// while let Some(notice) = batches.next().await {
///     if let BatchNotice::Changed(batch) = notice {
///         assert_eq!((batch.entry.as_str(), batch.deleted), ("pods", 2));
///         break;
///     }
/// }
/// # Ok(())
/// # }
/// ```
pub mod changes {
    pub use kubecache_fanout::{
        Batch, BatchNotice, Batches, DEFAULT_DEBOUNCE, DEFAULT_QUEUE, Diff, Differ, Dropped, FieldChange,
        Observer, RevisionError, SelfWrite, SelfWrites, StateChange, Subscribe, Subscription, Synced,
    };
}

/// Runs a reconciler on the cache's stores. See [`Controller`](controller::Controller).
#[cfg(feature = "controller")]
pub mod controller {
    pub use kubecache_controller::{
        Controller, ControllerError, ControllerErrorKind, FinalizerError, FinalizerEvent, LeaderElection,
        Leadership, ReconcileFailure, ReconcileFailureKind, Requeue, Watched, finalizer,
    };
}

/// Live tables and derived rows. Start with [`Store::table`] or [`Store::derive`].
#[cfg(feature = "table")]
pub mod table {
    pub use kubecache_table::{
        Cell, Column, ColumnType, Columns, Comparison, Counts, Derived, DerivedRow, DerivedRows, Follow,
        Page, ParsedQuantity, Row, Table, TableQuery,
    };
}

/// The parts of a [`Status`], and the reports of start-up.
pub mod diagnostics {
    pub use kubecache_diagnostics::{
        DropReason, DurationError, Encoding, EntryStatus, Failure, PartitionStatus, Phase, Progress,
        Snapshot, SnapshotEntry, Totals, parse_duration, printable,
    };
    pub use kubecache_sync::{FirstPaint, PaintReason, ProgressStream, SyncProgress};
}

/// The four traits that connect the cache's layers, the types in their signatures, and a fake store.
/// Implement or use them to replace a layer in tests.
pub mod seams {
    pub use kubecache_lister::{ClientSource, Request, Response, Source};
    pub use kubecache_store::{Activity, FakeStore, Filter, Staged, StoreReader, StoreWriter};
    pub use kubecache_sync::Informer;
}
