use kubecache_diagnostics::Cause;
use kubecache_server::internal::Groups;
use serde_json::{Value, json};

use super::{Served, Server, request::Target};

const VERBS: [&str; 7] = ["create", "delete", "get", "list", "patch", "update", "watch"];

pub(super) fn document(server: &Server, target: &Target, request: &Served) -> Result<Value, Cause> {
    let mut kinds: Vec<_> = server.storage.served().cloned().collect();
    kinds.iter_mut().for_each(|served| served.verbs = VERBS.map(Into::into).into());
    kinds.sort_by_cached_key(|served| {
        (served.resource.group().to_owned(), served.resource.version().to_owned())
    });
    let mut groups = Groups::of(&kinds);
    for (group, version) in
        server.broken_versions.iter().filter_map(|api_version| api_version.split_once('/'))
    {
        groups.add_broken(group, version);
    }
    let is_aggregated = server.minor_version >= 27 && request.accept.contains("as=APIGroupDiscoveryList");
    match request.uri.split('?').next().unwrap_or_default().trim_end_matches('/') {
        "/version" => {
            let minor = server.minor_version;
            Ok(json!({"major": "1", "minor": minor.to_string(), "gitVersion": format!("v1.{minor}.0-fake")}))
        }
        root @ ("/api" | "/apis") => Ok(groups.root(root == "/api", is_aggregated)),
        _ => {
            groups.resources(&target.api_version).ok_or_else(|| Cause::from_status(404, "404 page not found"))
        }
    }
}
