//! Typed reads, owners, transforms, frozen and fresh views, and reading your own writes.

use std::time::Duration;

use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    core::v1::{ConfigMap, Pod},
};
use kubecache::{
    Cache, CaughtUp, DecodeErrorKind, Entry, Index, ObjectExt, ReadErrorKind, Resource, Scope, State, Store,
    Transform, Verb, WaitErrorKind,
};
use kubecache_testkit::{FakeApi, FakeStore, Fault, Generator};
use kubecache_tests::{config_map, custom, definition};
use serde_json::{Value, json};

use crate::support::*;

fn cluster() -> FakeApi {
    let api = FakeApi::new();
    api.load(Generator::new(2, 12).objects()).unwrap();
    api
}

#[tokio::test]
async fn owners_can_be_walked_down_and_up_and_a_namesake_is_no_owner() -> Outcome {
    let api = cluster();
    let (cache, _) =
        synced(Cache::builder(api.client()).builtin_kinds().entry(Entry::of::<Pod>().with_key("again")))
            .await;
    let pod = cache.store::<Pod>()?.list()?[0].clone();
    let set = cache.owner_of(&pod)?.unwrap();
    let deployment = cache.owner_of(&set)?.unwrap().typed::<Deployment>().unwrap().decode()?;
    assert!(set.typed::<ReplicaSet>().is_some() && set.typed::<Pod>().is_none());

    let (owned, selector) = (cache.owned_by(set.uid()), &deployment.spec.selector);
    let selected = cache.store::<Pod>()?.query().namespace(pod.namespace()).labels(selector).keys()?;
    assert_eq!((owned.iter().map(|pod| pod.key()).collect::<Vec<_>>(), owned.gaps().len()), (selected, 0));

    let mut namesake: Value = set.view()?;
    namesake["metadata"]["uid"] = "another".into();
    api.delete("replicasets", set.namespace(), set.name())?;
    cache
        .store::<ReplicaSet>()?
        .caught_up_with(&serde_json::from_value::<ReplicaSet>(api.apply(namesake)?)?)
        .await?;
    assert!(cache.owner_of(&pod)?.is_none());
    cache.remove("replicasets")?;
    assert_eq!(cache.owner_of(&pod).unwrap_err().kind(), ReadErrorKind::KindNotWatched);
    Ok(())
}

#[derive(Clone, Debug, kube_derive::CustomResource, serde::Deserialize, serde::Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Widget", namespaced, schema = "disabled")]
#[kube(crates(kube_core = "kube_client::core"))]
pub(crate) struct WidgetSpec {
    size: u32,
}

#[tokio::test]
async fn an_object_that_does_not_fit_its_type_fails_alone_and_by_name() -> Outcome {
    let api = FakeApi::new();
    let widget = |name, size: Value| custom("example.com", "Widget", "a", name, json!({"size": size}));
    api.load([definition("example.com", "Widget"), widget("bad", "huge".into()), widget("good", 3.into())])?;
    let (cache, store) = synced(Cache::builder(api.client()).entry(Entry::of::<Widget>())).await;
    let listing = cache.store::<Widget>()?.list()?;
    let error = listing[0].decode().unwrap_err();
    assert!(error.to_string().starts_with("cannot read Widget a/bad: spec.size does not fit"), "{error}");
    assert_eq!(
        (listing[1].decode()?.spec.size, store.state(), store.key()),
        (3, State::Ready, "widgets.example.com")
    );
    assert_eq!(store.typed::<Pod>().unwrap_err().http_hint(), 400);
    Ok(())
}

#[tokio::test]
async fn a_transform_sees_the_untrimmed_object_keeps_its_identity_and_fails_alone() -> Outcome {
    let api = api_with(&["a/bad"]);
    let mut good = config_map("a", "good", "web");
    good["metadata"]["managedFields"] = json!([{"manager": "helm"}]);
    api.apply(good)?;
    let transform = Transform::typed(|map: &mut ConfigMap| {
        let manager =
            map.metadata.managed_fields.as_ref().expect("a transform's own fault")[0].manager.clone();
        map.metadata.labels = Some([("manager".into(), manager.unwrap_or_default())].into());
        map.metadata.name = Some("renamed".into());
        Ok(())
    });
    let (cache, store) = synced(builder(&api).transform(transform)).await;
    let found = store.query().labels("manager=helm").list()?;
    assert_eq!((found[0].name(), found[0].field("metadata.managedFields")?), ("good", None));
    assert_eq!(
        store.get("a", "bad")?.unwrap().decode().unwrap_err().kind(),
        DecodeErrorKind::TransformFailed
    );
    assert_eq!((store.state(), cache.status().entries[0].panics), (State::Ready, 1));
    Ok(())
}

#[tokio::test]
async fn an_index_can_be_added_while_the_cache_runs_and_serves_later_namespaces_too() -> Outcome {
    let api = api_with(&["a/one", "b/one"]);
    let (cache, store) = synced(builder(&api).scope(Scope::namespaces(["a"]))).await;
    store.add_index(Index::from_paths("app", ["data.app"])?)?;
    cache.add_namespace("configmaps", "b")?;
    eventually("the index is filled", async || store.query().index("app", "web").count() == Ok(2)).await;
    assert_eq!(store.query().labels("a in").list().unwrap_err().kind(), ReadErrorKind::InvalidQuery);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_frozen_view_stays_and_a_fresh_one_is_ahead_of_a_silent_watch() -> Outcome {
    let api = api_with(&["a/one", "b/one"]);
    api.inject(Fault::deny().kind("configmaps").except_namespaces(["a"]));
    let entry = maps().index("app", ["data.app"]).local_fields("data.app!=hidden");
    let (cache, store) = synced(builder(&api).entry(entry).scope(Scope::widest_allowed(["a", "b"]))).await;
    let frozen = cache.freeze(["configmaps"])?;
    put(&api, "a/two", "web");
    pass(2).await;
    api.silence_watches();
    put(&api, "a/three", "web");
    put(&api, "a/four", "hidden");
    let fresh = cache.fresh().await;
    let count = |store: Store<ConfigMap>| store.query().index("app", "web").count().unwrap();
    assert_eq!([frozen.store()?, store.typed()?, fresh.store()?].map(count), [1, 2, 3]);
    assert_eq!(fresh.store::<ConfigMap>()?.coverage(), store.coverage());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn catching_up_waits_for_the_write_and_answers_for_objects_outside_the_selector() -> Outcome {
    let api = FakeApi::new();
    api.inject(Fault::trickle(1 << 20, Duration::from_secs(2)).verb(Verb::Watch));
    let (_cache, store) = synced(builder(&api).entry(maps().labels("app=web"))).await;
    let write = |name, app| {
        serde_json::from_value::<ConfigMap>(api.apply(config_map("a", name, app)).unwrap()).unwrap()
    };

    let written = write("one", "web");
    assert_eq!(
        store.caught_up_with(&written).timeout(Duration::from_secs(1)).await.unwrap_err().kind(),
        WaitErrorKind::TimedOut
    );
    assert_eq!((store.caught_up_with(&written).await?, store.count()?), (CaughtUp::Seen, 1));
    assert_eq!(
        (store.caught_up_with(&write("one", "db")).await?, store.count()?),
        (CaughtUp::NotSelected, 0)
    );
    assert_eq!(store.caught_up_with(&write("never", "db")).await?, CaughtUp::NotSelected);

    let brief = write("brief", "web");
    api.delete("configmaps", "a", "brief")?;
    store.caught_up_with_deletion(&brief).await?;
    pass(10).await;
    assert_eq!(store.count()?, 0);
    Ok(())
}

#[tokio::test]
async fn a_store_can_be_faked() -> Outcome {
    let fake = FakeStore::new(Resource::namespaced("v1", "Pod", "pods"));
    let store = Store::<Pod>::from_reader(fake.reader());
    assert_eq!(store.count().unwrap_err().kind(), ReadErrorKind::Loading);
    fake.sync([pod("a", "one", "web")])?;
    store.synced().await?;
    assert_eq!(store.fetch("a", "one").await?.unwrap().decode()?.spec.as_ref().unwrap().containers.len(), 1);
    Ok(())
}
