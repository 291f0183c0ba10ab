//! One discovery for all of a cache.
//!
//! A single task makes every request, so that a caller who gives up, or is never polled again, holds up nobody.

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
/// For this long a kind is looked up in the last answer, unless the watches of CRDs keep that current.
const ANSWER_LIFETIME: Duration = Duration::from_secs(5);

/// What one run of discovery has found.
#[derive(Clone, Debug)]
pub struct Answer {
    /// Runs count from 1.
    pub run: u64,
    /// The server's kinds, or why it did not tell.
    pub result: Result<Arc<Discovery>, Cause>,
}

/// Runs discovery when it is asked to, once for all who ask at about the same time. Clones share it.
#[derive(Clone, Debug)]
pub struct SharedDiscovery(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    source: Arc<dyn Source>,
    options: ListOptions,
    tasks: Tasks,
    runs: watch::Sender<Runs>,
    /// Started by the first question.
    runner: Mutex<Option<Task>>,
    /// Alive while anybody holds what [`SharedDiscovery::keep_current`] gave.
    follower: Mutex<Weak<Task>>,
}

#[derive(Debug, Default)]
struct Runs {
    begun: u64,
    wanted: u64,
    latest: Option<Answer>,
    last_success: Option<(Arc<Discovery>, Instant)>,
    /// Whether `last_success` comes from a state file, and every run is to give that.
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

    /// What the last run that succeeded has found. This sends nothing.
    pub fn known(&self) -> Option<Arc<Discovery>> {
        self.0.runs.borrow().last_success.as_ref().map(|(discovery, _)| discovery.clone())
    }

    /// The same, if it is recent enough to choose a kind's version by.
    pub(crate) fn current(&self) -> Option<Arc<Discovery>> {
        let is_followed = self.0.follower.lock().strong_count() > 0;
        let lifetime =
            if is_followed { definitions::ROUTINE_REFRESH + ANSWER_LIFETIME } else { ANSWER_LIFETIME };
        let (discovery, at) = self.0.runs.borrow().last_success.clone()?;
        (at.elapsed() < lifetime).then_some(discovery)
    }

    /// The number of the last run that has ended, or 0.
    pub(crate) fn latest_run(&self) -> u64 {
        self.0.runs.borrow().latest.as_ref().map_or(0, |answer| answer.run)
    }

    /// The answer of a run that begins after this call.
    pub async fn refreshed(&self) -> Answer {
        self.after(self.ask() - 1).await
    }

    /// The latest answer if it is recent and `good_enough`, or else that of a run that begins after this call.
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

    /// The first answer that is later than this run. It does not ask for one.
    pub async fn after(&self, run: u64) -> Answer {
        let later = |runs: &Runs| runs.latest.clone().filter(|answer| answer.run > run);
        let mut runs = self.0.runs.subscribe();
        // `self` holds the sender.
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

    /// Ends its requests. Every question gets an error from now on.
    pub fn stop(&self) {
        let mut runner = self.0.runner.lock();
        self.0.runs.send_modify(|runs| runs.is_stopped = true);
        *runner = None;
    }

    /// Whether [`stop`](Self::stop) was called.
    pub fn is_stopped(&self) -> bool {
        self.0.runs.borrow().is_stopped
    }

    /// Asks for one more run than has begun, and gives its number.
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
            // A source is the user's code.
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
