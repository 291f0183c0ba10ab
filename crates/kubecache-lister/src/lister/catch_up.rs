//! Asks a partition's reflector to prove that it has reached a resourceVersion.
//!
//! A quiet watch proves nothing: it may be up to date, behind, or dead. But the server sends a bookmark just
//! before a watch times out. So the reflector replaces its watch with one that lasts only a few seconds. If
//! even that does not reach the version, the reflector lists. That happens with Events, and on servers whose
//! watch cache advances only when its own kind changes.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicBool, Ordering},
};

use tokio::sync::watch;

use crate::compare_versions;

/// Whether `version` is `wanted` or later. Versions that are not numbers cannot be ordered, so they must be
/// equal.
pub fn has_reached(version: &str, wanted: &str) -> bool {
    version == wanted || compare_versions(version, wanted).is_some_and(|order| order.is_ge())
}

/// A request that a partition reach a resourceVersion. Dropping it withdraws the request.
#[derive(Debug)]
pub struct CatchUpRequest {
    /// The namespace of the partition.
    namespace: Option<String>,
    version: String,
    is_listed: AtomicBool,
}

impl CatchUpRequest {
    /// Whether a list that began after this request has been applied. That satisfies the request, whatever
    /// the list's resourceVersion is.
    pub fn is_listed(&self) -> bool {
        self.is_listed.load(Ordering::Acquire)
    }
}

/// The requests to all partitions of one collection.
#[derive(Debug, Default)]
pub struct CatchUps(watch::Sender<Vec<Weak<CatchUpRequest>>>);

impl CatchUps {
    /// Asks the partition for `namespace` to reach `version`. No watch can reach an empty `version`, so
    /// passing one forces a list.
    pub fn ask(&self, namespace: Option<&str>, version: &str) -> Arc<CatchUpRequest> {
        let (namespace, version) = (namespace.map(Into::into), version.into());
        let request = Arc::new(CatchUpRequest { namespace, version, is_listed: false.into() });
        self.0.send_modify(|requests| {
            requests.retain(|request| request.strong_count() > 0);
            requests.push(Arc::downgrade(&request));
        });
        request
    }

    /// Returns a receiver that is notified when a request is made, or is satisfied by a list.
    pub fn changes(&self) -> watch::Receiver<Vec<Weak<CatchUpRequest>>> {
        self.0.subscribe()
    }

    pub(crate) fn open_in(&self, namespace: Option<&str>) -> Vec<Arc<CatchUpRequest>> {
        let is_open =
            |request: &Arc<CatchUpRequest>| request.namespace.as_deref() == namespace && !request.is_listed();
        self.0.borrow().iter().filter_map(Weak::upgrade).filter(is_open).collect()
    }

    /// Returns the latest version that is requested, unless `reached` already satisfies every request.
    pub(crate) fn wanted_beyond(&self, namespace: Option<&str>, reached: &str) -> Option<String> {
        let open = self.open_in(namespace);
        let versions =
            open.iter().map(|request| &request.version).filter(|wanted| !has_reached(reached, wanted));
        // Compare the numbers without parsing them: the longer one is greater. An empty version wins, because
        // it forces a list.
        versions.max_by_key(|version| (version.is_empty(), version.len(), *version)).cloned()
    }

    pub(crate) fn mark_listed(&self, requests: Vec<Arc<CatchUpRequest>>) {
        if !requests.is_empty() {
            requests.iter().for_each(|request| request.is_listed.store(true, Ordering::Release));
            self.0.send_modify(|_| {});
        }
    }
}
