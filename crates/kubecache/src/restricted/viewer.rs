//! One viewer's rights, at work on one cache.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use kubecache_fanout::{Subscribe, internal::for_viewer};
use kubecache_store::internal::{Authorizer, Decision, KnownNamespaces, Place};
use parking_lot::Mutex;
use tokio::{runtime::Handle, time::Instant};

use super::{
    Rights,
    grants::Grants,
    reviews::Reviews,
    rights::{Closure, Judge},
};
use crate::{Cache, Resource, Verb, cache::Shared};

pub(crate) struct Viewer {
    grants: Grants,
    closure: Option<Arc<Closure>>,
    reviews: Option<Arc<Reviews>>,
    review_period: Duration,
    /// By verb and entry, when every namespace was last decided.
    all_tried_at: Mutex<HashMap<(Verb, String), Instant>>,
    cache: Weak<Shared>,
    runtime: Handle,
}

impl Viewer {
    pub(super) fn new(rights: Rights, cache: &Cache) -> Self {
        let Rights { grants, judge, review_period } = rights;
        let runtime = cache.0.context.tasks.runtime().clone();
        let (closure, reviews) = match judge {
            None => (None, None),
            Some(Judge::Closure(closure)) => (Some(closure), None),
            Some(Judge::Server(client, user)) => {
                let permits = cache.0.review_permits.clone();
                (None, Some(Reviews::new(client, *user, review_period, permits, runtime.clone())))
            }
        };
        let (all_tried_at, cache) = (Mutex::default(), Arc::downgrade(&cache.0));
        Self { grants, closure, reviews, review_period, all_tried_at, cache, runtime }
    }

    pub(crate) fn narrow(self: &Arc<Self>, subscribe: Subscribe) -> Subscribe {
        for_viewer(subscribe, self.clone(), self.runtime.clone())
    }

    pub(super) async fn once_reviewed<T>(&self, mut read: impl FnMut() -> T) -> T {
        match &self.reviews {
            Some(reviews) => reviews.once_reviewed(read).await,
            None => read(),
        }
    }

    /// The cluster's namespaces, if the cache watches them. With those, an allowed namespace that has no object of some
    /// kind reads as empty.
    fn cluster_namespaces(&self) -> Vec<String> {
        let listing =
            self.cache.upgrade().and_then(|cache| cache.stores().with_key("namespaces")?.list().ok());
        listing.iter().flatten().map(|namespace| namespace.name().into()).collect()
    }
}

impl Authorizer for Viewer {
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

    fn namespaces(&self, resource: &Resource) -> KnownNamespaces {
        let (mut names, are_all) =
            (self.grants.namespaces(resource), self.closure.is_none() && self.reviews.is_none());
        if !are_all {
            names.extend(self.cluster_namespaces());
            names.extend(self.reviews.iter().flat_map(|reviews| reviews.allowed_namespaces(resource)));
        }
        KnownNamespaces { names, are_all }
    }

    fn has_tried_all_namespaces(&self, verb: Verb, entry: &str) -> bool {
        self.all_tried_at
            .lock()
            .get(&(verb, entry.into()))
            .is_some_and(|at| at.elapsed() < self.review_period)
    }

    fn note_all_namespaces_tried(&self, verb: Verb, entry: &str) {
        if self.reviews.is_some() {
            self.all_tried_at.lock().insert((verb, entry.into()), Instant::now());
        }
    }

    fn changed(&self) -> BoxFuture<'static, ()> {
        self.reviews
            .as_ref()
            .map_or_else(|| std::future::pending().boxed(), |reviews| reviews.changed().boxed())
    }
}
