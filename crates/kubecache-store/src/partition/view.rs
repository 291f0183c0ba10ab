//! A partition at one moment.

use std::{
    collections::BTreeSet,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use kubecache_diagnostics::{
    CauseKind,
    internal::{PartitionCount, set_unconfirmed},
};

use crate::{Collection, Commit, Health, Index, PartitionStatus, State, tables::Tables};

/// Distinguishes a partition from an earlier one for the same namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId(u64);

/// Objects, indexes and state are one value, so a read never sees data with the wrong state.
#[derive(Clone)]
pub(crate) struct PartitionView {
    pub(crate) id: PartitionId,
    pub(crate) collection: Arc<Collection>,
    pub(crate) tables: Tables,
    /// Its `items` and `bytes` are not kept up to date. `status()` fills them in from the tables.
    pub(crate) status: PartitionStatus,
    /// Namespaces that a cluster-wide partition can serve before its first list, because it inherited their
    /// objects from per-namespace partitions.
    pub(super) inherited: BTreeSet<String>,
    /// Whether writes are ignored.
    pub(crate) is_sealed: bool,
    /// Whether this is a placeholder that is never filled, and only explains why namespaces without a
    /// partition cannot be read. Either the cluster-wide list was refused, or it is not known yet which
    /// namespaces have the scope's labels.
    pub(crate) is_refusal: bool,
    /// Whether any of its lists has ever gone several seconds without receiving an object.
    pub(super) has_gone_silent: bool,
}

impl PartitionView {
    /// Empty, and loading.
    pub(crate) fn new(collection: Arc<Collection>, namespace: Option<&str>, indexes: Arc<[Index]>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: PartitionId(NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            collection,
            tables: Tables::new(indexes),
            status: PartitionStatus::new(namespace, State::Loading),
            inherited: BTreeSet::new(),
            is_sealed: false,
            is_refusal: false,
            has_gone_silent: false,
        }
    }

    pub(crate) fn stopped(collection: Arc<Collection>, namespace: Option<&str>) -> Self {
        let mut view = Self::new(collection, namespace, Arc::default());
        view.set_health(State::Stopped.into());
        view
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.status.namespace.as_deref()
    }

    pub(crate) fn state(&self) -> State {
        self.status.health.state()
    }

    pub(crate) fn status(&self) -> PartitionStatus {
        let mut status = self.status.clone();
        status.items = self.tables.len();
        status.bytes = self.tables.bytes();
        status
    }

    pub(crate) fn count(&self) -> PartitionCount {
        PartitionCount::new(&self.status, self.tables.len()).with_silence(self.has_gone_silent)
    }

    pub(super) fn advance_to(&mut self, resource_version: &str) {
        resource_version.clone_into(self.status.resource_version.get_or_insert_default());
    }

    /// If the new state [drops the objects](drops_objects), the caller must have emptied the tables.
    pub(crate) fn set_health(&mut self, mut health: Health) -> Commit {
        let before = self.state();
        // If the objects come from a state file, keep the health that says so. That is more useful than the
        // news that loading has started, or is waiting for its tier.
        let is_failure = health.cause().is_some_and(|cause| cause.kind() != CauseKind::WaitingForTier);
        if health.state() == State::Loading && !is_failure && self.status.saved_at.is_some() {
            return Commit::default();
        }
        // A reflector reports `Loading` until its first list, because it knows nothing of deadlines or
        // inherited objects. So stay overdue, or become stale if there are objects to read.
        if health.state() == State::Loading && (before == State::Overdue || before.is_synced()) {
            health = Health::new(before.max(State::Stale), health.cause().cloned());
        }
        let state = health.state();
        self.status.health.update(health);
        self.is_sealed |= state == State::Stopped;
        if state == State::Ready || drops_objects(state) {
            set_unconfirmed(&mut self.status, false);
        }
        if drops_objects(state) {
            self.inherited.clear();
            (self.status.resource_version, self.status.saved_at) = (None, None);
        }
        let mut commit = Commit::default();
        if state != before {
            // The log keeps this list, and `push` would reserve room for four.
            commit.states = vec![self.status()];
        }
        commit
    }

    /// Whether it holds all the objects of `namespace`, and so can answer for it.
    #[inline]
    pub(super) fn knows(&self, namespace: &str) -> bool {
        let is_inside = self.namespace().is_none_or(|own| own == namespace);
        (is_inside && self.state().is_synced()) || self.inherited.contains(namespace)
    }

    /// The health to report for the namespaces that it [`knows`](Self::knows). Inherited ones can be read
    /// while the partition as a whole is still loading.
    pub(super) fn health_of_known(&self) -> Health {
        let health = &self.status.health;
        match (health.state().is_synced(), health.cause()) {
            (true, _) => health.clone(),
            (false, Some(cause)) => Health::new(State::Stale, Some(cause.clone())),
            (false, None) => State::Ready.into(),
        }
    }
}

/// Whether a partition in this state holds nothing: forbidden, not served or stopped.
pub(super) fn drops_objects(state: State) -> bool {
    state.is_settled() && !state.is_synced()
}

impl fmt::Debug for PartitionView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition")
            .field("key", &self.collection.key())
            .field("status", &self.status())
            .finish()
    }
}
