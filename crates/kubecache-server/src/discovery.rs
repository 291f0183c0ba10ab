//! Builds the discovery documents.

use kubecache_lister::ServedResource;
use serde_json::{Value, json};

/// API groups with their versions, each in the order of preference.
#[derive(Debug, Default)]
pub struct Groups<'a>(Vec<(&'a str, Versions<'a>)>);

/// The versions of a group, each with its resources, or with `None` if its discovery fails.
type Versions<'a> = Vec<(&'a str, Option<Vec<&'a ServedResource>>)>;

/// Returns the value for `key`, after appending a default one if the key is new.
fn entry<'l, 'a, T: Default>(list: &'l mut Vec<(&'a str, T)>, key: &'a str) -> &'l mut T {
    let position = list.iter().rposition(|(other, _)| *other == key).unwrap_or(list.len());
    if position == list.len() {
        list.push((key, T::default()));
    }
    &mut list[position].1
}

impl<'a> Groups<'a> {
    /// Groups `kinds` by API group and version, keeping the order in which those first appear.
    pub fn of(kinds: impl IntoIterator<Item = &'a ServedResource>) -> Self {
        let mut groups = Self::default();
        for served in kinds {
            entry(entry(&mut groups.0, served.resource.group()), served.resource.version())
                .get_or_insert_default()
                .push(served);
        }
        groups
    }

    /// Adds a version that is registered, but whose discovery fails.
    pub fn add_broken(&mut self, group: &'a str, version: &'a str) {
        *entry(entry(&mut self.0, group), version) = None;
    }

    /// Returns the document for `/api` if `is_core`, and otherwise for `/apis`.
    pub fn root(&self, is_core: bool, is_aggregated: bool) -> Value {
        let groups = self.0.iter().filter(|(name, _)| name.is_empty() == is_core);
        if is_aggregated {
            let items = Value::from_iter(groups.map(|(name, versions)| aggregated_group(name, versions)));
            json!({"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items})
        } else if is_core {
            let versions =
                Value::from_iter(groups.flat_map(|(_, versions)| versions).map(|(version, _)| *version));
            json!({"kind": "APIVersions", "versions": versions, "serverAddressByClientCIDRs": []})
        } else {
            let groups = Value::from_iter(groups.map(|(name, versions)| plain_group(name, versions)));
            json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups})
        }
    }

    /// Returns the document for `/apis/GROUP`.
    pub fn group(&self, name: &str) -> Option<Value> {
        let mut group = self
            .0
            .iter()
            .find(|(other, _)| *other == name)
            .map(|(name, versions)| plain_group(name, versions))?;
        (group["kind"], group["apiVersion"]) = ("APIGroup".into(), "v1".into());
        Some(group)
    }

    /// Returns the document for `/api/VERSION` or `/apis/GROUP/VERSION`.
    pub fn resources(&self, api_version: &str) -> Option<Value> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let (_, versions) = self.0.iter().find(|(name, _)| *name == group)?;
        let resources = versions.iter().find(|(name, _)| *name == version)?.1.as_ref()?.iter().map(|served| {
            let ServedResource { resource, singular, short_names, categories, verbs, .. } = served;
            json!({
                "name": resource.plural(), "singularName": singular, "shortNames": short_names, "verbs": verbs,
                "categories": categories, "kind": resource.kind(), "namespaced": resource.is_namespaced(),
            })
        });
        Some(
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version, "resources": Value::from_iter(resources)}),
        )
    }
}

fn plain_group(name: &str, versions: &Versions<'_>) -> Value {
    let versions = Value::from_iter(
        versions
            .iter()
            .map(|(version, _)| json!({"groupVersion": format!("{name}/{version}"), "version": version})),
    );
    json!({"name": name, "preferredVersion": versions[0], "versions": versions})
}

fn aggregated_group(name: &str, versions: &Versions<'_>) -> Value {
    let resource =
        |ServedResource { resource, singular, short_names, categories, verbs, .. }: &ServedResource| {
            json!({
                "resource": resource.plural(), "singularResource": singular, "shortNames": short_names, "verbs": verbs,
                "categories": categories, "responseKind": {"group": "", "version": "", "kind": resource.kind()},
                "scope": if resource.is_namespaced() { "Namespaced" } else { "Cluster" },
            })
        };
    let versions = versions.iter().map(|(version, resources)| match resources {
        Some(resources) => json!({"version": version, "freshness": "Current", "resources": Value::from_iter(resources.iter().copied().map(resource))}),
        None => json!({"version": version, "freshness": "Stale"}),
    });
    json!({"metadata": {"name": name}, "versions": Value::from_iter(versions)})
}
