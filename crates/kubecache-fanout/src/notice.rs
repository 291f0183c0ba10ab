use std::{fmt, sync::Arc};

use kubecache_store::{Change, Collection, Health, PartitionStatus, ReadError};
use serde_json::Value;

/// One item of a [`Subscription`](crate::Subscription).
#[non_exhaustive]
pub enum Notice<K = Value> {
    /// An object was added, updated or deleted.
    Change(Change<K>),
    /// The replay is complete. It comes once, and only with [`replay`](crate::Subscribe::replay).
    Synced(Synced),
    /// A partition's state changed. Only with [`states`](crate::Subscribe::states).
    State(StateChange),
    /// So many changes were lost at this point, because the queue was full. Only with
    /// [`every_change`](crate::Subscribe::every_change).
    Missed(u64),
}

impl<K> Notice<K> {
    /// The change, if it is one.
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

/// Every partition that the subscription is about has settled, and its objects have been delivered.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Synced {
    /// How many objects the notices before this one leave the subscriber with, if it began with none.
    pub count: usize,
    /// What could not be read.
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

    /// The key of its entry.
    pub fn entry(&self) -> &str {
        self.collection.key()
    }

    /// Its kind.
    pub fn kind(&self) -> &str {
        self.collection.resource().kind()
    }

    /// Its namespace, or `None` for all.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// The state, since when and why.
    pub fn health(&self) -> &Health {
        &self.health
    }
}
