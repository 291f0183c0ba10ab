//! Default keys and tiers.

use kubecache_diagnostics::{Resource, Tier};
use kubecache_lister::Discovery;

/// The key of the placeholder entry that `all_kinds` keeps until discovery has answered. It is always
/// `loading`, so no wait ends early, and no search for children reports "none" before all kinds are known.
pub(crate) const UNDISCOVERED: &str = "*";

const DEFERRED: [&str; 12] = [
    "secrets",
    "configmaps",
    "persistentvolumeclaims",
    "persistentvolumes",
    "storageclasses",
    "poddisruptionbudgets",
    "networkpolicies",
    "replicasets",
    "horizontalpodautoscalers",
    "serviceaccounts",
    "limitranges",
    "resourcequotas",
];

pub(crate) fn builtin() -> impl Iterator<Item = &'static Resource> {
    Discovery::builtin().resources().iter().map(|served| &served.resource)
}

pub(crate) fn is_builtin(resource: &Resource) -> bool {
    builtin().any(|known| is_same_kind(known, resource))
}

/// The resource of CustomResourceDefinitions.
#[cfg(any(feature = "persist", feature = "table"))]
pub(crate) fn definitions() -> Resource {
    Resource::cluster_scoped(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "customresourcedefinitions",
    )
}

/// Whether the kind may be a custom resource, whose CRD defines its table columns.
#[cfg(any(feature = "persist", feature = "table"))]
pub(crate) fn may_have_definition(collection: &crate::Collection) -> bool {
    let group = collection.resource().group();
    group.contains('.')
        && !["apiextensions.k8s.io", "apiregistration.k8s.io"].contains(&group)
        && !collection.reads_protobuf()
        && !collection.is_metadata_only()
}

/// The plural for a built-in kind, and `plural.group` for any other.
pub(crate) fn default_key(resource: &Resource) -> String {
    if is_builtin(resource) { resource.plural().into() } else { resource.to_string() }
}

pub(crate) fn default_tier(resource: &Resource) -> Tier {
    match default_key(resource).as_str() {
        "events" => Tier::Background,
        key if DEFERRED.contains(&key) => Tier::Deferred,
        _ => Tier::Critical,
    }
}

/// Whether both are the same resource, ignoring the API version.
pub(crate) fn is_same_kind(a: &Resource, b: &Resource) -> bool {
    (a.group(), a.plural()) == (b.group(), b.plural())
}

/// The unambiguous name of a kind, without a version: `pods`, `deployments.apps`.
pub(crate) fn qualified_name(resource: &Resource) -> String {
    resource.to_string()
}

/// The unambiguous name of one version of a kind: `deployments.v1.apps`, `pods.v1`.
pub(crate) fn versioned_name(resource: &Resource) -> String {
    [resource.plural(), resource.version(), resource.group()].join(".").trim_end_matches('.').into()
}
