//! The task that keeps the rows of a live store.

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

/// A larger batch is written to a copy, which costs several times as much but holds up no reader.
const MOST_WRITTEN_IN_PLACE: usize = 256;
const ROWS_PER_YIELD: usize = 64;
const OBJECTS_PER_PAGE: usize = 2048;
/// Waking up for a change costs several times as much as making its row, so changes that come close together are taken
/// together. The first after a quiet spell is taken at once, and so is what a caller of `synced` waits for.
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
        // Until there are columns, this only hears whether the cache ends.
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
                    news = follower.next_news(), if !is_resting => {
                        rest_until = Instant::now() + BETWEEN_UPDATES;
                        follower.update(news?).await?;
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
    // Handles that outlive the cache must not keep its objects.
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
    /// The next notice, or `Some(None)` if the store has moved on without one, as when an add and a delete cancel.
    /// `None` if the subscription has ended.
    async fn next_news(&mut self) -> Option<Option<Notice>> {
        std::future::poll_fn(|context| match self.subscription.poll_next_unpin(context) {
            Poll::Ready(notice) => Poll::Ready(notice.map(Some)),
            Poll::Pending if self.store.revision() > self.published => Poll::Ready(Some(None)),
            Poll::Pending => Poll::Pending,
        })
        .await
    }

    /// Adds changes to `batch` until it leads to the store as it is now. Gives the revision there and, if they have
    /// changed, the states. `None` if the store has stopped.
    ///
    /// Stopping earlier would show a moment that the store never had, since the subscription merges later changes into
    /// earlier ones. A namespace that has lost its rows could then pass for an empty one.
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

    /// Until it is done, reads get the rows from before, if there are any.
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
            // Making rows does not count against tokio's budget.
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

    /// No row changes by this, so nobody is woken.
    fn adopt(&self, order: Order<M::Value>) {
        let BuildState::Built(mut built) = self.stage.borrow().clone() else { return };
        built.rows.adopt(order);
        self.stage.send_if_modified(|stage| {
            *stage = BuildState::Built(built);
            false
        });
    }
}
