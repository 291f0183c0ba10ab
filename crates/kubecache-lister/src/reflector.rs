//! Performs the actions that the state machine decides on, and reports their outcomes back to it.

mod backoff;
mod machine;
mod pause;

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

pub use backoff::Backoff;
use futures::{FutureExt, future::BoxFuture};
use kubecache_diagnostics::{Cause, CauseKind, Health, PartitionStatus, State, Verb};
use kubecache_store::{
    Activity, StoreWriter,
    internal::{MOST_FREED_IN_PLACE, is_slow_to_land, stored_objects},
};
use machine::{Action, Machine, Outcome};
use pause::Pauses;
use tokio::{sync::watch, time::Instant};

use crate::{
    ListStrategy,
    discovery::Presence,
    internal::{Candidate, RequestTimer},
    limiter::Urgency,
    lister::{CatchUpRequest, ListFailure, Listed, Session, Watch},
};

/// Keeps one partition in sync with the server. It lists, watches, resumes broken watches, and lists again
/// when it has to. Drop its future to stop it.
///
/// Failed requests are retried for ever and are not returned. To see them, read the partition's state and its
/// cause, which the reflector keeps up to date.
///
/// A large list is applied to the store on one of tokio's blocking threads. Once that has started, it
/// completes even if the future is dropped.
///
/// ```
/// use std::{sync::Arc, time::Duration};
///
/// use kubecache_lister::{ListOptions, Lister};
/// use kubecache_store::{Collection, Partition, Resource, StoreReader};
/// use kubecache_testkit::FakeApi;
/// use serde_json::json;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let api = FakeApi::new();
/// let collection = Arc::new(Collection::new("pods", Resource::namespaced("v1", "Pod", "pods")));
/// let pods = Arc::new(Partition::new(collection.clone(), None));
/// let lister = Lister::new(Arc::new(api.clone()), collection, ListOptions::default());
/// tokio::spawn(lister.reflector(None, pods.clone()).run());
///
/// // After the first list, the store knows that the pod does not exist.
/// tokio::time::sleep(Duration::from_secs(1)).await;
/// assert!(pods.get("shop", "web")?.is_none());
///
/// // The watch then delivers it.
/// api.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "shop", "name": "web"}}))?;
/// tokio::time::sleep(Duration::from_secs(1)).await;
/// assert!(pods.get("shop", "web")?.is_some());
/// # Ok(())
/// # }
/// ```
pub struct Reflector {
    session: Session,
    store: Arc<dyn StoreWriter>,
    machine: Machine,
    /// The watch that a streaming list has left open.
    open_watch: Option<Box<Watch>>,
    pauses: Pauses,
    /// Set while the objects come from a state file. It becomes `true` when someone needs them to be replaced
    /// by a real list.
    needs_list: Option<watch::Receiver<bool>>,
    timer: Option<Arc<dyn RequestTimer>>,
    /// When the current watch began, if the current action is a watch.
    watch_began: Option<Instant>,
}

/// The result of an action.
enum Performed {
    Done(Outcome),
    /// A list has been received but not yet applied. Applying it satisfies these catch-up requests.
    Listed(ListStrategy, Box<Listed>, Vec<Arc<CatchUpRequest>>),
}

impl Reflector {
    pub(crate) fn new(mut session: Session, store: Arc<dyn StoreWriter>) -> Self {
        session.retries_pages = true;
        let lister = &session.lister;
        let machine =
            Machine::new(&lister.options, Backoff::for_partition(lister, session.namespace.as_deref()));
        Self {
            pauses: Pauses::new(lister),
            session,
            store,
            machine,
            open_watch: None,
            needs_list: None,
            timer: None,
            watch_began: None,
        }
    }

    pub(crate) fn timed(mut self, timer: Option<Arc<dyn RequestTimer>>) -> Self {
        self.timer = timer;
        self
    }

    pub(crate) fn for_candidate(mut self, candidate: Arc<dyn Candidate>, is_forbidden: bool) -> Self {
        self.pauses.candidate = Some(candidate);
        if is_forbidden {
            self.machine.assume_forbidden();
        }
        self
    }

    pub(crate) fn resuming(mut self, saved: &PartitionStatus, needs_list: watch::Receiver<bool>) -> Self {
        self.machine.assume_saved(saved.resource_version.clone().unwrap_or_default());
        (self.session.most_stored, self.needs_list) = (saved.items, Some(needs_list));
        self
    }

    /// Runs for ever.
    pub async fn run(mut self) {
        self.drive(|| false).await;
    }

    /// Runs until the partition would become or stay forbidden while `gives_up` returns `true`. It then
    /// returns the cause, and leaves the store's state and objects as they were, so that the caller can hand
    /// the objects to per-namespace partitions.
    pub async fn run_until_forbidden(mut self, gives_up: impl Fn() -> bool) -> Cause {
        self.drive(gives_up).await
    }

    pub(crate) async fn drive(&mut self, gives_up: impl Fn() -> bool) -> Cause {
        let began = Instant::now();
        let mut relist_signal = self.session.lister.relist_signal.subscribe();
        let mut relists = *relist_signal.borrow_and_update();
        let mut decision = self.machine.start();
        loop {
            let go_stale = self.go_stale_without_a_watch(began);
            let list_is_needed = self.until_list_is_needed(decision.action);
            let performed = tokio::select! {
                biased;
                () = list_is_needed => Performed::Done(Outcome::RelistAsked),
                asked = async { relist_signal.wait_for(|&asked| asked > relists).await.map(|asked| *asked) } => {
                    relists = asked.unwrap_or(relists);
                    Performed::Done(Outcome::RelistAsked)
                }
                performed = self.perform_after(decision.delay, decision.action) => performed,
                never = go_stale => match never {},
            };
            // Apply a list outside the `select!`, so that it cannot be cancelled. Otherwise the next list
            // could begin while this one is still being applied.
            let outcome = match performed {
                Performed::Done(outcome) => outcome,
                Performed::Listed(strategy, listed, answered) => {
                    let outcome = Box::pin(self.land(strategy, *listed)).await;
                    self.session.lister.catch_ups.mark_listed(answered);
                    outcome
                }
            };
            self.record_watch(&outcome);
            if self.session.signs.is_watching.swap(false, Ordering::Relaxed) {
                self.machine.stopped_watching(began.elapsed());
            }
            if self.machine.is_in_outage() && outcome.has_got_through() {
                self.session.lister.lane.limiter.recoveries.send_replace(());
            }
            // A watch from a state file's version is not current until it has delivered everything that
            // happened since the file was saved.
            self.session.backlog_ends_at = match &outcome {
                Outcome::Checked(Ok(version)) if self.machine.is_unconfirmed() => Some(version.clone()),
                _ => None,
            };
            let was_from_state_file = self.machine.is_unconfirmed();
            decision = self.machine.next(outcome, began.elapsed());
            if let Some(strategy) = decision.fall_back_to {
                self.session.lister.learned.fall_back_to(strategy);
            }
            if let Some(cause) = decision.failure.take() {
                self.log(&cause, decision.state, was_from_state_file);
                self.store.note(Activity::Failure(cause.clone()));
                match decision.state {
                    Some(State::Forbidden) if gives_up() => return cause,
                    Some(state) => Box::pin(self.set_health(Health::new(state, Some(cause)))).await,
                    None => {}
                }
            }
        }
    }

    /// Reports the duration of the watch that `outcome` has ended, unless the server never opened it.
    fn record_watch(&mut self, outcome: &Outcome) {
        let Some((began, timer)) = self.watch_began.take().zip(self.timer.as_ref()) else { return };
        let was_open = match outcome {
            Outcome::Watched(watched) => !watched.lasted.is_zero(),
            // A request to relist has cut the watch short.
            _ => self.session.signs.is_watching.load(Ordering::Relaxed),
        };
        if was_open {
            timer.watch_ended(began.elapsed());
        }
    }

    /// Completes when someone needs a list in place of a state file's objects. Never completes if `action` is
    /// already a list.
    fn until_list_is_needed(&self, action: Action) -> impl Future<Output = ()> + use<> {
        let needs_list = self.needs_list.clone().filter(|_| !matches!(action, Action::List { .. }));
        async move {
            if let Some(mut needs_list) = needs_list
                && Box::pin(needs_list.wait_for(|&is_needed| is_needed)).await.is_ok()
            {
                return;
            }
            std::future::pending().await
        }
    }

    /// Runs concurrently with an action, and marks the partition stale if no watch is accepted in time. The
    /// machine's times are measured from `began`.
    fn go_stale_without_a_watch(&self, began: Instant) -> impl Future<Output = Infallible> + use<> {
        let (due, signs, store) = (self.machine.goes_stale(), self.session.signs.clone(), self.store.clone());
        async move {
            if let Some((after, cause)) = due {
                Box::pin(tokio::time::sleep_until(began + after)).await;
                if !signs.is_watching.load(Ordering::Relaxed) {
                    let unexplained = || {
                        Cause::new(CauseKind::Stalled, "none has been open for 5 s").with_verb(Verb::Watch)
                    };
                    store.set_health(Health::new(State::Stale, Some(cause.unwrap_or_else(unexplained))));
                }
            }
            std::future::pending().await
        }
    }

    async fn perform_after(&mut self, delay: Duration, action: Action) -> Performed {
        self.pauses.wait(delay, self.machine.is_forbidden(), self.machine.is_in_outage()).await;
        self.perform(action).await
    }

    /// Each action is boxed, so that a partition that is only waiting to retry does not hold the memory of
    /// the largest one.
    fn perform(&mut self, action: Action) -> BoxFuture<'_, Performed> {
        let watched = |outcome| Performed::Done(Outcome::Watched(outcome));
        let checked = |version| Performed::Done(Outcome::Checked(version));
        self.watch_began = matches!(action, Action::Watch).then(Instant::now);
        match (action, self.open_watch.take()) {
            (Action::Watch, Some(watch)) => {
                self.session.follow(*watch, self.machine.version(), &*self.store).map(watched).boxed()
            }
            (Action::Watch, None) => {
                let timeout = self.machine.watch_timeout();
                self.session.watch(self.machine.version(), timeout, &*self.store).map(watched).boxed()
            }
            (Action::CheckVersion, _) => {
                self.session.lister.probe(self.session.namespace.as_deref()).map(checked).boxed()
            }
            (Action::CheckObjects, _) => self.check_objects_in_turn().map(checked).boxed(),
            (Action::List { at_least }, _) => self.list_in_turn(at_least).boxed(),
        }
    }

    /// Checks the newest objects. After an outage every partition does this at the same moment, so it goes
    /// through the limiter as a list does.
    async fn check_objects_in_turn(&mut self) -> Result<String, Cause> {
        let turn = self.session.lister.lane.enter(Urgency::Relist).await;
        let saved_version = self.machine.is_unconfirmed().then(|| self.machine.version());
        let check = Box::pin(self.session.check_objects(&*self.store, saved_version));
        turn.run(check, &self.session.signs.has_new_objects, || {}).await
    }

    async fn list_in_turn(&mut self, at_least: ListStrategy) -> Performed {
        let (urgency, at_least) = match (self.machine.urgency(), self.pauses.discovered_candidate()) {
            (Urgency::First | Urgency::AfterFailure, Some(_)) => (Urgency::FirstOfDiscovered, at_least),
            // Do not stream here. A denied streaming list is followed by a plain one, which would double the
            // requests that the candidate is pacing.
            (urgency, Some(_)) if self.machine.is_forbidden() => (urgency, at_least.max(ListStrategy::Paged)),
            (urgency, _) => (urgency, at_least),
        };
        let turn = self.session.lister.lane.enter(urgency).await;
        let (signs, store) = (self.session.signs.clone(), self.store.clone());
        turn.run(Box::pin(self.list(at_least)), &signs.has_new_objects, || store.note(Activity::Silence))
            .await
    }

    /// A streaming list leaves its watch in `open_watch`.
    async fn list(&mut self, at_least: ListStrategy) -> Performed {
        let Self { session, store, machine, timer, .. } = self;
        let began = Instant::now();
        let (strategy, reuse) = (session.lister.strategy().max(at_least), machine.trusts_versions());
        let answered = session.lister.catch_ups.open_in(session.namespace.as_deref());
        let result = match strategy {
            ListStrategy::Streaming => {
                let streamed = session.stream(reuse, machine.watch_timeout(), &**store).await;
                streamed.map(|(listed, watch)| (listed, Some(Box::new(watch))))
            }
            _ => session.list(strategy, reuse, &**store).await.map(|listed| (listed, None)),
        };
        if let (Ok(_), Some(timer)) = (&result, timer) {
            timer.list_completed(began.elapsed());
        }
        match result {
            Err(ListFailure::Other(cause)) if cause.kind() == CauseKind::NotServed => {
                let presence =
                    if machine.is_not_served() { Presence::Gone } else { session.lister.presence().await };
                Performed::Done(Outcome::NotFound { cause, presence })
            }
            Err(failure) => Performed::Done(Outcome::ListFailed(strategy, failure)),
            // The server is behind us, so objects that were reused by resourceVersion may not be what it has
            // now. Discard the list, and report its version as that of a check.
            Ok((listed, _)) if reuse && machine.is_ahead_of(&listed.version) => {
                Performed::Done(Outcome::Checked(Ok(listed.version)))
            }
            Ok((listed, watch)) => {
                self.open_watch = watch;
                Performed::Listed(strategy, Box::new(listed), answered)
            }
        }
    }

    async fn land(&mut self, strategy: ListStrategy, listed: Listed) -> Outcome {
        let Listed { objects, version } = listed;
        let (health, landed_version) = (self.machine.health_after_list(), version.clone());
        (self.session.most_stored, self.needs_list) = (objects.len(), None);
        let is_slow = is_slow_to_land(&objects);
        self.write(is_slow, move |store| store.replace(objects, &landed_version, health)).await;
        Outcome::Listed(strategy, version)
    }

    async fn set_health(&mut self, health: Health) {
        let most_dropped =
            if health.state().is_failed() { std::mem::take(&mut self.session.most_stored) } else { 0 };
        let has_objects = || stored_objects(&self.store.stage()).next().is_some();
        if let Some(cause) = health.cause().filter(|_| health.state().is_failed() && has_objects()) {
            let (key, namespace) = (self.session.lister.collection.key(), self.session.namespace.as_deref());
            tracing::warn!(key, namespace, %cause, "it can no longer be listed, so its objects are dropped");
        }
        self.write(most_dropped > MOST_FREED_IN_PLACE, |store| store.set_health(health)).await;
    }

    /// Writes to the store. A slow write runs on a blocking thread, and so do the store's observers that it
    /// calls.
    async fn write(&mut self, is_slow: bool, write: impl FnOnce(&dyn StoreWriter) + Send + 'static) {
        if !is_slow {
            return write(&*self.store);
        }
        let store = self.store.clone();
        if let Err(error) = tokio::task::spawn_blocking(move || write(&*store)).await {
            match error.try_into_panic() {
                Ok(panic) => std::panic::resume_unwind(panic),
                // The runtime is shutting down.
                Err(_) => std::future::pending().await,
            }
        }
    }

    fn log(&self, cause: &Cause, state: Option<State>, was_from_state_file: bool) {
        let (key, namespace) = (self.session.lister.collection.key(), self.session.namespace.as_deref());
        if was_from_state_file && cause.kind() == CauseKind::Rewound {
            return tracing::info!(key, namespace, %cause, "listing afresh");
        }
        // Do not warn about forbidden or unserved resources. They are normal for a cache with partial rights,
        // and repeat for ever.
        if state.is_some_and(|state| !state.is_failed()) && self.machine.has_just_begun_to_fail() {
            tracing::warn!(key, namespace, %cause, "a request failed; retrying");
        } else {
            tracing::debug!(key, namespace, %cause, ?state, "a request failed; retrying");
        }
    }
}

impl std::fmt::Debug for Reflector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reflector").field("session", &self.session).finish_non_exhaustive()
    }
}
