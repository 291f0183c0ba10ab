//! The cluster's namespaces, as candidates for entries that may not list cluster-wide.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kubecache_diagnostics::{Cause, CauseKind};
use kubecache_lister::{ListOptions, Lister, Source};
use kubecache_store::{Collection, Filter, Partition, Resource, StoreReader};
use tokio::{sync::Mutex, time::Instant};

/// How long one list of namespaces is reused by all entries.
const SHARED_FOR: Duration = Duration::from_secs(20);
/// Entries cannot settle until this list succeeds, so a failure is reused only for their shortest backoff.
const FAILURE_SHARED_FOR: Duration = Duration::from_millis(800);

/// Lists the cluster's namespaces for all entries together.
#[derive(Debug)]
pub(crate) struct ClusterNamespaces {
    collection: Arc<Collection>,
    lister: Lister,
    last: Mutex<LastAnswer>,
}

#[derive(Debug, Default)]
struct LastAnswer {
    shared_until: Option<Instant>,
    names: BTreeSet<String>,
    failure: Option<Cause>,
}

impl ClusterNamespaces {
    pub(super) fn new(source: Arc<dyn Source>, options: ListOptions) -> Self {
        let collection = Arc::new(namespace_metadata());
        Self { lister: Lister::new(source, collection.clone(), options), collection, last: Mutex::default() }
    }

    /// Returns the cluster's namespaces. If listing them is forbidden, returns those last seen, if any.
    ///
    /// # Errors
    /// If the list fails for any other reason, which may be temporary.
    pub(crate) async fn get(&self) -> Result<BTreeSet<String>, Cause> {
        let mut last = self.last.lock().await;
        if last.shared_until.is_none_or(|until| until <= Instant::now()) {
            let store = Partition::new(self.collection.clone(), None);
            last.failure = match Box::pin(self.lister.list(None, &store)).await {
                Ok(()) => {
                    last.names = names_in(&store).unwrap_or_default();
                    None
                }
                Err(cause) => {
                    tracing::debug!(%cause, "the cluster's namespaces cannot be listed");
                    Some(cause).filter(|cause| cause.kind() != CauseKind::Forbidden)
                }
            };
            let shared_for = if last.failure.is_some() { FAILURE_SHARED_FOR } else { SHARED_FOR };
            last.shared_until = Some(Instant::now() + shared_for);
        }
        last.failure.clone().map_or_else(|| Ok(last.names.clone()), Err)
    }
}

pub(super) fn namespace_metadata() -> Collection {
    Collection::new("namespaces", Resource::cluster_scoped("v1", "Namespace", "namespaces"))
        .with_metadata_only()
}

/// `None` unless the namespaces have been listed into it.
pub(super) fn names_in(partition: &Partition) -> Option<BTreeSet<String>> {
    let listing = partition.select(&Filter::default()).ok()?.complete().ok()?;
    Some(listing.iter().map(|namespace| namespace.name().to_owned()).collect())
}
