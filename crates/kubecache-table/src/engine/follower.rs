//! The task that keeps the rows of a live store.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use kubecache_fanout::{Notice, Subscribe, Subscription, internal::for_each_waiting};
use kubecache_store::{DeleteReason, Object, Operation, Revision, StoreReader, internal::EntryStore};
use tokio::sync::{mpsc, watch};

use super::{Built, Order, RowMaker, Rows, Stage, make_row};

/// So many rows are written in one turn. A larger batch is written to a copy, and lands at once.
const ROWS_A_TURN: usize = 32;

pub(super) async fn run<M: RowMaker>(
    store: Arc<EntryStore>,
    subscribe: Subscribe,
    makers: BoxStream<'static, M>,
    stage: watch::Sender<Stage<M>>,
    mut offered_orders: mpsc::Receiver<Order<M::Value>>,
) {
    let mut makers = makers.chain(futures::stream::pending());
    let follow = async {
        // Until there are columns, this only hears whether the cache ends.
        let mut until_end = subscribe.clone().skip_initial().start().count();
        let mut maker = tokio::select! {
            maker = makers.next() => maker?,
            _ = &mut until_end => return None,
        };
        drop(until_end);
        loop {
            let subscription = subscribe.clone().replay().states().start();
            let mut follower = Follower { store: &store, subscription, maker, stage: &stage };
            follower.rebuild().await?;
            maker = loop {
                tokio::select! {
                    biased;
                    maker = makers.next() => break maker?,
                    Some(order) = offered_orders.recv() => follower.adopt(order),
                    notice = follower.subscription.next() => follower.update(notice?).await?,
                }
            };
        }
    };
    let _: Option<()> = tokio::select! {
        biased;
        () = stage.closed() => None,
        ended = follow => ended,
    };
    // Handles that outlive the cache must not keep its objects.
    stage.send_replace(Stage::Ended);
}

/// Changes that lead from one consistent state of the store to a later one.
#[derive(Default)]
struct Batch {
    /// Each object, and whether it is gone.
    objects: Vec<(Object, bool)>,
    /// Whether what can be read may have changed.
    touches_states: bool,
}

impl Batch {
    fn push(&mut self, notice: Notice) {
        match notice {
            Notice::Change(change) => {
                self.touches_states |= change.reason() == Some(DeleteReason::Unwatched);
                self.objects.push((change.object().clone(), change.operation() == Operation::Delete));
            }
            _ => self.touches_states = true,
        }
    }
}

struct Follower<'a, M: RowMaker> {
    store: &'a EntryStore,
    subscription: Subscription,
    maker: M,
    stage: &'a watch::Sender<Stage<M>>,
}

impl<M: RowMaker> Follower<'_, M> {
    /// Adds all that waits to `batch`. Gives the revision that it then leads to and, if they have changed, the states there.
    /// `None` if the subscription has ended.
    ///
    /// Rows must never be shown with the states of another moment: without its rows, a forbidden namespace would pass for
    /// an empty one. States that are taken before a drain hold after it too, if it reaches them and brings no new one.
    async fn complete(&mut self, batch: &mut Batch) -> Option<(Revision, Option<Arc<dyn StoreReader>>)> {
        let mut states: Option<Arc<dyn StoreReader>> = None;
        loop {
            if std::mem::take(&mut batch.touches_states) {
                states = Some(Arc::new(self.store.view().without_objects()));
            }
            for_each_waiting(&mut self.subscription, |notice| batch.push(notice)).await;
            match self.subscription.revision() {
                _ if batch.touches_states => {}
                Some(reached) if states.as_ref().and_then(|states| states.revision()) <= Some(reached) => {
                    return Some((reached, states));
                }
                _ if self.store.summary().state == kubecache_store::State::Stopped => return None,
                _ => {}
            }
            tokio::task::yield_now().await;
        }
    }

    /// Until it is done, reads get the rows from before, if there are any.
    async fn rebuild(&mut self) -> Option<()> {
        let mut batch = Batch { touches_states: true, ..Batch::default() };
        let (revision, states) = self.complete(&mut batch).await?;
        let rows = self.written(Rows::default(), batch).await;
        let built = Built { maker: self.maker.clone(), rows, revision: Some(revision), states: states? };
        self.stage.send_replace(Stage::Built(built));
        Some(())
    }

    async fn update(&mut self, first: Notice) -> Option<()> {
        let mut batch = Batch::default();
        batch.push(first);
        let (revision, states) = self.complete(&mut batch).await?;
        let advance = |built: &mut Built<M>| {
            built.revision = Some(revision);
            built.rows.drop_unused_orders();
            if let Some(states) = states {
                built.states = states;
            }
        };
        if batch.objects.len() > ROWS_A_TURN {
            let Stage::Built(mut built) = self.stage.borrow().clone() else { return None };
            built.rows = self.written(std::mem::take(&mut built.rows), batch).await;
            advance(&mut built);
            self.stage.send_replace(Stage::Built(built));
            return Some(());
        }
        let made: Vec<_> =
            batch.objects.iter().map(|(object, is_gone)| (object, self.make(object, *is_gone))).collect();
        self.stage.send_modify(|stage| {
            if let Stage::Built(built) = stage {
                made.into_iter().for_each(|(object, made)| built.rows.set(object, made));
                advance(built);
            }
        });
        // A row costs far more than the subscription's share of this task's turn allows for.
        if batch.objects.len() > 1 {
            tokio::task::yield_now().await;
        }
        Some(())
    }

    fn make(&self, object: &Object, is_gone: bool) -> Option<super::rows::Made<M::Value>> {
        (!is_gone).then(|| make_row(&self.maker, object.clone()))
    }

    async fn written(&self, mut rows: Rows<M::Value>, batch: Batch) -> Rows<M::Value> {
        for (count, (object, is_gone)) in batch.objects.into_iter().enumerate() {
            rows.set(&object, self.make(&object, is_gone));
            if count % ROWS_A_TURN == ROWS_A_TURN - 1 {
                tokio::task::yield_now().await;
            }
        }
        rows
    }

    /// No row changes by this, so nobody is woken.
    fn adopt(&self, order: Order<M::Value>) {
        let Stage::Built(mut built) = self.stage.borrow().clone() else { return };
        built.rows.adopt(order);
        self.stage.send_if_modified(|stage| {
            *stage = Stage::Built(built);
            false
        });
    }
}
