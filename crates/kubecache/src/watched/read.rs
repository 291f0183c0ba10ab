//! Reading an entry is reading its union of the moment.

use std::sync::Arc;

use kubecache_store::{Filter, PartitionStatus, StoreReader, Union};

use super::Watched;
use crate::{Collection, Coverage, IndexKey, Listing, Object, ReadError};

impl Watched {
    /// A query may run the user's code, so it must not hold the layout's lock.
    fn union(&self) -> Arc<Union> {
        self.layout.read().union.clone()
    }
}

impl StoreReader for Watched {
    fn collection(&self) -> Arc<Collection> {
        self.layout.read().collection.clone()
    }

    fn partitions(&self) -> Vec<PartitionStatus> {
        self.union().partitions()
    }

    fn get(&self, namespace: &str, name: &str) -> Result<Option<Object>, ReadError> {
        self.layout.read().union.get(namespace, name)
    }

    fn select(&self, filter: &Filter) -> Result<Listing, ReadError> {
        self.union().select(filter)
    }

    fn index_values(&self, index: &str) -> Result<Vec<IndexKey>, ReadError> {
        self.union().index_values(index)
    }

    fn freeze(&self) -> Arc<dyn StoreReader> {
        self.union().freeze()
    }

    fn coverage(&self) -> Coverage {
        self.union().coverage()
    }
}
