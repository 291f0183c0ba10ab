//! What the cache does not know is never reported as an empty result, or as a finished wait.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kubecache::{
    Cache, CauseKind, Entry, Index, Object, ReadErrorKind, Scope, State, Verb,
    changes::{Batch, BatchNotice},
    diagnostics::Phase,
};
use kubecache_testkit::{FakeApi, Fault};
use kubecache_tests::{config_map, namespace};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn an_entry_has_not_settled_while_one_namespace_loads_beside_a_forbidden_one() {
    let api = api_with(&["granted/one"]);
    api.inject(Fault::deny().namespace("denied"));
    api.inject(Fault::delay(Duration::from_secs(20)).namespace("granted").verb(Verb::List));
    let (cache, store) = start(builder(&api).scope(Scope::namespaces(["granted", "denied"])));
    pass(10).await;
    assert_eq!((store.state(), cache.status().phase), (State::Forbidden, Phase::SyncingCritical));
    assert!(
        !cache.settled().is_reached()
            && !cache.first_paint().is_reached()
            && !cache.deferred_done().is_reached()
    );
    cache.settled().await.unwrap();
    assert_eq!(store.query().namespace("granted").count(), Ok(1));
}

fn forbidden_cluster_wide() -> FakeApi {
    let api = api_with(&["named/one", "found/two"]);
    api.load(["named", "found"].map(namespace)).unwrap();
    api.inject(Fault::deny().kind("configmaps").cluster_wide());
    api
}

#[tokio::test(start_paused = true)]
async fn an_entry_has_not_settled_until_the_search_for_namespaces_has_ended() {
    for trouble in [Fault::delay(Duration::from_secs(20)), Fault::status(503).times(4)] {
        let api = forbidden_cluster_wide();
        api.inject(trouble.kind("namespaces"));
        let (cache, store) = start(builder(&api).scope(Scope::widest_allowed(["named"])));
        pass(8).await;
        assert_eq!(
            (store.state(), store.list().unwrap_err().state()),
            (State::Loading, Some(State::Loading))
        );
        assert!(store.get("named", "one").unwrap().is_some() && !cache.settled().is_reached());
        cache.settled().await.unwrap();
        assert_eq!(keys(&store), ["found/two", "named/one"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_search_that_keeps_failing_ends_with_a_warning_and_is_tried_again() {
    let api = forbidden_cluster_wide();
    let fault = api.inject(Fault::status(500).kind("namespaces"));
    let (cache, store) = synced(builder(&api).scope(Scope::widest_allowed(["named"]))).await;
    assert_eq!(keys(&store), ["named/one"]);
    assert!(cache.status().entries[0].warnings[0].starts_with("only the named namespaces are watched"));
    assert_eq!(cache.fresh().await.store_named("configmaps").unwrap().state(), State::Overdue);
    api.lift(fault);
    seconds_until(61, || keys(&store).len() == 2).await;
    assert_eq!(cache.status().entries[0].warnings, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_index_that_fails_on_an_object_gives_no_count_keys_or_values() {
    let api = api_with(THREE);
    let fails_on_two =
        |map: &Object<ConfigMap>| if map.name() == "two" { Err("no".into()) } else { Ok(["all"]) };
    let (_cache, store) =
        synced(builder(&api).entry(maps().index_with(Index::from_fn("some", fails_on_two)))).await;
    let query = store.query().index("some", "all");
    let errors =
        [query.count().err(), query.keys().err(), query.exact().err(), store.index_values("some").err()];
    assert!(
        errors.iter().all(|error| error.as_ref().is_some_and(|error| error.to_string().contains("a/two"))),
        "{errors:?}"
    );
    assert_eq!((query.list().unwrap().len(), store.count()), (2, Ok(3)));
    api.delete("configmaps", "a", "two").unwrap();
    pass(1).await;
    assert_eq!((query.count(), store.index_values("some").unwrap().len()), (Ok(2), 1));
}

#[tokio::test(start_paused = true)]
async fn children_of_fails_where_owned_by_looks_empty() {
    let api = api_with(&["a/owner", "b/owner"]);
    let mut child = pod("a", "child", "web");
    let uid = &api.get("configmaps", "a", "owner").unwrap()["metadata"]["uid"];
    child["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid}]);
    api.apply(child).unwrap();
    api.inject(Fault::deny().kind("pods").except_namespaces(["a"]));
    api.inject(Fault::deny().kind("nodes"));
    let pods =
        Entry::named("pods").scope(Scope::widest_allowed(["a", "b"])).start_delay(Duration::from_secs(9));
    let others = ["nodes", "absent.example.com"].map(Entry::named);
    let (cache, store) = start(builder(&api).entry(pods).entries(others));
    pass(1).await;
    let [in_a, in_b] = ["a", "b"].map(|namespace| store.get(namespace, "owner").unwrap().unwrap());
    assert_eq!(cache.children_of(&in_a).unwrap_err().state(), Some(State::Loading));
    pass(10).await;
    assert_eq!(cache.children_of(&in_a).unwrap().iter().map(Object::name).collect::<Vec<_>>(), ["child"]);
    assert_eq!(cache.children_of(&in_b).unwrap_err().state(), Some(State::Forbidden));
}

#[tokio::test(start_paused = true)]
async fn a_lookup_tells_whether_its_namespace_is_stale() {
    let api = api_with(&["a/one", "b/one"]);
    api.inject(Fault::deny().namespace("b").verb(Verb::Watch));
    let (_cache, store) = synced(builder(&api).scope(Scope::namespaces(["a", "b"]))).await;
    pass(5).await;
    let lookup = |namespace, name| {
        let found = store.lookup(namespace, name).unwrap();
        (found.object.is_some(), found.stale.map(|stale| stale.cause().unwrap().kind()))
    };
    let denied = Some(CauseKind::Forbidden);
    assert_eq!(
        [lookup("a", "one"), lookup("b", "one"), lookup("b", "none")],
        [(true, None), (true, denied), (false, denied)]
    );
    assert_eq!(store.lookup("c", "one").unwrap_err().kind(), ReadErrorKind::NamespaceNotWatched);
}

#[tokio::test(start_paused = true)]
async fn the_server_filters_by_the_local_fields_that_it_knows_and_the_cache_by_the_rest() {
    let api = FakeApi::new();
    let with = |name, field: &str, value: Value| {
        let mut pod = pod("a", name, "web");
        pod["spec"][field] = value;
        pod
    };
    api.load([
        with("host", "hostNetwork", true.into()),
        with("named", "hostname", "x".into()),
        with("placed", "nodeName", "n".into()),
    ])
    .unwrap();
    for (selector, sent, names) in [
        ("spec.hostNetwork=false", Some("spec.hostNetwork=false"), &["a/named", "a/placed"][..]),
        ("spec.hostNetwork!=true", Some("spec.hostNetwork!=true"), &["a/named", "a/placed"]),
        ("spec.nodeName=", Some("spec.nodeName="), &["a/host", "a/named"]),
        ("spec.hostname=x,spec.nodeName=", Some("spec.nodeName="), &["a/named"]),
        ("spec.hostname!=y", None, &["a/named"]),
    ] {
        let (cache, store) =
            synced(Cache::from_source(api.clone()).entry(Entry::named("pods").local_fields(selector))).await;
        pass(1).await;
        assert_eq!(keys(&store), names, "{selector}");
        assert_eq!(api.requests().pop().unwrap().parameter("fieldSelector").as_deref(), sent);
        assert_eq!(
            (cache.status().entries[0].errors, keys(&cache.fresh().await.store_named("pods").unwrap())),
            (0, keys(&store))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_path_that_can_never_match_is_a_warning_with_the_nearest_field() {
    let pods = Entry::named("pods").local_fields("status.Phase=Running").index("fine", ["spec.nodeName"]);
    let leases = Entry::named("leases").index("holder", ["spec.holderidentity"]);
    let (cache, store) = synced(Cache::from_source(FakeApi::new()).entries([pods, leases])).await;
    store.add_index(Index::from_paths("name", ["metadata.labels.app.kubernetes.io/name"]).unwrap()).unwrap();
    let status = cache.status();
    let meant: Vec<_> = status
        .entries
        .iter()
        .flat_map(|entry| &entry.warnings)
        .map(|text| text.split("did you mean ").last().unwrap())
        .collect();
    assert_eq!(
        meant,
        ["`status.phase`?", "`metadata.labels['app.kubernetes.io/name']`?", "`spec.holderIdentity`?"]
    );
}

#[tokio::test(start_paused = true)]
async fn batches_tell_when_an_empty_entry_stops_or_starts_being_readable() {
    let api = FakeApi::new();
    let (_cache, store) = synced(builder(&api)).await;
    let mut batches = store.subscribe().batches();
    assert!(matches!(waiting(&mut batches)[..], [BatchNotice::Synced { count: 0, .. }]));
    let mut empty = Batch::default();
    empty.entry = "configmaps".into();

    api.inject(Fault::deny());
    api.break_watches();
    seconds_until(9, || store.state() == State::Stale).await;
    assert_eq!(waiting(&mut batches), []);
    seconds_until(60, || store.state() == State::Forbidden).await;
    assert_eq!(waiting(&mut batches), [BatchNotice::Changed(empty.clone())]);
    api.heal();
    pass(65).await;
    assert_eq!(waiting(&mut batches), [BatchNotice::Changed(empty)]);
}

#[tokio::test(start_paused = true)]
async fn a_second_caller_who_asks_for_the_forbidden_cluster_costs_the_first_nothing() {
    let api = api_with(THREE);
    api.inject(Fault::deny().except_namespaces(["a"]));
    let (cache, store) = synced(builder(&api).scope(Scope::namespaces(["a"]))).await;
    let mut changes = store.subscribe().start();
    cache.add(maps().scope(Scope::cluster())).unwrap();
    pass(120).await;
    assert_converged(&api, &store);
    assert_eq!((heard(&mut changes), store.coverage().cluster_wide), (Vec::new(), false));
}

#[tokio::test(start_paused = true)]
async fn ignoring_the_only_annotation_leaves_no_empty_map_and_is_no_change() {
    let api = api_with(&["a/one"]);
    let (_cache, store) =
        synced(builder(&api).entry(maps().ignore_fields(["metadata.annotations.build"]))).await;
    let mut changes = store.subscribe().skip_unchanged().start();
    let mut annotated = config_map("a", "one", "web");
    annotated["metadata"]["annotations"] = json!({"build": "7"});
    api.apply(annotated).unwrap();
    pass(1).await;
    assert_converged(&api, &store);
    assert_eq!(
        (store.get("a", "one").unwrap().unwrap().field("metadata.annotations"), heard(&mut changes)),
        (Ok(None), Vec::new())
    );
}

#[tokio::test(start_paused = true)]
async fn frozen_and_fresh_copies_of_a_metadata_only_store_fetch_bodies_and_serialize() {
    let api = api_with(&["a/one"]);
    let (cache, store) = synced(builder(&api).entry(maps().metadata_only())).await;
    let copies = [cache.freeze(["configmaps"]).unwrap(), cache.fresh().await]
        .map(|stores| stores.store_named("configmaps").unwrap());
    for copy in copies.into_iter().chain([store.freeze()]) {
        assert_eq!(copy.fetch("a", "one").await.unwrap().unwrap().field("data.app"), Ok(Some("web".into())));
        let listed = serde_json::to_value(&copy.list().unwrap()[..]).unwrap();
        assert_eq!(
            (&listed[0]["kind"], &listed[0]["metadata"]["name"]),
            (&json!("ConfigMap"), &json!("one"))
        );
    }
    let frozen = store.freeze();
    cache.shutdown().await;
    assert_eq!(frozen.fetch("a", "one").await.unwrap_err().http_hint(), 503);
}

#[tokio::test(start_paused = true)]
async fn an_index_on_an_ignored_field_gets_a_warning() {
    let pods = Entry::named("pods")
        .ignore_fields(["spec.node", "status"])
        .index("place", ["spec.nodeName", "status.hostIP"]);
    let (cache, _) = synced(Cache::from_source(api_with(&[])).entry(pods)).await;
    let expected = "the index on `status.hostIP` finds nothing, as `status` is ignored; remove one of them";
    assert_eq!(cache.status().entries[0].warnings, [expected]);
}
