//! API discovery, shared by all entries of a cache.
//!
//! A single task sends every request, so a caller that is cancelled or never polled again blocks nobody else.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::FutureExt;
use kubecache_diagnostics::{Cause, CauseKind, Verb};
use kubecache_lister::{Discovery, ListOptions, Source, internal::DiscoveryClient};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{Settings, Task, Tasks, definitions};

/// However many callers ask, runs are at least this far apart.
const PAUSE_BETWEEN_RUNS: Duration = Duration::from_millis(500);
/// How long the last answer is used for lookups, when no watch of CRDs is keeping it current.
const ANSWER_LIFETIME: Duration = Duration::from_secs(5);

/// What one run of discovery has found.
#[derive(Clone, Debug)]
pub struct Answer {
    /// The number of the run, counting from 1.
    pub run: u64,
    /// The server's kinds, or why discovery failed.
    pub result: Result<Arc<Discovery>, Cause>,
}

/// Runs discovery on demand. Callers that ask at about the same time share one run. Clones share the same
/// state.
#[derive(Clone, Debug)]
pub struct SharedDiscovery(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    source: Arc<dyn Source>,
    options: ListOptions,
    tasks: Tasks,
    runs: watch::Sender<Runs>,
    /// The task that runs discovery. It is spawned when the first run is wanted.
    runner: Mutex<Option<Task>>,
    /// The task that watches CRDs. It lives while anybody holds the result of
    /// [`SharedDiscovery::keep_current`].
    follower: Mutex<Weak<Task>>,
}

#[derive(Debug, Default)]
struct Runs {
    begun: u64,
    wanted: u64,
    latest: Option<Answer>,
    last_success: Option<(Arc<Discovery>, Instant)>,
    /// Whether `last_success` comes from a state file. If so, every run returns it without a request.
    is_offline: bool,
    is_stopped: bool,
}

impl SharedDiscovery {
    pub(super) fn new(settings: &Settings) -> Self {
        let (runner, follower) = Default::default();
        let last_success = settings.offline_kinds.clone().zip(Some(Instant::now()));
        let runs =
            watch::Sender::new(Runs { is_offline: last_success.is_some(), last_success, ..Runs::default() });
        let (source, options, tasks) =
            (settings.source.clone(), settings.list_options.clone(), settings.tasks.clone());
        Self(Arc::new(Shared { source, options, tasks, runs, runner, follower }))
    }

    /// The result of the last successful run. This sends no request.
    pub fn known(&self) -> Option<Arc<Discovery>> {
        self.0.runs.borrow().last_success.as_ref().map(|(discovery, _)| discovery.clone())
    }

    /// Like [`known`](Self::known), but only if the result is recent enough for choosing a kind's version.
    pub(crate) fn current(&self) -> Option<Arc<Discovery>> {
        let is_followed = self.0.follower.lock().strong_count() > 0;
        let lifetime =
            if is_followed { definitions::ROUTINE_REFRESH + ANSWER_LIFETIME } else { ANSWER_LIFETIME };
        let (discovery, at) = self.0.runs.borrow().last_success.clone()?;
        (at.elapsed() < lifetime).then_some(discovery)
    }

    /// The number of the last finished run, or 0 if there is none.
    pub(crate) fn latest_run(&self) -> u64 {
        self.0.runs.borrow().latest.as_ref().map_or(0, |answer| answer.run)
    }

    /// Returns the answer of a run that begins after this call.
    pub async fn refreshed(&self) -> Answer {
        self.after(self.ask() - 1).await
    }

    /// Returns the latest answer if it is recent and `good_enough`, and otherwise that of a run that begins
    /// after this call.
    pub async fn refreshed_unless(&self, good_enough: impl Fn(&Discovery) -> bool) -> Answer {
        let begun = self.0.runs.borrow().begun;
        if begun > 0 {
            let answer = self.after(0).await;
            if answer.run > begun
                || (self.current().is_some() && answer.result.as_deref().is_ok_and(good_enough))
            {
                return answer;
            }
        }
        self.want(begun + 1);
        self.after(begun).await
    }

    /// Waits for the answer of a run with a higher number than `run`. This does not request a run.
    pub async fn after(&self, run: u64) -> Answer {
        let later = |runs: &Runs| runs.latest.clone().filter(|answer| answer.run > run);
        let mut runs = self.0.runs.subscribe();
        // The wait cannot fail, because `self` holds the sender.
        let seen = runs.wait_for(|runs| runs.is_stopped || later(runs).is_some()).await;
        seen.ok().filter(|runs| !runs.is_stopped).and_then(|runs| later(&runs)).unwrap_or_else(|| {
            let cause = Cause::new(CauseKind::Interrupted, "the cache was shut down; build another");
            Answer { run, result: Err(cause.with_verb(Verb::Discover)) }
        })
    }

    /// For as long as the result is held, discovery runs again whenever a CRD or an APIService changes.
    pub fn keep_current(&self) -> Arc<Task> {
        let mut follower = self.0.follower.lock();
        follower.upgrade().unwrap_or_else(|| {
            let (this, source, options) = (self.clone(), self.0.source.clone(), self.0.options.clone());
            let follow = definitions::follow(source, options, move || _ = this.ask());
            let task = Arc::new(self.0.tasks.spawn(follow));
            *follower = Arc::downgrade(&task);
            task
        })
    }

    /// Cancels any running discovery. From now on, every answer is an error.
    pub fn stop(&self) {
        let mut runner = self.0.runner.lock();
        self.0.runs.send_modify(|runs| runs.is_stopped = true);
        *runner = None;
    }

    /// Whether [`stop`](Self::stop) was called.
    pub fn is_stopped(&self) -> bool {
        self.0.runs.borrow().is_stopped
    }

    /// Requests a run after the latest one that has begun, and returns its number.
    fn ask(&self) -> u64 {
        let run = self.0.runs.borrow().begun + 1;
        self.want(run);
        run
    }

    fn want(&self, run: u64) {
        let mut runner = self.0.runner.lock();
        self.0.runs.send_modify(|runs| runs.wanted = runs.wanted.max(run));
        if runner.is_none() && !self.is_stopped() {
            let Shared { source, options, runs, .. } = &*self.0;
            *runner = Some(self.0.tasks.spawn(run_when_wanted(
                source.clone(),
                options.stall_timeout,
                runs.clone(),
            )));
        }
    }
}

async fn run_when_wanted(source: Arc<dyn Source>, stall_timeout: Duration, runs: watch::Sender<Runs>) {
    let (mut client, mut changes) = (DiscoveryClient::default(), runs.subscribe());
    while changes.wait_for(|runs| runs.wanted > runs.begun).await.is_ok() {
        runs.send_modify(|runs| runs.begun += 1);
        let saved =
            Some(runs.borrow()).filter(|runs| runs.is_offline).and_then(|runs| runs.last_success.clone());
        let result = match saved {
            Some((kinds, _)) => Ok(kinds),
            // A `Source` can be user code, so it may panic.
            None => match AssertUnwindSafe(client.run(&*source, stall_timeout)).catch_unwind().await {
                Ok(result) => result.map(Arc::new),
                Err(_) => {
                    Err(Cause::new(CauseKind::Interrupted, "the source panicked").with_verb(Verb::Discover))
                }
            },
        };
        runs.send_modify(|runs| {
            runs.last_success = result.clone().ok().zip(Some(Instant::now())).or(runs.last_success.take());
            runs.latest = Some(Answer { run: runs.begun, result });
        });
        tokio::time::sleep(PAUSE_BETWEEN_RUNS).await;
    }
}
