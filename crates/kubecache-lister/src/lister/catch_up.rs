//! Asks a partition's reflector to show that it has reached a version.
//!
//! A quiet watch proves nothing: it may be up to date, behind, or dead. But the server ends each watch with a bookmark.
//! So the reflector swaps its watch for one of a few seconds. If even that does not reach the version, as with Events
//! and on servers whose watch cache hears only of its own kind, the reflector lists.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicBool, Ordering},
};

use tokio::sync::watch;

use crate::compare_versions;

/// Whether `version` is `wanted` or later. Versions that are no numbers can only be equal.
pub fn has_reached(version: &str, wanted: &str) -> bool {
    version == wanted || compare_versions(version, wanted).is_some_and(|order| order.is_ge())
}

/// Dropping it withdraws it.
#[derive(Debug)]
pub struct CatchUpRequest {
    /// The partition's.
    namespace: Option<String>,
    version: String,
    is_listed: AtomicBool,
}

impl CatchUpRequest {
    /// Whether a list that began after the request has landed. That is proof whatever its version.
    pub fn is_listed(&self) -> bool {
        self.is_listed.load(Ordering::Acquire)
    }
}

/// The requests to all partitions of one collection.
#[derive(Debug, Default)]
pub struct CatchUps(watch::Sender<Vec<Weak<CatchUpRequest>>>);

impl CatchUps {
    /// `namespace` is that of a partition. No watch reaches an empty `version`, so that asks for a list.
    pub fn ask(&self, namespace: Option<&str>, version: &str) -> Arc<CatchUpRequest> {
        let (namespace, version) = (namespace.map(Into::into), version.into());
        let request = Arc::new(CatchUpRequest { namespace, version, is_listed: false.into() });
        self.0.send_modify(|requests| {
            requests.retain(|request| request.strong_count() > 0);
            requests.push(Arc::downgrade(&request));
        });
        request
    }

    /// Changes when a request is made, or is answered by a list.
    pub fn changes(&self) -> watch::Receiver<Vec<Weak<CatchUpRequest>>> {
        self.0.subscribe()
    }

    pub(crate) fn open_in(&self, namespace: Option<&str>) -> Vec<Arc<CatchUpRequest>> {
        let is_open =
            |request: &Arc<CatchUpRequest>| request.namespace.as_deref() == namespace && !request.is_listed();
        self.0.borrow().iter().filter_map(Weak::upgrade).filter(is_open).collect()
    }

    /// The latest version that is asked for, if `reached` is short of it.
    pub(crate) fn wanted_beyond(&self, namespace: Option<&str>, reached: &str) -> Option<String> {
        let open = self.open_in(namespace);
        let versions =
            open.iter().map(|request| &request.version).filter(|wanted| !has_reached(reached, wanted));
        // Of two numbers the longer is the greater.
        versions.max_by_key(|version| (version.is_empty(), version.len(), *version)).cloned()
    }

    pub(crate) fn mark_listed(&self, requests: Vec<Arc<CatchUpRequest>>) {
        if !requests.is_empty() {
            requests.iter().for_each(|request| request.is_listed.store(true, Ordering::Release));
            self.0.send_modify(|_| {});
        }
    }
}
