//! kube-runtime's view of the cache.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube_client::ResourceExt;
use kube_runtime::{controller::Action, reflector::ObjectRef, watcher::Event};
use kubecache::{Entry, Resource, Scope, runtime};
use kubecache_testkit::{FakeApi, Fault};
use kubecache_tests::custom;
use serde_json::json;

use crate::{reading::Widget, support::*};

#[tokio::test(start_paused = true)]
async fn one_init_spans_all_namespaces_and_revoked_rights_are_an_error_and_no_delete() -> Outcome {
    let api = api_with(&["a/one", "b/one"]);
    api.inject(Fault::delay(Duration::from_secs(5)).namespace("b").times(1));
    let (_cache, store) = start(builder(&api).scope(Scope::namespaces(["a", "b"])));
    let mut events = runtime::events(&store.typed::<ConfigMap>()?).boxed();
    let mut after = async |seconds| {
        pass(seconds).await;
        let describe = |event| match event {
            Ok(Event::<ConfigMap>::Init) => "init".into(),
            Ok(Event::InitDone) => "done".into(),
            Ok(Event::InitApply(map)) => map.namespace().unwrap(),
            Ok(Event::Apply(map)) => format!("apply {}", map.name_any()),
            Ok(Event::Delete(map)) => format!("delete {}", map.name_any()),
            Err(_) => "error".into(),
        };
        waiting(&mut events).into_iter().map(describe).collect::<Vec<String>>()
    };
    assert_eq!(after(4).await, [""; 0]);
    assert_eq!(after(2).await, ["init", "a", "b", "done"]);
    put(&api, "a/two", "web");
    api.delete("configmaps", "a", "one")?;
    assert_eq!(after(1).await, ["apply two", "delete one"]);
    api.inject(Fault::deny().namespace("b"));
    assert_eq!(after(400).await, ["error"]);
    api.heal();
    assert_eq!(after(61).await[1..], ["init", "a", "b", "done"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn quieting_drops_triggers_while_kubes_store_follows_every_change() -> Outcome {
    let api = api_with(&["a/one"]);
    let (cache, _) = synced(builder(&api)).await;
    let store = cache.store::<ConfigMap>()?;
    let (reader, triggers) = runtime::reflect(
        &store,
        store.subscribe().skip(|change| change.object().labels().get("app") == Some("quiet")),
    );
    let (mut triggers, one) = (triggers.boxed(), ObjectRef::new("one").within("a"));
    assert_eq!(waiting(&mut triggers).len(), 1);
    for (app, expected) in [("quiet", 0), ("loud", 1)] {
        put(&api, "a/one", app);
        pass(1).await;
        assert_eq!(
            (waiting(&mut triggers).len(), &*reader.get(&one).unwrap().labels()["app"]),
            (expected, app)
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_child_that_changes_hands_triggers_both_owners_and_one_that_is_unwatched_none() -> Outcome {
    let api = api_with(&[]);
    let adopt = |owner: &str| {
        let mut child = pod("a", "child", "web");
        child["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": owner, "uid": owner}]);
        api.apply(child).unwrap();
    };
    adopt("old");
    let (cache, _) = synced(builder(&api).entry(Entry::of::<Pod>())).await;
    let pods = cache.store::<Pod>()?;
    let (owners, own) = (
        runtime::owner_triggers::<ConfigMap, _>(pods.subscribe().every_change(9)),
        runtime::triggers(pods.subscribe().every_change(9)),
    );
    adopt("new");
    pass(1).await;
    cache.remove("pods")?;
    let mut owners: Vec<_> = owners.map(|owner| owner.name).collect().await;
    owners.sort();
    assert_eq!(owners, ["new", "old"]);
    assert_eq!(own.collect::<Vec<_>>().await, [ObjectRef::new("child").within("a")]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn kubes_stable_reflector_and_applier_run_on_one_shared_watch() -> Outcome {
    let api = api_with(&["a/one"]);
    let (cache, _) = synced(builder(&api)).await;
    let store = cache.store::<ConfigMap>()?;
    let (copy, writer) = kube_runtime::reflector::store();
    tokio::spawn(kube_runtime::reflector(writer, runtime::events(&store)).count());

    let (reader, queue) = runtime::reflect(&store, store.subscribe());
    let reconcile = |_, _| std::future::ready(Ok::<_, std::io::Error>(Action::await_change()));
    let applier = kube_runtime::applier(
        reconcile,
        |_, _, _| Action::await_change(),
        ().into(),
        reader,
        queue,
        Default::default(),
    );
    let mut reconciled = applier.map(|outcome| outcome.unwrap().0.name).boxed();
    assert_eq!(reconciled.next().await.unwrap(), "one");
    put(&api, "a/two", "web");
    assert_eq!(reconciled.next().await.unwrap(), "two");
    pass(1).await;
    assert_eq!((copy.len(), api.open_watches()), (2, 1));
    Ok(())
}

async fn with_widgets() -> (FakeApi, kubecache::Cache, kubecache::Store<Widget>) {
    let api = FakeApi::new();
    api.serve(Resource::namespaced("example.com/v1", "Widget", "widgets"));
    let (cache, _) = synced(builder(&api).entry(Entry::of::<Widget>())).await;
    let store = cache.store().unwrap();
    (api, cache, store)
}

fn put_widget(api: &FakeApi, name: &str, size: u64) {
    api.apply(custom("example.com", "Widget", "a", name, json!({"size": size}))).unwrap();
}

#[tokio::test(start_paused = true)]
async fn what_is_ill_typed_or_went_with_its_crd_leaves_kubes_store_and_pauses_no_trigger() -> Outcome {
    let (api, _cache, store) = with_widgets().await;
    let ((reader, requests), (copy, writer)) =
        (runtime::reflect(&store, store.subscribe()), kube_runtime::reflector::store());
    tokio::spawn(kube_runtime::reflector(writer, runtime::events(&store)).count());
    let mut requests = requests.boxed();
    let mut after = async |seconds| {
        pass(seconds).await;
        let named =
            waiting(&mut requests).into_iter().map(|request| request.map_or("error".into(), |it| it.name));
        (named.collect::<Vec<_>>().join(","), reader.len(), copy.len())
    };
    after(1).await;
    ["spoilt", "good"].into_iter().for_each(|name| put_widget(&api, name, 1));
    assert_eq!(after(1).await, ("spoilt,good".into(), 2, 2));
    for size in [5_000_000_000, 6_000_000_000] {
        put_widget(&api, "spoilt", size);
        put_widget(&api, "good", size / 1_000_000_000);
        assert_eq!(after(1).await, ("good".into(), 1, 2));
    }
    api.delete("widgets", "a", "spoilt")?;
    assert_eq!(after(1).await, (String::new(), 1, 1));

    let outage = api.inject(Fault::refuse());
    api.break_watches();
    pass(1).await;
    api.unserve("widgets");
    api.lift(outage);
    assert_eq!(after(60).await, ("error".into(), 0, 0));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn kubes_store_never_goes_back_or_keeps_what_is_deleted_however_it_is_polled() -> Outcome {
    for seed in 0..30 {
        let (mut random, (api, _cache, store)) = (fastrand::Rng::with_seed(seed), with_widgets().await);
        let (reader, requests) = runtime::reflect(&store, store.subscribe().every_change(999));
        let (mut requests, mut latest) = (requests.boxed(), 0);
        for size in 1..60 {
            match random.u8(0..5) {
                0 => drop(api.delete("widgets", "a", "one")),
                1 | 2 => put_widget(&api, "one", size),
                3 => pass(1).await,
                _ => drop(futures::poll!(requests.next())),
            }
            for held in reader.state() {
                let version: u64 = held.resource_version().unwrap().parse()?;
                assert!(std::mem::replace(&mut latest, version) <= version, "seed {seed}");
            }
        }
        pass(1).await;
        while tokio::time::timeout(Duration::from_secs(1), requests.next()).await.is_ok() {}
        assert_eq!(reader.len(), api.objects("widgets").len(), "seed {seed}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_child_that_came_and_went_unread_still_triggers_its_owner() -> Outcome {
    let api = api_with(&[]);
    let (cache, _) = synced(builder(&api).entry(Entry::of::<Pod>())).await;
    let mut owners = runtime::owner_triggers::<ConfigMap, _>(cache.store::<Pod>()?.subscribe()).boxed();
    let mut child = pod("a", "child", "web");
    child["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "one", "uid": "1"}]);
    for is_read_in_between in [false, true] {
        api.apply(child.clone())?;
        pass(1).await;
        if is_read_in_between {
            waiting(&mut owners);
        }
        api.delete("pods", "a", "child")?;
        pass(1).await;
        assert_eq!(waiting(&mut owners), [ObjectRef::new("one").within("a")]);
    }
    Ok(())
}
