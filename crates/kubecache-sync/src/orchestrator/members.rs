//! The orchestrator's informers, and the last known summary of each.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use kubecache_diagnostics::{EntryStatus, Tier, internal::EntrySummary};

use crate::{
    Informer, Schedule,
    census::{Census, EntryFacts},
};

/// Counts up in the order in which members are added.
pub(super) type MemberId = u64;

#[derive(Debug)]
pub(super) struct Member {
    pub(super) id: MemberId,
    pub(super) key: String,
    pub(super) informer: Arc<dyn Informer>,
    is_started: AtomicBool,
    is_marked_waiting: AtomicBool,
    pub(super) is_promoted: AtomicBool,
    /// Whether its first sync has been logged.
    pub(super) has_synced: AtomicBool,
}

impl Member {
    pub(super) fn start(&self) {
        if !self.is_started.swap(true, Ordering::Relaxed) {
            self.informer.start();
        }
    }

    pub(super) fn mark_waiting(&self) {
        if !self.is_started.load(Ordering::Relaxed) && !self.is_marked_waiting.swap(true, Ordering::Relaxed) {
            self.informer.mark_waiting();
        }
    }

    pub(super) fn status(&self) -> EntryStatus {
        let mut status = self.informer.status();
        status.promoted = self.is_promoted.load(Ordering::Relaxed);
        status
    }
}

impl EntryFacts {
    pub(super) fn of(status: &EntryStatus, schedule: &Schedule) -> Self {
        Self {
            tier: status.tier,
            is_optional: status.optional,
            is_minimal: status.tier == Tier::Critical && schedule.is_minimal(&status.key),
            is_promoted: status.promoted,
            summary: EntrySummary::of(&status.partitions),
        }
    }
}

/// An informer either reports its changes, and is then counted in the census, or has to be asked each time.
#[derive(Debug, Default)]
pub(super) struct Members {
    all: BTreeMap<MemberId, Arc<Member>>,
    ids: HashMap<String, MemberId>,
    added: MemberId,
    reported: HashMap<MemberId, EntryFacts>,
    /// The totals over `reported`.
    census: Census,
    /// Those that have reported a change since the last [`take_changed`](Self::take_changed).
    changed: BTreeSet<MemberId>,
    not_reporting: BTreeSet<MemberId>,
}

/// A member, with its facts if it reports them.
pub(super) type Known = (Arc<Member>, Option<EntryFacts>);

impl Members {
    /// Returns the new member's id, and the member with the same key that it replaced.
    pub(super) fn add(
        &mut self,
        key: String,
        informer: Arc<dyn Informer>,
        reported: Option<EntryFacts>,
    ) -> (MemberId, Option<Arc<Member>>) {
        let replaced = self.remove(&key);
        self.added += 1;
        let id = self.added;
        let [is_started, is_marked_waiting, is_promoted, has_synced] = Default::default();
        self.ids.insert(key.clone(), id);
        self.all.insert(
            id,
            Arc::new(Member { id, key, informer, is_started, is_marked_waiting, is_promoted, has_synced }),
        );
        if let Some(facts) = reported {
            self.census.add(&facts);
            self.reported.insert(id, facts);
            self.changed.insert(id);
        } else {
            self.not_reporting.insert(id);
        }
        (id, replaced)
    }

    pub(super) fn remove(&mut self, key: &str) -> Option<Arc<Member>> {
        let id = self.ids.remove(key)?;
        if let Some(facts) = self.reported.remove(&id) {
            self.census.subtract(&facts);
        }
        self.not_reporting.remove(&id);
        self.all.remove(&id)
    }

    /// Reads a reporting member's summary again. Doing this under the orchestrator's lock means that an older
    /// summary never overwrites a newer one. Returns whether the member has just failed or gone silent for
    /// the first time.
    pub(super) fn refresh(&mut self, id: MemberId) -> bool {
        let Some((member, facts)) = self.all.get(&id).zip(self.reported.get_mut(&id)) else { return false };
        let had_met_trouble = facts.summary.has_met_trouble;
        self.census.subtract(facts);
        facts.summary = member.informer.summary();
        facts.is_promoted = member.is_promoted.load(Ordering::Relaxed);
        self.census.add(facts);
        self.changed.insert(id);
        facts.summary.has_met_trouble && !had_met_trouble
    }

    pub(super) fn refresh_all(&mut self) {
        for id in self.all.keys().copied().collect::<Vec<_>>() {
            self.refresh(id);
        }
    }

    /// The members that may have changed since the last call, and those of `others` that are still there.
    pub(super) fn take_changed(&mut self, others: impl Iterator<Item = MemberId>) -> Vec<Known> {
        let mut ids = std::mem::take(&mut self.changed);
        ids.extend(others.chain(self.not_reporting.iter().copied()));
        ids.into_iter()
            .filter_map(|id| Some((self.all.get(&id)?.clone(), self.reported.get(&id).copied())))
            .collect()
    }

    /// The census of the members that report, and the members that are missing from it.
    pub(super) fn census(&self) -> (Census, Vec<Arc<Member>>) {
        (self.census, self.not_reporting.iter().filter_map(|id| self.all.get(id)).cloned().collect())
    }

    pub(super) fn get(&self, key: &str) -> Option<Arc<Member>> {
        self.all.get(self.ids.get(key)?).cloned()
    }

    pub(super) fn all(&self) -> Vec<Arc<Member>> {
        self.all.values().cloned().collect()
    }
}
