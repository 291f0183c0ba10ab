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
    /// Returns the reader of the entry's objects.
    fn reader(&self) -> &Arc<dyn StoreReader>;

    /// Returns a builder for a subscription to the entry's changes.
    fn subscribe(&self) -> Subscribe;

    /// The partition that answers for `namespace`, if that is watched.
    fn partition_for(&self, namespace: &str) -> Option<PartitionStatus>;

    /// Whether the entry is optional, so that it is no failure if its kind is not served.
    fn is_optional(&self) -> bool;

    /// Whether it shows only what one viewer may read.
    fn is_restricted(&self) -> bool {
        false
    }

    /// Whether the store belongs to an offline cache.
    fn is_offline(&self) -> bool {
        false
    }

    /// Triggers a real list for every entry of the cache that was loaded from a state file, and waits a
    /// limited time for those lists.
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

    /// Returns the keys of the objects that `relation` connects with `other`. `None` if that cannot be
    /// determined.
    fn related_keys(&self, relation: &str, other: &Object) -> Option<Vec<ObjectKey>> {
        let _ = (relation, other);
        None
    }

    /// Returns the cache's client, if it has one.
    fn client(&self) -> Option<Client>;

    /// Returns how long the server may work on a write through the cached client, if the store is live.
    fn write_timeout(&self) -> Option<std::time::Duration>;

    /// Returns a channel that is notified of every write to the store, even a relist that changes nothing.
    /// `None` unless the store is live.
    fn commits(&self) -> Option<watch::Receiver<()>>;

    /// Returns the time after which no write with an unknown outcome can still take effect, in one namespace
    /// or in any.
    fn writes_are_over_at(&self, namespace: Option<&str>) -> Option<Instant>;

    /// Starts the entry even if its tier has not started, and waits until it can be read.
    async fn synced(&self) -> Result<(), WaitError>;

    /// Waits until it has all that the server has now, however long that takes.
    async fn caught_up(&self, namespace: Option<&str>) -> Result<(), WaitError>;

    /// Returns the object, once the store shows the program's own writes to it.
    async fn get_consistent(&self, key: &ObjectKey) -> Result<Option<Object>, WaitError>;
}
