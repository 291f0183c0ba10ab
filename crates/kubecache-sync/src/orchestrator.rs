//! Starts informers and passes deadlines, as the plan says.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, SystemTime},
};

use kubecache_diagnostics::{EntryStatus, State, Status, Tier};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{FirstPaint, Informer, Notifier, Schedule, plan};

/// Starts critical informers at once and the rest at first paint, and answers how far they are. Clones
/// share it.
#[derive(Clone, Debug)]
pub struct Orchestrator(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    schedule: Schedule,
    notifier: Notifier,
    course: Mutex<Course>,
}

/// What has happened so far.
#[derive(Clone, Debug, Default)]
struct Course {
    members: Vec<Arc<Member>>,
    started: Option<(Instant, SystemTime)>,
    paint: Option<FirstPaint>,
    promoted_kinds: Vec<String>,
    is_stopped: bool,
}

#[derive(Debug)]
struct Member {
    key: String,
    informer: Arc<dyn Informer>,
    is_started: AtomicBool,
    is_promoted: AtomicBool,
    has_synced: AtomicBool,
    /// Counted from the start, and no earlier than first paint.
    loading_since: Mutex<Option<Duration>>,
}

impl Member {
    fn start(&self) {
        if !self.is_started.swap(true, Ordering::Relaxed) {
            self.informer.start();
        }
    }

    fn status(&self) -> EntryStatus {
        let mut status = self.informer.status();
        status.promoted = self.is_promoted.load(Ordering::Relaxed);
        status
    }
}

/// The status, with what waits need besides.
pub(crate) struct Observation {
    pub(crate) status: Status,
    pub(crate) paint: Option<FirstPaint>,
    pub(crate) is_stopped: bool,
}

impl Orchestrator {
    /// An orchestrator with no informers.
    pub fn new(schedule: Schedule) -> Self {
        Self(Arc::new(Shared { schedule, notifier: Notifier::default(), course: Mutex::default() }))
    }

    /// What its informers must notify.
    pub fn notifier(&self) -> &Notifier {
        &self.0.notifier
    }

    pub(crate) fn schedule(&self) -> &Schedule {
        &self.0.schedule
    }

    /// Adds an informer, at any time, in place of any with its key. It starts as soon as its tier has.
    pub fn add(&self, informer: Arc<dyn Informer>) {
        let key = informer.status().key;
        let [is_started, is_promoted, has_synced] = Default::default();
        let member = Arc::new(Member {
            key: key.clone(),
            informer,
            is_started,
            is_promoted,
            has_synced,
            loading_since: Mutex::default(),
        });
        self.change(|course| {
            course.members.retain(|member| member.key != key);
            course.members.push(member);
        });
    }

    /// Forgets an informer. Stopping it is up to the caller.
    pub fn remove(&self, key: &str) {
        self.change(|course| course.members.retain(|member| member.key != key));
    }

    /// Starts the critical informers, and returns the future that does the rest, which the caller must
    /// spawn. It ends after [`stop`](Self::stop). `None` if this was called before.
    #[must_use]
    pub fn start(&self) -> Option<impl Future<Output = ()> + Send + use<>> {
        let now = Instant::now();
        let is_first = self.change(|course| {
            let is_first = course.started.is_none() && !course.is_stopped;
            course.started = course.started.or(is_first.then(|| (now, SystemTime::now())));
            is_first
        });
        if !is_first {
            return None;
        }
        tracing::info!(entries = self.course().members.len(), "starting the critical kinds");
        let (this, mut changes) = (self.clone(), self.0.notifier.states.subscribe());
        let mut next = self.advance(Duration::ZERO);
        Some(async move {
            while !this.course().is_stopped {
                match next.and_then(|deadline| now.checked_add(deadline)) {
                    Some(deadline) => drop(tokio::time::timeout_at(deadline, changes.changed()).await),
                    None => drop(changes.changed().await),
                }
                next = this.advance(now.elapsed());
            }
        })
    }

    /// Ends every wait, and starts nothing more.
    pub fn stop(&self) {
        self.change(|course| course.is_stopped = true);
    }

    /// The status now. This does not walk the objects.
    pub fn status(&self) -> Status {
        self.observe().status
    }

    pub(crate) fn observe(&self) -> Observation {
        let Course { members, started, paint, promoted_kinds, is_stopped } = self.course();
        let mut status = Status::default();
        status.entries = members.iter().map(|member| member.status()).collect();
        status.phase = plan::phase(started.is_some(), paint.is_some(), &status.entries);
        status.started_at = started.map(|(_, at)| at);
        status.elapsed = started.map(|(at, _)| at.elapsed()).unwrap_or_default();
        status.promoted_kinds = promoted_kinds;
        Observation { status, paint, is_stopped }
    }

    /// Starts one informer ahead of its tier.
    pub(crate) fn hurry(&self, key: &str) {
        let course = self.course();
        course
            .members
            .iter()
            .filter(|member| member.key == key && !course.is_stopped)
            .for_each(|member| member.start());
    }

    fn course(&self) -> Course {
        self.0.course.lock().clone()
    }

    fn change<T>(&self, change: impl FnOnce(&mut Course) -> T) -> T {
        let result = change(&mut self.0.course.lock());
        self.0.notifier.state_changed();
        result
    }

    /// Does whatever is due, and tells when to look again if no state changes before.
    fn advance(&self, elapsed: Duration) -> Option<Duration> {
        let Course { members, paint, is_stopped: false, .. } = self.course() else { return None };
        let entries: Vec<_> = members.iter().map(|member| member.status()).collect();
        for (member, entry) in members.iter().zip(&entries) {
            if entry.state().is_synced() && !member.has_synced.swap(true, Ordering::Relaxed) {
                tracing::info!(key = entry.key, tier = %entry.tier, items = entry.items(), ?elapsed, "synced");
            }
            if entry.tier == Tier::Critical {
                member.start();
            }
        }
        if paint.is_none() && !self.try_to_paint(&members, &entries, elapsed) {
            return self.schedule().next_paint_deadline(elapsed);
        }
        members.iter().for_each(|member| member.start());
        members
            .iter()
            .zip(&entries)
            .filter_map(|(member, entry)| self.enforce_deadline(member, entry, elapsed))
            .min()
    }

    fn try_to_paint(&self, members: &[Arc<Member>], entries: &[EntryStatus], elapsed: Duration) -> bool {
        let schedule = self.schedule();
        let Some(paint) = schedule.paint(entries, elapsed) else {
            let waiting_for: Vec<_> =
                schedule.blockers(entries, elapsed).iter().map(|entry| &entry.key).collect();
            if schedule.patience.is_some_and(|patience| elapsed >= patience) {
                tracing::info!(?waiting_for, ?elapsed, "first paint is blocked");
            } else {
                tracing::debug!(?waiting_for, ?elapsed, "waiting for the critical kinds");
            }
            return false;
        };
        tracing::info!(reason = ?paint.reason, promoted = ?paint.promoted, ?elapsed, "first paint; starting the deferred kinds");
        self.change(|course| {
            members.iter().for_each(|member| {
                member.is_promoted.store(paint.promoted.contains(&member.key), Ordering::Relaxed)
            });
            course.promoted_kinds =
                plan::unsettled_critical(entries).map(|entry| entry.resource.kind().into()).collect();
            course.paint = Some(paint);
        });
        true
    }

    /// Gives the member's deadline if it is still ahead.
    fn enforce_deadline(&self, member: &Member, entry: &EntryStatus, elapsed: Duration) -> Option<Duration> {
        let is_loading = entry
            .partitions
            .iter()
            .any(|partition| !partition.excluded && partition.health.state() == State::Loading);
        let since = {
            let mut since = member.loading_since.lock();
            *since = (is_loading && entry.tier != Tier::Background).then(|| since.unwrap_or(elapsed));
            (*since)?
        };
        let deadline = since.checked_add(self.schedule().deferred_deadline?)?;
        if deadline > elapsed {
            return Some(deadline);
        }
        let cause = entry.last_error().map(|failure| failure.cause.to_string());
        tracing::warn!(key = entry.key, cause, ?elapsed, "overdue; it keeps trying");
        member.informer.mark_overdue();
        None
    }
}
