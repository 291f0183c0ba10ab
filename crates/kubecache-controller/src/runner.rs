//! The controller's main loop, which feeds the work queue and starts a job for each key that is due.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{StreamExt, future::join_all};
use kubecache_fanout::{Notice, Observer};
use kubecache_store::{
    DeleteReason, Object, ObjectKey, PartitionStatus, ReadError, State, internal::follows_state_file,
};
use tokio::{
    sync::mpsc::{UnboundedReceiver, unbounded_channel},
    task::JoinSet,
    time::{Instant, sleep_until, timeout_at},
};
use tokio_util::sync::CancellationToken;

use crate::{
    ControllerError, ControllerErrorKind, LeaderElection, Leadership, ReconcileFailure, ReconcileFailureKind,
    builder::ControllerSpec,
    gate::{Gate, state_change_times},
    internal::Input,
    job::{Handlers, Job, Outcome},
    metrics::Metrics,
    queue::{Next, Priority, WorkQueue},
    triggers::{self, Event, Triggers},
};

pub(crate) async fn run(
    mut spec: ControllerSpec,
    handlers: Handlers,
    election: Option<LeaderElection>,
) -> Result<(), ControllerError> {
    triggers::refuse_partial_stores(&spec)?;
    triggers::check_indexes(&spec)?;
    let related = spec.related.iter().map(|related| related.input.clone());
    let inputs: Arc<[_]> = [spec.primary.clone()].into_iter().chain(related).collect();
    // Waiting for an entry starts it ahead of its tier, which a standby needs too. The results are ignored,
    // because the gate checks the stores' states.
    let _starting: JoinSet<_> = inputs
        .iter()
        .cloned()
        .map(|input| async move { tokio::join!(input.replace_state_file(), input.synced()) })
        .collect();
    let Some(election) = election else { return reconcile(spec, handlers, inputs, None).await.map(drop) };
    if let Some(write_timeout) = spec.primary.write_timeout() {
        election.warn_if_writes_can_outlast_it(write_timeout);
    }

    let leadership = tokio::select! {
        biased;
        () = &mut spec.shutdown => return Ok(()),
        leadership = election.acquire() => leadership?,
    };
    let lead = async {
        let ended = reconcile(spec, handlers, inputs.clone(), Some(&leadership)).await;
        // The next leader's barrier must come after this leader's last write, so wait for any write whose
        // outcome is unknown before releasing the lease. If that would outlast the shutdown, let the lease
        // expire instead, which delays the next leader for as long as is possible.
        let over_at = inputs.iter().filter_map(|input| input.writes_are_over_at(None)).max();
        let deadline = ended.clone().unwrap_or_else(|_| Instant::now());
        let may_release = over_at.is_none_or(|moment| moment <= deadline);
        if let Some(moment) = over_at {
            sleep_until(moment.min(deadline)).await;
        }
        (ended, may_release)
    };
    let (ended, may_release) = tokio::select! {
        biased;
        lost = leadership.lost() => return Err(lost),
        ended = lead => ended,
    };
    if may_release {
        leadership.release().await;
    }
    ended.map(drop)
}

struct Runner<'a> {
    spec: ControllerSpec,
    handlers: Arc<Handlers>,
    inputs: Arc<[Arc<dyn Input>]>,
    leadership: Option<&'a Leadership>,
    queue: WorkQueue,
    gate: Gate,
    /// The last states of deleted objects that are yet to be handled.
    deleted: HashMap<ObjectKey, Vec<Object>>,
    jobs: JoinSet<(Job, Outcome, Duration)>,
    shutdown: CancellationToken,
    /// The last logged state of each input.
    logged_states: Vec<State>,
    metrics: Metrics,
}

/// Runs the loop until shutdown. Returns the deadline by which the shutdown must be complete.
async fn reconcile(
    mut spec: ControllerSpec,
    handlers: Handlers,
    inputs: Arc<[Arc<dyn Input>]>,
    leadership: Option<&Leadership>,
) -> Result<Instant, ControllerError> {
    // Replace the state file's objects in all stores first. A reconciler may read stores that it has not
    // declared, which the gate does not check.
    tokio::select! {
        biased;
        _ = join_all(inputs.iter().map(|input| input.replace_state_file())) => {}
        () = &mut spec.shutdown => return Ok(Instant::now()),
    }
    let (_observer, mut deletions) = observe_deletions(&*spec.primary, handlers.on_delete.is_some());
    let (mut triggers, mut events) = Triggers::start(&mut spec);
    let mut runner = Runner {
        queue: WorkQueue::new(spec.backoff),
        gate: Gate::new(inputs.clone(), leadership.is_some()),
        metrics: Metrics::new(&spec.name, spec.concurrency),
        handlers: Arc::new(handlers),
        deleted: HashMap::new(),
        jobs: JoinSet::new(),
        shutdown: CancellationToken::new(),
        logged_states: vec![State::Loading; inputs.len()],
        spec,
        inputs,
        leadership,
    };
    loop {
        runner.start_jobs();
        let next_timer = runner.queue.next_timer().filter(|_| runner.has_room());
        tokio::select! {
            biased;
            () = &mut runner.spec.shutdown => break,
            Some(last) = deletions.recv() => {
                runner.queue.add(last.key(), Priority::Change, Instant::now());
                runner.deleted.entry(last.key()).or_default().push(last);
            }
            () = runner.gate.barrier_ended() => runner.unpark(),
            // Events are polled before finished jobs, so that a change is already queued when the next key is
            // chosen.
            Some(event) = events.next() => if let Err(error) = runner.handle_event(event, &mut triggers) {
                // Wait for the jobs to be cancelled. Only then are their interrupted writes recorded.
                runner.jobs.shutdown().await;
                return Err(error);
            },
            Some(Ok(ended)) = runner.jobs.join_next() => runner.finish(ended),
            () = sleep_until(next_timer.unwrap_or_else(Instant::now)), if next_timer.is_some() => {}
        }
        // A constant stream of events must not starve finished jobs or other tasks.
        while let Some(Ok(ended)) = runner.jobs.try_join_next() {
            runner.finish(ended);
        }
        tokio::task::consume_budget().await;
    }
    runner.shutdown.cancel();
    let deadline = Instant::now() + runner.spec.shutdown_timeout;
    while let Ok(Some(Ok(ended))) = timeout_at(deadline, runner.jobs.join_next()).await {
        runner.finish(ended);
    }
    if !runner.jobs.is_empty() {
        tracing::warn!(
            controller = runner.spec.name,
            count = runner.jobs.len(),
            "cancelling reconciles that outlast the shutdown"
        );
        runner.jobs.shutdown().await;
    }
    Ok(deadline)
}

/// Collects deletions through an observer, which sees all of them. A subscription would lose some if it
/// overflowed.
fn observe_deletions(primary: &dyn Input, is_wanted: bool) -> (Option<Observer>, UnboundedReceiver<Object>) {
    let (sender, deletions) = unbounded_channel();
    let observer = is_wanted.then(|| {
        primary.subscribe().observe(move |change| {
            // An object that is known only from a state file may belong to another cluster.
            if change.reason().is_some_and(|reason| reason != DeleteReason::Unwatched)
                && !follows_state_file(change)
            {
                // Sending fails only if the controller is ending.
                let _ = sender.send(change.object().clone());
            }
        })
    });
    (observer, deletions)
}

impl Runner<'_> {
    fn handle_event(&mut self, event: Event, triggers: &mut Triggers) -> Result<(), ControllerError> {
        match event {
            Event::Notice(origin, notice) => {
                let ((keys, priority), now) = (triggers.woken_by(origin, &notice), Instant::now());
                keys.into_iter().for_each(|key| self.queue.add(key, priority, now));
                if matches!(notice, Notice::State(_) | Notice::Missed(_)) {
                    self.log_state(origin.map_or(0, |position| position + 1));
                    self.unpark();
                }
            }
            Event::Relisted(position, namespace) => {
                let (keys, now) = (triggers.all_related(position, namespace.as_deref()), Instant::now());
                keys.into_iter().for_each(|key| self.queue.add(key, Priority::Routine, now));
            }
            Event::Outside(key) => self.queue.add(triggers.normalized(key), Priority::Change, Instant::now()),
            Event::Ended(entry) => {
                let problem = format!(
                    "the controller cannot follow {entry}; give it the live stores of a running cache"
                );
                return Err(ControllerError::new(ControllerErrorKind::Stopped, problem));
            }
        }
        Ok(())
    }

    /// Warns when a store is forbidden or not served. The cache treats that as normal, but for a controller
    /// it explains why nothing is reconciled.
    fn log_state(&mut self, position: usize) {
        let (input, controller) = (&self.inputs[position], &self.spec.name);
        let state = input.reader().summary().state;
        let is_news = std::mem::replace(&mut self.logged_states[position], state) != state;
        if is_news && (state == State::Forbidden || (state == State::NotServed && !input.is_optional())) {
            let partitions = input.reader().partitions();
            let worst = PartitionStatus::worst(&partitions);
            if let Some(error) =
                worst.and_then(|worst| ReadError::of_partition(&input.reader().collection(), worst))
            {
                tracing::warn!(controller, %error, "not reconciling what depends on this");
            }
        }
    }

    fn unpark(&mut self) {
        for namespace in self.queue.parked_namespaces() {
            if self.gate.is_open(&namespace) {
                self.queue.unpark(&namespace, Instant::now());
            }
        }
    }

    fn has_room(&self) -> bool {
        // Check the lease here too. If the whole process was suspended, this may run before the loss of the
        // lease is noticed.
        self.jobs.len() < self.spec.concurrency && self.leadership.is_none_or(Leadership::is_held)
    }

    fn start_jobs(&mut self) {
        while self.has_room()
            && let Some(turn) = self.queue.pop(Instant::now())
        {
            let namespace = turn.key.namespace();
            let admitted_in = state_change_times(&self.inputs, namespace);
            if !self.gate.is_open(namespace) {
                self.queue.park(turn);
                continue;
            }
            // Postpone the key while a write with an unknown outcome may still take effect. A reconcile would
            // wait for that too, but would occupy a worker while its object grew stale.
            let only = Some(namespace).filter(|name| !name.is_empty());
            let writes_are_over = self.inputs.iter().filter_map(|input| input.writes_are_over_at(only)).max();
            if let Some(moment) = writes_are_over.filter(|&moment| moment > Instant::now()) {
                self.queue.postpone(turn.key, moment);
                continue;
            }
            self.metrics.began(turn.waited);
            let deleted = self.deleted.remove(&turn.key).unwrap_or_default();
            let mut job = Job {
                key: turn.key,
                deleted,
                inputs: self.inputs.clone(),
                handlers: self.handlers.clone(),
                admitted_in,
                shutdown: self.shutdown.clone(),
            };
            self.jobs.spawn(async move {
                let began = Instant::now();
                let outcome = job.run().await;
                (job, outcome, began.elapsed())
            });
        }
        self.metrics.show(&self.queue, self.jobs.len());
    }

    fn finish(&mut self, (Job { key, deleted, .. }, outcome, took): (Job, Outcome, Duration)) {
        if !deleted.is_empty() {
            self.deleted.entry(key.clone()).or_default().splice(..0, deleted);
        }
        self.metrics.ended(&outcome, took);
        let next = match outcome {
            Outcome::Reconciled(requeue) => requeue.delay().map_or(Next::AwaitChange, Next::After),
            Outcome::Absent => Next::AwaitChange,
            Outcome::Interrupted => Next::After(Duration::ZERO),
            Outcome::Failed(kind, error) => {
                self.report(&ReconcileFailure { key: key.clone(), kind, error });
                if kind == ReconcileFailureKind::IllTyped { Next::AwaitChange } else { Next::BackOff }
            }
        };
        self.queue.finish(key, next, Instant::now());
    }

    fn report(&self, failure: &ReconcileFailure) {
        tracing::warn!(controller = self.spec.name, kind = ?failure.kind, %failure, "a reconcile failed");
        if let Some(report) = &self.spec.on_failure
            && std::panic::catch_unwind(AssertUnwindSafe(|| report(failure))).is_err()
        {
            tracing::error!(controller = self.spec.name, "`on_failure` panicked");
        }
    }
}
