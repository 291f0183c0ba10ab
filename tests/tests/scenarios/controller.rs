//! The controller's promises, in paused time.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube_client::ResourceExt;
use kubecache::{
    Cache, Entry, ObjectKey, Resource, Scope, Verb,
    controller::{Controller, ControllerError, ControllerErrorKind, ReconcileFailureKind, Requeue},
};
use kubecache_testkit::Fault;
use kubecache_tests::custom;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::{reading::Widget, support::*};

/// What a test's reconciler has been called for.
#[derive(Clone, Default)]
pub(crate) struct Calls(Arc<Mutex<Vec<String>>>);

impl Calls {
    pub(crate) fn note(&self, call: impl Into<String>) {
        self.0.lock().push(call.into());
    }

    /// Waits this many seconds, and then takes all calls that have been recorded.
    pub(crate) async fn within(&self, seconds: u64) -> Vec<String> {
        pass(seconds).await;
        std::mem::take(&mut self.0.lock())
    }
}

/// Runs a reconciler that does what a ConfigMap's `app` says.
pub(crate) fn run(controller: Controller<ConfigMap>) -> (Calls, JoinHandle<Result<(), ControllerError>>) {
    let reconcile = async |map: Arc<ConfigMap>, calls: Arc<Calls>| {
        calls.note(format!("{}/{}", map.namespace().unwrap(), map.name_any()));
        match map.labels()["app"].as_str() {
            "slow" => pass(10).await,
            "fails" => anyhow::bail!("no luck"),
            "panics" => panic!("on purpose"),
            "polls" => return Ok(Requeue::after(Duration::from_secs(5))),
            _ => {}
        }
        Ok(Requeue::await_change())
    };
    let calls = Calls::default();
    (calls.clone(), tokio::spawn(controller.run(reconcile, Arc::new(calls))))
}

fn of_maps(cache: &Cache) -> Controller<ConfigMap> {
    Controller::of(&cache.store::<ConfigMap>().unwrap())
}

fn child(namespace: &str, owner: &str) -> Value {
    let mut child = pod(namespace, "child", "web");
    child["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": owner, "uid": owner}]);
    child
}

const NONE: [&str; 0] = [];

#[tokio::test(start_paused = true)]
async fn a_key_has_one_turn_at_a_time_and_a_change_overtakes_the_first_pass() {
    let api = api_with(&[]);
    (1..=6).for_each(|number| put(&api, &format!("a/{number}"), "slow"));
    let (cache, _) = start(builder(&api));
    let (calls, _running) = run(of_maps(&cache).concurrency(2));
    assert_eq!(calls.within(5).await, ["a/1", "a/2"]);
    for key in ["a/6", "a/1", "a/1"] {
        put(&api, key, "slow");
    }
    assert_eq!(calls.within(4).await, NONE);
    assert_eq!(calls.within(2).await, ["a/6", "a/1"]);
    assert_eq!(calls.within(99).await, ["a/3", "a/4", "a/5"]);
}

#[tokio::test(start_paused = true)]
async fn a_change_also_overtakes_a_first_pass_that_is_too_quick_to_fill_the_line() {
    let api = api_with(&[]);
    (1000..4000).for_each(|number| put(&api, &format!("a/{number}"), "web"));
    let ((cache, _), calls) = (start(builder(&api)), Calls::default());
    let reconcile = move |map: Arc<ConfigMap>, calls: Arc<Calls>| {
        calls.note(&map.labels()["app"]);
        if calls.0.lock().len() == 10 {
            put(&api, "a/3999", "changed");
        }
        async { anyhow::Ok(Requeue::await_change()) }
    };
    let _running = tokio::spawn(of_maps(&cache).concurrency(8).run(reconcile, Arc::new(calls.clone())));
    let calls = calls.within(5).await;
    let turn = calls.iter().position(|app| app == "changed").unwrap();
    assert!(calls.len() >= 3000 && turn < 200, "turn {turn} of {}", calls.len());
}

#[tokio::test(start_paused = true)]
async fn errors_panics_and_requeues_keep_to_their_own_key_and_are_counted() {
    let api = api_with(&["a/fine"]);
    ["fails", "panics", "polls"].into_iter().for_each(|app| put(&api, &format!("a/{app}"), app));
    let ((cache, _), failures) = (start(builder(&api)), Calls::default());
    let report = failures.clone();
    let controller = of_maps(&cache).name("counted").backoff(Duration::from_secs(1), Duration::from_secs(4));
    let (calls, _running) =
        run(controller.on_failure(move |failure| report.note(format!("{:?} {failure}", failure.kind))));
    let calls = calls.within(12).await;
    let count = |key| calls.iter().filter(|call| *call == key).count();
    assert_eq!(["a/fine", "a/fails", "a/panics", "a/polls"].map(count), [1, 5, 5, 3]);
    assert_eq!(
        failures.within(0).await[..2],
        ["Error a/fails: no luck", "Panic a/panics: the reconciler panicked"]
    );
    let metrics = kubecache::metrics::render();
    for line in [
        r#"controller_runtime_reconcile_total{controller="counted",result="requeue_after"} 3"#,
        r#"controller_runtime_reconcile_errors_total{controller="counted"} 10"#,
        r#"controller_runtime_reconcile_panics_total{controller="counted"} 5"#,
        r#"workqueue_adds_total{controller="counted",name="counted"} 14"#,
    ] {
        assert!(metrics.contains(line), "{line} is not in {metrics}");
    }
}

#[tokio::test(start_paused = true)]
async fn owners_indexes_closures_outside_keys_and_resyncs_wake_it() -> Outcome {
    let api = api_with(&["a/one", "a/two", "b/one"]);
    put(&api, "a/two", "key");
    let builder = builder(&api)
        .entry(maps().index("secret", ["data.app"]))
        .entries(["pods", "secrets", "nodes"].map(Entry::named));
    let (cache, _) = synced(builder).await;
    let (outside, keys) = futures::channel::mpsc::unbounded();
    let by_name = |node: &kubecache::Object| match node.name() {
        "broken" => Err("no idea".into()),
        name => Ok([ObjectKey::new("b", name)]),
    };
    let controller =
        of_maps(&cache).owns(&cache.store::<Pod>()?).watches_index(&cache.store::<Secret>()?, "secret");
    let (calls, _running) = run(controller
        .watches(&cache.store_named("nodes")?, by_name)
        .reconcile_on(keys)
        .resync(Duration::from_secs(100)));
    let all = calls.within(1).await;
    let node = |name| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}});
    let secret = |namespace| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": "key"}});
    for (object, woken) in [
        (child("a", "one"), &["a/one"][..]),
        (child("a", "two"), &["a/one", "a/two"]),
        (secret("a"), &["a/two"]),
        (secret("b"), &[]),
        (node("one"), &["b/one"]),
        (node("broken"), &["a/one", "a/two", "b/one"]),
    ] {
        api.apply(object)?;
        assert_eq!(calls.within(1).await, woken);
    }
    api.apply(child("b", "one"))?;
    api.delete("pods", "b", "child")?;
    outside.unbounded_send(ObjectKey::new("b", "none"))?;
    assert!(calls.within(1).await.contains(&"b/one".into()));
    outside.unbounded_send(ObjectKey::new("a", "one"))?;
    assert_eq!(calls.within(1).await, ["a/one"]);
    assert_eq!(calls.within(100).await, all);

    let (_, invalid) = run(of_maps(&cache).watches_index(&cache.store::<Secret>()?, "misspelt"));
    assert_eq!(invalid.await?.unwrap_err().kind(), ControllerErrorKind::Invalid);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_late_crd_is_awaited_and_ill_typed_objects_fail_alone_and_can_be_heard_to_go() -> Outcome {
    let api = api_with(&[]);
    let (cache, _) = start(builder(&api).entry(Entry::of::<Widget>()));
    let calls = Calls::default();
    let (deletions, failures) = (calls.clone(), calls.clone());
    let controller = Controller::of(&cache.store::<Widget>()?)
        .skip_status_only()
        .on_delete(move |last| {
            deletions.note(format!("deleted {}", last.name()));
            std::future::ready(anyhow::Ok(()))
        })
        .on_failure(move |failure| {
            failures.note(format!("{} {}", failure.key, failure.kind == ReconcileFailureKind::IllTyped))
        });
    let reconcile = async |widget: Arc<Widget>, calls: Arc<Calls>| {
        calls.note(widget.name_any());
        anyhow::Ok(Requeue::after(Duration::from_secs(1000)))
    };
    tokio::spawn(controller.run(reconcile, Arc::new(calls.clone())));
    let put = |name, size: u64, field: &str, value: Value| {
        let mut widget = custom("example.com", "Widget", "a", name, json!({"size": size}));
        let (parent, field) =
            if field == "status" { (&mut widget, field) } else { (&mut widget["metadata"], field) };
        parent[field] = value;
        api.apply(widget).unwrap();
    };
    pass(100).await;
    api.serve(Resource::namespaced("example.com/v1", "Widget", "widgets"));
    put("bad", 5_000_000_000, "status", json!({}));
    put("good", 1, "status", json!({}));
    assert_eq!(calls.within(70).await, ["good", "a/bad true"]);
    put("good", 1, "status", json!({"seen": true}));
    assert_eq!(calls.within(1).await, NONE);
    put("good", 1, "annotations", json!({"new": "yes"}));
    assert_eq!(calls.within(1).await, ["good"]);
    put("good", 5_000_000_000, "status", json!({}));
    assert_eq!(calls.within(1).await, ["a/good true"]);
    api.delete("widgets", "a", "good")?;
    assert_eq!(calls.within(2000).await, ["deleted good"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn nothing_is_reconciled_where_a_store_is_stale_or_its_backlog_is_still_arriving() -> Outcome {
    let api = api_with(&["a/one", "b/one"]);
    let (cache, _) =
        synced(builder(&api).entry(Entry::of::<Pod>()).scope(Scope::namespaces(["a", "b"]))).await;
    let pods = cache.store::<Pod>()?;
    let (calls, _running) = run(of_maps(&cache).owns(&pods));
    assert_eq!(calls.within(5).await.len(), 2);
    let outage = api.inject(Fault::status(429).kind("pods").namespace("b"));
    api.close_watches();
    pass(5).await;
    ["a/one", "b/one"].into_iter().for_each(|key| put(&api, key, "changed"));
    for number in 0..10 {
        api.apply(pod("b", &format!("p{number}"), "web"))?;
    }
    assert_eq!(calls.within(60).await, ["a/one"]);

    api.lift(outage);
    api.inject(Fault::trickle(100, Duration::from_secs(1)).verb(Verb::Watch).kind("pods"));
    seconds_until(60, || pods.state() == kubecache::State::Ready).await;
    assert!(pods.count()? < 10);
    while calls.0.lock().is_empty() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert_eq!((pods.count()?, calls.within(60).await), (10, vec!["b/one".into()]));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_is_no_longer_watched_is_neither_reconciled_nor_heard_as_deleted() -> Outcome {
    let api = api_with(&[]);
    put(&api, "a/one", "polls");
    let ((cache, _), deletions) = (synced(builder(&api)).await, Calls::default());
    let heard = deletions.clone();
    let (calls, _running) = run(of_maps(&cache).on_delete(move |_| {
        heard.note("deleted");
        std::future::ready(anyhow::Ok(()))
    }));
    pass(3).await;
    let denial = api.inject(Fault::deny());
    api.close_watches();
    calls.within(3).await;
    assert_eq!((calls.within(600).await.len(), deletions.within(0).await.len()), (0, 0));
    api.lift(denial);
    assert!(!calls.within(70).await.is_empty());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_child_that_went_while_its_kind_was_forbidden_wakes_its_owner() -> Outcome {
    let api = api_with(&["a/one"]);
    api.apply(child("a", "one"))?;
    let (cache, _) = synced(builder(&api).entry(Entry::of::<Pod>())).await;
    let (calls, _running) = run(of_maps(&cache).owns(&cache.store::<Pod>()?));
    let denial = api.inject(Fault::deny().kind("pods"));
    calls.within(400).await;
    api.delete("pods", "a", "child")?;
    api.lift(denial);
    assert!(calls.within(70).await.contains(&"a/one".into()));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_what_is_under_way_and_a_stopped_cache_is_an_error() -> Outcome {
    let api = api_with(&[]);
    ["a/1", "a/2"].into_iter().for_each(|key| put(&api, key, "slow"));
    let (cache, _) = synced(builder(&api)).await;
    let (calls, running) = run(of_maps(&cache).concurrency(1).shutdown_on(pass(3)));
    assert!(calls.within(9).await == ["a/1"] && !running.is_finished());
    assert!(calls.within(2).await.is_empty() && running.is_finished());
    running.await??;

    let (_, hasty) = run(of_maps(&cache).shutdown_on(pass(1)).shutdown_timeout(Duration::from_secs(2)));
    tokio::time::timeout(Duration::from_secs(4), hasty).await???;

    let (_, running) = run(of_maps(&cache));
    pass(1).await;
    cache.shutdown().await;
    assert_eq!(running.await?.unwrap_err().kind(), ControllerErrorKind::Stopped);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_child_that_came_and_went_while_its_watch_was_down_wakes_its_owner() -> Outcome {
    let api = api_with(&["a/one"]);
    let (cache, _) = synced(builder(&api).entry(Entry::of::<Pod>())).await;
    let pods = cache.store::<Pod>()?;
    let (calls, _running) = run(of_maps(&cache).owns(&pods));
    calls.within(5).await;
    api.silence_watches();
    api.apply(child("a", "one"))?;
    api.delete("pods", "a", "child")?;
    pods.relist();
    assert_eq!(calls.within(5).await, ["a/one"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_write_of_unknown_outcome_holds_up_its_namespace_and_no_worker() -> Outcome {
    let api = api_with(&[]);
    let (cache, _) = synced(builder(&api).entry(Entry::of::<Pod>())).await;
    let (calls, _running) = run(of_maps(&cache).owns(&cache.store::<Pod>()?).concurrency(1));
    api.inject(Fault::lose_reply());
    assert!(kubecache_tests::Admin(cache.cached_client()?).create(&pod("a", "one", "web")).await.is_err());
    ["a/one", "b/one"].into_iter().for_each(|key| put(&api, key, "web"));
    assert_eq!([calls.within(30).await, calls.within(2).await], [["b/one"], ["a/one"]]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_cannot_be_handled_blocks_no_namesake_and_outlasts_its_kind() -> Outcome {
    let api = api_with(&["a/one", "a/two"]);
    let ((cache, _), deletions) = (synced(builder(&api)).await, Calls::default());
    let heard = deletions.clone();
    let (calls, _running) = run(of_maps(&cache).concurrency(1).on_delete(move |last| {
        heard.note(last.name());
        async {
            pass(5).await;
            Err("never")
        }
    }));
    calls.within(1).await;
    api.delete("configmaps", "a", "one")?;
    put(&api, "a/one", "web");
    assert_eq!(calls.within(6).await, ["a/one"]);
    api.unserve("configmaps");
    deletions.within(0).await;
    assert!(deletions.within(60).await.contains(&"two".into()));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_that_waits_through_an_outage_does_not_go_on_with_its_old_object() -> Outcome {
    let api = api_with(&["a/doomed", "a/kept"]);
    let ((cache, _), calls) = (synced(builder(&api)).await, Calls::default());
    let reconcile = async |map: Arc<ConfigMap>, calls: Arc<Calls>| {
        pass(100).await;
        calls.note(map.name_any());
        anyhow::Ok(Requeue::await_change())
    };
    tokio::spawn(of_maps(&cache).run(reconcile, Arc::new(calls.clone())));
    pass(5).await;
    let outage = api.inject(Fault::status(503));
    api.close_watches();
    pass(10).await;
    api.delete("configmaps", "a", "doomed")?;
    api.lift(outage);
    assert_eq!(calls.within(300).await, ["kept"]);

    // A watch that ends and a relist are no failures.
    put(&api, "a/kept", "changed");
    pass(5).await;
    api.close_watches();
    cache.store::<ConfigMap>()?.relist();
    assert_eq!(calls.within(96).await, ["kept"]);
    Ok(())
}
