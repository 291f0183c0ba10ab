//! The cluster's namespaces, as candidates for entries that may not list cluster-wide.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kubecache_lister::{ListOptions, Lister, Source};
use kubecache_store::{Collection, Filter, Partition, Resource, StoreReader};
use tokio::{sync::Mutex, time::Instant};

/// All entries share an answer for this long.
const SHARED_FOR: Duration = Duration::from_secs(20);

/// Lists the cluster's namespaces for all entries together.
#[derive(Debug)]
pub struct ClusterNamespaces {
    collection: Arc<Collection>,
    lister: Lister,
    last: Mutex<(Option<Instant>, BTreeSet<String>)>,
}

impl ClusterNamespaces {
    /// It sends nothing until an entry asks.
    pub fn new(source: Arc<dyn Source>, options: ListOptions) -> Self {
        let resource = Resource::cluster_scoped("v1", "Namespace", "namespaces");
        let collection = Arc::new(Collection::new("namespaces", resource).with_metadata_only());
        Self { lister: Lister::new(source, collection.clone(), options), collection, last: Mutex::default() }
    }

    /// If they cannot be listed, those last seen.
    pub(crate) async fn get(&self) -> BTreeSet<String> {
        let (asked_at, names) = &mut *self.last.lock().await;
        if asked_at.is_none_or(|at| at.elapsed() >= SHARED_FOR) {
            let store = Partition::new(self.collection.clone(), None);
            match self.lister.list(None, &store).await {
                Ok(()) => {
                    let listed = store.select(&Filter::default()).into_iter().flatten();
                    *names = listed.map(|namespace| namespace.name().to_owned()).collect();
                }
                Err(cause) => tracing::debug!(%cause, "the cluster's namespaces cannot be listed"),
            }
            *asked_at = Some(Instant::now());
        }
        names.clone()
    }
}
