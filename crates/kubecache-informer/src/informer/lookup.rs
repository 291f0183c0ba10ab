//! Resolves an entry's name to a resource, using discovery.

use kubecache_diagnostics::{Cause, CauseKind, Resource, Verb};
use kubecache_lister::{Discovery, internal::names_a_version};

use super::EntryInformer;
use crate::spec::ResourceRef;

/// How old a discovery result a lookup accepts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Age {
    /// A recent result if it has the kind, and otherwise a new run.
    Recent,
    /// The cache's latest result, however old.
    Latest,
    /// The result of a run that has not begun yet.
    Fresh,
}

pub(crate) struct Found {
    pub(crate) resource: Result<Resource, Cause>,
    /// The discovery run that this is based on. A later run may give a different result.
    pub(crate) run: u64,
}

impl EntryInformer {
    /// Finds the entry's resource through discovery, unless it was given in full or has been pinned.
    pub(crate) async fn look_up(&self, age: Age) -> Found {
        let (context, discovery) = (&*self.context, &self.context.discovery);
        let run = discovery.latest_run();
        if let Some(pinned) = self.pinned.get() {
            return Found { resource: Ok(pinned.clone()), run };
        }
        let name = match &self.spec.selection.resource {
            ResourceRef::Known(resource) => return Found { resource: Ok(resource.clone()), run },
            // Query only these groups. On an old server, full discovery would take a request for every group.
            ResourceRef::Versions(api_versions, plural) => {
                let timeout = context.list_options.stall_timeout;
                let resource = Discovery::find(&*context.source, api_versions, plural, timeout).await;
                return Found { resource, run };
            }
            ResourceRef::Named(name) => Some(name),
            ResourceRef::Undiscovered => None,
        };
        let resolve = |known: &Discovery| match name {
            Some(name) => self.preferred_in(known).map_or_else(|| self.resolve_name(name, known), Ok),
            None => {
                let problem = "the kinds that discovery has found are being added";
                Err(Cause::new(CauseKind::Interrupted, problem).with_verb(Verb::Discover))
            }
        };
        let answer = match age {
            Age::Recent => discovery.refreshed_unless(|known| name.is_none() || resolve(known).is_ok()).await,
            Age::Latest => discovery.after(0).await,
            Age::Fresh => discovery.refreshed().await,
        };
        Found { resource: answer.result.and_then(|known| resolve(&known)), run: answer.run }
    }

    fn resolve_name(&self, name: &str, discovery: &Discovery) -> Result<Resource, Cause> {
        discovery.resolve(name).cloned().map_err(|cause| match cause.kind() {
            CauseKind::NotServed | CauseKind::Ambiguous => cause,
            // In some clusters an API group is permanently down, so discovery can never rule a kind out.
            // Treat an optional kind as not served, so that the cache can still settle. The message still
            // names the group.
            _ if self.spec.optional && !name.contains('.') => {
                Cause::new(CauseKind::NotServed, cause.message())
            }
            _ => cause,
        })
    }

    /// Pins the entry to `resource`, even if the server later prefers another version of its kind.
    pub fn stay_on(&self, resource: Resource) {
        self.pinned.get_or_init(|| resource);
    }

    /// Whether its resource was given in full, or has been [pinned](Self::stay_on).
    pub(crate) fn needs_no_lookup(&self) -> bool {
        matches!(self.spec.selection.resource, ResourceRef::Known(_)) || self.pinned.get().is_some()
    }

    /// Whether the entry follows the server's preferred version. It does if it was named without a version,
    /// and resolved to a group that can gain or lose versions.
    pub fn follows_versions(&self) -> bool {
        let (ResourceRef::Named(name), Some(collection)) =
            (&self.spec.selection.resource, self.resolved_collection())
        else {
            return false;
        };
        !self.needs_no_lookup()
            && !collection.reads_protobuf()
            && !names_a_version(name, collection.resource())
    }

    /// The preferred version of the entry's current kind. The entry stays with the kind that its name first
    /// resolved to, even if another group later uses that name.
    pub(crate) fn preferred_in(&self, discovery: &Discovery) -> Option<Resource> {
        let served = discovery.preferred_version_of(&self.resource()).filter(|_| self.follows_versions())?;
        Some(served.resource.clone())
    }
}
