//! Real RBAC, and real writes.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube_client::{
    Api,
    api::{Patch, PatchParams},
};
use kubecache::{
    Cache, Entry, ReadErrorKind, Scope, SelfWritesExt, State, UniqueWatcher, changes::SelfWrites,
    diagnostics::DropReason,
};
use kubecache_tests::{Admin, client_of, config_map};
use serde_json::json;

use crate::support::*;

/// The authorizer learns of a grant a moment after it is written.
async fn until_allowed(user: &kube_client::Client, namespace: &str, resource: &str) {
    let (user, path) = (Admin(user.clone()), format!("/api/v1/namespaces/{namespace}/{resource}"));
    eventually("the grant is in force", async || user.get(&path).await.is_ok()).await;
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn a_user_with_scattered_rights_sees_exactly_those_and_then_a_new_grant() -> Outcome {
    let places = ["rights-a", "rights-b", "rights-c"];
    let (access, admin) = real(&places).await?;
    let user = client_of(&access, "user-0").await?;
    for (place, granted) in places.into_iter().zip(["pods", "pods", "secrets"]) {
        admin.create(&pod(place, "one", "web")).await?;
        admin.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": place, "name": "one"}})).await?;
        admin.grant("user-0", Some(place), granted, READ).await?;
        until_allowed(&user, place, granted).await;
    }
    let (cache, pods) = start(Cache::builder(user).builtin_kinds().scope(Scope::widest_allowed(places)));
    cache.settled().await?;
    assert_eq!(keys(&pods), ["rights-a/one", "rights-b/one"]);
    assert_eq!(keys(&cache.store_named("secrets")?), ["rights-c/one"]);
    assert_eq!(pods.query().namespace("rights-c").list().unwrap_err().kind(), ReadErrorKind::Forbidden);
    assert_eq!(
        cache
            .stores()
            .iter()
            .filter(|store| store.list().is_err_and(|error| error.http_hint() == 403))
            .count(),
        26
    );

    admin.grant("user-0", Some("rights-c"), "pods", READ).await?;
    eventually("the new grant shows", async || pods.count() == Ok(3)).await;
    Ok(())
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn revoked_rights_drop_the_objects_and_list_without_watch_brings_them_back_stale() -> Outcome {
    let (access, admin) = real(&["revoked"]).await?;
    let user = client_of(&access, "user-1").await?;
    admin.create(&config_map("revoked", "one", "web")).await?;
    let binding = admin.grant("user-1", Some("revoked"), "configmaps", READ).await?;
    until_allowed(&user, "revoked", "configmaps").await;
    let hasty = options(|options| {
        (options.watch_timeout, options.forbidden_grace) = (Duration::from_secs(1), Duration::from_secs(1))
    });
    let (_cache, store) =
        synced(Cache::builder(user).entry(maps()).scope(Scope::namespaces(["revoked"])).list_options(hasty))
            .await;
    let mut changes = store.subscribe().every_change(9).start();

    admin.delete(&binding).await?;
    eventually("it is forbidden", async || store.state() == State::Forbidden).await;
    admin.grant("user-1", Some("revoked"), "configmaps", &["list"]).await?;
    eventually("it is polled", async || store.state() == State::Stale).await;
    admin.grant("user-1", Some("revoked"), "configmaps", READ).await?;
    store.relist();
    eventually("it is watched", async || store.state() == State::Ready).await;
    assert_eq!(heard(&mut changes), ["unwatched revoked/one", "add revoked/one"]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn the_unique_watcher_follows_two_fallback_namespaces_at_once() -> Outcome {
    let places = ["unique-a", "unique-b", "unique-c"];
    let (access, admin) = real(&places).await?;
    let user = client_of(&access, "user-2").await?;
    for place in &places[..2] {
        admin.grant("user-2", Some(place), "pods", READ).await?;
        until_allowed(&user, place, "pods").await;
    }
    let old = admin.create(&pod("unique-a", "old", "web")).await?;
    let unique = UniqueWatcher::<Pod>::new(user)
        .labels("app=web")
        .matching(|pod| pod.name() != "unwanted")
        .fallback_namespaces(places)
        .start()
        .await?;
    assert_eq!(Vec::from_iter(unique.forbidden()), ["default", "unique-c"]);

    for app in ["db", "web"] {
        admin.patch(&old, json!({"metadata": {"labels": {"app": app}}})).await?;
    }
    admin.create(&pod("unique-a", "unwanted", "web")).await?;
    admin.delete(&admin.create(&pod("unique-b", "brief", "web")).await?).await?;
    admin.create(&pod("unique-a", "last", "web")).await?;
    let mut found: Vec<_> = unique.take(3).map_ok(|pod| pod.key().to_string()).try_collect().await?;
    found.sort();
    assert_eq!(found, ["unique-a/last", "unique-a/old", "unique-b/brief"]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn a_status_write_is_echoed_to_the_store_and_suppressed_for_its_writer() -> Outcome {
    let (_, admin) = real(&["echo"]).await?;
    let created = admin.create(&pod("echo", "one", "web")).await?;
    let (cache, _) =
        synced(Cache::builder(admin.0.clone()).entry(Entry::of::<Pod>()).scope(Scope::namespaces(["echo"])))
            .await;
    let (pods, writes) = (cache.store::<Pod>()?, SelfWrites::new());
    let (mut writer, mut other) =
        (pods.subscribe().skip_self_writes(&writes).start(), pods.subscribe().start());

    let (api, patch) = (
        Api::<Pod>::namespaced(admin.0.clone(), "echo"),
        Patch::Merge(json!({"status": {"message": "mine"}})),
    );
    let written = writes
        .around(&*pods.list()?[0].decode()?, api.patch_status("one", &PatchParams::default(), &patch))
        .await?;
    pods.caught_up_with(&written).await?;
    assert_eq!((heard(&mut writer).len(), heard(&mut other).len()), (0, 1));
    assert_eq!(cache.status().entries[0].dropped, [(DropReason::SelfWrite, 1)].into());

    pods.caught_up_with(&serde_json::from_value::<Pod>(
        admin.patch_status(&created, json!({"message": "theirs"})).await?,
    )?)
    .await?;
    assert_eq!(heard(&mut writer), ["update echo/one"]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn a_thousand_writes_are_each_read_back_with_no_stale_read() -> Outcome {
    let (_, admin) = real(&["own-writes"]).await?;
    let map = admin.create(&config_map("own-writes", "one", "web")).await?;
    let (_cache, store) =
        synced(Cache::builder(admin.0.clone()).entry(maps()).scope(Scope::namespaces(["own-writes"]))).await;
    for number in 0..1000 {
        let written: ConfigMap =
            serde_json::from_value(admin.patch(&map, json!({"data": {"app": number.to_string()}})).await?)?;
        store.caught_up_with(&written).await?;
        assert_eq!(
            store.get("own-writes", "one")?.unwrap().field("data.app")?,
            Some(number.to_string().into())
        );
    }
    admin.delete(&map).await?;
    store.caught_up_with_deletion(&serde_json::from_value::<ConfigMap>(map)?).await?;
    assert_eq!(store.count()?, 0);
    Ok(())
}
