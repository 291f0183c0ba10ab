use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use kubecache_diagnostics::{EntryStatus, Health, PartitionStatus, Resource, State, Tier};
use kubecache_sync::{Informer, Notifier, Orchestrator};
use parking_lot::Mutex;

/// A cache entry for tests of the start-up `Orchestrator`. It stays `loading` until the test sets another
/// state.
#[derive(Debug)]
pub struct FakeInformer {
    status: Mutex<EntryStatus>,
    is_started: AtomicBool,
    notifier: Notifier,
}

impl FakeInformer {
    /// Adds a cluster-wide entry to `orchestrator`. Its key is the resource's plural.
    pub fn add_to(orchestrator: &Orchestrator, resource: Resource, tier: Tier) -> Arc<Self> {
        let status =
            EntryStatus::new(resource.plural().to_owned(), resource, tier, vec![PartitionStatus::default()]);
        let informer = Arc::new(Self {
            status: status.into(),
            is_started: false.into(),
            notifier: orchestrator.notifier().clone(),
        });
        orchestrator.add(informer.clone());
        informer
    }

    /// Whether the orchestrator has started it.
    pub fn is_started(&self) -> bool {
        self.is_started.load(Ordering::Relaxed)
    }

    /// Puts all its partitions in this state.
    pub fn set_health(&self, health: impl Into<Health>) {
        let health = health.into();
        self.change(|status| {
            status.partitions.iter_mut().for_each(|partition| partition.health = health.clone())
        });
    }

    /// Edits its status and notifies the orchestrator. `change` must leave the key and the tier as they are.
    pub fn change(&self, change: impl FnOnce(&mut EntryStatus)) {
        change(&mut self.status.lock());
        self.notifier.state_changed();
    }
}

impl Informer for FakeInformer {
    fn start(&self) {
        self.is_started.store(true, Ordering::Relaxed);
    }

    fn status(&self) -> EntryStatus {
        self.status.lock().clone()
    }

    fn mark_overdue(&self) {
        self.change(|status| {
            for partition in
                status.partitions.iter_mut().filter(|partition| partition.health.state() == State::Loading)
            {
                partition.health = Health::new(State::Overdue, partition.health.cause().cloned());
            }
        });
    }
}
