//! Which resources a server has.

mod builtin;
mod client;
mod names;
mod presence;
mod wire;

use std::{collections::HashSet, time::Duration};

pub use client::DiscoveryClient;
use kubecache_diagnostics::{Cause, CauseKind, Resource, Verb};
pub use names::names_a_version;
pub(crate) use presence::{Presence, presence};
use serde::de::DeserializeOwned;

use crate::{Request, Source, reply::Reply, request::group_version_path};

/// A broken aggregated API may hang, and must not hold up the others for a whole stall timeout.
const GROUP_TIMEOUT: Duration = Duration::from_secs(10);

/// A resource that can be listed, and its other names.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServedResource {
    /// The resource.
    pub resource: Resource,
    /// `deployment`
    pub singular: String,
    /// `deploy`
    pub short_names: Vec<String>,
    /// The groups of kinds that it is in, such as `all`.
    pub categories: Vec<String>,
    /// What the server can do with it, such as `get` and `watch`. This says nothing of the user's rights.
    pub verbs: Vec<String>,
}

impl ServedResource {
    /// A resource that can be read and watched, and whose singular is its kind in lower case.
    pub fn new(resource: Resource, short_names: &[&str]) -> Self {
        let owned = |words: &[&str]| words.iter().map(|&word| word.into()).collect();
        Self {
            singular: resource.kind().to_lowercase(),
            short_names: owned(short_names),
            categories: Vec::new(),
            verbs: owned(&["get", "list", "watch"]),
            resource,
        }
    }

    fn can_be_listed(&self) -> bool {
        self.verbs.iter().any(|verb| verb == "list")
    }

    /// Whether the server can watch it. Metrics, for one, can only be listed.
    pub fn can_be_watched(&self) -> bool {
        self.verbs.iter().any(|verb| verb == "watch")
    }
}

/// The resources of a server at one moment. A group that does not answer harms no other.
#[derive(Clone, Debug, Default)]
pub struct Discovery {
    /// Within a group, the preferred version comes first.
    resources: Vec<ServedResource>,
    /// Such as reviews, which can only be created.
    pub(crate) unlistable: Vec<ServedResource>,
    broken: Vec<(String, Cause)>,
}

impl Discovery {
    /// Asks the server, in two requests where it has aggregated discovery, and group by group otherwise.
    ///
    /// # Errors
    /// If the server does not give the list of groups.
    pub async fn run(source: &dyn Source, stall_timeout: Duration) -> Result<Self, Cause> {
        DiscoveryClient::default().run(source, stall_timeout).await
    }

    /// Finds `plural` in the first of `api_versions` that serves it, asking about no other group.
    ///
    /// # Errors
    /// [`CauseKind::NotServed`] if none does, or why the server did not say.
    pub async fn find(
        source: &dyn Source,
        api_versions: &[String],
        plural: &str,
        stall_timeout: Duration,
    ) -> Result<Resource, Cause> {
        let mut seen = Self::default();
        for api_version in api_versions {
            match resources_of(source, api_version, stall_timeout).await {
                Ok(resources) => {
                    seen.resources.extend(resources.into_iter().filter(ServedResource::can_be_listed))
                }
                Err(cause) if cause.kind() == CauseKind::NotServed => {}
                Err(cause) => return Err(cause),
            }
            if let Some(served) = seen.resources.iter().find(|served| served.resource.plural() == plural) {
                return Ok(served.resource.clone());
            }
        }
        if seen.resources.is_empty() {
            read::<wire::Root>(source, "/apis", "application/json", stall_timeout)
                .await
                .map_err(not_a_missing_kind)?;
        }
        Err(Cause::new(
            CauseKind::NotServed,
            format!("there is no `{plural}` in {}{}", api_versions.join(" or "), seen.suggestion(plural)),
        ))
    }

    /// Every resource that can be listed, in every version.
    pub fn resources(&self) -> &[ServedResource] {
        &self.resources
    }

    /// The same, with each resource only in its preferred version.
    #[must_use]
    #[doc(hidden)]
    pub fn preferred(&self) -> Self {
        Self {
            resources: each_kind_once(&self.resources).cloned().collect(),
            unlistable: Vec::new(),
            broken: self.broken.clone(),
        }
    }

    /// The preferred version of `resource`, if it is served in any.
    #[doc(hidden)]
    pub fn preferred_version_of(&self, resource: &Resource) -> Option<&ServedResource> {
        self.resources.iter().find(|served| {
            (served.resource.group(), served.resource.plural()) == (resource.group(), resource.plural())
        })
    }

    /// The API versions that are registered but did not answer, and why.
    pub fn broken(&self) -> &[(String, Cause)] {
        &self.broken
    }
}

impl FromIterator<ServedResource> for Discovery {
    fn from_iter<I: IntoIterator<Item = ServedResource>>(resources: I) -> Self {
        Self { resources: resources.into_iter().collect(), ..Self::default() }
    }
}

/// The first version of each kind, which in the server's order is the preferred one.
fn each_kind_once<'r>(
    resources: impl IntoIterator<Item = &'r ServedResource>,
) -> impl Iterator<Item = &'r ServedResource> {
    let mut seen = HashSet::new();
    resources
        .into_iter()
        .filter(move |served| seen.insert((served.resource.group(), served.resource.plural())))
}

/// Every API server has `/apis`. A 404 there comes from something in front of it, and says nothing of any kind.
fn not_a_missing_kind(cause: Cause) -> Cause {
    if cause.kind() != CauseKind::NotServed {
        return cause;
    }
    let problem =
        "/apis gives 404; check that the server is a Kubernetes API, and that any gateway routes to it";
    Cause::new(CauseKind::Malformed, problem).with_verb(Verb::Discover)
}

/// The 34 of Kubernetes 1.34.
pub(crate) async fn minor_version(source: &dyn Source, stall_timeout: Duration) -> Option<u32> {
    #[derive(serde::Deserialize)]
    struct Version {
        minor: String,
    }
    let version: Version =
        read(source, "/version", "application/json", stall_timeout.min(GROUP_TIMEOUT)).await.ok()?;
    // Vendors add a `+`.
    version.minor.trim_end_matches('+').parse().ok()
}

async fn resources_of(
    source: &dyn Source,
    api_version: &str,
    stall_timeout: Duration,
) -> Result<Vec<ServedResource>, Cause> {
    let list: wire::ResourceList =
        read(source, &group_version_path(api_version), "application/json", stall_timeout).await?;
    Ok(list.served(api_version))
}

pub(crate) async fn read<T: DeserializeOwned>(
    source: &dyn Source,
    path: &str,
    accept: &str,
    stall_timeout: Duration,
) -> Result<T, Cause> {
    let request = Request::new(Verb::Discover, path, accept);
    Ok(read_with_etag(source, request, stall_timeout).await?.0)
}

async fn read_with_etag<T: DeserializeOwned>(
    source: &dyn Source,
    request: Request,
    stall_timeout: Duration,
) -> Result<(T, Option<String>), Cause> {
    let problem =
        format!("{} is not a discovery document; check that the server is a Kubernetes API", request.uri);
    let read = async {
        let mut reply = Reply::open(source, request, stall_timeout).await?;
        let etag = reply.etag.take();
        let document = serde_json::from_slice(&reply.read_all().await?);
        Ok((document.map_err(|_| Cause::new(CauseKind::Malformed, problem))?, etag))
    };
    read.await.map_err(|cause: Cause| cause.with_verb(Verb::Discover))
}
