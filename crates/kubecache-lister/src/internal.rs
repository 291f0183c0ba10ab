//! What the other kubecache crates need, and users do not. It may change in any release.

use std::{pin::Pin, sync::Arc, time::Duration};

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

/// A namespace that is listed only to find out whether the user has rights there.
#[async_trait]
pub trait Candidate: Send + Sync + 'static {
    /// Whether the namespace was found by listing namespaces, rather than named by the user. Its lists then
    /// have a lower priority.
    fn is_discovered(&self) -> bool;

    /// Waits until a discovered candidate that is forbidden may be tried again. That takes at least `pause`,
    /// unless something changes.
    async fn until_retry(&self, pause: Duration);
}

/// Lets `candidate` decide when `reflector` retries. Set `is_forbidden` if the namespace is already known to
/// be forbidden, so that even the first list is treated as a retry.
pub fn for_candidate(reflector: Reflector, candidate: Arc<dyn Candidate>, is_forbidden: bool) -> Reflector {
    reflector.for_candidate(candidate, is_forbidden)
}

/// Makes `reflector` resume from the objects that a state file has put into its partition, instead of
/// listing. It lists after all once `needs_list` is set.
pub fn resuming(
    reflector: Reflector,
    saved: &PartitionStatus,
    needs_list: watch::Receiver<bool>,
) -> Reflector {
    reflector.resuming(saved, needs_list)
}

/// Receives the durations of a reflector's lists and watches.
pub trait RequestTimer: Send + Sync + 'static {
    /// A list has been read to its end. `took` excludes the wait for a turn in the limiter.
    fn list_completed(&self, took: Duration);

    /// A watch that the server had opened has ended, for whatever reason.
    fn watch_ended(&self, lasted: Duration);
}

/// Makes `reflector` report to `timer`, if there is one.
pub fn timed(reflector: Reflector, timer: Option<Arc<dyn RequestTimer>>) -> Reflector {
    reflector.timed(timer)
}

/// Returns a future that completes when any user of `limiter` reaches the server again after an outage. Only
/// recoveries after this call count.
pub fn server_is_back(limiter: &ListLimiter) -> impl Future<Output = ()> + use<> {
    let mut recoveries = limiter.recoveries.subscribe();
    async move {
        // The error is ignored: it can only occur once the limiter, which holds the sender, is gone.
        let _ = recoveries.changed().await;
    }
}

/// Makes every user of `limiter` that is waiting out an outage retry at once.
pub fn announce_server_is_back(limiter: &ListLimiter) {
    limiter.recoveries.send_replace(());
}

/// The distinct `Warning` headers that the server has sent.
pub fn warnings(lister: &Lister) -> Vec<String> {
    lister.learned.warnings()
}

/// The requirements of the collection's local field selector that the server applies too, as far as is known.
pub fn applied_by_server(lister: &Lister) -> FieldSelector {
    lister.learned.offered_fields()
}

/// Watches `object` from resourceVersion `from` until the watch reaches `until`, and returns the
/// resourceVersion of the last event. Returns `None` if there was no event.
///
/// # Errors
/// If the watch fails, or the server closes it at once.
pub async fn last_event_between(
    lister: &Lister,
    object: &ObjectKey,
    from: &str,
    until: &str,
) -> Result<Option<String>, Cause> {
    lister.last_event_between(object, from, until).await
}

/// The handle through which the lister's reflectors are asked to catch up.
pub fn catch_ups(lister: &Lister) -> Arc<CatchUps> {
    lister.catch_ups.clone()
}

/// Fetches an object as the server has it now, with nothing trimmed. It may lack `apiVersion` and `kind`,
/// because it is fetched with a list, which needs no right to `get`.
///
/// # Errors
/// If the request fails.
pub async fn whole_object(lister: &Lister, object: &ObjectKey) -> Result<Option<serde_json::Value>, Cause> {
    lister.whole_object(object).await
}

/// The server's resources that cannot be listed.
pub fn unlistable(discovery: &Discovery) -> &[ServedResource] {
    &discovery.unlistable
}

/// Fetches the server's `/version`.
///
/// # Errors
/// If the request fails.
pub async fn server_version(
    source: &dyn Source,
    stall_timeout: Duration,
) -> Result<serde_json::Value, Cause> {
    crate::discovery::read(source, "/version", "application/json", stall_timeout).await
}

/// [`Reflector::run_until_forbidden`] in a smaller future. An `async fn` keeps room for two copies of each
/// argument, and a cache can have thousands of reflectors.
pub fn run_until_forbidden_boxed(
    mut reflector: Reflector,
    gives_up: impl Fn() -> bool,
) -> Pin<Box<impl Future<Output = Cause>>> {
    Box::pin(async move { reflector.drive(gives_up).await })
}
