//! Carries out what the state machine decides, and tells it what came of that.

mod backoff;
mod machine;

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

pub use backoff::Backoff;
use kubecache_diagnostics::{Cause, Health, State};
use kubecache_store::{Activity, StoreWriter};
use machine::{Action, Machine, Outcome};
use tokio::{sync::watch::Receiver, time::Instant};

use crate::{
    ListStrategy,
    lister::{Session, Watch},
};

/// Keeps one partition equal to the server: it lists, watches, resumes, lists again when it must, and says
/// truthfully what state that leaves the partition in. Drop its future to stop it.
pub struct Reflector {
    session: Session,
    store: Arc<dyn StoreWriter>,
    machine: Machine,
    /// What a streaming list leaves behind.
    open_watch: Option<Watch>,
    nudges: Receiver<u64>,
}

impl Reflector {
    pub(crate) fn new(session: Session, store: Arc<dyn StoreWriter>) -> Self {
        let lister = &session.lister;
        let identity = (lister.options.seed, lister.collection.key(), &session.namespace);
        let machine =
            Machine::new(&lister.options, BuildHasherDefault::<DefaultHasher>::new().hash_one(identity));
        Self { nudges: lister.nudges.subscribe(), session, store, machine, open_watch: None }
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
        let mut nudges = self.nudges.clone();
        let mut relists = *nudges.borrow_and_update();
        let mut step = self.machine.start();
        loop {
            if !step.delay.is_zero() {
                let _ = tokio::time::timeout(step.delay, nudges.changed()).await;
            }
            let outcome = tokio::select! {
                biased;
                asked = async { nudges.wait_for(|&asked| asked > relists).await.map(|asked| *asked) } => {
                    relists = asked.unwrap_or(relists);
                    Outcome::RelistAsked
                }
                outcome = self.perform(step.action) => outcome,
            };
            step = self.machine.next(outcome, began.elapsed());
            if let Some(strategy) = step.fall_back_to {
                self.session.lister.fall_back_to(strategy);
            }
            if let Some(cause) = step.failure.take() {
                self.log(&cause, step.state);
                self.store.note(Activity::Failure(cause.clone()));
                match step.state {
                    Some(State::Forbidden) if gives_up() => return cause,
                    Some(state) => self.store.set_health(Health::new(state, Some(cause))),
                    None => {}
                }
            }
        }
    }

    async fn perform(&mut self, action: Action) -> Outcome {
        let (session, store) = (&mut self.session, &*self.store);
        match (action, self.open_watch.take()) {
            (Action::Watch, Some(watch)) => Outcome::Watched(session.follow(watch, store).await),
            (Action::Watch, None) => {
                let timeout = self.machine.watch_timeout();
                Outcome::Watched(session.watch(self.machine.version(), timeout, store).await)
            }
            (Action::CheckVersion, _) => {
                Outcome::Checked(session.lister.probe(session.namespace.as_deref()).await)
            }
            (Action::List { at_least }, _) => {
                let (strategy, reuse) =
                    (session.lister.strategy().max(at_least), self.machine.trusts_versions());
                let result = match strategy {
                    ListStrategy::Streaming => {
                        let streamed = session.stream(reuse, self.machine.watch_timeout(), store).await;
                        streamed.map(|(listed, watch)| (listed, Some(watch)))
                    }
                    _ => session.list(strategy, reuse, store).await.map(|listed| (listed, None)),
                };
                match result {
                    Err(failure) => Outcome::ListFailed(strategy, failure),
                    // What was carried over by version may not be what the server has now.
                    Ok((listed, _)) if reuse && self.machine.is_ahead_of(&listed.version) => {
                        Outcome::Checked(Ok(listed.version))
                    }
                    Ok((listed, watch)) => {
                        store.replace(listed.objects, &listed.version, self.machine.health_after_list());
                        self.open_watch = watch;
                        Outcome::Listed(strategy, listed.version)
                    }
                }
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

impl std::fmt::Debug for Reflector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reflector").field("session", &self.session).finish_non_exhaustive()
    }
}
