//! Keeps one row for each object of a store. Tables and derived rows are both made of this.
//!
//! ```text
//!   store ── subscription ──▶ task: make rows ──▶ Built ◀── a read copies its pointers
//!                                                 ├ rows     by namespace and name
//!                                                 ├ failed   the objects that have no row
//!                                                 ├ orders   the same rows, for each sort that is in use
//!                                                 └ states   the store's partitions at that revision
//! ```
//!
//! Only the task writes. A store that is not live has no task, and its rows are brought up to date by each read.

mod follower;
mod order;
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
pub(crate) use rows::{RowList, Rows};
use tokio::sync::{mpsc, watch};

use crate::DerivedRow;

pub(crate) trait RowMaker: Clone + Send + Sync + 'static {
    type Value: Send + Sync + 'static;

    /// This may run the user's code, so no lock that a writer or a live read needs may be held.
    fn make(&self, object: &Object) -> Result<Self::Value, CallbackError>;
}

pub(crate) fn make_row<M: RowMaker>(maker: &M, object: Object) -> Result<DerivedRow<M::Value>, ReadError> {
    match object.collection().guard("row", || maker.make(&object)) {
        Some(Ok(value)) => Ok(DerivedRow::new(object, value)),
        failed => Err(row_failed(&object, failed.and_then(Result::err))),
    }
}

/// One entry of a running cache.
pub struct LiveStore {
    /// Its objects.
    pub store: Arc<EntryStore>,
    /// Its changes.
    pub subscribe: Subscribe,
    /// Starts it ahead of its tier, and waits until it can be read or has failed.
    pub settled: Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>,
    /// Runs a task among the cache's.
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
    /// Says what could be read at that revision. If the store is live, this holds no objects.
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
pub(crate) enum Stage<M: RowMaker> {
    Starting,
    Built(Built<M>),
    Ended,
}

pub(crate) struct Engine<M: RowMaker> {
    pub(crate) reader: Arc<dyn StoreReader>,
    upkeep: Upkeep<M>,
}

enum Upkeep<M: RowMaker> {
    /// The task ends when nobody can receive the stage any more.
    Task {
        stage: watch::Receiver<Stage<M>>,
        new_orders: mpsc::Sender<Order<M::Value>>,
        settled: Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>,
    },
    OnEachRead(Mutex<Built<M>>),
}

/// What a read finds.
pub(crate) struct Reading<M: RowMaker> {
    /// `None` if nothing that was asked about can be read.
    pub(crate) built: Option<Built<M>>,
    /// The namespaces to look in, unless that is all.
    pub(crate) namespaces: Option<BTreeSet<String>>,
    pub(crate) gaps: Vec<ReadError>,
    pub(crate) extent: Extent,
}

/// What an answer speaks for, and how far it can be trusted.
#[derive(Clone, Debug)]
pub(crate) struct Extent {
    pub(crate) coverage: Coverage,
    pub(crate) stale: Option<Health>,
}

fn covers_nothing(coverage: &Coverage) -> bool {
    !coverage.cluster_wide && coverage.namespaces.is_empty()
}

impl<M: RowMaker> Engine<M> {
    pub(crate) fn following(live: LiveStore, makers: BoxStream<'static, M>) -> Arc<Self> {
        let (publisher, stage) = watch::channel(Stage::Starting);
        let (new_orders, offered_orders) = mpsc::channel(order::MOST_ORDERS);
        (live.spawn)(
            follower::run(live.store.clone(), live.subscribe, makers, publisher, offered_orders).boxed(),
        );
        Arc::new(Self {
            reader: live.store,
            upkeep: Upkeep::Task { stage, new_orders, settled: live.settled },
        })
    }

    pub(crate) fn on_each_read(reader: Arc<dyn StoreReader>, maker: M) -> Arc<Self> {
        let built = Built { maker, rows: Rows::default(), revision: None, states: reader.clone() };
        Arc::new(Self { reader, upkeep: Upkeep::OnEachRead(Mutex::new(built)) })
    }

    pub(crate) fn stage(&self) -> Stage<M> {
        match &self.upkeep {
            Upkeep::Task { stage, .. } if stage.has_changed().is_err() => Stage::Ended,
            Upkeep::Task { stage, .. } => stage.borrow().clone(),
            Upkeep::OnEachRead(built) => {
                let mut built = built.lock();
                let view = self.reader.freeze();
                if view.revision().is_none() || view.revision() != built.revision {
                    let objects = view.select(&Filter::default()).map(Vec::from_iter).unwrap_or_default();
                    let Built { maker, rows, .. } = &mut *built;
                    rows.match_objects(&objects, |object| make_row(maker, object.clone()));
                }
                (built.revision, built.states) = (view.revision(), view);
                Stage::Built(built.clone())
            }
        }
    }

    pub(crate) fn revision(&self) -> Option<Revision> {
        if let Stage::Built(built) = self.stage() { built.revision } else { None }
    }

    /// Tells of every later change to the rows or the states. `None` if there is no task to tell of any.
    pub(crate) fn changes(&self) -> Option<watch::Receiver<Stage<M>>> {
        if let Upkeep::Task { stage, .. } = &self.upkeep { Some(stage.clone()) } else { None }
    }

    pub(crate) fn read(&self, asked: Option<&BTreeSet<String>>) -> Result<Reading<M>, ReadError> {
        let (stage, current) = (self.stage(), self.reader.freeze());
        let collection = current.collection();
        let asked = asked.filter(|_| collection.resource().is_namespaced());
        // While nothing has changed, the store's own states fit the rows too, and have the latest causes and progress.
        let states = match (&stage, &self.upkeep) {
            (Stage::Built(built), Upkeep::OnEachRead(_)) => &built.states,
            (Stage::Built(built), _) if current.revision() > built.revision => &built.states,
            _ => &current,
        };
        let listing =
            states.select(&asked.into_iter().fold(Filter::default().limit(0), Filter::namespaces))?;
        let mut gaps = listing.gaps().to_vec();
        let mut extent = Extent { coverage: listing.coverage().clone(), stale: listing.stale().cloned() };
        let built = match stage {
            _ if covers_nothing(&extent.coverage) => None,
            Stage::Built(built) => Some(built),
            Stage::Starting | Stage::Ended => {
                let stopped =
                    ReadError::of_partition(&collection, &PartitionStatus::new(None, State::Stopped));
                gaps.push(stopped.filter(|_| matches!(stage, Stage::Ended)).unwrap_or_else(|| {
                    let problem = "its rows are still being made; await them, or try again shortly";
                    ReadError::new(ReadErrorKind::Loading, collection.key(), problem)
                }));
                extent = Extent { coverage: Coverage::new(&collection, &[]), stale: None };
                None
            }
        };
        Ok(Reading { built, namespaces: asked.map(|_| extent.coverage.namespaces.clone()), gaps, extent })
    }

    /// Has an order that a read has made kept up to date from now on.
    pub(crate) fn offer(&self, order: Order<M::Value>) {
        match &self.upkeep {
            // If many wait, this one is dropped, and made again when it is next needed.
            Upkeep::Task { new_orders, .. } => drop(new_orders.try_send(order)),
            Upkeep::OnEachRead(built) => built.lock().rows.adopt(order),
        }
    }

    pub(crate) async fn synced(&self) -> Result<(), ReadError> {
        if let Upkeep::Task { stage, settled, .. } = &self.upkeep {
            settled().await;
            let wanted = self.reader.revision();
            if !covers_nothing(&self.reader.coverage()) {
                let has_reached =
                    |stage: &Stage<M>| matches!(stage, Stage::Built(built) if built.revision >= wanted);
                // If the task has ended, the read below says so.
                drop(stage.clone().wait_for(has_reached).await);
            }
        }
        worst_partition_gap(&self.read(None)?.gaps).map_or(Ok(()), Err)
    }
}

impl<M: RowMaker> fmt::Debug for Engine<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.reader.collection().key(), f)
    }
}
