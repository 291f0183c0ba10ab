use std::{collections::BTreeSet, fmt::Debug, sync::Arc};

use kubecache_diagnostics::{Cause, Progress, internal::EntrySummary};

use crate::{
    Change, Collection, Coverage, Filter, Health, IndexKey, Listing, Object, PartitionStatus, ReadError,
    Revision, Staged, change::Stamp,
};

/// Reads the objects of one collection. It never passes off "don't know" as "nothing there".
///
/// To make a fake, fill a [`Partition`](crate::Partition), and wrap it if it should misbehave.
pub trait StoreReader: Debug + Send + Sync + 'static {
    /// What it holds.
    fn collection(&self) -> Arc<Collection>;

    /// Each partition's status. This does not walk the objects.
    fn partitions(&self) -> Vec<PartitionStatus>;

    /// One object. Stores of cluster-scoped kinds ignore `namespace`.
    ///
    /// # Errors
    /// If that namespace is not watched, or cannot be read now.
    fn get(&self, namespace: &str, name: &str) -> Result<Option<Object>, ReadError>;

    /// What can be read of the objects that match, with the gaps. Each partition is read atomically.
    ///
    /// # Errors
    /// Only if the filter is wrong, as with an unknown index. See [`Listing::complete`].
    fn select(&self, filter: &Filter) -> Result<Listing, ReadError>;

    /// Every key in an index, sorted.
    ///
    /// # Errors
    /// If the index is unknown, is being built or has failed on an object, or a partition cannot be read.
    fn index_values(&self, index: &str) -> Result<Vec<IndexKey>, ReadError>;

    /// The store as it is now, for good.
    fn freeze(&self) -> Arc<dyn StoreReader>;

    /// Where an empty answer means that there is nothing.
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

    /// Outside the compatibility promise. The revision, if it has one and every partition that counts is ready. Stopping a
    /// store takes no revision, so the revision alone does not show that an earlier answer still holds.
    #[doc(hidden)]
    fn revision_if_ready(&self) -> Option<Revision> {
        None
    }

    /// Outside the compatibility promise. The objects whose selectors in `index`, after the `leading` components, match
    /// the labels of `selected`. All of those keys must belong to objects in the namespace of `selected`.
    ///
    /// This is a shortcut for a question that is asked of every pod on a screen. It gives `None` unless the store is at
    /// `revision` and the answer has no gap and is not stale; [`select`](Self::select) can then say more.
    #[doc(hidden)]
    fn selecting_at(
        &self,
        _revision: Revision,
        _index: &str,
        _leading: &IndexKey,
        _selected: &Object,
    ) -> Option<Vec<Object>> {
        None
    }

    /// Outside the compatibility promise. For a frozen restricted view, the namespaces that it has answered for, for good.
    #[doc(hidden)]
    fn as_shown(&self) -> Option<Arc<dyn StoreReader>> {
        None
    }

    /// Outside the compatibility promise. [`index_values`](Self::index_values) for the objects of these namespaces.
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

    /// Lands a whole list at once, together with its version and the health that follows from it.
    fn replace(&self, list: Staged, resource_version: &str, health: Health);

    /// Adds or updates one object, and advances to its version.
    fn apply(&self, object: Object);

    /// Removes the object of this name, whose last state this is, and advances to its version.
    fn delete(&self, last: Object);

    /// Changes the health. An unreadable state that is settled drops the objects.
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
    /// A list has come this far.
    Progress(Progress),
    /// Nothing has changed up to this version.
    Bookmark(String),
    /// A list has brought no object for some seconds. It goes on.
    Silence,
    /// A request failed.
    Failure(Cause),
}

/// Hears of every write to a [`Partition`](crate::Partition).
pub trait Listener: Send + Sync + 'static {
    /// Must call `write` once. It runs no user code, so a listener can hold a lock of its own around it,
    /// and thereby make the write and the news of it one step.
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
    /// That of the first change. The other changes follow, and then the states, which share one revision.
    pub(crate) stamp: Option<Stamp>,
}
