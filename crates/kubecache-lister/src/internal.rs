//! What the other kubecache crates need, and users do not. It may change in any release.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use kubecache_diagnostics::Cause;
use kubecache_store::{FieldSelector, ObjectKey, PartitionStatus};
use tokio::sync::watch;

use crate::{Discovery, ListLimiter, Lister, Reflector, ServedResource, Source};
pub use crate::{
    discovery::{DiscoveryClient, names_a_version},
    limiter::SILENCE,
    lister::{CatchUpRequest, CatchUps, ServerColumn, ServerTable, TableRows, has_reached},
    request::name_selector_text,
    review::{NamespaceRules, RulesReviewer},
};

/// A namespace that is tried in case the user has rights there.
#[async_trait]
pub trait Candidate: Send + Sync + 'static {
    /// Whether it was found by listing the namespaces, and nobody has named it. Its lists then go after others.
    fn is_discovered(&self) -> bool;

    /// Returns when a discovered candidate that is forbidden may be tried again. Unless something has
    /// changed, that is after `pause` at least.
    async fn until_retry(&self, pause: Duration);
}

/// Has `candidate` pace the retries of `reflector`. With `is_forbidden`, even its first list counts as a retry.
pub fn for_candidate(reflector: Reflector, candidate: Arc<dyn Candidate>, is_forbidden: bool) -> Reflector {
    reflector.for_candidate(candidate, is_forbidden)
}

/// Has `reflector` go on from what a state file has put into its partition, until `needs_list` is set.
pub fn resuming(
    reflector: Reflector,
    saved: &PartitionStatus,
    needs_list: watch::Receiver<bool>,
) -> Reflector {
    reflector.resuming(saved, needs_list)
}

/// Is told how long a reflector's lists and watches take.
pub trait RequestTimer: Send + Sync + 'static {
    /// A list has been read to its end. `took` excludes the wait for a turn in the limiter.
    fn list_completed(&self, took: Duration);

    /// A watch that the server had opened has ended, for whatever reason.
    fn watch_ended(&self, lasted: Duration);
}

/// Has `reflector` report to `timer`, if there is one.
pub fn timed(reflector: Reflector, timer: Option<Arc<dyn RequestTimer>>) -> Reflector {
    reflector.timed(timer)
}

/// Completes when anything that shares `limiter` gets through after an outage, counting from this call.
pub fn server_is_back(limiter: &ListLimiter) -> impl Future<Output = ()> + use<> {
    let mut recoveries = limiter.recoveries.subscribe();
    async move {
        // The limiter holds the sender.
        let _ = recoveries.changed().await;
    }
}

/// Has all that shares `limiter`, and is waiting out an outage, retry at once.
pub fn announce_server_is_back(limiter: &ListLimiter) {
    limiter.recoveries.send_replace(());
}

/// The distinct `Warning` headers that the server has sent.
pub fn warnings(lister: &Lister) -> Vec<String> {
    lister.learned.warnings()
}

/// Those of the collection's local fields that the server applies, as far as is known.
pub fn applied_by_server(lister: &Lister) -> FieldSelector {
    lister.learned.offered_fields()
}

/// The version of the last event about `object` that a watch from version `from` brings before it has reached
/// `until`. `None` if it brings none.
///
/// # Errors
/// If the server does not say.
pub async fn last_event_between(
    lister: &Lister,
    object: &ObjectKey,
    from: &str,
    until: &str,
) -> Result<Option<String>, Cause> {
    lister.last_event_between(object, from, until).await
}

/// The requests to the lister's reflectors to catch up.
pub fn catch_ups(lister: &Lister) -> Arc<CatchUps> {
    lister.catch_ups.clone()
}

/// An object as the server has it now, with nothing trimmed, and perhaps without `apiVersion` and `kind`. It needs only
/// the right to list.
///
/// # Errors
/// If the server does not say.
pub async fn whole_object(lister: &Lister, object: &ObjectKey) -> Result<Option<serde_json::Value>, Cause> {
    lister.whole_object(object).await
}

/// The resources that the server has beside those that can be listed.
pub fn unlistable(discovery: &Discovery) -> &[ServedResource] {
    &discovery.unlistable
}

/// The server's `/version`.
///
/// # Errors
/// If it does not say.
pub async fn server_version(
    source: &dyn Source,
    stall_timeout: Duration,
) -> Result<serde_json::Value, Cause> {
    crate::discovery::read(source, "/version", "application/json", stall_timeout).await
}
