//! Holds the informers, and reports their progress.

mod driver;
mod members;

use std::{
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use driver::Driver;
use kubecache_diagnostics::{State, Status};
use members::{MemberId, Members};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::{
    FirstPaint, Informer, Notifier, Schedule,
    census::{Census, EntryFacts},
};

/// Starts critical informers at once and the rest at first paint, and reports their progress. Clones share
/// the same orchestrator.
///
/// Call [`start`](Self::start) and spawn the future that it returns. Without that, the later tiers do not
/// start and no deadline passes.
///
/// ```
/// use kubecache_diagnostics::{Resource, State, Tier};
/// use kubecache_sync::{Orchestrator, Schedule};
/// use kubecache_testkit::FakeInformer;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let orchestrator = Orchestrator::new(Schedule::default());
/// let add = |resource, tier| FakeInformer::add_to(&orchestrator, resource, tier);
/// let pods = add(Resource::namespaced("v1", "Pod", "pods"), Tier::Critical);
/// let secrets = add(Resource::namespaced("v1", "Secret", "secrets"), Tier::Deferred);
///
/// tokio::spawn(orchestrator.start().expect("it has not been started before"));
/// assert!(pods.is_started() && !secrets.is_started());
///
/// // First paint comes once the critical kinds have synced, and starts the deferred ones.
/// pods.set_health(State::Ready);
/// orchestrator.first_paint().await?;
/// assert!(secrets.is_started());
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Orchestrator(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    schedule: Schedule,
    notifier: Notifier,
    startup: Mutex<StartupState>,
}

#[derive(Debug, Default)]
struct StartupState {
    members: Members,
    started: Option<(Instant, SystemTime)>,
    paint: Option<FirstPaint>,
    promoted_kinds: Vec<String>,
    is_stopped: bool,
}

/// The status, plus what waits need to know. Building it takes time in proportion to the number of
/// partitions.
pub(crate) struct Observation {
    pub(crate) status: Status,
    pub(crate) paint: Option<FirstPaint>,
    pub(crate) is_stopped: bool,
}

/// A summary of start-up. Building it takes constant time, but it may lag a moment behind the stores.
pub(crate) struct Milestones {
    pub(crate) census: Census,
    pub(crate) is_started: bool,
    pub(crate) is_painted: bool,
    pub(crate) is_stopped: bool,
}

/// How one informer tells the orchestrator of its changes.
#[derive(Debug)]
pub struct Reporter {
    /// Weak, to avoid a cycle: the orchestrator holds the informer, which holds this.
    orchestrator: Weak<Shared>,
    id: MemberId,
}

impl Reporter {
    /// As [`Notifier::state_changed`].
    pub fn state_changed(&self) {
        self.report(Notifier::state_changed);
    }

    /// As [`Notifier::progressed`].
    pub fn progressed(&self) {
        self.report(Notifier::progressed);
    }

    fn report(&self, notify: fn(&Notifier)) {
        if let Some(shared) = self.orchestrator.upgrade() {
            // A first failure leaves the state unchanged, but may let the later tiers start, so the driver
            // must wake.
            let is_newly_troubled = shared.startup.lock().members.refresh(self.id);
            if is_newly_troubled { shared.notifier.state_changed() } else { notify(&shared.notifier) }
        }
    }
}

impl Orchestrator {
    /// Creates an orchestrator with no informers.
    pub fn new(schedule: Schedule) -> Self {
        Self(Arc::new(Shared { schedule, notifier: Notifier::default(), startup: Mutex::default() }))
    }

    /// The notifier that informers must call when their state or progress changes.
    pub fn notifier(&self) -> &Notifier {
        &self.0.notifier
    }

    pub(crate) fn schedule(&self) -> &Schedule {
        &self.0.schedule
    }

    /// Adds an informer, replacing any with the same key. You can call this at any time; the informer starts
    /// as soon as its tier has.
    pub fn add(&self, informer: Arc<dyn Informer>) {
        self.add_member(informer, false);
    }

    pub(crate) fn add_member(&self, informer: Arc<dyn Informer>, reports: bool) -> Reporter {
        let status = informer.status();
        let facts = reports.then(|| EntryFacts::of(&status, self.schedule()));
        let (id, _replaced) = self.change(|startup| startup.members.add(status.key, informer, facts));
        Reporter { orchestrator: Arc::downgrade(&self.0), id }
    }

    /// Forgets an informer. Stopping it is up to the caller.
    pub fn remove(&self, key: &str) {
        self.change(|startup| startup.members.remove(key));
    }

    /// Starts the critical informers, and returns a future that starts the later tiers and enforces the
    /// deadlines. The caller must spawn it, and it ends after [`stop`](Self::stop). Returns `None` if the
    /// orchestrator was already started or stopped.
    #[must_use]
    pub fn start(&self) -> Option<impl Future<Output = ()> + Send + use<>> {
        let now = Instant::now();
        let entries = self.change(|startup| {
            if startup.started.is_some() || startup.is_stopped {
                return None;
            }
            startup.started = Some((now, SystemTime::now()));
            Some(startup.members.all().len())
        })?;
        tracing::info!(entries, "starting the critical kinds");
        let mut changes = self.0.notifier.states.subscribe();
        let mut driver = Driver::new(self.clone());
        let mut next = driver.advance(Duration::ZERO);
        Some(async move {
            while !driver.is_stopped() {
                match next.and_then(|deadline| now.checked_add(deadline)) {
                    Some(deadline) => drop(tokio::time::timeout_at(deadline, changes.changed()).await),
                    None => drop(changes.changed().await),
                }
                next = driver.advance(now.elapsed());
            }
        })
    }

    /// Ends every pending wait with an error, and starts no more informers. It does not stop the running
    /// ones.
    pub fn stop(&self) {
        self.change(|startup| startup.is_stopped = true);
    }

    /// Returns the current status. Its cost does not depend on the number of objects.
    pub fn status(&self) -> Status {
        self.observe(None).status
    }

    /// With a key, the status has only that entry.
    pub(crate) fn observe(&self, key: Option<&str>) -> Observation {
        let startup = self.startup();
        let members = match key {
            Some(key) => Vec::from_iter(startup.members.get(key)),
            None => startup.members.all(),
        };
        let (started, paint, is_stopped) = (startup.started, startup.paint.clone(), startup.is_stopped);
        let mut status = Status::default();
        status.promoted_kinds.clone_from(&startup.promoted_kinds);
        drop(startup);

        status.entries = members.iter().map(|member| member.status()).collect();
        let mut census = Census::default();
        for entry in &status.entries {
            census.add(&EntryFacts::of(entry, self.schedule()));
        }
        status.phase = census.phase(started.is_some(), paint.is_some());
        status.started_at = started.map(|(_, at)| at);
        status.elapsed = started.map(|(at, _)| at.elapsed()).unwrap_or_default();
        Observation { status, paint, is_stopped }
    }

    pub(crate) fn milestones(&self) -> Milestones {
        let startup = self.startup();
        let (mut census, not_reporting) = startup.members.census();
        let (is_started, is_painted, is_stopped) =
            (startup.started.is_some(), startup.paint.is_some(), startup.is_stopped);
        drop(startup);
        for member in not_reporting {
            census.add(&EntryFacts::of(&member.status(), self.schedule()));
        }
        Milestones { census, is_started, is_painted, is_stopped }
    }

    pub(crate) fn paint(&self) -> Option<FirstPaint> {
        self.startup().paint.clone()
    }

    /// Recounts the objects. Informers report the progress of lists, but not the changes from watches.
    pub(crate) fn refresh_census(&self) {
        self.startup().members.refresh_all();
    }

    /// The state of one entry, or of one of its namespaces. `None` if that is not watched, or the
    /// orchestrator has stopped.
    pub(crate) fn state_of(&self, key: &str, namespace: Option<&str>) -> Option<State> {
        let member = Some(self.startup()).filter(|startup| !startup.is_stopped)?.members.get(key)?;
        match namespace {
            Some(namespace) => member.informer.state_in(namespace),
            None => Some(member.informer.summary().state),
        }
    }

    /// Starts one informer ahead of its tier.
    pub(crate) fn start_now(&self, key: &str) {
        let member = Some(self.startup())
            .filter(|startup| !startup.is_stopped)
            .and_then(|startup| startup.members.get(key));
        if let Some(member) = member {
            member.start();
        }
    }

    fn startup(&self) -> MutexGuard<'_, StartupState> {
        self.0.startup.lock()
    }

    fn change<T>(&self, change: impl FnOnce(&mut StartupState) -> T) -> T {
        let result = change(&mut self.startup());
        self.0.notifier.state_changed();
        result
    }
}
