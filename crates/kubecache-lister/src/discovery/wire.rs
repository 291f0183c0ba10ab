//! The parts of the discovery documents that we read. Lists are `Option`s because Go writes an empty list as
//! `null`.

use kubecache_diagnostics::{Cause, Resource, Verb};
use serde::Deserialize;

use super::ServedResource;

pub(super) type Resources = Result<Vec<ServedResource>, Cause>;

/// The response of `/api` or `/apis`. A server without aggregated discovery ignores the `Accept` header, and
/// sends one of the older forms.
#[derive(Deserialize)]
pub(super) struct Root {
    kind: RootKind,
    items: Option<Vec<AggregatedGroup>>,
    groups: Option<Vec<Group>>,
    versions: Option<Vec<String>>,
}

/// Says which of the lists in a [`Root`] is filled.
#[derive(Deserialize)]
enum RootKind {
    #[serde(rename = "APIGroupDiscoveryList")]
    Aggregated,
    #[serde(rename = "APIGroupList")]
    Groups,
    #[serde(rename = "APIVersions")]
    Core,
}

impl Root {
    /// Returns each API version, with its resources if the document includes them. Within a group, the
    /// preferred version comes first.
    pub(super) fn versions(self) -> std::vec::IntoIter<(String, Option<Resources>)> {
        let Self { kind, items, groups, versions } = self;
        let versions: Vec<_> = match kind {
            RootKind::Aggregated => items.into_iter().flatten().flat_map(AggregatedGroup::versions).collect(),
            RootKind::Groups => groups
                .into_iter()
                .flatten()
                .flat_map(Group::versions)
                .map(|version| (version, None))
                .collect(),
            RootKind::Core => versions.into_iter().flatten().map(|version| (version, None)).collect(),
        };
        versions.into_iter()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Group {
    versions: Option<Vec<GroupVersion>>,
    preferred_version: Option<GroupVersion>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct GroupVersion {
    group_version: String,
}

impl Group {
    fn versions(self) -> impl Iterator<Item = String> {
        let mut versions = self.versions.unwrap_or_default();
        versions.sort_by_key(|version| Some(version) != self.preferred_version.as_ref());
        versions.into_iter().map(|version| version.group_version)
    }
}

#[derive(Deserialize)]
pub(super) struct AggregatedGroup {
    #[serde(default)]
    metadata: Named,
    versions: Option<Vec<AggregatedVersion>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    #[serde(alias = "kind")]
    name: String,
}

#[derive(Deserialize)]
struct AggregatedVersion {
    version: String,
    freshness: Option<String>,
    resources: Option<Vec<AggregatedResource>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AggregatedResource {
    resource: String,
    response_kind: Option<Named>,
    scope: Option<String>,
    singular_resource: Option<String>,
    short_names: Option<Vec<String>>,
    categories: Option<Vec<String>>,
    verbs: Option<Vec<String>>,
}

impl AggregatedGroup {
    fn versions(self) -> impl Iterator<Item = (String, Option<Resources>)> {
        self.versions.into_iter().flatten().map(move |AggregatedVersion { version, freshness, resources }| {
            let api_version = if self.metadata.name.is_empty() {
                version
            } else {
                format!("{}/{version}", self.metadata.name)
            };
            let resources = match (freshness.as_deref(), resources) {
                (Some("Stale"), None) => {
                    Err(Cause::from_status(503, format!("{api_version} is registered but does not answer"))
                        .with_verb(Verb::Discover))
                }
                (_, resources) => {
                    let resources =
                        resources.map(|resources| resources.into_iter().map(PlainResource::from).collect());
                    Ok(ResourceList { resources }.served(&api_version))
                }
            };
            (api_version, Some(resources))
        })
    }
}

#[derive(Deserialize)]
pub(super) struct ResourceList {
    resources: Option<Vec<PlainResource>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PlainResource {
    name: String,
    kind: String,
    namespaced: bool,
    singular_name: Option<String>,
    short_names: Option<Vec<String>>,
    categories: Option<Vec<String>>,
    verbs: Option<Vec<String>>,
}

impl From<AggregatedResource> for PlainResource {
    fn from(resource: AggregatedResource) -> Self {
        Self {
            name: resource.resource,
            kind: resource.response_kind.unwrap_or_default().name,
            namespaced: resource.scope.as_deref() == Some("Namespaced"),
            singular_name: resource.singular_resource,
            short_names: resource.short_names,
            categories: resource.categories,
            verbs: resource.verbs,
        }
    }
}

impl ResourceList {
    pub(super) fn served(self, api_version: &str) -> Vec<ServedResource> {
        let is_no_subresource = |plain: &PlainResource| !plain.name.contains('/');
        let served = |plain: PlainResource| ServedResource {
            singular: plain
                .singular_name
                .filter(|name| !name.is_empty())
                .unwrap_or_else(|| plain.kind.to_lowercase()),
            short_names: plain.short_names.unwrap_or_default(),
            categories: plain.categories.unwrap_or_default(),
            verbs: plain.verbs.unwrap_or_default(),
            resource: match plain.namespaced {
                true => Resource::namespaced(api_version, plain.kind, plain.name),
                false => Resource::cluster_scoped(api_version, plain.kind, plain.name),
            },
        };
        self.resources.into_iter().flatten().filter(is_no_subresource).map(served).collect()
    }
}
