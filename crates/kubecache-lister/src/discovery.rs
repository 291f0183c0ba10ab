//! API discovery: finds out which resources a server has.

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

/// The timeout for a single API group. A broken aggregated API may hang, and must not delay the other groups
/// for the whole stall timeout.
const GROUP_TIMEOUT: Duration = Duration::from_secs(10);

/// A resource that can be listed, with the other names and the verbs that discovery reports for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServedResource {
    /// The resource.
    pub resource: Resource,
    /// The singular name, such as `deployment`.
    pub singular: String,
    /// The short names, such as `deploy`.
    pub short_names: Vec<String>,
    /// The categories that it belongs to, such as `all`.
    pub categories: Vec<String>,
    /// The verbs that the server supports for it, such as `get` and `watch`. The user may still lack the
    /// right to use them.
    pub verbs: Vec<String>,
}

impl ServedResource {
    /// Creates a resource that supports `get`, `list` and `watch`. Its singular name is its kind in lower
    /// case.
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

    /// Whether the server supports watching it. Some resources, such as those of the metrics API, can only be
    /// listed.
    pub fn can_be_watched(&self) -> bool {
        self.verbs.iter().any(|verb| verb == "watch")
    }
}

/// The resources that a server had at one moment. It is never updated, so run discovery again to see a CRD
/// that was installed later.
///
/// An API group that does not answer, such as a broken aggregated API, does not make discovery fail. Its
/// resources may be missing, so check [`broken`](Self::broken) before you conclude that a kind does not
/// exist.
///
/// ```
/// use std::time::Duration;
///
/// use kubecache_lister::Discovery;
/// use kubecache_testkit::FakeApi;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let api = FakeApi::new();
/// api.register_broken("metrics.example.com/v1");
///
/// let discovery = Discovery::run(&api, Duration::from_secs(60)).await?;
/// assert_eq!(discovery.resolve("deploy")?.api_version(), "apps/v1");
/// assert_eq!(discovery.broken().len(), 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Discovery {
    /// Within a group, the preferred version comes first.
    resources: Vec<ServedResource>,
    /// The resources that cannot be listed, such as access reviews, which can only be created.
    pub(crate) unlistable: Vec<ServedResource>,
    broken: Vec<(String, Cause)>,
}

impl Discovery {
    /// Runs discovery. This takes two requests if the server supports aggregated discovery, and otherwise one
    /// more for each version of each group.
    ///
    /// # Errors
    /// If the list of API groups cannot be fetched.
    pub async fn run(source: &dyn Source, stall_timeout: Duration) -> Result<Self, Cause> {
        DiscoveryClient::default().run(source, stall_timeout).await
    }

    /// Finds the resource `plural` in the first of `api_versions` that serves it. This is cheaper than full
    /// discovery, because no other group is queried.
    ///
    /// # Errors
    /// [`CauseKind::NotServed`] if none of them serves it, or the cause of a request that failed.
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

    /// Returns a copy that has each listable resource only in its preferred version.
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

    /// The API versions that are registered but did not answer, each with the cause.
    pub fn broken(&self) -> &[(String, Cause)] {
        &self.broken
    }
}

impl FromIterator<ServedResource> for Discovery {
    fn from_iter<I: IntoIterator<Item = ServedResource>>(resources: I) -> Self {
        Self { resources: resources.into_iter().collect(), ..Self::default() }
    }
}

/// Keeps only the first version of each kind. The server lists the preferred version first.
fn each_kind_once<'r>(
    resources: impl IntoIterator<Item = &'r ServedResource>,
) -> impl Iterator<Item = &'r ServedResource> {
    let mut seen = HashSet::new();
    resources
        .into_iter()
        .filter(move |served| seen.insert((served.resource.group(), served.resource.plural())))
}

/// Keeps a 404 for `/apis` from being reported as "not served". Every API server has that path, so the 404
/// comes from a proxy or gateway, and does not mean that any kind is missing.
fn not_a_missing_kind(cause: Cause) -> Cause {
    if cause.kind() != CauseKind::NotServed {
        return cause;
    }
    let problem =
        "/apis gives 404; check that the server is a Kubernetes API, and that any gateway routes to it";
    Cause::new(CauseKind::Malformed, problem).with_verb(Verb::Discover)
}

/// Fetches the server's minor version, such as 34 for Kubernetes 1.34. `None` if that fails.
pub(crate) async fn minor_version(source: &dyn Source, stall_timeout: Duration) -> Option<u32> {
    #[derive(serde::Deserialize)]
    struct Version {
        minor: String,
    }
    let version: Version =
        read(source, "/version", "application/json", stall_timeout.min(GROUP_TIMEOUT)).await.ok()?;
    // Some vendors append a `+`, as in `34+`.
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
