//! Detects when discovery may have changed, by watching the metadata of CRDs and APIServices.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::join_all};
use kubecache_lister::{ListOptions, Lister, Source};
use kubecache_store::{Collection, Commit, Listener, Partition, Resource, StoreReader};
use tokio::{sync::watch, time::timeout};

/// Discovery is also refreshed on a timer, because the user may not be allowed to watch CRDs and APIServices,
/// and an aggregated API can change its kinds without changing its APIService.
pub(super) const ROUTINE_REFRESH: Duration = Duration::from_secs(60);
/// How long the first refresh waits for both lists, so that they do not cause one refresh each.
const LISTS_PATIENCE: Duration = Duration::from_secs(5);
/// An API server updates discovery a moment after it has stored a change, and each replica does so
/// independently. So a change is followed by further refreshes, after these pauses.
const FOLLOW_UPS: [Duration; 3] =
    [Duration::from_millis(600), Duration::from_secs(1), Duration::from_secs(3)];

#[derive(Default)]
struct Signals {
    objects: watch::Sender<()>,
    states: watch::Sender<()>,
}

impl Listener for Signals {
    fn commit(&self, write: &mut dyn FnMut() -> Commit) {
        let commit = write();
        if !commit.changes.is_empty() {
            self.objects.send_replace(());
        }
        if !commit.states.is_empty() {
            self.states.send_replace(());
        }
    }
}

/// Calls `refresh` whenever discovery may have changed. Never returns.
pub(super) async fn follow(source: Arc<dyn Source>, options: ListOptions, refresh: impl Fn()) {
    let signals = Arc::new(Signals::default());
    let partitions = [
        ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions"),
        ("apiregistration.k8s.io/v1", "APIService", "apiservices"),
    ]
    .map(|(api_version, kind, plural)| {
        let resource = Resource::cluster_scoped(api_version, kind, plural);
        let collection = Collection::new(plural, resource).with_metadata_only();
        Arc::new(Partition::new(collection, None).with_listener(signals.clone()))
    });
    let reflectors = partitions.clone().map(|partition| {
        let lister = Lister::new(source.clone(), partition.collection(), options.clone());
        // If the source panics, the routine refreshes go on.
        AssertUnwindSafe(Box::pin(lister.reflector(None, partition).run())).catch_unwind()
    });
    let have_settled = || partitions.iter().all(|partition| partition.status().health.state().is_settled());
    tokio::join!(join_all(reflectors), refresh_after_changes(&signals, have_settled, refresh));
}

async fn refresh_after_changes(signals: &Signals, have_settled: impl Fn() -> bool, refresh: impl Fn()) {
    let _ = timeout(LISTS_PATIENCE, signals.states.subscribe().wait_for(|()| have_settled())).await;
    let (mut changes, mut follow_ups) = (signals.objects.subscribe(), [].iter());
    loop {
        // The first call picks up whatever changed before the watches began.
        refresh();
        let pause = follow_ups.next().unwrap_or(&ROUTINE_REFRESH);
        if timeout(*pause, changes.changed()).await.is_ok() {
            follow_ups = FOLLOW_UPS.iter();
        }
    }
}
