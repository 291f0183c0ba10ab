//! A live, indexed, in-memory copy of many Kubernetes kinds, which never passes off "don't know" as
//! "nothing there".
//!
//! ```
//! use k8s_openapi::api::core::v1::Pod;
//! use kubecache::{Cache, Entry, Scope};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let api = kubecache_testkit::FakeApi::new();
//! # api.load(kubecache_testkit::Generator::new(1, 5).objects())?;
//! # let client = api.client();
//! let cache = Cache::builder(client)
//!     .builtin_kinds()
//!     .entry(Entry::of::<Pod>().index("node", ["spec.nodeName"]))
//!     .scope(Scope::widest_allowed(["team-a"]))
//!     .build()?;
//! cache.start();
//! cache.first_paint().await?;
//!
//! let pods = cache.store::<Pod>()?.query().labels("app.kubernetes.io/name").list()?;
//! assert_eq!(pods.len(), 5);
//! assert!(pods[0].decode()?.spec.is_some());
//! # Ok(())
//! # }
//! ```
//!
//! | To | See |
//! |---|---|
//! | Say what to watch | [`CacheBuilder`], [`Entry`], [`Scope`] |
//! | Watch kinds as they are needed | [`Cache::kinds`], [`Cache::open`], [`CacheBuilder::all_kinds`] |
//! | Wait for it, and say what is missing | [`Cache::first_paint`], [`Cache::status`] |
//! | Read it | [`Store`], [`Query`], [`Object`], [`Stores`] |
//! | Show each viewer only what they may read | [`Cache::restricted`], [`Rights`] |
//! | Find what was just deleted | [`Entry::keep_deleted`], [`Store::with_deleted`] |
//! | Hear of changes | [`Store::subscribe`], [`changes`] |
//! | Write, and read your writes | [`Cache::cached_client`], [`Query::consistent`], [`Store::caught_up`] |
//! | Fake it in tests | [`Cache::from_source`], [`Store::from_reader`], [`seams`] |
//!
//! | Feature | Adds |
//! |---|---|
//! | `connect` | `connect`: a client that reaches whatever kubectl does, on rustls |
//! | `config` | `Config`: entries from a YAML or JSON file |
//! | `controller` | `controller`: a work queue, a runner and leader election for operators |
//! | `table` | `table`: live, sorted tables with kubectl's columns, and rows of your own type |
//! | `graph` | `graph`: who uses what, as relations between objects |
//! | `persist` | `persist`: warm starts from a state file, and reading one offline |
//! | `server` | `server`: the Kubernetes read API over a cache, for kubectl and informers |
//! | `prometheus` | `metrics`: a collector for prometheus-client |
//! | `kube-runtime` | `runtime`: feeds kube-runtime's `reflector` and `applier` |
//! | `kube-runtime-unstable` | `runtime::controller`, on kube-runtime's unstable entry points |

mod builder;
mod cache;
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
mod restricted;
#[cfg(feature = "kube-runtime")]
pub mod runtime;
mod scope;
mod selector;
mod self_writes;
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
pub use kubecache_connect::{Connect, ConnectError, ConnectErrorKind, connect};
pub use kubecache_diagnostics::{Cause, CauseKind, Health, Resource, State, Status, Tier, Verb};
pub use kubecache_fanout::Notice;
pub use kubecache_lister::{Discovery, ListOptions, ListStrategy, ServedResource};
pub use kubecache_store::{
    CallbackError, Change, Collection, Coverage, DecodeError, DecodeErrorKind, DeleteReason, FieldPath,
    FieldSelector, Index, IndexError, IndexKey, InvalidObject, Labels, Listing, Object, ObjectKey, Operation,
    Operator, OwnerRef, PathError, PathMismatch, ReadError, ReadErrorKind, Revision, Selector, SelectorError,
    Shard, ShardBy, ShardError, Transform,
};
pub use kubecache_sync::{Wait, WaitError, WaitErrorKind};
pub use query::Query;
pub use restricted::{Restricted, Rights};
pub use scope::Scope;
pub use selector::IntoSelector;
pub use self_writes::SelfWritesExt;
pub use store::{Barrier, CatchUp, CaughtUp, FetchError, Lookup, Sighting, Store, WithDeleted};
pub use stores::{Owned, Stores};
pub use unique::{Unique, UniqueError, UniqueWatcher};

/// Subscriptions, batches, observers and diffs. They begin at [`Store::subscribe`] or [`Cache::subscribe`].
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
        Controller, ControllerError, ControllerErrorKind, Failure, FailureKind, FinalizerError,
        FinalizerEvent, LeaderElection, Leadership, Requeue, Watched, finalizer,
    };
}

/// Live tables and derived rows. They begin at [`Store::table`] and [`Store::derive`].
#[cfg(feature = "table")]
pub mod table {
    pub use kubecache_table::{
        Cell, Column, ColumnType, Columns, Comparison, Counts, Derived, DerivedRow, DerivedRows, Follow,
        Page, Quantity, Row, Table, TableQuery, jsonpath_text,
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

/// The four traits between the layers, the types in their signatures, and a fake store.
pub mod seams {
    pub use kubecache_lister::{ClientSource, Request, Response, Source};
    pub use kubecache_store::{Activity, FakeStore, Filter, Staged, StoreReader, StoreWriter};
    pub use kubecache_sync::Informer;
}
