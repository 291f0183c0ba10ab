//! One collection in one namespace, or in all: its objects, its indexes and its state under one lock.

mod handover;
mod read;
mod staged;
mod write;

use std::{collections::BTreeSet, fmt, sync::Arc};

use parking_lot::RwLock;
pub use staged::Staged;

use crate::{
    Collection, Commit, Index, IndexError, Listener, PartitionStatus, State,
    tables::{Indexed, Tables},
};

/// The store of one collection in one namespace, or in all of them. It starts out loading.
///
/// No user code runs while its lock is held: not index closures, and not the destructors of decoded objects.
pub struct Partition {
    collection: Arc<Collection>,
    namespace: Option<String>,
    content: RwLock<Content>,
    listener: Option<Arc<dyn Listener>>,
}

#[derive(Clone)]
struct Content {
    /// Shared with frozen views, and copied by the first write after one is taken.
    tables: Arc<Tables>,
    /// Its `items` and `bytes` are left to the tables.
    status: PartitionStatus,
    /// Namespaces that can be read before the first list, because narrower partitions handed them over.
    inherited: BTreeSet<String>,
    /// Whether writes are ignored.
    sealed: bool,
}

impl Content {
    fn status(&self) -> PartitionStatus {
        let mut status = self.status.clone();
        (status.items, status.bytes) = (self.tables.len(), self.tables.bytes());
        status
    }
}

/// What a write did, and the tables that it replaced, which are dropped once the lock is released.
#[derive(Default)]
struct Written {
    commit: Commit,
    replaced: Option<Arc<Tables>>,
}

impl Partition {
    /// An empty partition for one namespace, or for all.
    pub fn new(collection: impl Into<Arc<Collection>>, namespace: Option<&str>) -> Self {
        let collection = collection.into();
        let namespace = namespace.filter(|_| collection.resource().is_namespaced());
        let status = PartitionStatus::new(namespace, State::Loading);
        let content = Content { tables: Arc::default(), status, inherited: BTreeSet::new(), sealed: false };
        Self {
            collection,
            namespace: namespace.map(Into::into),
            content: RwLock::new(content),
            listener: None,
        }
    }

    /// Has every write go through `listener`.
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
        self.content.read().status()
    }

    /// Adds an index. If there are objects, queries of it answer "building" until
    /// [`fill_indexes`](Self::fill_indexes) has run.
    ///
    /// # Errors
    /// If its name is taken.
    pub fn add_index(&self, index: Index) -> Result<(), IndexError> {
        let mut content = self.content.write();
        let existing = content.tables.definitions().clone();
        index.check_name(&existing)?;
        Arc::make_mut(&mut content.tables).declare(existing.iter().cloned().chain([index]).collect());
        Ok(())
    }

    /// Works out the keys of objects that are older than an index. Reads and writes go on meanwhile.
    pub fn fill_indexes(&self) {
        const BATCH: usize = 256;
        loop {
            let (definitions, pending) = {
                let tables = &self.content.read().tables;
                (tables.definitions().clone(), tables.pending(BATCH))
            };
            if pending.is_empty() {
                return;
            }
            let keys: Vec<_> = pending
                .iter()
                .map(|(position, object)| Indexed::of(&definitions[*position], object))
                .collect();
            let mut content = self.content.write();
            let tables = Arc::make_mut(&mut content.tables);
            pending
                .iter()
                .zip(keys)
                .for_each(|((position, object), keys)| tables.resolve(*position, object, keys));
        }
    }

    /// Makes it overdue, if it is still loading.
    pub fn mark_overdue(&self) {
        self.commit(|content| match content.status.health.state() {
            State::Loading => {
                content.set_health(crate::Health::new(State::Overdue, content.status.health.cause().cloned()))
            }
            _ => Written::default(),
        });
    }

    fn definitions(&self) -> Arc<[Index]> {
        self.content.read().tables.definitions().clone()
    }

    /// Runs `write` under the lock, unless the partition is sealed, and tells the listener.
    fn commit(&self, write: impl FnOnce(&mut Content) -> Written) {
        let (mut write, mut replaced) = (Some(write), None);
        let mut run = || {
            let mut content = self.content.write();
            let written =
                write.take_if(|_| !content.sealed).map(|write| write(&mut content)).unwrap_or_default();
            replaced = written.replaced;
            written.commit
        };
        match &self.listener {
            Some(listener) => listener.commit(&mut run),
            None => drop(run()),
        }
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition")
            .field("key", &self.collection.key())
            .field("status", &self.status())
            .finish()
    }
}
