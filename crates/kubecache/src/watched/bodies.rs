//! The bodies of a metadata-only entry, fetched on demand.

use std::sync::Arc;

use kubecache_store::StoreReader;
use quick_cache::{
    DefaultHashBuilder, OptionsBuilder, Weighter,
    sync::{Cache, DefaultLifecycle},
};

use super::{Watched, has_reached, layout};
use crate::{Cause, CauseKind, Change, FetchError, Object, ObjectKey};

/// A merged fetch may have left before the version that is watched now; the next one cannot have.
const ATTEMPTS: usize = 3;

pub(super) struct Bodies(Cache<ObjectKey, Object, BySize>);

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

    /// A secret must not outlive its object.
    pub(super) fn forget(&self, changes: &[Change]) {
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

impl Watched {
    pub(crate) async fn fetch(&self, namespace: &str, name: &str) -> Result<Option<Object>, FetchError> {
        let watched = self.get(namespace, name)?;
        let (Some(Bodies(bodies)), Some(watched)) = (&self.announcer.bodies, &watched) else {
            return Ok(watched);
        };
        let key = watched.key();
        let request = || async {
            let collection = self.spec.content.whole_collection(&self.spec.key, self.resource());
            let lister = layout::lister(&self.spec, &self.context, Arc::new(collection));
            let body = lister.get(namespace, name).await.map_err(Some)?;
            body.filter(|body| body.collection().labels().matches(body.labels())).ok_or(None)
        };
        for _ in 0..ATTEMPTS {
            match bodies.get_or_insert_async(&key, request()).await {
                Ok(body) if has_reached(body.resource_version(), watched.resource_version()) => {
                    if !matches!(self.get(namespace, name), Ok(Some(_))) {
                        bodies.remove(&key);
                    }
                    return Ok(Some(body));
                }
                Ok(old) => drop(bodies.remove_if(&key, |body| body.is_same(&old))),
                Err(None) => return Ok(None),
                Err(Some(cause)) => return Err(FetchError::Request { object: key, cause }),
            }
        }
        let cause = Cause::new(CauseKind::Rewound, "the server's copy is older than the one that is watched");
        Err(FetchError::Request { object: key, cause })
    }
}
