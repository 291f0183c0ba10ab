//! A cache's status, from which the snapshot, the totals and the counts are all derived.

pub(crate) mod json;

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use serde::Serialize;

use crate::{
    CauseKind, DropReason, Encoding, Failure, Health, PartitionStatus, Phase, Progress, Resource, State, Tier,
};

/// Everything known about a cache at one moment. It serializes to the status JSON.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// How far start-up has come.
    pub phase: Phase,
    /// When the cache was started.
    pub started_at: Option<SystemTime>,
    /// The time since the cache was started.
    pub elapsed: Duration,
    /// Its entries, in the order they were added.
    pub entries: Vec<EntryStatus>,
    /// The Kind names of the critical entries that were still loading at first paint. This never changes.
    pub promoted_kinds: Vec<String>,
}

/// Everything known about one entry.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EntryStatus {
    /// The entry's key, which is unique within the cache.
    pub key: String,
    /// The resource that it watches. For a kind given by name, this is a placeholder with that name until
    /// discovery has found it.
    pub resource: Resource,
    /// The tier that it was given.
    pub tier: Tier,
    /// Whether it is critical but was still loading at first paint, so that it now counts as deferred.
    pub promoted: bool,
    /// Whether it is acceptable for the server not to serve this kind.
    pub optional: bool,
    /// The encoding in which the server sends its objects.
    pub encoding: Encoding,
    /// The status of each of its partitions.
    pub partitions: Vec<PartitionStatus>,
    /// Whether any request has ever got 401 or 403.
    pub forbidden_seen: bool,
    /// The number of completed lists, not counting each partition's first.
    pub relists: u64,
    /// The number of failed requests.
    pub errors: u64,
    /// The number of changes waiting to be read, summed over all subscribers.
    pub backlog: usize,
    /// The number of changes that did not reach a subscriber, by reason.
    pub dropped: BTreeMap<DropReason, u64>,
    /// The number of times that a user's callback has panicked.
    pub panics: u64,
    /// The server's `Warning` headers, and the cache's own warnings, such as for a field path that can never
    /// match. They are safe to print.
    pub warnings: Vec<String>,
}

/// How many entries are synced, out of those that can be. Forbidden and unserved ones are in neither number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Totals {
    /// Critical entries that were not promoted.
    pub critical_total: usize,
    /// Those of them that are ready or stale.
    pub critical_synced: usize,
    /// Deferred, background and promoted entries.
    pub deferred_total: usize,
    /// Those of them that are ready or stale.
    pub deferred_synced: usize,
}

/// A short form of the status, for a front end to poll during start-up. It serializes to the snapshot JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// How far start-up has come.
    pub phase: Phase,
    /// How many entries are synced, and how many there are.
    #[serde(flatten)]
    pub totals: Totals,
    /// A summary of each entry.
    pub kinds: Vec<SnapshotEntry>,
}

/// One entry in a [`Snapshot`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SnapshotEntry {
    /// Its Kind name.
    pub kind: String,
    /// Its key.
    pub key: String,
    /// Whether it can be read, being ready or stale.
    pub synced: bool,
    /// Whether it is in the deferred or background tier, or was promoted.
    pub deferred: bool,
    /// Whether it is overdue, forbidden or not served.
    #[serde(skip_serializing_if = "json::is_default")]
    pub failed: bool,
}

impl EntryStatus {
    /// Creates the status of an entry with no subscribers. Its counters are summed from `partitions`.
    pub fn new(
        key: impl Into<String>,
        resource: Resource,
        tier: Tier,
        partitions: Vec<PartitionStatus>,
    ) -> Self {
        Self {
            key: key.into(),
            resource,
            tier,
            promoted: false,
            optional: false,
            encoding: Encoding::default(),
            forbidden_seen: partitions.iter().any(|partition| partition.forbidden_seen),
            relists: partitions.iter().map(|partition| partition.relists).sum(),
            errors: partitions.iter().map(|partition| partition.errors).sum(),
            partitions,
            backlog: 0,
            dropped: BTreeMap::new(),
            panics: 0,
            warnings: Vec::new(),
        }
    }

    /// The state of its worst partition.
    pub fn state(&self) -> State {
        self.health().map_or(State::Loading, Health::state)
    }

    /// The health of its worst partition.
    pub fn health(&self) -> Option<&Health> {
        PartitionStatus::worst(&self.partitions).map(|partition| &partition.health)
    }

    /// Whether none of its partitions is loading or overdue. Its [state](Self::state) is not enough to tell,
    /// because a forbidden partition ranks as worse than a loading one, and hides it.
    pub fn is_settled(&self) -> bool {
        self.state().is_settled() && self.pending_partition().is_none()
    }

    /// A partition that keeps the entry from settling. Prefers an overdue one, and then one with a recorded
    /// cause.
    #[doc(hidden)]
    pub fn pending_partition(&self) -> Option<&PartitionStatus> {
        let pending = self.counted().filter(|partition| !partition.health.state().is_settled());
        pending
            .min_by_key(|partition| (Reverse(partition.health.state()), partition.health.cause().is_none()))
    }

    /// Whether the entry is still waiting for its tier to start.
    #[doc(hidden)]
    pub fn is_waiting_for_tier(&self) -> bool {
        self.health().and_then(Health::cause).is_some_and(|cause| cause.kind() == CauseKind::WaitingForTier)
    }

    /// The partition that covers `namespace`, or `None` if that is not watched.
    pub fn partition_for(&self, namespace: &str) -> Option<&PartitionStatus> {
        PartitionStatus::answering_for(&self.partitions, namespace)
    }

    /// Whether nothing is wrong with it: synced, or optional and not served.
    pub fn is_satisfied(&self) -> bool {
        self.state().is_synced() || (self.optional && self.state() == State::NotServed)
    }

    /// Whether it is in the deferred or background tier, or was promoted because first paint came without it.
    pub fn is_deferred(&self) -> bool {
        self.promoted || self.tier != Tier::Critical
    }

    /// The number of objects in all of its partitions.
    pub fn items(&self) -> usize {
        self.partitions.iter().map(|partition| partition.items).sum()
    }

    /// The packed size of its objects in bytes, without indexes.
    pub fn bytes(&self) -> usize {
        self.partitions.iter().map(|partition| partition.bytes).sum()
    }

    /// The number of objects received so far, and the expected total if the server has reported it.
    pub fn progress(&self) -> Progress {
        let of = |partition: &PartitionStatus| match partition.health.state().is_settled() {
            true => Progress::new(partition.items as u64, Some(partition.items as u64)),
            false => partition.progress,
        };
        self.counted().map(of).sum()
    }

    /// When the last of its partitions first synced, once all have.
    pub fn synced_at(&self) -> Option<SystemTime> {
        self.counted().filter_map(|partition| partition.synced_at).max().filter(|_| self.state().is_synced())
    }

    /// The latest failure in any partition that is not excluded.
    pub fn last_error(&self) -> Option<&Failure> {
        self.counted().filter_map(|partition| partition.last_error.as_ref()).max_by_key(|failure| failure.at)
    }

    fn counted(&self) -> impl Iterator<Item = &PartitionStatus> {
        self.partitions.iter().filter(|partition| !partition.excluded)
    }
}

impl Status {
    /// The entry with this key, or else the first with this Kind name.
    pub fn entry(&self, key_or_kind: &str) -> Option<&EntryStatus> {
        let by_kind = || self.entries.iter().find(|entry| entry.resource.kind() == key_or_kind);
        self.entries.iter().find(|entry| entry.key == key_or_kind).or_else(by_kind)
    }

    /// Counts the synced entries and their total, for the critical tier and for the rest.
    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        for entry in &self.entries {
            let (total, synced) = match entry.is_deferred() {
                true => (&mut totals.deferred_total, &mut totals.deferred_synced),
                false => (&mut totals.critical_total, &mut totals.critical_synced),
            };
            *total += usize::from(entry.state().is_synced() || !entry.state().is_settled());
            *synced += usize::from(entry.state().is_synced());
        }
        totals
    }

    /// The entries that have not settled.
    pub fn pending(&self) -> impl Iterator<Item = &EntryStatus> {
        self.entries.iter().filter(|entry| !entry.is_settled())
    }

    /// The Kind names of the promoted entries that have not settled yet. The list shrinks as they do.
    pub fn pending_promoted_kinds(&self) -> Vec<&str> {
        self.pending().filter(|entry| entry.promoted).map(|entry| entry.resource.kind()).collect()
    }

    /// The number of objects by `group/Kind`, or by bare `Kind` in the core group. A kind that cannot be read
    /// is absent, not 0. If several entries watch one kind, the largest count is used.
    pub fn counts(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for entry in self.entries.iter().filter(|entry| entry.state().is_synced()) {
            let key = match (entry.resource.group(), entry.resource.kind()) {
                ("", kind) => kind.to_owned(),
                (group, kind) => format!("{group}/{kind}"),
            };
            let count = counts.entry(key).or_default();
            *count = entry.items().max(*count);
        }
        counts
    }

    /// The sum of the [`counts`](Self::counts), without Events.
    pub fn total_objects(&self) -> usize {
        self.counts()
            .into_iter()
            .filter(|(key, _)| key != "Event" && key != "events.k8s.io/Event")
            .map(|(_, count)| count)
            .sum()
    }

    /// Returns the short form of this status, for a front end to poll.
    pub fn snapshot(&self) -> Snapshot {
        let kinds = self.entries.iter().map(|entry| SnapshotEntry {
            kind: entry.resource.kind().into(),
            key: entry.key.clone(),
            synced: entry.state().is_synced(),
            deferred: entry.is_deferred(),
            failed: entry.state().is_failed(),
        });
        Snapshot { phase: self.phase, totals: self.totals(), kinds: kinds.collect() }
    }
}
