//! Writes, on the fake server and on the real one, and what the cached client makes of their replies.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube_client::{
    Api, Error, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use kubecache::{
    Entry,
    controller::{FinalizerEvent, Requeue, finalizer},
};
use kubecache_testkit::FakeApi;
use kubecache_tests::{Admin, config_map};
use serde_json::{Value, json};

use crate::{
    protocol::{Place, on_both_servers},
    support::*,
};

on_both_servers!(
    json_patches_test_first_and_a_finalizer_holds_its_object,
    apply_creates_takes_back_its_own_and_minds_other_managers,
    names_are_generated_and_a_write_that_changes_nothing_keeps_the_version,
    the_status_is_written_only_through_its_subresource,
    dry_runs_change_nothing_and_deletes_mind_preconditions_and_selectors,
    consistent_reads_hold_every_kind_of_write,
    a_replace_of_a_cached_copy_loses_nothing_that_was_trimmed,
    caught_up_shows_another_writers_change_even_when_the_kind_is_quiet,
);

fn code<T>(result: Result<T, Error>) -> u16 {
    match result {
        Err(Error::Api(status)) => status.code,
        other => other.map(|_| 200).unwrap(),
    }
}

fn maps_in(place: &Place) -> Api<ConfigMap> {
    Api::namespaced(place.admin.0.clone(), &place.name)
}

async fn json_patches_test_first_and_a_finalizer_holds_its_object(place: Place) -> Outcome {
    let maps = maps_in(&place);
    place.put("one", "web").await?;
    let run = async |object: ConfigMap, requeue| {
        let mut was_cleanup = None;
        let note = |event| {
            was_cleanup = Some(matches!(event, FinalizerEvent::Cleanup(_)));
            std::future::ready(anyhow::Ok(requeue))
        };
        finalizer(&maps, "example.com/ours", Arc::new(object), note).await.ok().and(was_cleanup)
    };
    let (done, outdated) = (Requeue::await_change(), maps.get("one").await?);
    assert_eq!(run(outdated.clone(), done).await, Some(false));
    assert_eq!(run(outdated, done).await, None);

    let terminating = maps.delete("one", &DeleteParams::default()).await?.left().unwrap();
    let again = maps.delete("one", &DeleteParams::default()).await?.left().unwrap();
    assert_eq!(again.resource_version(), terminating.resource_version());
    let another = Patch::Merge(json!({"metadata": {"finalizers": ["example.com/ours", "example.com/late"]}}));
    assert_eq!(code(maps.patch("one", &PatchParams::default(), &another).await), 422);
    assert_eq!(run(terminating.clone(), Requeue::after(std::time::Duration::ZERO)).await, Some(true));
    assert!(maps.get_opt("one").await?.is_some());
    assert_eq!(run(terminating, done).await, Some(true));
    assert!(maps.get_opt("one").await?.is_none());
    Ok(())
}

async fn apply_creates_takes_back_its_own_and_minds_other_managers(place: Place) -> Outcome {
    let maps = maps_in(&place);
    let apply = async |options: PatchParams, data: Value| {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "one"}, "data": data});
        maps.patch("one", &options, &Patch::Apply(map)).await
    };
    let (mine, theirs) = (|| PatchParams::apply("mine"), || PatchParams::apply("theirs"));
    let created = apply(mine(), json!({"a": "1", "b": "1", "c": "1"})).await?;
    assert_eq!(
        apply(mine(), json!({"a": "1", "b": "1", "c": "1"})).await?.resource_version(),
        created.resource_version()
    );
    apply(theirs(), json!({"c": "1", "d": "1"})).await?;
    assert_eq!(json!(apply(mine(), json!({"a": "2"})).await?.data), json!({"a": "2", "c": "1", "d": "1"}));
    assert_eq!(code(apply(mine(), json!({"d": "2"})).await), 409);
    assert_eq!(json!(apply(mine().force(), json!({"d": "2"})).await?.data), json!({"c": "1", "d": "2"}));
    Ok(())
}

async fn names_are_generated_and_a_write_that_changes_nothing_keeps_the_version(place: Place) -> Outcome {
    let (maps, options) = (maps_in(&place), PostParams::default());
    let unnamed = serde_json::from_value(json!({"metadata": {"generateName": "web-"}, "data": {"a": "1"}}))?;
    let (first, second) = (maps.create(&options, &unnamed).await?, maps.create(&options, &unnamed).await?);
    let name = first.name_any();
    assert!(name.starts_with("web-") && name.len() == 9 && name != second.name_any());
    let same = json!({"data": {"a": "1"}});
    for patch in [Patch::Merge(&same), Patch::Strategic(&same)] {
        assert_eq!(
            maps.patch(&name, &PatchParams::default(), &patch).await?.resource_version(),
            first.resource_version()
        );
    }
    assert_eq!(maps.replace(&name, &options, &first).await?.resource_version(), first.resource_version());
    Ok(())
}

async fn the_status_is_written_only_through_its_subresource(place: Place) -> Outcome {
    let (pods, options) =
        (Api::<Pod>::namespaced(place.admin.0.clone(), &place.name), PatchParams::default());
    let both = |text: &str| json!({"metadata": {"labels": {"app": text}}, "status": {"message": text}});
    let seen = |pod: Pod| (pod.labels()["app"].clone(), pod.status.and_then(|status| status.message));
    let mut new = pod(&place.name, "one", "new");
    new["status"] = json!({"message": "new"});
    assert_eq!(
        seen(pods.create(&PostParams::default(), &serde_json::from_value(new)?).await?),
        ("new".into(), None)
    );
    assert_eq!(seen(pods.patch("one", &options, &Patch::Merge(both("main"))).await?), ("main".into(), None));
    let with_spec = json!({"spec": {"activeDeadlineSeconds": 9}, "status": {"message": "status"}});
    let written = pods.patch_status("one", &options, &Patch::Merge(with_spec)).await?;
    assert_eq!(written.spec.as_ref().unwrap().active_deadline_seconds, None);
    assert_eq!(seen(written), ("main".into(), Some("status".into())));
    place.put("one", "web").await?;
    assert_eq!(code(maps_in(&place).patch_status("one", &options, &Patch::Merge(json!({}))).await), 404);
    Ok(())
}

async fn dry_runs_change_nothing_and_deletes_mind_preconditions_and_selectors(place: Place) -> Outcome {
    let maps = maps_in(&place);
    for (name, app) in [("one", "web"), ("two", "web"), ("three", "db")] {
        place.put(name, app).await?;
    }
    let before = maps.list(&ListParams::default()).await?.items;
    let new = serde_json::from_value(config_map(&place.name, "four", "web"))?;
    assert!(maps.create(&PostParams { dry_run: true, ..PostParams::default() }, &new).await?.uid().is_some());
    let patched = maps
        .patch("one", &PatchParams::default().dry_run(), &Patch::Merge(json!({"data": {"app": "x"}})))
        .await?;
    assert_eq!(patched.data.unwrap()["app"], "x");
    assert!(maps.delete("one", &DeleteParams::default().dry_run()).await?.is_right());
    let of_another = DeleteParams::default()
        .preconditions(Preconditions { uid: Some("other".into()), resource_version: None });
    assert_eq!(code(maps.delete("one", &of_another).await), 409);
    assert_eq!(maps.list(&ListParams::default()).await?.items, before);

    let deleted =
        maps.delete_collection(&DeleteParams::default(), &ListParams::default().labels("app=web")).await?;
    assert_eq!(
        (deleted.left().unwrap().items.len(), maps.list(&ListParams::default()).await?.items.len()),
        (2, 1)
    );
    Ok(())
}

async fn consistent_reads_hold_every_kind_of_write(place: Place) -> Outcome {
    let (cache, store) = synced(place.watching(maps().labels("app=web")).entry(Entry::of::<Pod>())).await;
    let client = Admin(cache.cached_client()?);
    let held = async || {
        anyhow::Ok(
            store
                .query()
                .consistent()
                .await?
                .list()?
                .iter()
                .map(|it| it.name())
                .collect::<Vec<_>>()
                .join(","),
        )
    };
    let map = |name| config_map(&place.name, name, "web");
    for name in ["a", "b", "c", "d"] {
        client.create(&map(name)).await?;
    }
    assert_eq!(held().await?, "a,b,c,d");
    client.delete(&map("a")).await?;
    assert_eq!(held().await?, "b,c,d");
    client.patch(&map("b"), json!({"metadata": {"labels": {"app": "db"}}})).await?;
    client.create(&config_map(&place.name, "outside", "db")).await?;
    assert_eq!(held().await?, "c,d");
    client.patch(&map("c"), json!({"metadata": {"finalizers": ["example.com/a"]}})).await?;
    client.delete(&map("c")).await?;
    assert!(store.get_consistent(&place.name, "c").await?.unwrap().deleted_at().is_some());
    client.patch(&map("c"), json!({"metadata": {"finalizers": null}})).await?;
    assert_eq!(held().await?, "d");
    let maps = Api::<ConfigMap>::namespaced(client.0.clone(), &place.name);
    maps.delete_collection(&DeleteParams::default(), &ListParams::default()).await?;
    assert_eq!(held().await?, "");

    let (pods, web) = (cache.store::<Pod>()?, pod(&place.name, "web", "web"));
    client.create(&web).await?;
    client.patch_status(&web, json!({"message": "seen"})).await?;
    assert_eq!(
        pods.get_consistent(&place.name, "web").await?.unwrap().field("status.message")?.unwrap(),
        "seen"
    );
    client.delete(&web).await?;
    assert!(pods.get_consistent(&place.name, "web").await?.is_none());
    Ok(())
}

async fn a_replace_of_a_cached_copy_loses_nothing_that_was_trimmed(place: Place) -> Outcome {
    const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
    let mut map = config_map(&place.name, "one", "web");
    (map["metadata"]["annotations"], map["data"]["bulk"]) = (json!({LAST_APPLIED: "{}"}), "kept".into());
    place.admin.create(&map).await?;
    let (cache, store) = synced(place.watching(maps().ignore_fields(["data.bulk"]))).await;
    let maps = Api::<ConfigMap>::namespaced(cache.cached_client()?, &place.name);
    let mut copy: ConfigMap = store.get(&place.name, "one")?.unwrap().view()?;
    assert!(copy.annotations().is_empty());
    copy.data = serde_json::from_value(json!({"new": "1"}))?;
    let replaced = maps.replace("one", &PostParams::default(), &copy).await?;
    assert_eq!(
        (json!(replaced.data), json!(replaced.annotations())),
        (json!({"bulk": "kept", "new": "1"}), json!({LAST_APPLIED: "{}"}))
    );
    assert_eq!(code(maps.replace("one", &PostParams::default(), &copy).await), 409);
    Ok(())
}

async fn caught_up_shows_another_writers_change_even_when_the_kind_is_quiet(place: Place) -> Outcome {
    let (_cache, store) = synced(place.watching(maps())).await;
    for (name, count) in [("one", 1), ("two", 2)] {
        place.put(name, "web").await?;
        place.admin.create(&pod(&place.name, name, "web")).await?;
        store.caught_up().await?;
        assert_eq!(store.count()?, count);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn the_500_for_an_ill_typed_apply_holds_up_no_read() -> Outcome {
    let place = Place::new(real(&[]).await?.1, "an_ill_typed_apply_holds_up_no_read").await?;
    let (cache, store) = synced(place.watching(maps())).await;
    let map =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "one"}, "data": {"port": 8080}});
    let maps = Api::<ConfigMap>::namespaced(cache.cached_client()?, &place.name);
    assert_eq!(code(maps.patch("one", &PatchParams::apply("mine"), &Patch::Apply(map)).await), 500);
    assert!(futures::FutureExt::now_or_never(store.query().consistent()).is_some());
    Ok(())
}

#[tokio::test]
async fn the_fake_refuses_what_it_cannot_do_as_the_real_server_would() -> Outcome {
    let api = FakeApi::new();
    api.apply(pod("a", "one", "web"))?;
    let (pods, options) = (Api::<Pod>::namespaced(api.client(), "a"), PatchParams::apply("mine"));
    let sidecar = json!({"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [{"name": "sidecar"}]}});
    assert_eq!(code(pods.patch("one", &options, &Patch::Strategic(&sidecar)).await), 501);
    assert_eq!(code(pods.patch("one", &options, &Patch::Apply(&sidecar)).await), 501);
    assert_eq!(code(pods.evict("one", &Default::default()).await), 501);
    assert_eq!(code(pods.delete("one", &DeleteParams::foreground()).await), 501);
    assert_eq!((api.writes().len(), api.requests().len()), (4, 0));
    Ok(())
}

#[test]
fn a_fake_store_has_its_entrys_indexes() -> Outcome {
    let fake = Entry::of::<Pod>().index("app", ["metadata.labels.app"]).fake_store()?;
    fake.sync([pod("a", "one", "web"), pod("a", "two", "db")])?;
    assert_eq!(kubecache::Store::<Pod>::from_reader(fake.reader()).query().index("app", "db").count()?, 1);
    Ok(())
}
