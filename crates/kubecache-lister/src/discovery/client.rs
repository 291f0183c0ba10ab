//! Runs discovery repeatedly, and keeps the repeated runs cheap.

use std::{collections::HashMap, time::Duration};

use futures::{FutureExt, StreamExt, stream};
use kubecache_diagnostics::{Cause, CauseKind, Verb};

use super::{
    Discovery, GROUP_TIMEOUT, ServedResource, not_a_missing_kind, read_with_etag, resources_of, wire,
};
use crate::{Request, Source};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,\
                          application/json";
const GROUPS_AT_ONCE: usize = 10;
const NOT_MODIFIED: u16 = 304;

/// Each API version, with its resources if the root document includes them, as it does with aggregated
/// discovery.
type Versions = Vec<(String, Option<wire::Resources>)>;

/// Runs discovery. Between runs it keeps the ETags of the root documents, so that unchanged ones are not
/// downloaded again, and the resources of each API version.
#[derive(Debug, Default)]
pub struct DiscoveryClient {
    core: RootDocument,
    named_groups: RootDocument,
    /// The resources that each API version had when it last answered.
    last_served: HashMap<String, Vec<ServedResource>>,
}

/// The last response from `/api` or `/apis`.
#[derive(Debug, Default)]
struct RootDocument {
    etag: Option<String>,
    versions: Versions,
}

impl DiscoveryClient {
    /// Like [`Discovery::run`]. A group that has stopped answering is reported as broken, but keeps the
    /// resources that it had, because an outage does not mean that they were uninstalled.
    ///
    /// # Errors
    /// If the server does not give the list of groups.
    pub async fn run(&mut self, source: &dyn Source, stall_timeout: Duration) -> Result<Discovery, Cause> {
        // A server that serves only extension APIs has no core group.
        let core = self.core.read(source, "/api", stall_timeout).map(|core| match core {
            Err(cause) if cause.kind() == CauseKind::NotServed => Ok(Versions::new()),
            other => other,
        });
        let named_groups = self.named_groups.read(source, "/apis", stall_timeout);
        let (core, named_groups) =
            futures::future::try_join(core, named_groups).await.map_err(not_a_missing_kind)?;
        let mut versions = stream::iter([core, named_groups].concat())
            .map(|(api_version, known)| async move {
                let resources = match known {
                    Some(resources) => resources,
                    None => resources_of(source, &api_version, stall_timeout.min(GROUP_TIMEOUT)).await,
                };
                (api_version, resources)
            })
            .buffered(GROUPS_AT_ONCE);
        let (mut discovery, mut served) = (Discovery::default(), HashMap::new());
        while let Some((api_version, resources)) = versions.next().await {
            let resources = resources.unwrap_or_else(|cause| {
                let is_gone = cause.kind() == CauseKind::NotServed;
                discovery.broken.push((api_version.clone(), cause));
                self.last_served.get(&api_version).filter(|_| !is_gone).cloned().unwrap_or_default()
            });
            for served in &resources {
                if served.can_be_listed() { &mut discovery.resources } else { &mut discovery.unlistable }
                    .push(served.clone());
            }
            served.insert(api_version, resources);
        }
        self.last_served = served;
        Ok(discovery)
    }
}

impl RootDocument {
    async fn read(&mut self, source: &dyn Source, path: &str, timeout: Duration) -> Result<Versions, Cause> {
        let mut request = Request::new(Verb::Discover, path, AGGREGATED);
        (request.gzip, request.if_none_match) = (true, self.etag.clone());
        match read_with_etag::<wire::Root>(source, request, timeout).await {
            Ok((root, etag)) => *self = Self { etag, versions: root.versions().collect() },
            Err(cause) if cause.code() == Some(NOT_MODIFIED) && self.etag.is_some() => {}
            Err(cause) => return Err(cause),
        }
        Ok(self.versions.clone())
    }
}
