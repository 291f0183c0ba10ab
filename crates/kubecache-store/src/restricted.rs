//! A store, restricted to what one viewer may read.
//!
//! Each read takes a snapshot of the full store, works out the viewer's [`Permission`], and queries the
//! snapshot for the allowed namespaces only. It then removes from the answer anything that could reveal
//! something about the other namespaces.

mod authorizer;
mod permission;
mod shown;

use std::{collections::BTreeSet, fmt, sync::Arc};

pub use authorizer::{Authorizer, Decision, KnownNamespaces, Place};
use kubecache_diagnostics::Verb;
use parking_lot::Mutex;
pub use permission::{Permission, censored_cause, censored_health};
use shown::Shown;

use crate::{
    Collection, Coverage, Filter, IndexKey, Listing, Object, PartitionStatus, ReadError, StoreReader,
    internal::worst_partition_gap,
};

/// A reader that shows only what a viewer may list. Freezing it fixes the objects but not the rights, which
/// are still checked on every read.
#[derive(Clone)]
pub struct RestrictedReader {
    full: Arc<dyn StoreReader>,
    authorizer: Arc<dyn Authorizer>,
    /// The namespaces that reads have been allowed in so far. Only a frozen reader tracks them.
    shown: Option<Arc<Mutex<Shown>>>,
}

impl RestrictedReader {
    /// `full` must be a cache's own store, or a frozen view of one, in which case call
    /// [`frozen`](Self::frozen) too.
    pub fn new(full: Arc<dyn StoreReader>, authorizer: Arc<dyn Authorizer>) -> Self {
        Self { full, authorizer, shown: None }
    }

    /// The authorizer that decides what the viewer may read.
    pub fn authorizer(&self) -> &Arc<dyn Authorizer> {
        &self.authorizer
    }

    /// Returns a reader for the same viewer over a snapshot of the full store.
    pub fn frozen(&self) -> Self {
        Self {
            full: self.full.freeze(),
            authorizer: self.authorizer.clone(),
            shown: Some(self.shown.clone().unwrap_or_default()),
        }
    }

    /// Works out where the viewer may use `verb` now, among the namespaces in `asked`, or among all if that
    /// is `None`.
    pub fn permission(&self, verb: Verb, asked: Option<&BTreeSet<String>>) -> Permission {
        let permission = Permission::new(self.full.freeze(), &*self.authorizer, verb, asked);
        if let Some(shown) = &self.shown {
            shown.lock().add(&permission);
        }
        permission
    }

    /// The partitions as the viewer sees them, for these namespaces or for all.
    pub fn partitions_in(&self, asked: Option<&BTreeSet<String>>) -> Vec<PartitionStatus> {
        self.permission(Verb::List, asked).partitions()
    }
}

impl StoreReader for RestrictedReader {
    fn collection(&self) -> Arc<Collection> {
        self.full.collection()
    }

    fn partitions(&self) -> Vec<PartitionStatus> {
        self.partitions_in(None)
    }

    fn get(&self, namespace: &str, name: &str) -> Result<Option<Object>, ReadError> {
        let permission = self.permission(Verb::List, Some(&[namespace.to_owned()].into()));
        permission.check()?;
        permission.view.get(namespace, name).map_err(|error| permission.censored_gap(error))
    }

    fn select(&self, filter: &Filter) -> Result<Listing, ReadError> {
        self.permission(Verb::List, filter.namespaces.as_ref()).select(filter)
    }

    fn index_values(&self, index: &str) -> Result<Vec<IndexKey>, ReadError> {
        let permission = self.permission(Verb::List, None);
        permission.check()?;
        let values = match permission.namespaces() {
            Some(allowed) => permission.view.index_values_in(index, allowed),
            None => permission.view.index_values(index),
        };
        values.map_err(|error| permission.censored_gap(error))
    }

    fn freeze(&self) -> Arc<dyn StoreReader> {
        Arc::new(self.frozen())
    }

    fn as_shown(&self) -> Option<Arc<dyn StoreReader>> {
        let shown = self.shown.as_ref()?;
        // If nothing has been read from the view yet, record what the viewer is allowed to read now.
        if shown.lock().is_nothing() {
            self.permission(Verb::List, None);
        }
        Some(Arc::new(Self::new(self.full.clone(), Arc::new(shown.lock().clone()))))
    }
}

impl Permission {
    /// Fails if anything that was asked about is denied, or not reviewed yet.
    ///
    /// # Errors
    /// The worst such gap.
    pub fn check(&self) -> Result<(), ReadError> {
        worst_partition_gap(&self.gaps()).map_or(Ok(()), Err)
    }

    /// Runs `filter` in the allowed namespaces. The filter's namespaces must be the ones for which this
    /// permission was made.
    ///
    /// # Errors
    /// If the filter is invalid.
    pub fn select(&self, filter: &Filter) -> Result<Listing, ReadError> {
        let mut listing = match self.allows_nothing() {
            true => Listing::empty(Coverage::new(&self.view.collection(), &[])),
            false => {
                self.view.select(&Filter { namespaces: self.namespaces().cloned(), ..filter.clone() })?
            }
        };
        listing.revision = None;
        self.censor(&mut listing.gaps, &mut listing.coverage, &mut listing.stale);
        Ok(listing)
    }
}

impl fmt::Debug for RestrictedReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RestrictedReader").field(&self.full.collection().key()).finish()
    }
}
