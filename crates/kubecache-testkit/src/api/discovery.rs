use std::collections::BTreeMap;

use kubecache_diagnostics::Cause;
use kubecache_lister::ServedResource;
use serde_json::{Value, json};

use super::{Served, Server, request::Target};

const VERBS: [&str; 7] = ["create", "delete", "get", "list", "patch", "update", "watch"];

/// Group → version → resources, or `None` if it is broken.
type Groups<'a> = BTreeMap<&'a str, BTreeMap<&'a str, Option<Vec<&'a ServedResource>>>>;

pub(super) fn document(server: &Server, target: &Target, request: &Served) -> Result<Value, Cause> {
    let mut groups = Groups::new();
    for served in server.storage.served() {
        let versions = groups.entry(served.resource.group()).or_default();
        versions.entry(served.resource.version()).or_default().get_or_insert_default().push(served);
    }
    for (group, version) in
        server.broken_versions.iter().filter_map(|api_version| api_version.split_once('/'))
    {
        groups.entry(group).or_default().insert(version, None);
    }
    let path = request.uri.split('?').next().unwrap_or_default().trim_end_matches('/');
    if matches!(path, "/api" | "/apis") {
        groups.retain(|group, _| group.is_empty() == (path == "/api"));
    }
    match path {
        "/version" => Ok(json!({"major": "1", "minor": "34", "gitVersion": "v1.34.0-fake"})),
        "/api" | "/apis"
            if server.minor_version >= 27 && request.accept.contains("as=APIGroupDiscoveryList") =>
        {
            Ok(aggregated(&groups))
        }
        "/api" => Ok(json!({"kind": "APIVersions", "versions": ["v1"]})),
        "/apis" => Ok(group_list(&groups)),
        _ => {
            let (group, version) = target.api_version.split_once('/').unwrap_or(("", &target.api_version));
            let resources = groups.get(group).and_then(|versions| versions.get(version)?.as_ref());
            Ok(resource_list(
                &target.api_version,
                resources.ok_or_else(|| Cause::from_status(404, "404 page not found"))?,
            ))
        }
    }
}

fn aggregated(groups: &Groups<'_>) -> Value {
    let resource = |ServedResource { resource, singular, short_names, categories, .. }: &ServedResource| {
        json!({
            "resource": resource.plural(), "singularResource": singular, "shortNames": short_names, "verbs": VERBS,
            "categories": categories,
            "responseKind": {"group": "", "version": "", "kind": resource.kind()},
            "scope": if resource.is_namespaced() { "Namespaced" } else { "Cluster" },
        })
    };
    let items = groups.iter().map(|(group, versions)| {
        let versions = versions.iter().map(|(version, resources)| match resources {
            Some(resources) => json!({"version": version, "freshness": "Current", "resources": Value::from_iter(resources.iter().copied().map(resource))}),
            None => json!({"version": version, "freshness": "Stale"}),
        });
        json!({"metadata": {"name": group}, "versions": Value::from_iter(versions)})
    });
    json!({"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "items": Value::from_iter(items)})
}

fn group_list(groups: &Groups<'_>) -> Value {
    let groups = groups.iter().map(|(group, versions)| {
        let versions = Value::from_iter(
            versions
                .keys()
                .map(|version| json!({"groupVersion": format!("{group}/{version}"), "version": version})),
        );
        json!({"name": group, "preferredVersion": versions[0], "versions": versions})
    });
    json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": Value::from_iter(groups)})
}

fn resource_list(api_version: &str, resources: &[&ServedResource]) -> Value {
    let resources = resources.iter().map(|ServedResource { resource, singular, short_names, categories, .. }| {
        json!({
            "name": resource.plural(), "singularName": singular, "shortNames": short_names, "verbs": VERBS,
            "categories": categories,
            "kind": resource.kind(), "namespaced": resource.is_namespaced(),
        })
    });
    json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version, "resources": Value::from_iter(resources)})
}
