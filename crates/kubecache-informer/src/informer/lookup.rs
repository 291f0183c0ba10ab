//! Which resource an entry means, by what the server says.

use kubecache_diagnostics::{Cause, CauseKind, Resource, Verb};
use kubecache_lister::{Discovery, internal::names_a_version};

use super::EntryInformer;
use crate::spec::ResourceRef;

/// How old the discovery may be that a lookup goes by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Age {
    /// A recent one, if it has the kind.
    Recent,
    /// The latest that the cache has.
    Latest,
    /// One that is yet to begin.
    Fresh,
}

pub(crate) struct Found {
    pub(crate) resource: Result<Resource, Cause>,
    /// Runs of discovery after this one may tell otherwise.
    pub(crate) run: u64,
}

impl EntryInformer {
    /// Asks the server, unless the resource was given in full.
    pub(crate) async fn look_up(&self, age: Age) -> Found {
        let (context, discovery) = (&*self.context, &self.context.discovery);
        let run = discovery.latest_run();
        if let Some(pinned) = self.pinned.get() {
            return Found { resource: Ok(pinned.clone()), run };
        }
        let name = match &self.spec.selection.resource {
            ResourceRef::Known(resource) => return Found { resource: Ok(resource.clone()), run },
            // This asks about those groups alone, which on an old server spares a request for every other.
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
            // Some clusters have a group that is down for good, and a kind that the program can do without must not keep
            // it from settling there. The message still names the group.
            _ if self.spec.optional && !name.contains('.') => {
                Cause::new(CauseKind::NotServed, cause.message())
            }
            _ => cause,
        })
    }

    /// Keeps it on `resource`, whichever version its kind comes to prefer.
    pub fn stay_on(&self, resource: Resource) {
        self.pinned.get_or_init(|| resource);
    }

    /// Whether its resource was given in full, or has been [pinned](Self::stay_on).
    pub(crate) fn needs_no_lookup(&self) -> bool {
        matches!(self.spec.selection.resource, ResourceRef::Known(_)) || self.pinned.get().is_some()
    }

    /// Whether it was given by a name without a version, and has been found in a group that can gain or lose versions.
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

    /// The version that it should be on. It stays with the kind that its name meant at first, even if another group
    /// takes up that name.
    pub(crate) fn preferred_in(&self, discovery: &Discovery) -> Option<Resource> {
        let served = discovery.preferred_version_of(&self.resource()).filter(|_| self.follows_versions())?;
        Some(served.resource.clone())
    }
}
