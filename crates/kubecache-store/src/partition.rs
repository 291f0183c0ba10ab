//! The handle for writing and reading one collection, in one namespace or in all of them.

mod handover;
mod read;
mod staged;
mod view;
mod write;

use std::{fmt, sync::Arc};

pub(crate) use handover::hand_over;
pub use staged::Staged;
pub use view::PartitionId;
pub(crate) use view::PartitionView;

use crate::{
    Collection, Commit, Coverage, Filter, Health, Index, IndexError, IndexKey, Listener, Listing, Object,
    PartitionStatus, ReadError, State, StoreReader, entry::EntryStore, tables::Indexed,
};

/// The store of one collection in one namespace, or in all of them. It starts out loading, so its objects
/// cannot be read until a list has been passed to [`replace`](crate::StoreWriter::replace).
///
/// A query works on a snapshot, so however long it takes, it blocks neither the writer nor other readers. No
/// user code runs under the partition's lock: neither index closures, nor the destructors of decoded objects.
pub struct Partition {
    /// Holds the partition's objects and state. A partition from `Partition::new` has a store to itself;
    /// those of an entry share one.
    store: Arc<EntryStore>,
    id: PartitionId,
    collection: Arc<Collection>,
    namespace: Option<String>,
    listener: Option<Arc<dyn Listener>>,
}

impl Partition {
    /// An empty partition for one namespace, or for all.
    pub fn new(collection: impl Into<Arc<Collection>>, namespace: Option<&str>) -> Self {
        let collection = collection.into();
        let namespace = namespace.filter(|_| collection.resource().is_namespaced());
        let view = PartitionView::new(collection, namespace, Arc::default());
        Self::in_store(Arc::new(EntryStore::of_one(view.clone())), &view, None)
    }

    pub(crate) fn in_store(
        store: Arc<EntryStore>,
        view: &PartitionView,
        listener: Option<Arc<dyn Listener>>,
    ) -> Self {
        let namespace = view.namespace().map(Into::into);
        Self { store, id: view.id, collection: view.collection.clone(), namespace, listener }
    }

    /// Makes every write go through `listener`.
    #[must_use]
    pub fn with_listener(mut self, listener: Arc<dyn Listener>) -> Self {
        self.listener = Some(listener);
        self
    }

    /// Its namespace, or `None` for all.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// Its status.
    pub fn status(&self) -> PartitionStatus {
        self.peek(|view| view.status())
    }

    /// Adds an index. If the partition already has objects, queries of the index report that it is still
    /// building until [`fill_indexes`](Self::fill_indexes) has run.
    ///
    /// # Errors
    /// If its name is taken.
    pub fn add_index(&self, index: Index) -> Result<(), IndexError> {
        self.store.add_index(index)
    }

    /// Indexes the objects that were stored before an index was added. Reads and writes can continue
    /// meanwhile.
    pub fn fill_indexes(&self) {
        /// Small, because the lock is held while a batch is inserted.
        const BATCH: usize = 64;
        let mut next_slot = 0;
        loop {
            let view = self.view();
            let Some(position) = view.tables.first_building() else { return };
            let index = view.tables.definitions()[position].clone();
            let pending = view.tables.pending(position, next_slot).take(BATCH);
            let pending: Vec<_> = pending.map(|(slot, object)| (slot, object.clone())).collect();
            // Drop the snapshot first, or every write would have to copy the nodes that it shares.
            drop(view);
            next_slot = pending.last().map_or(0, |(slot, _)| slot + 1);
            let keys: Vec<_> = pending.iter().map(|(_, object)| Indexed::of(&index, object)).collect();
            self.edit(|view| {
                for ((slot, object), keys) in pending.iter().zip(keys) {
                    view.tables.resolve(position, *slot, object, keys);
                }
                Commit::default()
            });
        }
    }

    /// Marks the partition as overdue, if it is still loading.
    pub fn mark_overdue(&self) {
        self.commit(|view| match view.status.health.state() {
            State::Loading => {
                view.set_health(Health::new(State::Overdue, view.status.health.cause().cloned()))
            }
            _ => Commit::default(),
        });
    }

    pub(crate) fn id(&self) -> PartitionId {
        self.id
    }

    /// Runs a short `read` under the lock. A partition that has been removed from its store reads as stopped.
    #[inline]
    fn peek<T>(&self, read: impl FnOnce(&Arc<PartitionView>) -> T) -> T {
        self.store.peek(|entry| match entry.partition(self.namespace(), self.id) {
            Some(view) => read(view),
            None => read(&Arc::new(PartitionView::stopped(self.collection.clone(), self.namespace()))),
        })
    }

    /// A snapshot.
    pub(crate) fn view(&self) -> Arc<PartitionView> {
        self.peek(Arc::clone)
    }

    /// Runs `edit` under the lock, unless the partition has been removed from its store. The listener is not
    /// notified.
    fn edit(&self, edit: impl FnOnce(&mut PartitionView) -> Commit) -> Commit {
        self.store.edit(|entry| entry.edit_partition(self.namespace(), self.id, edit).unwrap_or_default())
    }

    /// Runs `write` under the lock, unless the partition is sealed, and tells the listener.
    fn commit(&self, write: impl FnOnce(&mut PartitionView) -> Commit) {
        // Keep `write` here, so that if it does not run, what it captured is dropped outside all locks.
        let mut write = Some(write);
        let mut run = || {
            self.edit(|view| write.take_if(|_| !view.is_sealed).map(|write| write(view)).unwrap_or_default())
        };
        match &self.listener {
            Some(listener) => listener.commit(&mut run),
            None => drop(run()),
        }
    }
}

impl StoreReader for Partition {
    fn collection(&self) -> Arc<Collection> {
        self.collection.clone()
    }

    fn partitions(&self) -> Vec<PartitionStatus> {
        vec![self.status()]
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
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
