//! A program's own writes, and their echoes, in paused time.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube_client::Api;
use kubecache::{CaughtUp, SelfWritesExt, Verb, WaitErrorKind, changes::SelfWrites};
use kubecache_testkit::{FakeApi, Fault};
use kubecache_tests::config_map;
use serde_json::json;

use crate::support::*;

fn write(api: &FakeApi, app: &str) -> ConfigMap {
    serde_json::from_value(api.apply(config_map("a", "mine", app)).unwrap()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_patch_with_its_precondition_never_swallows_anothers_edit() -> Outcome {
    let (api, writes) = (FakeApi::new(), SelfWrites::new());
    let (base, maps) = (write(&api, "web"), Api::<ConfigMap>::namespaced(api.client(), "a"));
    let (_cache, store) = synced(builder(&api)).await;
    let mut changes = store.subscribe().skip_self_writes(&writes).every_change(9).start();

    let theirs = write(&api, "db");
    let conflict = writes.patch(&maps, &base, json!({"data": {"app": "db"}})).await;
    assert!(matches!(conflict, Err(kube_client::Error::Api(status)) if status.code == 409));
    pass(1).await;
    assert_eq!(heard(&mut changes), ["update a/mine"]);

    let mine = writes.patch(&maps, &theirs, json!({"metadata": {"labels": {"seen": "yes"}}})).await?;
    assert_eq!(store.caught_up_with(&mine).await, Ok(CaughtUp::Seen));
    assert_eq!(heard(&mut changes), [""; 0]);
    assert!(
        writes
            .patch(&maps, &mine, json!([]))
            .await
            .unwrap_err()
            .to_string()
            .contains("must be a JSON object")
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn caught_up_with_refuses_an_object_of_another_kind() {
    let api = FakeApi::new();
    let pod: Pod = serde_json::from_value(api.apply(pod("a", "mine", "web")).unwrap()).unwrap();
    write(&api, "web");
    let (_cache, store) = synced(builder(&api)).await;
    let error = store.caught_up_with(&pod).await.unwrap_err();
    assert_eq!(error.kind(), WaitErrorKind::NotWatched);
    assert_eq!(
        error.to_string(),
        "configmaps holds v1 ConfigMap, and the write was to v1 Pod; wait on the store of that kind"
    );
}

#[tokio::test(start_paused = true)]
async fn not_selected_comes_only_once_no_earlier_write_can_arrive() {
    let api = FakeApi::new();
    api.inject(Fault::trickle(4096, Duration::from_secs(10)).verb(Verb::Watch).times(1));
    let (_cache, store) = synced(builder(&api).entry(maps().labels("app=web"))).await;
    let mut changes = store.subscribe().every_change(9).start();
    write(&api, "web");
    assert_eq!(store.caught_up_with(&write(&api, "db")).await, Ok(CaughtUp::NotSelected));
    assert_eq!(heard(&mut changes), ["add a/mine", "deleted a/mine"]);

    // No event ever comes for this one.
    let waited = store.caught_up_with(&write(&api, "cache")).timeout(Duration::from_secs(4));
    assert_eq!(waited.await, Ok(CaughtUp::NotSelected));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_blames_the_watch_and_says_not_to_write_again() {
    let api = FakeApi::new();
    let (_cache, store) = synced(builder(&api)).await;
    pass(2).await;
    api.silence_watches();
    let error = store.caught_up_with(&write(&api, "web")).await.unwrap_err();
    assert_eq!(error.kind(), WaitErrorKind::TimedOut);
    assert_eq!(
        error.to_string(),
        "timed out waiting for configmaps to show the write to a/mine, as its watch is behind; the write stands, so wait again and do not repeat it"
    );
}
