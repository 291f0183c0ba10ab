//! The orchestrator against fake informers, in paused time.

mod paint;
mod snapshots;
mod waits;

use std::{sync::Arc, time::Duration};

use kubecache_diagnostics::{Resource, Tier};
use kubecache_sync::{Orchestrator, Schedule};
use kubecache_testkit::FakeInformer;

/// Two critical kinds, of which only pods are in the minimal set, and one of each other tier.
struct Rig {
    orchestrator: Orchestrator,
    pods: Arc<FakeInformer>,
    jobs: Arc<FakeInformer>,
    secrets: Arc<FakeInformer>,
    events: Arc<FakeInformer>,
}

impl Rig {
    fn new(adjust: impl FnOnce(&mut Schedule)) -> Self {
        let mut schedule = Schedule::default();
        adjust(&mut schedule);
        let orchestrator = Orchestrator::new(schedule);
        let add = |version, kind, plural, tier| {
            FakeInformer::add_to(&orchestrator, Resource::namespaced(version, kind, plural), tier)
        };
        Self {
            pods: add("v1", "Pod", "pods", Tier::Critical),
            jobs: add("batch/v1", "Job", "jobs", Tier::Critical),
            secrets: add("v1", "Secret", "secrets", Tier::Deferred),
            events: add("v1", "Event", "events", Tier::Background),
            orchestrator,
        }
    }

    fn started(adjust: impl FnOnce(&mut Schedule)) -> Self {
        let rig = Self::new(adjust);
        tokio::spawn(rig.orchestrator.start().unwrap());
        rig
    }
}

async fn pass(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}
