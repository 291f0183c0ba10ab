//! Fetches and caches the full objects ("bodies") of a metadata-only entry on demand.

use std::sync::Arc;

use kubecache_diagnostics::{Cause, CauseKind, State};
use kubecache_store::{Change, Object, ObjectKey, ReadError, StoreReader};
use quick_cache::{
    DefaultHashBuilder, OptionsBuilder, Weighter,
    sync::{Cache, DefaultLifecycle},
};

use kubecache_lister::internal::has_reached;

use super::EntryInformer;

/// A shared GET may predate the latest event, so it is tried again if its result is older.
const ATTEMPTS: usize = 3;

/// Why an object's body could not be fetched.
#[derive(Debug)]
pub enum BodyError {
    /// The store cannot tell whether the object exists.
    Read(ReadError),
    /// The GET for this object failed.
    Request(ObjectKey, Cause),
}

pub(crate) struct Bodies(Cache<ObjectKey, Object, BySize>);

#[derive(Clone)]
struct BySize;

impl Weighter<ObjectKey, Object> for BySize {
    fn weight(&self, _: &ObjectKey, body: &Object) -> u64 {
        body.packed_size() as u64
    }
}

impl Bodies {
    pub(super) fn new(budget: usize) -> Self {
        // With more shards, each would get only a share of the budget, and refuse a large body.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(64)
            .weight_capacity(budget as u64)
            .build();
        let options = options.expect("both capacities are set");
        Self(Cache::with_options(options, BySize, DefaultHashBuilder::default(), DefaultLifecycle::default()))
    }

    /// Drops the bodies that `changes` made outdated, so that a Secret's data does not outlive its object.
    pub(crate) fn forget(&self, changes: &[Change]) {
        if self.0.is_empty() {
            return;
        }
        for change in changes.iter().filter(|change| change.previous().is_some()) {
            let is_current = |body: &Object| {
                change.reason().is_none() && body.resource_version() == change.object().resource_version()
            };
            self.0.remove_if(&change.object().key(), |body| !is_current(body));
        }
    }

    pub(super) fn clear(&self) {
        self.0.clear();
    }
}

impl EntryInformer {
    /// Returns the full object for one from this entry's store, or from a frozen or fresh copy of the store.
    /// A metadata-only entry asks the server, unless it has cached that version or a later one. Returns
    /// `None` if the object is gone.
    ///
    /// # Errors
    /// If the entry was stopped, or the request fails.
    pub async fn with_body(&self, watched: Object) -> Result<Option<Object>, BodyError> {
        let Some(Bodies(bodies)) = &self.listener.bodies else { return Ok(Some(watched)) };
        let (key, namespace, name) = (watched.key(), watched.namespace(), watched.name());
        if self.state() == State::Stopped {
            return self.store.get(namespace, name).map_err(BodyError::Read);
        }
        let request = || async {
            let collection =
                Arc::new(self.spec.collection_with_bodies(watched.collection().resource().clone()));
            let lister = self.spec.lister(&self.context, collection);
            let body = lister.get(namespace, name).await.map_err(Some)?;
            body.filter(|body| body.collection().labels().matches(body.labels())).ok_or(None)
        };
        for _ in 0..ATTEMPTS {
            match bodies.get_or_insert_async(&key, request()).await {
                Ok(body) if has_reached(body.resource_version(), watched.resource_version()) => {
                    if !matches!(self.store.get(namespace, name), Ok(Some(_))) {
                        bodies.remove(&key);
                    }
                    return Ok(Some(body));
                }
                Ok(old) => drop(bodies.remove_if(&key, |body| body.is_same(&old))),
                Err(None) => return Ok(None),
                Err(Some(cause)) => return Err(BodyError::Request(key, cause)),
            }
        }
        let cause = Cause::new(CauseKind::Rewound, "the server's copy is older than the one that is watched");
        Err(BodyError::Request(key, cause))
    }
}
