//! Classifies the path and options of a write request.

use http::{Method, request::Parts};
pub(super) use kubecache_server::internal::{Target, parameter};
use serde_json::Value;

use crate::Resource;

/// Whether `target` addresses this resource, in any API version.
pub(super) fn is_in(target: &Target, resource: &Resource) -> bool {
    // Two groups serve the same Events.
    let has_events = |group| target.plural == "events" && matches!(group, "" | "events.k8s.io");
    resource.plural() == target.plural
        && (resource.group() == target.group || (has_events(resource.group()) && has_events(&target.group)))
}

/// Whether the request opens a connection to a pod, a node or a service, and so changes no object.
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
