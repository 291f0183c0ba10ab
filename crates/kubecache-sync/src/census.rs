//! Running totals over all entries, so that a change to one of them costs the same however many there are.

use kubecache_diagnostics::{
    Phase, State, Tier, Totals,
    internal::{EntrySummary, ProgressSum},
};

/// What start-up needs to know of one entry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EntryFacts {
    pub(crate) tier: Tier,
    pub(crate) is_optional: bool,
    /// Whether it is both critical and in the minimal set.
    pub(crate) is_minimal: bool,
    pub(crate) is_promoted: bool,
    pub(crate) summary: EntrySummary,
}

/// How many entries are in each condition that a milestone depends on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Census {
    pub(crate) unsettled: usize,
    pub(crate) unsettled_critical: usize,
    /// "Foreground" means the critical and deferred tiers.
    pub(crate) unsettled_foreground: usize,
    pub(crate) overdue_foreground: usize,
    /// Overdue, forbidden, or not served without being optional.
    pub(crate) failed: usize,
    minimal: usize,
    unsettled_minimal: usize,
    /// "Advancing" means still loading, with no failure or silence so far.
    advancing_critical: usize,
    advancing_minimal: usize,
    pub(crate) totals: Totals,
    pub(crate) objects: ProgressSum,
}

impl Census {
    pub(crate) fn add(&mut self, entry: &EntryFacts) {
        self.update(entry, |count| count + 1);
        self.objects.add(entry.summary.progress);
    }

    pub(crate) fn subtract(&mut self, entry: &EntryFacts) {
        self.update(entry, |count| count - 1);
        self.objects.subtract(entry.summary.progress);
    }

    fn update(&mut self, entry: &EntryFacts, step: fn(usize) -> usize) {
        let state = entry.summary.state;
        let is_unsettled = !state.is_settled() || !entry.summary.is_settled;
        let is_advancing = is_unsettled && !entry.summary.has_met_trouble;
        let is_critical = entry.tier == Tier::Critical;
        let is_foreground = entry.tier != Tier::Background;
        let is_deferred = entry.is_promoted || !is_critical;
        let can_sync = state.is_synced() || !state.is_settled();
        for (count, applies) in [
            (&mut self.unsettled, is_unsettled),
            (&mut self.unsettled_critical, is_unsettled && is_critical),
            (&mut self.unsettled_foreground, is_unsettled && is_foreground),
            (&mut self.overdue_foreground, entry.summary.is_overdue && is_foreground),
            (&mut self.failed, state.is_failed() && !(entry.is_optional && state == State::NotServed)),
            (&mut self.minimal, entry.is_minimal),
            (&mut self.unsettled_minimal, is_unsettled && entry.is_minimal),
            (&mut self.advancing_critical, is_advancing && is_critical),
            (&mut self.advancing_minimal, is_advancing && entry.is_minimal),
            (&mut self.totals.critical_total, !is_deferred && can_sync),
            (&mut self.totals.critical_synced, !is_deferred && state.is_synced()),
            (&mut self.totals.deferred_total, is_deferred && can_sync),
            (&mut self.totals.deferred_synced, is_deferred && state.is_synced()),
        ] {
            if applies {
                *count = step(*count);
            }
        }
    }

    /// Whether the minimal set has settled. If that is empty, all critical entries must have.
    pub(crate) fn has_minimal_set_settled(&self) -> bool {
        if self.minimal > 0 { self.unsettled_minimal == 0 } else { self.unsettled_critical == 0 }
    }

    /// Whether every entry that first paint requires has either settled, or failed or gone silent while
    /// loading.
    pub(crate) fn waits_only_for_failing_entries(&self) -> bool {
        if self.minimal > 0 { self.advancing_minimal == 0 } else { self.advancing_critical == 0 }
    }

    pub(crate) fn phase(&self, is_started: bool, is_painted: bool) -> Phase {
        match (is_started, is_painted) {
            (false, _) => Phase::NotStarted,
            (true, false) => Phase::SyncingCritical,
            _ if self.unsettled_foreground == 0 => Phase::Complete,
            _ => Phase::SyncingDeferred,
        }
    }
}
