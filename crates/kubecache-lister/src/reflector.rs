//! Carries out what the state machine decides, and tells it what came of that.

mod backoff;
mod machine;

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

pub use backoff::Backoff;
use futures::{FutureExt, future::BoxFuture};
use kubecache_diagnostics::{Cause, Health, State};
use kubecache_store::{
    Activity, StoreWriter,
    internal::{MOST_FREED_IN_PLACE, is_slow_to_land},
};
use machine::{Action, Machine, Outcome};
use tokio::{sync::watch::Receiver, time::Instant};

use crate::{
    ListStrategy,
    lister::{Listed, Session, Watch},
};

/// Keeps one partition equal to the server: it lists, watches, resumes, lists again when it must, and says
/// truthfully what state that leaves the partition in. Drop its future to stop it.
///
/// A large list lands on one of tokio's blocking threads, and does so even if the future is dropped meanwhile.
pub struct Reflector {
    session: Session,
    store: Arc<dyn StoreWriter>,
    machine: Machine,
    /// What a streaming list leaves behind.
    open_watch: Option<Box<Watch>>,
    relist_signal: Receiver<u64>,
}

/// What came of an action.
enum Performed {
    Done(Outcome),
    /// The list is yet to land.
    Listed(ListStrategy, Box<Listed>),
}

impl Reflector {
    pub(crate) fn new(session: Session, store: Arc<dyn StoreWriter>) -> Self {
        let lister = &session.lister;
        let identity = (lister.options.seed, lister.collection.key(), &session.namespace);
        let machine =
            Machine::new(&lister.options, BuildHasherDefault::<DefaultHasher>::new().hash_one(identity));
        Self { relist_signal: lister.relist_signal.subscribe(), session, store, machine, open_watch: None }
    }

    /// Runs for ever.
    pub async fn run(mut self) {
        self.drive(|| false).await;
    }

    /// Runs until the partition would become or stay forbidden while `gives_up` holds, and returns the
    /// cause instead, with the store's state and objects as they were. The caller can then hand them to
    /// narrower partitions.
    pub async fn run_until_forbidden(mut self, gives_up: impl Fn() -> bool) -> Cause {
        self.drive(gives_up).await
    }

    async fn drive(&mut self, gives_up: impl Fn() -> bool) -> Cause {
        let began = Instant::now();
        let mut relist_signal = self.relist_signal.clone();
        let mut relists = *relist_signal.borrow_and_update();
        let mut decision = self.machine.start();
        loop {
            if !decision.delay.is_zero() {
                let _ = tokio::time::timeout(decision.delay, relist_signal.changed()).await;
            }
            let performed = tokio::select! {
                biased;
                asked = async { relist_signal.wait_for(|&asked| asked > relists).await.map(|asked| *asked) } => {
                    relists = asked.unwrap_or(relists);
                    Performed::Done(Outcome::RelistAsked)
                }
                performed = self.perform(decision.action) => performed,
            };
            // A landing must not be cut short, or the next list could begin while it is still going on.
            let outcome = match performed {
                Performed::Done(outcome) => outcome,
                Performed::Listed(strategy, listed) => Box::pin(self.land(strategy, *listed)).await,
            };
            decision = self.machine.next(outcome, began.elapsed());
            if let Some(strategy) = decision.fall_back_to {
                self.session.lister.fall_back_to(strategy);
            }
            if let Some(cause) = decision.failure.take() {
                self.log(&cause, decision.state);
                self.store.note(Activity::Failure(cause.clone()));
                match decision.state {
                    Some(State::Forbidden) if gives_up() => return cause,
                    Some(state) => Box::pin(self.set_health(Health::new(state, Some(cause)))).await,
                    None => {}
                }
            }
        }
    }

    /// Each action is boxed, so that a partition that only waits to retry holds none of their memory.
    fn perform(&mut self, action: Action) -> BoxFuture<'_, Performed> {
        let (session, store) = (&mut self.session, &*self.store);
        let watched = |outcome| Performed::Done(Outcome::Watched(outcome));
        match (action, self.open_watch.take()) {
            (Action::Watch, Some(watch)) => session.follow(*watch, store).map(watched).boxed(),
            (Action::Watch, None) => {
                let timeout = self.machine.watch_timeout();
                session.watch(self.machine.version(), timeout, store).map(watched).boxed()
            }
            (Action::CheckVersion, _) => {
                let probe = session.lister.probe(session.namespace.as_deref());
                probe.map(|version| Performed::Done(Outcome::Checked(version))).boxed()
            }
            (Action::List { at_least }, _) => {
                let (machine, open_watch) = (&mut self.machine, &mut self.open_watch);
                async move {
                    let lane = session.lister.lane.clone();
                    let _turn = lane.enter().await;
                    Box::pin(list(session, store, machine, open_watch, at_least)).await
                }
                .boxed()
            }
        }
    }

    async fn land(&mut self, strategy: ListStrategy, listed: Listed) -> Outcome {
        let Listed { objects, version } = listed;
        let (health, landed_version) = (self.machine.health_after_list(), version.clone());
        self.session.most_stored = objects.len();
        let is_slow = is_slow_to_land(&objects);
        self.write(is_slow, move |store| store.replace(objects, &landed_version, health)).await;
        Outcome::Listed(strategy, version)
    }

    async fn set_health(&mut self, health: Health) {
        let drops_many =
            health.state().is_failed() && std::mem::take(&mut self.session.most_stored) > MOST_FREED_IN_PLACE;
        self.write(drops_many, |store| store.set_health(health)).await;
    }

    /// A write that is slow runs on a blocking thread, and with it the store's observers.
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

    fn log(&self, cause: &Cause, state: Option<State>) {
        let (key, namespace) = (self.session.lister.collection.key(), self.session.namespace.as_deref());
        // Denials and absences are ordinary for a cache with partial rights, and repeat for ever.
        if state.is_some_and(|state| !state.is_failed()) && self.machine.is_first_failure() {
            tracing::warn!(key, namespace, %cause, "a request failed; retrying");
        } else {
            tracing::debug!(key, namespace, %cause, ?state, "a request failed; retrying");
        }
    }
}

/// A streaming list leaves its watch in `open_watch`.
async fn list(
    session: &mut Session,
    store: &dyn StoreWriter,
    machine: &mut Machine,
    open_watch: &mut Option<Box<Watch>>,
    at_least: ListStrategy,
) -> Performed {
    let (strategy, reuse) = (session.lister.strategy().max(at_least), machine.trusts_versions());
    let result = match strategy {
        ListStrategy::Streaming => {
            let streamed = session.stream(reuse, machine.watch_timeout(), store).await;
            streamed.map(|(listed, watch)| (listed, Some(Box::new(watch))))
        }
        _ => session.list(strategy, reuse, store).await.map(|listed| (listed, None)),
    };
    match result {
        Err(failure) => Performed::Done(Outcome::ListFailed(strategy, failure)),
        // What was carried over by version may not be what the server has now.
        Ok((listed, _)) if reuse && machine.is_ahead_of(&listed.version) => {
            Performed::Done(Outcome::Checked(Ok(listed.version)))
        }
        Ok((listed, watch)) => {
            *open_watch = watch;
            Performed::Listed(strategy, Box::new(listed))
        }
    }
}

impl std::fmt::Debug for Reflector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reflector").field("session", &self.session).finish_non_exhaustive()
    }
}
