//! kube-runtime's view of the cache.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube_client::ResourceExt;
use kube_runtime::{controller::Action, reflector::ObjectRef, watcher::Event};
use kubecache::{Entry, Scope, runtime};
use kubecache_testkit::Fault;
use serde_json::json;

use crate::support::*;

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
