//! The store of one entry: all its partitions as one persistent value, behind one pointer.
//!
//! ```text
//!   EntryStore ──▶ EntryView ── revision, running totals of the states
//!                     ├──▶ partition "a" ──▶ state, tables
//!                     └──▶ partition "b" ──▶ state, tables
//! ```
//!
//! A read:
//! 1. takes the lock just to copy the pointer, or for the one hash lookup of a `get`;
//! 2. works on that snapshot for as long as it likes. A frozen view is the same snapshot, kept.
//!
//! A write:
//! 1. does all that takes time or runs the user's code, with no lock;
//! 2. takes the lock, changes the view in place or copies the path that a snapshot shares, and draws its
//!    revisions from the cache's counter;
//! 3. frees what it replaced, with no lock.

mod rearrange;
mod view;

use std::{fmt, sync::Arc};

use parking_lot::RwLock;
pub use rearrange::{PartitionSet, Rearrangement};
pub use view::{EntryView, PastCounters};

use crate::{
    Collection, Commit, Coverage, Filter, Index, IndexError, IndexKey, Listener, Listing, Membership, Object,
    Partition, PartitionStatus, ReadError, Revision, StoreReader, internal, partition::PartitionView,
    revision::RevisionCounter,
};

/// Holds an entry's partitions, whoever fills them: a reflector, a file or a derivation.
pub struct EntryStore {
    view: RwLock<Arc<EntryView>>,
    revisions: Option<RevisionCounter>,
}

impl EntryStore {
    /// A store with no partitions. With `revisions`, its commits and views have revisions.
    pub fn new(collection: Arc<Collection>, indexes: &[Index], revisions: Option<RevisionCounter>) -> Self {
        let mut view = EntryView::new(collection, indexes.into());
        view.revision = revisions.as_ref().map(RevisionCounter::latest);
        Self { view: RwLock::new(Arc::new(view)), revisions }
    }

    pub(crate) fn of_one(partition: PartitionView) -> Self {
        let mut view = EntryView::new(partition.collection.clone(), Arc::default());
        view.insert(Arc::new(partition), Membership::Required);
        Self { view: RwLock::new(Arc::new(view)), revisions: None }
    }

    /// A snapshot.
    pub fn view(&self) -> Arc<EntryView> {
        self.view.read().clone()
    }

    /// Snapshots of several stores at one moment, and that moment's revision if they belong to one cache.
    pub fn views_at_one_moment(stores: &[&Self]) -> (Vec<Arc<EntryView>>, Option<Revision>) {
        // A fixed order keeps two callers from waiting for each other.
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

    /// Runs a `read` that takes constant time under the lock, which is cheaper than a snapshot.
    #[inline]
    pub fn peek<T>(&self, read: impl FnOnce(&EntryView) -> T) -> T {
        read(&self.view.read())
    }

    /// A handle to write each partition through, whose commits go to `listener`.
    pub fn writers(self: &Arc<Self>, listener: Option<&Arc<dyn Listener>>) -> Vec<Partition> {
        let view = self.view();
        let partitions = view.members.iter().map(|(_, member)| &member.reader);
        partitions.map(|partition| Partition::in_store(self.clone(), partition, listener.cloned())).collect()
    }

    /// Adds an index to every partition, present and future. Each then needs [`Partition::fill_indexes`].
    ///
    /// # Errors
    /// If its name is taken.
    pub fn add_index(&self, index: Index) -> Result<(), IndexError> {
        let mut view = self.view.write();
        index.check_name(view.indexes())?;
        Arc::make_mut(&mut view).add_index(index);
        Ok(())
    }

    /// Runs `edit` under the lock, and gives what it did its revisions.
    pub(crate) fn edit(&self, edit: impl FnOnce(&mut EntryView) -> Commit) -> Commit {
        let mut view = self.view.write();
        let view = Arc::make_mut(&mut view);
        let mut commit = edit(view);
        if let Some(revisions) = &self.revisions
            && let Some(taken) = internal::assign_revisions(&mut commit, revisions)
        {
            view.revision = Some(*taken.end());
        }
        commit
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

    fn revision_if_ready(&self) -> Option<Revision> {
        self.peek(EntryView::revision_if_ready)
    }

    fn selecting_at(
        &self,
        revision: Revision,
        index: &str,
        leading: &IndexKey,
        selected: &Object,
    ) -> Option<Vec<Object>> {
        self.view().selecting_at(revision, index, leading, selected)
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
