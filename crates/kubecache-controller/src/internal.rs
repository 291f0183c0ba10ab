//! What the other kubecache crates need, and users do not. It may change in any release.

use std::sync::Arc;

use async_trait::async_trait;
use kube_client::Client;
use kubecache_fanout::Subscribe;
use kubecache_store::{Object, ObjectKey, PartitionStatus, ReadError, ReadErrorKind, Resource, StoreReader};
use kubecache_sync::WaitError;
use tokio::{sync::watch, time::Instant};

#[cfg(feature = "prometheus")]
pub use crate::metrics::encode_metrics;

/// One entry of a cache. The methods are those of kubecache's `Store`.
#[async_trait]
pub trait Input: Send + Sync + 'static {
    /// Its objects.
    fn reader(&self) -> &Arc<dyn StoreReader>;

    /// Its changes.
    fn subscribe(&self) -> Subscribe;

    /// The partition that answers for `namespace`, if that is watched.
    fn partition_for(&self, namespace: &str) -> Option<PartitionStatus>;

    /// Whether not being served is no failure.
    fn is_optional(&self) -> bool;

    /// Whether it shows only what one viewer may read.
    fn is_restricted(&self) -> bool {
        false
    }

    /// Whether it comes from a state file alone.
    fn is_offline(&self) -> bool {
        false
    }

    /// Has real lists replace whatever any entry of its cache has from a state file, and waits a while for those.
    async fn replace_state_file(&self) {}

    /// Checks that its cache keeps a relation of this name between its kind and `other`.
    ///
    /// # Errors
    /// If it does not.
    fn check_relation(&self, relation: &str, other: &Resource) -> Result<(), ReadError> {
        let _ = (relation, other);
        let problem = "it has no relations; turn on kubecache's feature `graph`";
        Err(ReadError::new(ReadErrorKind::InvalidQuery, self.reader().collection().key(), problem))
    }

    /// Its objects that `relation` joins with `other`. `None` if that cannot be told.
    fn related_keys(&self, relation: &str, other: &Object) -> Option<Vec<ObjectKey>> {
        let _ = (relation, other);
        None
    }

    /// Its cache's client, if that has one.
    fn client(&self) -> Option<Client>;

    /// Changes whenever anything is stored, even a list that differs in nothing. `None` unless it is live.
    fn commits(&self) -> Option<watch::Receiver<()>>;

    /// When the last write of unknown outcome, in one namespace or in any, can no longer take effect.
    fn writes_are_over_at(&self, namespace: Option<&str>) -> Option<Instant>;

    /// Starts it ahead of its tier, and waits until it can be read.
    async fn synced(&self) -> Result<(), WaitError>;

    /// Waits until it has all that the server has now, however long that takes.
    async fn caught_up(&self, namespace: Option<&str>) -> Result<(), WaitError>;

    /// The object, once the program's own writes to it show.
    async fn get_consistent(&self, key: &ObjectKey) -> Result<Option<Object>, WaitError>;
}
