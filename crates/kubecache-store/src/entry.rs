//! The store of one entry: all its partitions as one [persistent](crate::persistent) value, behind one
//! pointer.
//!
//! ```text
//!   EntryStore ──▶ EntryView ── revision, running totals of the states
//!                     ├──▶ partition "a" ──▶ state, tables
//!                     └──▶ partition "b" ──▶ state, tables
//! ```
//!
//! A read:
//! 1. takes the lock just to copy the pointer, or for the one hash lookup of a `get`;
//! 2. works on that snapshot for as long as it likes. A frozen view is such a snapshot that the caller keeps.
//!
//! A write:
//! 1. does everything that is slow or runs the user's code, without holding the lock;
//! 2. takes the lock, changes the view, and takes its revisions from the cache's counter. Nodes that a
//!    snapshot shares are copied first, and all others are changed in place;
//! 3. releases the lock, and only then frees what it replaced.

mod rearrange;
mod view;
mod write_counts;

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use parking_lot::{RwLock, RwLockWriteGuard};
pub use rearrange::{PartitionSet, Rearrangement};
pub use view::{EntryView, PastCounters};
pub use write_counts::{WriteCounts, WriteMark};

use crate::{
    Collection, Commit, Coverage, Filter, Index, IndexError, IndexKey, Listener, Listing, Membership, Object,
    Partition, PartitionStatus, ReadError, Revision, StoreReader, internal, partition::PartitionView,
    revision::RevisionCounter,
};

/// Holds an entry's partitions, regardless of what fills them: a reflector, a file, or code that derives
/// objects.
pub struct EntryStore {
    view: RwLock<Arc<EntryView>>,
    revisions: Option<RevisionCounter>,
    /// Created when a reader first asks, so that other stores pay nothing for it.
    write_counts: OnceLock<Arc<WriteCounts>>,
}

impl EntryStore {
    /// Creates a store with no partitions. Its commits and views have revisions only if a counter is given.
    pub fn new(collection: Arc<Collection>, indexes: &[Index], revisions: Option<RevisionCounter>) -> Self {
        let mut view = EntryView::new(collection, indexes.into());
        view.revision = revisions.as_ref().map(RevisionCounter::latest);
        Self { view: RwLock::new(Arc::new(view)), revisions, write_counts: OnceLock::new() }
    }

    pub(crate) fn of_one(partition: PartitionView) -> Self {
        let mut view = EntryView::new(partition.collection.clone(), Arc::default());
        view.insert(Arc::new(partition), Membership::Required);
        Self { view: RwLock::new(Arc::new(view)), revisions: None, write_counts: OnceLock::new() }
    }

    /// Returns a snapshot of the store.
    pub fn view(&self) -> Arc<EntryView> {
        self.view.read().clone()
    }

    /// Takes snapshots of several stores at the same moment. Also returns the revision of that moment, if all
    /// the stores belong to one cache.
    pub fn views_at_one_moment(stores: &[&Self]) -> (Vec<Arc<EntryView>>, Option<Revision>) {
        // Take the locks in order of address, so that two callers cannot deadlock.
        let address = |store: &Self| std::ptr::from_ref(store).addr();
        let mut in_order = stores.to_vec();
        in_order.sort_by_key(|store| address(store));
        in_order.dedup_by_key(|store| address(store));
        let locked: Vec<_> = in_order.iter().map(|store| store.view.read()).collect();
        let position = |store: &Self| in_order.partition_point(|other| address(other) < address(store));
        let views: Vec<_> = stores.iter().map(|store| locked[position(store)].clone()).collect();
        drop(locked);

        let counter = stores.first().and_then(|store| store.revisions.as_ref());
        let shares_counter =
            |store: &&Self| store.revisions.as_ref().zip(counter).is_some_and(|(own, first)| own.is(first));
        let revision = views.iter().filter_map(|view| view.revision).max();
        (views, revision.filter(|_| stores.iter().all(shares_counter)))
    }

    /// Runs `read` under the lock, which is cheaper than taking a snapshot. Writers wait meanwhile, so `read`
    /// must take constant time.
    #[inline]
    pub fn peek<T>(&self, read: impl FnOnce(&EntryView) -> T) -> T {
        read(&self.view.read())
    }

    /// Returns a handle for writing to each partition. Their commits are passed to `listener`.
    pub fn writers(self: &Arc<Self>, listener: Option<&Arc<dyn Listener>>) -> Vec<Partition> {
        let view = self.view();
        let partitions = view.members.iter().map(|(_, member)| &member.reader);
        partitions.map(|partition| Partition::in_store(self.clone(), partition, listener.cloned())).collect()
    }

    /// Adds an index to every current and future partition. Call [`Partition::fill_indexes`] on each current
    /// one afterwards, to index the objects that it already holds.
    ///
    /// # Errors
    /// If its name is taken.
    pub fn add_index(&self, index: Index) -> Result<(), IndexError> {
        let mut view = self.lock_for_any_change();
        index.check_name(view.indexes())?;
        Arc::make_mut(&mut view).add_index(index);
        Ok(())
    }

    /// Runs `edit` under the lock, and assigns revisions to the commit that it returns.
    pub(crate) fn edit(&self, edit: impl FnOnce(&mut EntryView) -> Commit) -> Commit {
        let mut view = self.view.write();
        let view = Arc::make_mut(&mut view);
        let mut commit = edit(view);
        if let Some(revisions) = &self.revisions
            && let Some(taken) = internal::assign_revisions(&mut commit, revisions)
        {
            view.revision = Some(*taken.end());
        }
        if let Some(counts) = self.write_counts.get() {
            counts.count(&commit);
        }
        commit
    }

    /// Takes the write lock for a change that may affect every namespace.
    fn lock_for_any_change(&self) -> RwLockWriteGuard<'_, Arc<EntryView>> {
        let view = self.view.write();
        self.count_write_to_all();
        view
    }

    fn count_write_to_all(&self) {
        if let Some(counts) = self.write_counts.get() {
            counts.count_write_to_all();
        }
    }
}

impl StoreReader for EntryStore {
    fn collection(&self) -> Arc<Collection> {
        self.peek(EntryView::collection)
    }

    fn partitions(&self) -> Vec<PartitionStatus> {
        self.view().partitions()
    }

    fn get(&self, namespace: &str, name: &str) -> Result<Option<Object>, ReadError> {
        self.peek(|view| view.get(namespace, name))
    }

    fn select(&self, filter: &Filter) -> Result<Listing, ReadError> {
        self.view().select(filter)
    }

    fn index_values(&self, index: &str) -> Result<Vec<IndexKey>, ReadError> {
        self.view().index_values(index)
    }

    fn freeze(&self) -> Arc<dyn StoreReader> {
        self.view()
    }

    fn coverage(&self) -> Coverage {
        self.view().coverage()
    }

    fn revision(&self) -> Option<Revision> {
        self.peek(EntryView::revision)
    }

    fn write_counts(&self) -> Option<Arc<WriteCounts>> {
        Some(self.write_counts.get_or_init(|| Arc::new(WriteCounts::new())).clone())
    }

    fn selecting_if_certain(
        &self,
        index: &str,
        leading: &IndexKey,
        selected: &Object,
    ) -> Option<Vec<Object>> {
        self.view().selecting_if_certain(index, leading, selected)
    }

    fn summary(&self) -> kubecache_diagnostics::internal::EntrySummary {
        self.peek(EntryView::summary)
    }
}

impl fmt::Debug for EntryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EntryStore").field(&self.collection().key()).finish()
    }
}
