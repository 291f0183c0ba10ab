//! Thousands of watches through a few sockets, on a real server.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use kubecache::Discovery;
use kubecache_tests::{Admin, Program, http_get, namespace};
use serde_json::{Value, json};
use xtask::{cluster::Cluster, tools::Tools};

use crate::BINARY;

const RBAC: &str = "rbac.authorization.k8s.io";

/// A role that reads the namespaced built-in kinds, or the others.
fn role(name: &str, is_namespaced: bool) -> Value {
    let kinds = Discovery::builtin().resources().iter().map(|served| &served.resource);
    let plurals: Vec<_> =
        kinds.filter(|kind| kind.is_namespaced() == is_namespaced).map(|kind| kind.plural()).collect();
    let rules = json!([{"apiGroups": ["*"], "resources": plurals, "verbs": ["list", "watch"]}]);
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}

fn binding(role: &str, namespace: Option<&str>) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"), "kind": if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" },
        "metadata": {"name": role, "namespace": namespace},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": [{"apiGroup": RBAC, "kind": "User", "name": "user-0"}],
    })
}

fn watch_with_descriptors(limit: u32, variables: &str, cluster: &Cluster) -> Result<Program> {
    let kubeconfig = cluster.access().kubeconfig("user-0").display().to_string();
    let script = format!("ulimit -n {limit}; {variables} exec \"$0\" watch --listen 0 --kubeconfig \"$1\"");
    Program::start("sh", ["-c", &script, BINARY, &kubeconfig])
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real API server"]
async fn all_kinds_in_300_namespaces_granted_singly_need_under_256_descriptors_and_128_mib() -> Result<()> {
    let dir = xtask::target().join(format!("clusters/many-namespaces-{}", std::process::id()));
    let cluster = Cluster::start(&Tools::from_environment()?, &dir, &[])?;
    let admin = Admin::of(cluster.access()).await?;
    for object in [role("inside", true), role("outside", false), binding("outside", None)] {
        admin.create(&object).await?;
    }
    let grant = async |name: String| {
        admin.create(&namespace(&name)).await?;
        admin.create(&binding("inside", Some(&name))).await
    };
    let names = futures::stream::iter(0..300).map(|number| format!("team-{number}"));
    names.map(grant).buffer_unordered(8).try_collect::<Vec<_>>().await?;

    let mut watch = watch_with_descriptors(256, "", &cluster)?;
    let address = watch.served_address()?;
    let mut patience = 0..300;
    let entries = loop {
        let response = http_get(&address, "/status", "")?.1;
        let status: Value = serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1)?;
        let entries = status["informers"].as_array().unwrap().clone();
        if entries.iter().filter(|entry| entry["state"] == "ready").count() == 28 {
            break entries;
        }
        assert!(patience.next().is_some(), "it never became ready");
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    };
    let partitions = entries.iter().flat_map(|entry| entry["scopes"].as_array().into_iter().flatten());
    assert_eq!(
        partitions
            .filter(|it| it["state"] == "ready"
                && it["namespace"].as_str().is_some_and(|name| name.starts_with("team-")))
            .count(),
        21 * 300
    );

    let resident =
        std::process::Command::new("ps").args(["-o", "rss=", "-p", &watch.id().to_string()]).output()?;
    let kibibytes: u32 = String::from_utf8(resident.stdout)?.trim().parse()?;
    assert!(kibibytes < 128 << 10, "it takes {kibibytes} KiB");
    drop(watch);

    watch_with_descriptors(32, "DISABLE_HTTP2=1", &cluster)?
        .line_with("out of file descriptors; raise `ulimit -n`")?;
    Ok(())
}
