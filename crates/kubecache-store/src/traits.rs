use std::{collections::BTreeSet, fmt::Debug, sync::Arc};

use kubecache_diagnostics::{Cause, Progress, internal::EntrySummary};

use crate::{
    Change, Collection, Coverage, Filter, Health, IndexKey, Listing, Object, PartitionStatus, ReadError,
    Revision, Staged, change::Stamp,
};

/// Reads the objects of one collection. What it cannot know is always reported as an error or a gap, and
/// never as an empty result.
///
/// To make a fake, fill a [`Partition`](crate::Partition), and wrap it if it should misbehave.
pub trait StoreReader: Debug + Send + Sync + 'static {
    /// The collection that it holds.
    fn collection(&self) -> Arc<Collection>;

    /// Each partition's status. This does not walk the objects.
    fn partitions(&self) -> Vec<PartitionStatus>;

    /// One object. Stores of cluster-scoped kinds ignore `namespace`.
    ///
    /// # Errors
    /// If that namespace is not watched, or cannot be read now.
    fn get(&self, namespace: &str, name: &str) -> Result<Option<Object>, ReadError>;

    /// Returns the matching objects that can be read, and reports the rest as gaps. Each partition is read
    /// atomically.
    ///
    /// # Errors
    /// Only if the filter is invalid, for example if it names an unknown index. To treat an unreadable
    /// partition as an error too, call [`Listing::complete`].
    fn select(&self, filter: &Filter) -> Result<Listing, ReadError>;

    /// Every key in an index, sorted.
    ///
    /// # Errors
    /// If the index is unknown, is being built or has failed on an object, or a partition cannot be read.
    fn index_values(&self, index: &str) -> Result<Vec<IndexKey>, ReadError>;

    /// Returns a snapshot of the store, which later writes do not change. It keeps its objects in memory
    /// until it is dropped.
    fn freeze(&self) -> Arc<dyn StoreReader>;

    /// The namespaces and selectors within which an empty answer means that no such object exists.
    fn coverage(&self) -> Coverage {
        Coverage::new(&self.collection(), &self.partitions())
    }

    /// The revision of the last change that it shows, if it is a cache's own store or a frozen view of one.
    fn revision(&self) -> Option<Revision> {
        None
    }

    /// Outside the compatibility promise. A cache's own stores answer this in constant time.
    #[doc(hidden)]
    fn summary(&self) -> EntrySummary {
        EntrySummary::of(&self.partitions())
    }

    /// Outside the compatibility promise. For a cache's live store, returns the counters that show whether an
    /// earlier answer is still valid.
    #[doc(hidden)]
    fn write_counts(&self) -> Option<Arc<crate::internal::WriteCounts>> {
        None
    }

    /// Outside the compatibility promise. Returns the objects whose selectors match the labels of `selected`,
    /// among the keys of `index` that start with `leading`. All of those keys must belong to objects in the
    /// namespace of `selected`.
    ///
    /// This is a fast path for a lookup that is made for every pod on a screen. It returns `None` if the
    /// answer would have a gap or be stale. In that case use [`select`](Self::select), which reports the
    /// details.
    #[doc(hidden)]
    fn selecting_if_certain(
        &self,
        _index: &str,
        _leading: &IndexKey,
        _selected: &Object,
    ) -> Option<Vec<Object>> {
        None
    }

    /// Outside the compatibility promise. For a frozen restricted view, returns a reader of the namespaces
    /// that the view has shown so far, which later changes of rights do not affect.
    #[doc(hidden)]
    fn as_shown(&self) -> Option<Arc<dyn StoreReader>> {
        None
    }

    /// Outside the compatibility promise. [`index_values`](Self::index_values) for the objects of these
    /// namespaces.
    #[doc(hidden)]
    fn index_values_in(
        &self,
        index: &str,
        namespaces: &BTreeSet<String>,
    ) -> Result<Vec<IndexKey>, ReadError> {
        let _ = (index, namespaces);
        let problem = "only a frozen view of a cache's own store gives an index's values by namespace";
        Err(ReadError::new(crate::ReadErrorKind::InvalidQuery, self.collection().key(), problem))
    }
}

/// Writes one partition. There is one writer at a time: its reflector.
pub trait StoreWriter: Debug + Send + Sync + 'static {
    /// Begins a list, which readers do not see until it is passed to [`replace`](Self::replace).
    fn stage(&self) -> Staged {
        Staged::default()
    }

    /// Replaces all objects with those of `list` in one step, and sets the resourceVersion and the health in
    /// the same step.
    fn replace(&self, list: Staged, resource_version: &str, health: Health);

    /// Adds or updates one object, and advances the partition to the object's resourceVersion.
    fn apply(&self, object: Object);

    /// Removes the object with the namespace and name of `last`, which is its last state, and advances the
    /// partition to that resourceVersion.
    fn delete(&self, last: Object);

    /// Changes the health. The states forbidden, not served and stopped also drop all objects.
    fn set_health(&self, health: Health);

    /// Records something that changes neither objects nor state.
    fn note(&self, activity: Activity) {
        let _ = activity;
    }
}

/// What a reflector reports besides objects and health.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activity {
    /// How far a list has progressed.
    Progress(Progress),
    /// A bookmark: the partition is up to date as of this resourceVersion.
    Bookmark(String),
    /// A list has received no object for several seconds, but is still running.
    Silence,
    /// A request failed.
    Failure(Cause),
}

/// Is notified of every write to a [`Partition`](crate::Partition).
pub trait Listener: Send + Sync + 'static {
    /// Must call `write` exactly once. `write` runs no user code, so a listener can hold its own lock around
    /// it, and so make the write and its notification one atomic step.
    fn commit(&self, write: &mut dyn FnMut() -> Commit);
}

/// What one write did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Commit {
    /// The changes to objects, in order.
    pub changes: Vec<Change>,
    /// The partitions whose state changed, as they are now.
    pub states: Vec<PartitionStatus>,
    /// Whether the changes come from a list, so that each may stand for several on the server.
    pub from_list: bool,
    /// The revision and time of the first change. Each further change has the next revision, and then all the
    /// states share one more.
    pub(crate) stamp: Option<Stamp>,
}
