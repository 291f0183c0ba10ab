//! Asks discovery whether a 404 really means that a resource is gone. A gateway that has lost its route to
//! the API server returns 404 too.

use std::time::Duration;

use kubecache_diagnostics::{CauseKind, Resource};

use super::{GROUP_TIMEOUT, read, resources_of, wire};
use crate::Source;

/// What discovery says about a resource whose list returned 404.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Presence {
    /// Discovery works, and does not list the resource.
    Gone,
    /// Discovery still lists the resource, or discovery failed.
    Unconfirmed,
    /// Even `/apis` returns 404, so whatever is answering is not the API server.
    NoApiServer,
}

pub(crate) async fn presence(source: &dyn Source, resource: &Resource, stall_timeout: Duration) -> Presence {
    let (api_version, timeout) = (resource.api_version(), stall_timeout.min(GROUP_TIMEOUT));
    let gone_unless = |is_there| if is_there { Presence::Unconfirmed } else { Presence::Gone };
    match resources_of(source, api_version, timeout).await {
        Ok(served) => gone_unless(served.iter().any(|served| served.resource.plural() == resource.plural())),
        Err(cause) if cause.kind() != CauseKind::NotServed => Presence::Unconfirmed,
        Err(_) => match read::<wire::Root>(source, "/apis", "application/json", timeout).await {
            // `/apis` does not list the core group.
            Ok(root) => gone_unless(
                resource.group().is_empty() || root.versions().any(|(known, _)| known == api_version),
            ),
            Err(cause) if cause.kind() == CauseKind::NotServed => Presence::NoApiServer,
            Err(_) => Presence::Unconfirmed,
        },
    }
}
