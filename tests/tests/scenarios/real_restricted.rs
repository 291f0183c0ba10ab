//! A restricted view on a real server, against a kubectl that impersonates the same user.

use std::time::Duration;

use futures::StreamExt;
use kubecache::{Cache, DeleteReason, Entry, Notice, ReadErrorKind, Rights};
use kubecache_tests::{client_of, config_map};
use serde_json::json;

use crate::support::*;

const NAMESPACES: [&str; 4] = ["viewed-a", "viewed-b", "viewed-c", "viewed-d"];

#[tokio::test]
#[ignore = "needs a real API server"]
async fn listings_are_those_of_an_impersonating_kubectl() -> Outcome {
    let (access, admin) = real(&NAMESPACES).await?;
    for namespace in NAMESPACES {
        admin.plant(&config_map(namespace, "one", "viewed")).await?;
        admin.plant(&pod(namespace, "web", "viewed")).await?;
    }
    admin.grant("viewer-own", Some("viewed-a"), "configmaps", READ).await?;
    admin.grant("viewer-wide", None, "pods", READ).await?;
    admin.grant("viewer-wide", None, "nodes", READ).await?;
    admin.grant("viewer-own", Some("viewed-d"), "pods", &["get", "watch"]).await?;
    for (namespace, group) in [
        ("viewed-b", "viewers"),
        ("viewed-c", "system:authenticated"),
        ("viewed-d", "system:serviceaccounts:viewed-d"),
    ] {
        admin.plant(&json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"namespace": namespace, "name": "group"},
            "roleRef": {"kind": "ClusterRole", "name": "viewer-own-configmaps-list-watch"}, "subjects": [{"kind": "Group", "name": group}],
        })).await?;
    }
    let kinds = ["configmaps", "pods", "nodes"];
    let (cache, _) = synced(
        Cache::builder(admin.0.clone()).entries(kinds.map(|kind| Entry::named(kind).labels("app=viewed"))),
    )
    .await;

    let (mut allowed, mut denied) = (0, 0);
    for (user, groups) in [
        ("viewer-own", &[][..]),
        ("viewer-wide", &["viewers"]),
        ("system:serviceaccount:viewed-d:web", &[]),
        ("system:serviceaccount:viewed-d:web", &["viewers"]),
        ("system:anonymous", &[]),
    ] {
        let view = cache.restricted(Rights::of_user(admin.0.clone(), user, groups.iter().copied()));
        let kubectl = |kind: &str, place: &str| -> anyhow::Result<Option<Vec<String>>> {
            let output = std::process::Command::new(xtask::tools::Tools::from_environment()?.kubectl)
                .arg("--kubeconfig")
                .arg(access.kubeconfig("admin"))
                .args(["--as", user])
                .args(groups.iter().map(|group| format!("--as-group={group}")))
                // Request the raw path, because the anonymous user may not run discovery.
                .args(["get", "--raw", &format!("/api/v1/{place}{kind}?labelSelector=app%3Dviewed")])
                .output()?;
            if !output.status.success() {
                anyhow::ensure!(
                    String::from_utf8(output.stderr)?.contains("Forbidden"),
                    "kubectl has failed otherwise"
                );
                return Ok(None);
            }
            let list: serde_json::Value = serde_json::from_slice(&output.stdout)?;
            Ok(Some(
                kubecache_tests::versions_served(list["items"].as_array().cloned().unwrap_or_default())
                    .keys()
                    .map(ToString::to_string)
                    .collect(),
            ))
        };
        for kind in kinds {
            let (store, mut by_namespace) = (view.store_named(kind)?, None::<Vec<_>>);
            let listed = |query: kubecache::Query| match query.keys() {
                Ok(keys) => Some(keys.iter().map(ToString::to_string).collect::<Vec<_>>()),
                Err(error) if error.kind() == ReadErrorKind::Forbidden => None,
                Err(error) => panic!("{error}"),
            };
            for namespace in NAMESPACES.into_iter().filter(|_| kind != "nodes") {
                let expected = kubectl(kind, &format!("namespaces/{namespace}/"))?;
                assert_eq!(store.synced_in(namespace).await.is_ok(), expected.is_some());
                assert_eq!(listed(store.query().namespace(namespace)), expected, "{user} {kind} {namespace}");
                *if expected.is_some() { &mut allowed } else { &mut denied } += 1;
                if let Some(keys) = expected {
                    by_namespace.get_or_insert_default().extend(keys);
                }
            }
            drop(store.synced().await);
            assert_eq!(listed(store.query()), kubectl(kind, "")?.or(by_namespace), "{user} {kind}");
        }
    }
    assert_eq!((allowed, denied), (12, 28));
    Ok(())
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn a_deleted_binding_ends_the_subscription_and_a_program_that_may_not_review_allows_nothing() -> Outcome
{
    let (access, admin) = real(&["revoked-viewer"]).await?;
    admin.plant(&config_map("revoked-viewer", "one", "revoked-viewer")).await?;
    let binding = admin.grant("viewer-revoked", Some("revoked-viewer"), "configmaps", READ).await?;
    let (cache, _) = synced(Cache::builder(admin.0.clone()).entry(maps().labels("app=revoked-viewer"))).await;
    let rights =
        |client| Rights::of_user(client, "viewer-revoked", [""; 0]).review_every(Duration::from_secs(2));

    let changes = cache.restricted(rights(admin.0.clone())).subscribe().replay().start();
    let mut changes = changes.filter_map(|notice| std::future::ready(Notice::into_change(notice)));
    let mut next = async || tokio::time::timeout(Duration::from_secs(150), changes.next()).await;
    assert_eq!(next().await?.unwrap().reason(), None);
    admin.delete(&binding).await?;
    assert_eq!(next().await?.unwrap().reason(), Some(DeleteReason::Unwatched));

    let store = cache.restricted(rights(client_of(&access, "user-1").await?)).store_named("cm")?;
    assert!(store.synced().await.unwrap_err().to_string().contains("`create` on subjectaccessreviews"));
    Ok(())
}
