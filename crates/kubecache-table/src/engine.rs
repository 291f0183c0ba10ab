//! Keeps one row for each object of a store. Both `Table` and `Derived` are built on this.
//!
//! ```text
//!   store ── subscription ──▶ task: make rows ──▶ Built ◀── a read copies its pointers
//!                                                 ├ rows     by namespace and name
//!                                                 ├ failed   the objects that have no row
//!                                                 ├ orders   the same rows, for each sort that is in use
//!                                                 └ states   the store's partitions at that revision
//! ```
//!
//! Only the task writes the rows. A store that is not live has no task, so each read updates its rows first.

mod follower;
mod order;
mod rank_hints;
mod restricted;
mod rows;

use std::{collections::BTreeSet, fmt, sync::Arc};

use futures::{FutureExt, future::BoxFuture, stream::BoxStream};
use kubecache_fanout::Subscribe;
use kubecache_store::{
    CallbackError, Coverage, Filter, Health, Object, PartitionStatus, ReadError, ReadErrorKind, Revision,
    State, StoreReader,
    internal::{EntryStore, row_failed, worst_partition_gap},
};
pub(crate) use order::{Order, SortKey};
use parking_lot::Mutex;
use restricted::RestrictedRows;
pub use restricted::RestrictedStore;
pub(crate) use rows::{RowList, Rows};
use tokio::sync::{Notify, mpsc, watch};

use crate::DerivedRow;

pub(crate) trait RowMaker: Clone + Send + Sync + 'static {
    type Value: Send + Sync + 'static;

    /// Computes one row. This may run the user's code, so the caller must not hold a lock that a writer or a
    /// live read needs.
    fn make(&self, object: &Object) -> Result<Self::Value, CallbackError>;

    /// Whether both compute the same rows, so that the rows from `other` can be kept.
    fn makes_the_same_as(&self, other: &Self) -> bool;

    /// Removes any information about itself that a restricted viewer must not see.
    fn censor(&mut self) {}
}

pub(crate) fn make_row<M: RowMaker>(maker: &M, object: Object) -> Result<DerivedRow<M::Value>, ReadError> {
    match object.collection().guard("row", || maker.make(&object)) {
        Some(Ok(value)) => Ok(DerivedRow::new(object, value)),
        failed => Err(row_failed(&object, failed.and_then(Result::err))),
    }
}

/// Waits until one namespace of a store, or the whole store, is synced or has failed.
pub(crate) type Settled = Box<dyn Fn(Option<&str>) -> BoxFuture<'static, ()> + Send + Sync>;

/// One entry of a running cache.
pub struct LiveStore {
    /// The entry's objects.
    pub store: Arc<EntryStore>,
    /// A builder for subscriptions to the entry's changes.
    pub subscribe: Subscribe,
    /// Starts the entry even if its tier has not started, and waits until it is synced or has failed.
    pub settled: Settled,
    /// Spawns a task that belongs to the cache, so that shutdown waits for it.
    pub spawn: Box<dyn FnOnce(BoxFuture<'static, ()>)>,
}

impl fmt::Debug for LiveStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LiveStore").field(&self.store).finish()
    }
}

/// The rows at one revision.
pub(crate) struct Built<M: RowMaker> {
    pub(crate) maker: M,
    pub(crate) rows: Rows<M::Value>,
    pub(crate) revision: Option<Revision>,
    /// The partitions' states at that revision. For a live store this holds no objects, because holding a
    /// view would make every write copy its path.
    states: Arc<dyn StoreReader>,
}

impl<M: RowMaker> Clone for Built<M> {
    fn clone(&self) -> Self {
        Self {
            maker: self.maker.clone(),
            rows: self.rows.clone(),
            revision: self.revision,
            states: self.states.clone(),
        }
    }
}

#[derive(Clone)]
pub(crate) enum BuildState<M: RowMaker> {
    Starting,
    Built(Built<M>),
    Ended,
}

pub(crate) struct Engine<M: RowMaker> {
    pub(crate) reader: Arc<dyn StoreReader>,
    update_mode: UpdateMode<M>,
}

enum UpdateMode<M: RowMaker> {
    /// The task ends when the last receiver of `stage` is dropped.
    Task {
        stage: watch::Receiver<BuildState<M>>,
        new_orders: mpsc::Sender<Order<M::Value>>,
        /// Wakes the task from its pause between two updates, when a caller is waiting for it.
        is_awaited: Arc<Notify>,
        settled: Settled,
    },
    OnEachRead(Mutex<Built<M>>),
    Restricted(RestrictedRows<M>),
}

/// The snapshot that one read works on.
pub(crate) struct ReadSnapshot<M: RowMaker> {
    /// `None` if none of the requested namespaces can be read.
    pub(crate) built: Option<Built<M>>,
    /// The namespaces to look in, or `None` for all.
    pub(crate) namespaces: Option<BTreeSet<String>>,
    pub(crate) gaps: Vec<ReadError>,
    pub(crate) extent: CoverageAndStaleness,
}

/// Which namespaces and selectors an answer covers, and whether it is stale.
#[derive(Clone, Debug)]
pub(crate) struct CoverageAndStaleness {
    pub(crate) coverage: Coverage,
    pub(crate) stale: Option<Health>,
}

fn covers_nothing(coverage: &Coverage) -> bool {
    !coverage.cluster_wide && coverage.namespaces.is_empty()
}

impl<M: RowMaker> Engine<M> {
    pub(crate) fn following(live: LiveStore, makers: BoxStream<'static, M>) -> Arc<Self> {
        let (publisher, stage) = watch::channel(BuildState::Starting);
        let (new_orders, offered_orders) = mpsc::channel(order::MOST_ORDERS);
        let is_awaited = Arc::new(Notify::new());
        (live.spawn)(
            follower::run(
                live.store.clone(),
                live.subscribe,
                makers,
                publisher,
                offered_orders,
                is_awaited.clone(),
            )
            .boxed(),
        );
        Arc::new(Self {
            reader: live.store,
            update_mode: UpdateMode::Task { stage, new_orders, is_awaited, settled: live.settled },
        })
    }

    pub(crate) fn on_each_read(reader: Arc<dyn StoreReader>, maker: M) -> Arc<Self> {
        let built = Built { maker, rows: Rows::default(), revision: None, states: reader.clone() };
        Arc::new(Self { reader, update_mode: UpdateMode::OnEachRead(Mutex::new(built)) })
    }

    pub(crate) fn stage(&self) -> BuildState<M> {
        match &self.update_mode {
            UpdateMode::Task { stage, .. } if stage.has_changed().is_err() => BuildState::Ended,
            UpdateMode::Task { stage, .. } => stage.borrow().clone(),
            UpdateMode::Restricted(rows) => {
                let built = rows.read(None).ok().and_then(|snapshot| snapshot.built);
                built.map_or(BuildState::Starting, BuildState::Built)
            }
            UpdateMode::OnEachRead(built) => {
                let mut built = built.lock();
                let view = self.reader.freeze();
                if view.revision().is_none() || view.revision() != built.revision {
                    let objects = view.select(&Filter::default()).map(Vec::from_iter).unwrap_or_default();
                    let Built { maker, rows, .. } = &mut *built;
                    rows.match_objects(&objects, None, |object| make_row(maker, object.clone()));
                }
                (built.revision, built.states) = (view.revision(), view);
                BuildState::Built(built.clone())
            }
        }
    }

    pub(crate) fn revision(&self) -> Option<Revision> {
        if matches!(self.update_mode, UpdateMode::Restricted(_)) {
            return None;
        }
        if let BuildState::Built(built) = self.stage() { built.revision } else { None }
    }

    /// A channel that is notified of every later change to the rows or the states. `None` if there is no
    /// task.
    pub(crate) fn changes(&self) -> Option<watch::Receiver<BuildState<M>>> {
        match &self.update_mode {
            UpdateMode::Task { stage, .. } => Some(stage.clone()),
            UpdateMode::OnEachRead(_) => None,
            UpdateMode::Restricted(rows) => rows.shared()?.changes(),
        }
    }

    /// Completes when a review has changed the viewer's rights, counting from this call. `None` unless it is
    /// restricted.
    pub(crate) fn rights_changed(&self) -> Option<BoxFuture<'static, ()>> {
        if let UpdateMode::Restricted(rows) = &self.update_mode { Some(rows.rights_changed()) } else { None }
    }

    pub(crate) fn read(&self, asked: Option<&BTreeSet<String>>) -> Result<ReadSnapshot<M>, ReadError> {
        if let UpdateMode::Restricted(rows) = &self.update_mode {
            return rows.read(asked);
        }
        let (stage, current) = (self.stage(), self.reader.freeze());
        let collection = current.collection();
        let asked = asked.filter(|_| collection.resource().is_namespaced());
        // If the rows are up to date, use the store's current states, which have the latest causes and
        // progress.
        let states = match (&stage, &self.update_mode) {
            (BuildState::Built(built), UpdateMode::OnEachRead(_)) => &built.states,
            (BuildState::Built(built), _) if current.revision() > built.revision => &built.states,
            _ => &current,
        };
        let only_states = asked.into_iter().fold(Filter::default().limit(0), Filter::namespaces);
        let listing = states.select(&only_states)?;
        let mut gaps = listing.gaps().to_vec();
        if !gaps.is_empty() && !Arc::ptr_eq(states, &current) {
            // The task is not notified of a new cause or of a list's progress, so take those from the store
            // if it has the same gaps.
            let latest = current.select(&only_states)?;
            let place = |gap: &ReadError| (gap.kind(), gap.namespace().map(str::to_owned));
            if latest.gaps().iter().map(place).eq(gaps.iter().map(place)) {
                gaps = latest.gaps().to_vec();
            }
        }
        let mut extent =
            CoverageAndStaleness { coverage: listing.coverage().clone(), stale: listing.stale().cloned() };
        let built = match stage {
            _ if covers_nothing(&extent.coverage) => None,
            BuildState::Built(built) => Some(built),
            BuildState::Starting | BuildState::Ended => {
                let stopped =
                    ReadError::of_partition(&collection, &PartitionStatus::new(None, State::Stopped));
                gaps.push(stopped.filter(|_| matches!(stage, BuildState::Ended)).unwrap_or_else(|| {
                    let problem = "its rows are still being made; await them, or try again shortly";
                    ReadError::new(ReadErrorKind::Loading, collection.key(), problem)
                }));
                extent = CoverageAndStaleness { coverage: Coverage::new(&collection, &[]), stale: None };
                None
            }
        };
        Ok(ReadSnapshot {
            built,
            namespaces: asked.map(|_| extent.coverage.namespaces.clone()),
            gaps,
            extent,
        })
    }

    /// Hands a sorted order to the task, which keeps it up to date.
    pub(crate) fn offer(&self, order: Order<M::Value>) {
        match &self.update_mode {
            // If the channel is full, the order is dropped. It is sorted again when it is next needed.
            UpdateMode::Task { new_orders, .. } => drop(new_orders.try_send(order)),
            UpdateMode::OnEachRead(built) => built.lock().rows.adopt(order),
            UpdateMode::Restricted(rows) => rows.offer(order),
        }
    }

    pub(crate) async fn synced(&self, namespace: Option<&str>) -> Result<(), ReadError> {
        if let UpdateMode::Task { stage, is_awaited, settled, .. } = &self.update_mode {
            settled(namespace).await;
            let wanted = self.reader.revision();
            // A kind that the server does not have may never get columns, so do not wait for its rows.
            let may_never_start = covers_nothing(&self.reader.coverage());
            let has_reached = |stage: &BuildState<M>| match stage {
                BuildState::Starting => may_never_start,
                BuildState::Built(built) => built.revision >= wanted,
                BuildState::Ended => true,
            };
            if !has_reached(&stage.borrow()) {
                is_awaited.notify_one();
            }
            // If the task has ended, the read below reports that.
            drop(stage.clone().wait_for(has_reached).await);
        }
        if let UpdateMode::Restricted(rows) = &self.update_mode {
            rows.settled(namespace).await;
        }
        let asked = namespace.map(|namespace| [namespace.to_owned()].into());
        worst_partition_gap(&self.read(asked.as_ref())?.gaps).map_or(Ok(()), Err)
    }
}

impl<M: RowMaker> fmt::Debug for Engine<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.reader.collection().key(), f)
    }
}
