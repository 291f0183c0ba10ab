//! What a write is aimed at.

use http::{Method, request::Parts};
pub(super) use kubecache_server::internal::{Target, parameter};
use serde_json::Value;

use crate::Resource;

/// In whatever version.
pub(super) fn is_in(target: &Target, resource: &Resource) -> bool {
    // Two groups serve the same Events.
    let has_events = |group| target.plural == "events" && matches!(group, "" | "events.k8s.io");
    resource.plural() == target.plural
        && (resource.group() == target.group || (has_events(resource.group()) && has_events(&target.group)))
}

/// Whether it leads into a pod or a node, and changes no object.
pub(super) fn is_stream(target: &Target) -> bool {
    target.group.is_empty()
        && matches!(target.subresource.as_str(), "proxy" | "exec" | "attach" | "portforward")
}

pub(super) fn is_dry_run(head: &Parts, body: &[u8]) -> bool {
    // The server takes a delete's options from its body, if it has one.
    if head.method == Method::DELETE && !body.is_empty() {
        return serde_json::from_slice::<Value>(body).is_ok_and(|options| options["dryRun"][0] == "All");
    }
    parameter(&head.uri, "dryRun").is_some_and(|stage| stage == "All")
}
