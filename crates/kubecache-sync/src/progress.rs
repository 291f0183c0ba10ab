use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures::{Stream, StreamExt, stream::BoxStream};
use kubecache_diagnostics::{Phase, Progress, Totals};
use parking_lot::Mutex;

use crate::{FirstPaint, Orchestrator};

/// How far start-up has come. It serializes for a front end, with fields in camel case.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SyncProgress {
    /// The current phase of start-up.
    pub phase: Phase,
    /// How many entries are synced, and how many there are.
    #[serde(flatten)]
    pub totals: Totals,
    /// Whether the minimal set has settled.
    pub minimal_set_ready: bool,
    /// The number of objects received so far, and the expected total once that is known for every kind.
    pub objects: Progress,
    /// Set from first paint on, so that a slow reader cannot miss it.
    pub first_paint: Option<FirstPaint>,
}

/// A `Stream` that yields the current progress, and again after each change. A slow reader skips to the
/// latest. It ends once every entry has settled, or at shutdown.
pub struct ProgressStream(Mutex<BoxStream<'static, SyncProgress>>);

impl Orchestrator {
    /// Returns a stream of start-up progress, for a progress bar or a loading screen.
    pub fn progress(&self) -> ProgressStream {
        let start = (self.clone(), self.notifier().progress.subscribe(), None);
        let reports = futures::stream::unfold(start, |(this, mut changes, last)| async move {
            if last.is_none() {
                this.refresh_census();
            }
            loop {
                let seen = this.milestones();
                let is_over = seen.is_stopped || (seen.is_painted && seen.census.unsettled == 0);
                let progress = SyncProgress {
                    phase: seen.census.phase(seen.is_started, seen.is_painted),
                    totals: seen.census.totals,
                    minimal_set_ready: seen.census.has_minimal_set_settled(),
                    objects: seen.census.objects.total(),
                    first_paint: this.paint().filter(|_| seen.is_painted),
                };
                if !seen.is_stopped && last.as_ref() != Some(&progress) {
                    return Some((progress.clone(), (this, changes, Some(progress))));
                }
                if is_over {
                    return None;
                }
                changes.changed().await.ok()?;
            }
        });
        ProgressStream(Mutex::new(reports.fuse().boxed()))
    }
}

impl Stream for ProgressStream {
    type Item = SyncProgress;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<SyncProgress>> {
        self.0.get_mut().poll_next_unpin(context)
    }
}

impl fmt::Debug for ProgressStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProgressStream").finish_non_exhaustive()
    }
}
