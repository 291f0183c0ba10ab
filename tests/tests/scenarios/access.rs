//! Scopes that follow the rights, and changes at run time.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kubecache::{Entry, ReadErrorKind, Scope, SetupErrorKind, State, UniqueError, UniqueWatcher, Verb};
use kubecache_testkit::Fault;
use kubecache_tests::namespace;

use crate::support::*;

const SPREAD: &[&str] = &["a/one", "b/one", "c/one"];

#[tokio::test(start_paused = true)]
async fn grants_that_differ_by_kind_and_namespace_are_all_watched_and_later_ones_show_up() {
    let api = api_with(SPREAD);
    api.load([pod("a", "one", "web"), pod("c", "one", "web")]).unwrap();
    let first = api.inject(Fault::deny().kind("configmaps").except_namespaces(["a"]));
    api.inject(Fault::deny().kind("pods").except_namespaces(["c"]));
    api.inject(Fault::deny().kind("namespaces"));
    let (cache, store) =
        synced(builder(&api).entry(Entry::named("pods")).scope(Scope::widest_allowed(["a", "b", "c"]))).await;
    assert_eq!(
        (keys(&store), keys(&cache.store_named("pods").unwrap())),
        (vec!["a/one".into()], vec!["c/one".into()])
    );
    assert_eq!(Vec::from_iter(store.coverage().denied), ["b", "c", "default"]);
    for namespace in ["b", "never-tried"] {
        assert_eq!(store.query().namespace(namespace).list().unwrap_err().kind(), ReadErrorKind::Forbidden);
    }
    let mut changes = store.subscribe().start();

    api.lift(first);
    let second = api.inject(Fault::deny().kind("configmaps").except_namespaces(["a", "b"]));
    pass(61).await;
    assert_eq!(heard(&mut changes), ["add b/one"]);

    api.lift(second);
    pass(61).await;
    assert_eq!(heard(&mut changes), ["add c/one"], "widening repeats nothing");
    assert!(store.coverage().cluster_wide && cache.status().entries[0].forbidden_seen);
    assert_eq!(api.open_watches(), 2);
}

#[tokio::test(start_paused = true)]
async fn losing_the_cluster_wide_right_narrows_without_disturbing_what_is_still_allowed() {
    let api = api_with(SPREAD);
    api.load(["a", "b"].map(namespace)).unwrap();
    let (_cache, store) = synced(builder(&api).scope(Scope::widest())).await;
    let mut changes = store.subscribe().start();
    api.inject(Fault::deny().kind("configmaps").except_namespaces(["a", "late"]));
    pass(300).await;
    assert_eq!(heard(&mut changes), ["unwatched c/one", "unwatched b/one"]);
    assert_eq!((store.state(), keys(&store)), (State::Ready, vec!["a/one".into()]));

    api.apply(namespace("late")).unwrap();
    put(&api, "late/one", "web");
    pass(81).await;
    assert_eq!(heard(&mut changes), ["add late/one"]);
}

#[tokio::test(start_paused = true)]
async fn with_nothing_allowed_the_entry_is_forbidden_and_candidates_over_the_limit_are_reported() {
    let api = api_with(SPREAD);
    api.load(["a", "b", "c"].map(namespace)).unwrap();
    api.inject(Fault::deny().kind("configmaps"));
    let (cache, store) =
        start(builder(&api).scope(Scope::widest_allowed(["c"])).max_partitions(3.try_into().unwrap()));
    cache.first_paint().await.unwrap();
    assert_eq!(store.list().unwrap_err().http_hint(), 403);
    assert_eq!(Vec::from_iter(store.coverage().skipped), ["b"]);
    assert!(cache.status().counts().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_synced_namespace_is_readable_while_its_sibling_loads() {
    let api = api_with(SPREAD);
    api.inject(Fault::delay(Duration::from_secs(20)).namespace("b"));
    let (cache, store) = start(builder(&api).scope(Scope::namespaces(["a", "b", "a"])));
    cache.synced_in("configmaps", "a").await.unwrap();
    assert_eq!(
        ["a", "b", "c"].map(|name| store.state_in(name)),
        [Some(State::Ready), Some(State::Loading), None]
    );
    assert_eq!(store.list().unwrap_err().namespace(), Some("b"));
    let partial = store.query().partial().unwrap();
    assert_eq!(
        (partial.len(), partial.gaps()[0].kind(), partial.coverage().covers("b")),
        (1, ReadErrorKind::Loading, false)
    );
}

#[tokio::test(start_paused = true)]
async fn namespaces_and_entries_come_and_go_without_a_relist_of_the_others() {
    let api = api_with(SPREAD);
    let (cache, store) = synced(builder(&api).scope(Scope::namespaces(["a"]))).await;
    let mut changes = cache.subscribe().start();
    cache.add_namespace("configmaps", "b").unwrap();
    assert_eq!(store.get("b", "one").unwrap_err().kind(), ReadErrorKind::Loading);
    (0..2).for_each(|_| drop(cache.add(maps().scope(Scope::namespaces(["b", "c"]))).unwrap()));
    cache.add(Entry::named("leases")).unwrap().synced().await.unwrap();
    pass(1).await;
    assert_eq!((heard(&mut changes).len(), api.open_watches()), (2, 4));

    cache.remove_namespace("configmaps", "b").unwrap();
    assert_eq!(heard(&mut changes), ["unwatched b/one"]);
    assert_eq!(cache.add(maps().labels("app")).unwrap_err().kind(), SetupErrorKind::KeyTaken);
    assert_eq!(api.requests().iter().filter(|request| request.verb == Verb::List).count(), 4);

    let own = store.subscribe().start();
    cache.remove("configmaps").unwrap();
    assert_eq!((own.count().await, store.state()), (2, State::Stopped));
    assert_eq!(cache.store_named("configmaps").unwrap_err().kind(), ReadErrorKind::KindNotWatched);
    pass(1).await;
    assert_eq!(api.open_watches(), 1);
    cache.add(maps()).unwrap().synced().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_unique_watcher_fails_naming_the_namespaces_if_all_are_forbidden() {
    let api = api_with(SPREAD);
    let start = || UniqueWatcher::<ConfigMap>::new(api.client()).fallback_namespaces(["a", "b"]).start();
    let mut running = start().await.unwrap();
    api.inject(Fault::deny());
    let expected = UniqueError::Forbidden(["a", "b", "default"].map(String::from).into());
    assert_eq!(start().await.unwrap_err(), expected);
    pass(400).await;
    assert_eq!(waiting(&mut running).into_iter().filter_map(Result::err).collect::<Vec<_>>(), [expected]);
}
