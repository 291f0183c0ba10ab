//! Applies one viewer's rights to one cache.

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Weak},
};

use futures::{FutureExt, future::BoxFuture};
use kubecache_fanout::{Subscribe, internal::for_viewer};
use kubecache_store::internal::{Authorizer, Decision, KnownNamespaces, Place};
use tokio::runtime::Handle;

use super::{
    Rights,
    grants::Grants,
    reviews::Reviews,
    rights::{AccessCheck, Closure},
};
use crate::{Cache, Resource, State, Store, Verb, cache::Shared, store::Viewer};

/// One viewer's [`Rights`], with the cache that they apply to and the results of their access reviews.
pub(super) struct AppliedRights {
    grants: Grants,
    candidates: Option<BTreeSet<String>>,
    closure: Option<Arc<Closure>>,
    reviews: Option<Arc<Reviews>>,
    cache: Weak<Shared>,
    runtime: Handle,
}

impl AppliedRights {
    pub(super) fn new(rights: Rights, cache: &Cache) -> Self {
        let Rights { grants, access_check, candidates, review_period } = rights;
        let runtime = cache.0.context.tasks.runtime().clone();
        let (closure, reviews) = match access_check {
            None => (None, None),
            Some(AccessCheck::Closure(closure)) => (Some(closure), None),
            Some(AccessCheck::Server(client, user)) => {
                let permits = cache.0.review_permits.clone();
                (None, Some(Reviews::new(client, *user, review_period, permits, runtime.clone())))
            }
        };
        Self { grants, candidates, closure, reviews, cache: Arc::downgrade(&cache.0), runtime }
    }

    pub(super) fn forget_reviews(&self) {
        if let Some(reviews) = &self.reviews {
            reviews.memory.lock().forget();
        }
    }

    pub(super) async fn once_reviewed<T>(&self, mut read: impl FnMut() -> T) -> T {
        match &self.reviews {
            Some(reviews) => reviews.once_reviewed(read).await,
            None => read(),
        }
    }

    /// The store of the cluster's namespaces, if the cache watches them. Knowing them lets an allowed
    /// namespace read as empty when it has no objects of some kind.
    fn cluster_namespaces(&self) -> Option<Store> {
        self.cache.upgrade()?.stores().with_key("namespaces").cloned()
    }
}

impl Viewer for AppliedRights {
    fn narrow(self: Arc<Self>, subscribe: Subscribe) -> Subscribe {
        let runtime = self.runtime.clone();
        for_viewer(subscribe, self, runtime)
    }

    fn namespaces_settled(&self) -> BoxFuture<'static, ()> {
        match self.cluster_namespaces().filter(|store| store.state() == State::Loading) {
            Some(store) => async move { drop(store.synced().await) }.boxed(),
            None => std::future::pending().boxed(),
        }
    }
}

impl Authorizer for AppliedRights {
    fn authorize(&self, verb: Verb, resource: &Resource, place: Place<'_>) -> Decision {
        let namespace = place.namespace();
        let asks = |closure: &Arc<Closure>| {
            catch_unwind(AssertUnwindSafe(|| closure(verb, resource, namespace)))
                .inspect_err(|_| {
                    tracing::error!("the closure given to `Rights::from_fn` panicked, which denies")
                })
                .unwrap_or(false)
        };
        match &self.reviews {
            _ if self.grants.allow(resource, namespace) || self.closure.as_ref().is_some_and(asks) => {
                Decision::Allowed
            }
            Some(reviews) => reviews.decision(verb, resource, place),
            None => Decision::Denied(verb),
        }
    }

    fn is_granted(&self, resource: &Resource, namespace: &str) -> bool {
        self.grants.allow(resource, Some(namespace))
    }

    fn namespaces(&self, resource: &Resource) -> KnownNamespaces {
        let are_all = self.candidates.is_some() || (self.closure.is_none() && self.reviews.is_none());
        let mut known =
            KnownNamespaces { names: self.grants.namespaces(resource), are_all, are_loading: false };
        known.names.extend(self.candidates.iter().flatten().cloned());
        match self.cluster_namespaces().filter(|_| !are_all).map(|store| store.list()) {
            Some(Ok(listing)) => {
                known.names.extend(listing.iter().map(|namespace| namespace.name().to_owned()))
            }
            Some(Err(error)) => known.are_loading = error.state() == Some(State::Loading),
            None => {}
        }
        known.names.extend(
            self.reviews.iter().flat_map(|reviews| reviews.memory.lock().allowed_namespaces(resource)),
        );
        known
    }

    fn has_tried_all_namespaces(&self, verb: Verb, entry: &str) -> bool {
        self.reviews
            .as_ref()
            .is_some_and(|reviews| reviews.memory.lock().has_tried_all_namespaces(verb, entry))
    }

    fn note_all_namespaces_tried(&self, verb: Verb, entry: &str) {
        if let Some(reviews) = &self.reviews {
            reviews.memory.lock().note_all_namespaces_tried(verb, entry);
        }
    }

    fn changed(&self) -> BoxFuture<'static, ()> {
        self.reviews
            .as_ref()
            .map_or_else(|| std::future::pending().boxed(), |reviews| reviews.changed().boxed())
    }
}
