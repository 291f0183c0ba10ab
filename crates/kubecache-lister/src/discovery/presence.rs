//! Whether a 404 means that a resource is gone. A gateway that has lost its route says the same.

use std::time::Duration;

use kubecache_diagnostics::{CauseKind, Resource};

use super::{GROUP_TIMEOUT, read, resources_of, wire};
use crate::Source;

/// What discovery says of a resource whose list has got a 404.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Presence {
    /// Discovery works, and does not have it.
    Gone,
    /// Discovery still has it, or fails.
    Unconfirmed,
    /// Even the root of discovery gives 404, so it is not the API server that answers.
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
