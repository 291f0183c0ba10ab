//! A window that is yielded again whenever it has changed.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{Stream, StreamExt, future::BoxFuture, stream::BoxStream};
use kubecache_store::{ReadError, ReadErrorKind, internal::worst_partition_gap};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::TableQuery;
use crate::{Columns, Page, engine::BuildState};

/// The polling interval for things that change without a notification: an age in a filter, a list's progress,
/// a viewer's rights, or a fake store.
const TICK: Duration = Duration::from_secs(1);
/// A query of more rows than this may take a millisecond, and runs on a blocking thread.
const MOST_ROWS_IN_PLACE: usize = 2048;

type Answer = Result<Page, ReadError>;

/// A `Stream` of the pages of one query, from [`TableQuery::follow`]. After the first page, it yields only
/// when the rows in the window, the total, the columns, the gaps or the staleness have changed, and at most
/// once per [`interval`](TableQuery::interval). It does not yield just because ages have grown, so redraw
/// those on a timer.
///
/// The stream continues after an error, because a table that is loading or forbidden may become readable. It
/// ends after reporting that the cache has stopped. `next()` is cancel safe.
#[must_use = "a stream does nothing until it is polled"]
pub struct Follow(BoxStream<'static, Answer>);

struct PageStream {
    query: Arc<TableQuery>,
    changes: Option<watch::Receiver<BuildState<Columns>>>,
    /// Set if the table is a restricted one.
    rights_changed: Option<BoxFuture<'static, ()>>,
    last: Option<Answer>,
    last_looked: Instant,
    /// Whether the table's task had already ended when the query last ran.
    is_final: bool,
}

impl Follow {
    pub(super) fn new(query: TableQuery) -> Self {
        let stream = PageStream {
            changes: query.engine.changes(),
            query: Arc::new(query),
            rights_changed: None,
            last: None,
            last_looked: Instant::now(),
            is_final: false,
        };
        let next = |mut stream: PageStream| async move { Some((stream.next_change().await?, stream)) };
        Self(futures::stream::unfold(stream, next).fuse().boxed())
    }
}

impl PageStream {
    async fn next_change(&mut self) -> Option<Answer> {
        loop {
            if let Some(last) = &self.last {
                let gap = last
                    .as_ref()
                    .map_or_else(|error| Some(error.clone()), |page| worst_partition_gap(page.gaps()));
                if self.is_final || gap.as_ref().is_some_and(|gap| gap.kind() == ReadErrorKind::Stopped) {
                    return None;
                }
                self.until_it_may_differ(gap.is_some()).await;
            }
            let answer = self.look().await?;
            let is_as_before = match (&self.last, &answer) {
                (Some(Ok(last)), Ok(page)) => last.renders_the_same_as(page),
                (Some(Err(last)), Err(error)) => last == error,
                _ => false,
            };
            // Store the answer even if it looks the same, so that the old versions of its objects are freed.
            self.last = Some(answer.clone());
            if !is_as_before {
                return Some(answer);
            }
        }
    }

    async fn until_it_may_differ(&mut self, has_gap: bool) {
        let has_age_condition = match &self.last {
            Some(Ok(page)) => self.query.conditions.iter().any(|(name, ..)| {
                let mut named =
                    page.columns().iter().filter(|column| column.name().eq_ignore_ascii_case(name));
                named.any(|column| column.column_type() == crate::ColumnType::Age)
            }),
            _ => false,
        };
        let is_ticking = has_gap || has_age_condition || self.rights_changed.is_some();
        let rows_changed = async {
            match &mut self.changes {
                // If the task has ended, the next run of the query reports that.
                Some(changes) if is_ticking => drop(timeout(TICK, changes.changed()).await),
                Some(changes) => drop(changes.changed().await),
                None => sleep(TICK).await,
            }
        };
        match &mut self.rights_changed {
            Some(rights_changed) => {
                futures::future::select(std::pin::pin!(rows_changed), rights_changed).await.factor_first().0
            }
            None => rows_changed.await,
        }
        sleep(self.query.interval.saturating_sub(self.last_looked.elapsed())).await;
    }

    /// Runs the query. `None` if the runtime is shutting down.
    async fn look(&mut self) -> Option<Answer> {
        let is_large = |stage: &BuildState<Columns>| matches!(stage, BuildState::Built(built) if built.rows.by_name.0.len() > MOST_ROWS_IN_PLACE);
        let query = self.query.clone();
        self.rights_changed = query.engine.rights_changed();
        self.is_final = self.changes.as_ref().is_some_and(|changes| changes.has_changed().is_err());
        // A restricted table without a task computes its rows during the read, which can take arbitrarily
        // long.
        let may_be_long = self
            .changes
            .as_mut()
            .map_or(self.rights_changed.is_some(), |changes| is_large(&changes.borrow_and_update()));
        let answer = match may_be_long {
            true => tokio::task::spawn_blocking(move || query.list()).await.ok()?,
            false => query.list(),
        };
        self.last_looked = Instant::now();
        Some(answer)
    }
}

impl Stream for Follow {
    type Item = Answer;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Answer>> {
        self.get_mut().0.poll_next_unpin(context)
    }
}

impl fmt::Debug for Follow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follow").finish_non_exhaustive()
    }
}
