use std::{fmt, sync::Arc};

use kubecache_store::{Change, Collection, Health, PartitionStatus, ReadError};
use serde_json::Value;

/// One item of a [`Subscription`](crate::Subscription).
#[non_exhaustive]
pub enum Notice<K = Value> {
    /// An object was added, updated or deleted.
    Change(Change<K>),
    /// The replay is complete. This is sent once, and only if you asked for a
    /// [`replay`](crate::Subscribe::replay).
    Synced(Synced),
    /// A partition's state changed. This is sent only if you asked for [`states`](crate::Subscribe::states).
    State(StateChange),
    /// This many changes were lost here, because the queue was full. Read the store again if you keep state
    /// that depends on them. This is sent only with [`every_change`](crate::Subscribe::every_change), or with
    /// [`unique`](crate::Subscribe::unique), which implies it.
    Missed(u64),
}

impl<K> Notice<K> {
    /// Returns the change, or `None` for any other notice.
    pub fn into_change(self) -> Option<Change<K>> {
        if let Self::Change(change) = self { Some(change) } else { None }
    }
}

impl<K> Clone for Notice<K> {
    fn clone(&self) -> Self {
        match self {
            Self::Change(change) => Self::Change(change.clone()),
            Self::Synced(synced) => Self::Synced(synced.clone()),
            Self::State(state) => Self::State(state.clone()),
            Self::Missed(count) => Self::Missed(*count),
        }
    }
}

impl<K> fmt::Debug for Notice<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Change(change) => change.fmt(f),
            Self::Synced(synced) => synced.fmt(f),
            Self::State(state) => state.fmt(f),
            Self::Missed(count) => f.debug_tuple("Missed").field(count).finish(),
        }
    }
}

/// Marks the end of a replay: every subscribed partition has settled, and its objects have been delivered. A
/// partition also settles by being refused, so check `gaps` before you treat the objects as complete.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Synced {
    /// The number of adds minus the number of deletes that came before this notice.
    pub count: usize,
    /// An error for each entry or namespace that could not be read.
    pub gaps: Vec<ReadError>,
}

/// A partition's new state.
#[derive(Clone, Debug)]
pub struct StateChange {
    collection: Arc<Collection>,
    namespace: Option<String>,
    health: Health,
}

impl StateChange {
    pub(crate) fn new(collection: Arc<Collection>, partition: &PartitionStatus) -> Self {
        Self { collection, namespace: partition.namespace.clone(), health: partition.health.clone() }
    }

    /// The key of the entry that the partition belongs to.
    pub fn entry(&self) -> &str {
        self.collection.key()
    }

    /// The Kind of the entry's objects, such as `Pod`.
    pub fn kind(&self) -> &str {
        self.collection.resource().kind()
    }

    /// The partition's namespace, or `None` if it covers all namespaces.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// The new state, with when it began and its cause.
    pub fn health(&self) -> &Health {
        &self.health
    }
}
