//! The orchestrator's task, which starts informers and enforces deadlines according to the schedule.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::atomic::Ordering,
    time::Duration,
};

use kubecache_diagnostics::Tier;

use super::{
    Orchestrator,
    members::{Member, MemberId},
};
use crate::{census::EntryFacts, paint};

/// All times are measured from the orchestrator's start.
pub(super) struct Driver {
    orchestrator: Orchestrator,
    /// The next time at which first paint could come without any change of state.
    paint_deadline: Option<Duration>,
    /// Whether the later tiers have started without waiting for first paint.
    has_given_up_waiting: bool,
    /// When each loading member becomes overdue. `by_time` holds the same, sorted by time.
    deadlines: HashMap<MemberId, Duration>,
    by_time: BTreeSet<(Duration, MemberId)>,
}

impl Driver {
    pub(super) fn new(orchestrator: Orchestrator) -> Self {
        Self {
            orchestrator,
            paint_deadline: Some(Duration::ZERO),
            has_given_up_waiting: false,
            deadlines: HashMap::new(),
            by_time: BTreeSet::new(),
        }
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.orchestrator.startup().is_stopped
    }

    /// Does whatever is due. Returns when to call it again, if no state changes before then.
    pub(super) fn advance(&mut self, elapsed: Duration) -> Option<Duration> {
        let is_painted = self.visit_changed(elapsed)?;
        if !is_painted {
            if !self.try_to_paint(elapsed) {
                self.start_later_tiers_if_held_up(elapsed);
                return self.paint_deadline;
            }
            self.visit_changed(elapsed)?;
        }
        self.by_time.first().map(|(deadline, _)| *deadline)
    }

    /// Starts the changed members whose tier is due, and enforces their deadlines. Returns whether first
    /// paint has come, or `None` once the orchestrator has stopped.
    fn visit_changed(&mut self, elapsed: Duration) -> Option<bool> {
        let due = std::iter::from_fn(|| {
            self.by_time.first().filter(|(deadline, _)| *deadline <= elapsed)?;
            let (_, id) = self.by_time.pop_first()?;
            self.deadlines.remove(&id);
            Some(id)
        });
        let due: HashSet<_> = due.collect();
        let mut startup = self.orchestrator.startup();
        let (changed, is_painted) =
            (startup.members.take_changed(due.iter().copied()), startup.paint.is_some());
        if startup.is_stopped {
            return None;
        }
        drop(startup);
        for (member, facts) in changed {
            let facts =
                facts.unwrap_or_else(|| EntryFacts::of(&member.status(), self.orchestrator.schedule()));
            if facts.summary.state.is_synced() && !member.has_synced.swap(true, Ordering::Relaxed) {
                tracing::info!(key = member.key, tier = %facts.tier, items = facts.summary.progress.objects, ?elapsed, "synced");
            }
            if is_painted || self.has_given_up_waiting || facts.tier == Tier::Critical {
                member.start();
            } else {
                member.mark_waiting();
            }
            if is_painted {
                self.enforce_deadline(&member, &facts, due.contains(&member.id), elapsed);
            }
        }
        Some(is_painted)
    }

    /// The later tiers wait so that the critical kinds have the server to themselves. That gains nothing if
    /// the remaining critical kinds are failing or hanging.
    fn start_later_tiers_if_held_up(&mut self, elapsed: Duration) {
        let is_patience_over =
            self.orchestrator.schedule().patience.is_some_and(|patience| elapsed >= patience);
        if !self.has_given_up_waiting
            && is_patience_over
            && self.orchestrator.milestones().census.waits_only_for_failing_entries()
        {
            tracing::info!(?elapsed, "only failing kinds hold up first paint; starting the deferred kinds");
            self.has_given_up_waiting = true;
            let members = self.orchestrator.startup().members.all();
            members.iter().for_each(|member| member.start());
        }
    }

    fn try_to_paint(&mut self, elapsed: Duration) -> bool {
        let schedule = self.orchestrator.schedule();
        let is_patience_over = schedule.patience.is_some_and(|patience| elapsed >= patience);
        let census = self.orchestrator.milestones().census;
        let may_be_ready =
            census.unsettled_critical == 0 || (is_patience_over && census.has_minimal_set_settled());
        if !may_be_ready && self.paint_deadline.is_none_or(|deadline| deadline > elapsed) {
            return false;
        }
        self.paint_deadline = schedule.next_paint_deadline(elapsed);

        let members = self.orchestrator.startup().members.all();
        let entries: Vec<_> = members.iter().map(|member| member.status()).collect();
        let Some(paint) = schedule.paint(&entries, elapsed) else {
            let waiting_for: Vec<_> =
                schedule.blockers(&entries, elapsed).iter().map(|entry| &entry.key).collect();
            if is_patience_over {
                tracing::info!(?waiting_for, ?elapsed, "first paint is blocked");
            } else {
                tracing::debug!(?waiting_for, ?elapsed, "waiting for the critical kinds");
            }
            return false;
        };
        tracing::info!(reason = ?paint.reason, promoted = ?paint.promoted, ?elapsed, "first paint; starting the deferred kinds");
        self.orchestrator.change(|startup| {
            let promoted: HashSet<_> = paint.promoted.iter().collect();
            for member in members.iter().filter(|member| promoted.contains(&member.key)) {
                member.is_promoted.store(true, Ordering::Relaxed);
            }
            startup.members.refresh_all();
            startup.promoted_kinds =
                paint::unsettled_critical(&entries).map(|entry| entry.resource.kind().into()).collect();
            startup.paint = Some(paint);
        });
        true
    }

    fn enforce_deadline(&mut self, member: &Member, facts: &EntryFacts, is_due: bool, elapsed: Duration) {
        let has_deadline = facts.summary.is_loading && facts.tier != Tier::Background;
        let Some(allowed) = self.orchestrator.schedule().deferred_deadline.filter(|_| has_deadline) else {
            if let Some(deadline) = self.deadlines.remove(&member.id) {
                self.by_time.remove(&(deadline, member.id));
            }
            return;
        };
        if is_due || allowed.is_zero() {
            let cause = member.status().last_error().map(|failure| failure.cause.to_string());
            tracing::warn!(key = member.key, cause, ?elapsed, "overdue; it keeps trying");
            member.informer.mark_overdue();
        } else if let Some(deadline) = elapsed.checked_add(allowed) {
            let deadline = *self.deadlines.entry(member.id).or_insert(deadline);
            self.by_time.insert((deadline, member.id));
        }
    }
}
