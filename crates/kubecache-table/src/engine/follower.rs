//! The task that keeps the rows of a live store up to date.

use std::{sync::Arc, task::Poll, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use kubecache_fanout::{Notice, Subscribe, Subscription, internal::for_each_waiting};
use kubecache_store::{
    Filter, Object, Operation, Revision, State, StoreReader,
    internal::{EntryStore, EntryView},
};
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{Instant, sleep_until},
};

use super::{BuildState, Built, Order, RowMaker, Rows, make_row, rank_hints::RankHints};

/// A larger batch is applied to a copy of the rows. That costs several times as much, but does not block
/// readers.
const MOST_WRITTEN_IN_PLACE: usize = 256;
const ROWS_PER_YIELD: usize = 64;
const OBJECTS_PER_PAGE: usize = 2048;
/// The pause between updates. Waking the task costs several times as much as computing a row, so changes that
/// come close together are applied as one batch. The first change after a quiet period is applied at once,
/// and so are changes that a caller of `synced` is waiting for.
const BETWEEN_UPDATES: Duration = Duration::from_millis(150);

pub(super) async fn run<M: RowMaker>(
    store: Arc<EntryStore>,
    subscribe: Subscribe,
    makers: BoxStream<'static, M>,
    stage: watch::Sender<BuildState<M>>,
    mut offered_orders: mpsc::Receiver<Order<M::Value>>,
    is_awaited: Arc<Notify>,
) {
    let mut makers = makers.chain(futures::stream::pending());
    let follow = async {
        // Until the columns are known, this subscription serves only to notice that the cache has stopped.
        let mut until_end = subscribe.clone().skip_initial().start().count();
        let mut maker = tokio::select! {
            maker = makers.next() => maker?,
            _ = &mut until_end => return None,
        };
        drop(until_end);
        loop {
            let view = store.view();
            let subscription = subscribe.clone().since(&(view.clone() as _)).states().start();
            let mut follower = Follower {
                store: &store,
                subscription,
                maker,
                stage: &stage,
                published: None,
                hints: RankHints::default(),
            };
            follower.rebuild(view).await?;
            let mut rest_until = Instant::now();
            maker = loop {
                let is_resting = Instant::now() < rest_until;
                tokio::select! {
                    biased;
                    maker = makers.next() => break maker?,
                    Some(order) = offered_orders.recv() => follower.adopt(order),
                    () = sleep_until(rest_until), if is_resting => {}
                    () = is_awaited.notified(), if is_resting => rest_until = Instant::now(),
                    notice = follower.next_notice(), if !is_resting => {
                        rest_until = Instant::now() + BETWEEN_UPDATES;
                        follower.update(notice?).await?;
                    }
                }
            };
        }
    };
    let _: Option<()> = tokio::select! {
        biased;
        () = stage.closed() => None,
        ended = follow => ended,
    };
    // Free the rows, so that handles which outlive the cache do not keep its objects in memory.
    stage.send_replace(BuildState::Ended);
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
    stage: &'a watch::Sender<BuildState<M>>,
    /// The revision of the last batch.
    published: Option<Revision>,
    hints: RankHints,
}

impl<M: RowMaker> Follower<'_, M> {
    /// Returns the next notice. `Some(None)` means that the store has advanced without a notice, as when an
    /// add and a delete cancel out. `None` means that the subscription has ended.
    async fn next_notice(&mut self) -> Option<Option<Notice>> {
        std::future::poll_fn(|context| match self.subscription.poll_next_unpin(context) {
            Poll::Ready(notice) => Poll::Ready(notice.map(Some)),
            Poll::Pending if self.store.revision() > self.published => Poll::Ready(Some(None)),
            Poll::Pending => Poll::Pending,
        })
        .await
    }

    /// Adds changes to `batch` until it has caught up with the store. Returns the revision that it reached,
    /// and the partitions' states if they have changed. `None` if the store has stopped.
    ///
    /// Stopping earlier could show a state that the store never had, because the subscription merges later
    /// changes into earlier ones. A namespace that has become unreadable could then appear to be empty.
    async fn drain_into(&mut self, batch: &mut Batch) -> Option<(Revision, Option<Arc<dyn StoreReader>>)> {
        loop {
            for_each_waiting(&mut self.subscription, |notice| batch.push(notice)).await;
            let (reached, view) = (self.subscription.revision(), self.store.view());
            if view.summary().state == State::Stopped {
                return None;
            }
            if let Some(revision) = reached.filter(|_| view.revision() <= reached) {
                self.published = reached;
                let states = batch.touches_states.then(|| Arc::new(view.without_objects()) as _);
                return Some((revision, states));
            }
        }
    }

    /// Computes all rows from `view`. Until that is done, reads get the previous rows, if there are any.
    async fn rebuild(&mut self, view: Arc<EntryView>) -> Option<()> {
        if view.summary().state == State::Stopped {
            return None;
        }
        let (mut rows, mut next_page) = (Rows::default(), Some(Filter::default().limit(OBJECTS_PER_PAGE)));
        self.hints = RankHints::with_capacity(view.objects());
        while let Some(filter) = next_page.take() {
            let page = view.select(&filter).ok()?;
            next_page = page.next_page().map(|last| filter.after(last));
            for objects in page.chunks(ROWS_PER_YIELD) {
                rows.append(
                    objects.iter().map(|object| (object.clone(), make_row(&self.maker, object.clone()))),
                    &mut self.hints,
                );
                tokio::task::yield_now().await;
            }
        }
        self.published = view.revision();
        let states = Arc::new(view.without_objects());
        let built = Built { maker: self.maker.clone(), rows, revision: self.published, states };
        self.stage.send_replace(BuildState::Built(built));
        Some(())
    }

    async fn update(&mut self, first: Option<Notice>) -> Option<()> {
        let mut batch = Batch::default();
        if let Some(notice) = first {
            batch.push(notice);
        }
        let (revision, states) = self.drain_into(&mut batch).await?;
        let advance = |built: &mut Built<M>| {
            built.revision = Some(revision);
            built.rows.drop_unused_orders();
            if let Some(states) = states {
                built.states = states;
            }
        };
        if batch.objects.len() > MOST_WRITTEN_IN_PLACE {
            let BuildState::Built(mut built) = self.stage.borrow().clone() else { return None };
            built.rows = self.apply_batch(std::mem::take(&mut built.rows), batch).await;
            advance(&mut built);
            self.stage.send_replace(BuildState::Built(built));
            return Some(());
        }
        let mut made = Vec::with_capacity(batch.objects.len());
        for objects in batch.objects.chunks(ROWS_PER_YIELD) {
            // Yield explicitly, because computing rows does not consume tokio's cooperative budget.
            if !made.is_empty() {
                tokio::task::yield_now().await;
            }
            made.extend(objects.iter().map(|(object, is_gone)| (object, self.make(object, *is_gone))));
        }
        self.stage.send_modify(|stage| {
            if let BuildState::Built(built) = stage {
                made.into_iter().for_each(|(object, made)| self.hints.set(&mut built.rows, object, made));
                advance(built);
            }
        });
        Some(())
    }

    fn make(&self, object: &Object, is_gone: bool) -> Option<super::rows::Made<M::Value>> {
        (!is_gone).then(|| make_row(&self.maker, object.clone()))
    }

    async fn apply_batch(&mut self, mut rows: Rows<M::Value>, batch: Batch) -> Rows<M::Value> {
        for (count, (object, is_gone)) in batch.objects.into_iter().enumerate() {
            let made = self.make(&object, is_gone);
            self.hints.set(&mut rows, &object, made);
            if count % ROWS_PER_YIELD == ROWS_PER_YIELD - 1 {
                tokio::task::yield_now().await;
            }
        }
        rows
    }

    /// Starts to maintain `order`. No row changes, so no receiver is woken.
    fn adopt(&self, order: Order<M::Value>) {
        let BuildState::Built(mut built) = self.stage.borrow().clone() else { return };
        built.rows.adopt(order);
        self.stage.send_if_modified(|stage| {
            *stage = BuildState::Built(built);
            false
        });
    }
}
