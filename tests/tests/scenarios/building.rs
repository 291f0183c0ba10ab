//! Building, tiers and shutdown.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kubecache::{
    Cache, CacheBuilder, Entry, ReadErrorKind, Scope, SetupErrorKind, State, Tier, Verb, WaitErrorKind,
    diagnostics::Phase,
};
use kubecache_testkit::{FakeApi, Fault};

use crate::support::*;

#[tokio::test]
async fn a_wrong_set_up_is_refused_with_its_cause_before_anything_is_sent() {
    use SetupErrorKind::*;
    type Mistake = fn(CacheBuilder) -> CacheBuilder;

    let mistakes: [(Mistake, SetupErrorKind, &str); 13] = [
        (|builder| builder.minimal_set(["pods"]), InvalidMinimalSet, "`pods`"),
        (
            |builder| builder.entry(Entry::named("secrets")).minimal_set(["secrets"]),
            InvalidMinimalSet,
            "critical",
        ),
        (|builder| builder.scope(Scope::namespaces([""; 0])), InvalidScope, "never means all"),
        (|builder| builder.scope(Scope::widest_allowed([""])), InvalidScope, "never means all"),
        (|builder| builder.entry(maps().scope(Scope::namespaces(["../x"]))), InvalidScope, "not a namespace"),
        (
            |builder| builder.scope(Scope::namespaces((0..513).map(|n| format!("n{n}")))),
            InvalidScope,
            "limit of 512",
        ),
        (|builder| builder.namespaces_of("pods", ["a"]), NotWatched, "`pods`"),
        (
            |builder| builder.entry(Entry::of::<Node>()).namespaces_of("nodes", ["a"]),
            InvalidScope,
            "cluster-wide",
        ),
        (|builder| builder.entry(maps().labels("a in")), InvalidEntry, "bad label selector"),
        (|builder| builder.entry(maps().index("owner", ["a"])), InvalidEntry, "already an index"),
        (
            |builder| builder.entry(maps().metadata_only().index("key", ["data.key"])),
            InvalidEntry,
            "only its metadata",
        ),
        (|builder| builder.entry(Entry::of::<Pod>().with_key("configmaps")), InvalidEntry, "two resources"),
        (|builder| builder.name(""), InvalidName, "empty"),
    ];
    let api = FakeApi::new();
    for (mistake, kind, words) in mistakes {
        let error = mistake(builder(&api)).build().unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    }
    assert!(api.requests().is_empty());
}

#[test]
fn building_outside_a_runtime_is_an_error_and_no_panic() {
    assert_eq!(Cache::from_source(FakeApi::new()).build().unwrap_err().kind(), SetupErrorKind::NoRuntime);
}

#[tokio::test(start_paused = true)]
async fn the_28_kinds_load_tier_by_tier() {
    let api = FakeApi::new();
    let slow_pods = Entry::of::<Pod>().start_delay(Duration::from_secs(3));
    let (cache, _) = start(Cache::builder(api.client()).builtin_kinds().entry(slow_pods));
    let count = |tier| cache.status().entries.iter().filter(|entry| entry.tier == tier).count();
    assert_eq!([Tier::Critical, Tier::Deferred, Tier::Background].map(count), [15, 12, 1]);
    pass(2).await;
    assert_eq!((cache.status().phase, api.open_watches()), (Phase::SyncingCritical, 14));
    assert_eq!(cache.store_named("Secret").unwrap().count().unwrap_err().kind(), ReadErrorKind::Loading);
    assert_eq!(cache.first_paint().await.unwrap().after, Duration::from_secs(3));
    cache.all_synced().await.unwrap();
    assert_eq!((cache.snapshot().phase, cache.status().counts().len()), (Phase::Complete, 28));
}

#[tokio::test(start_paused = true)]
async fn under_a_cap_on_lists_a_critical_kind_goes_before_those_that_wait() -> Outcome {
    let api = FakeApi::new();
    api.inject(Fault::trickle(1000, Duration::from_secs(1)).verb(Verb::List));
    let deferred = ["secrets", "limitranges", "resourcequotas"].map(Entry::named);
    let (cache, _) = start(Cache::builder(api.client()).entries(deferred).lists_in_flight(1.try_into()?));
    tokio::time::sleep(Duration::from_millis(10)).await;
    cache.add(Entry::of::<Pod>())?;
    cache.all_synced().await?;
    let lists: Vec<_> = api.requests().into_iter().filter(|request| request.verb == Verb::List).collect();
    assert_eq!((&*lists[1].kind, api.most_open_lists()), ("pods", 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn shutdown_ends_everything_for_every_clone_and_may_be_repeated() {
    let api = api_with(&["a/one"]);
    let (cache, store) = synced(builder(&api).name("shutdown")).await;
    let (changes, frozen) = (store.subscribe().start(), store.freeze());
    cache.clone().shutdown().await;
    cache.shutdown().await;
    assert_eq!((store.count().unwrap_err().kind(), frozen.count()), (ReadErrorKind::Stopped, Ok(1)));
    assert_eq!((changes.count().await, api.open_watches()), (0, 0));
    assert_eq!(cache.all_synced().await.unwrap_err().kind(), WaitErrorKind::Stopped);
    assert_eq!(cache.add(Entry::of::<Pod>()).unwrap_err().kind(), SetupErrorKind::Stopped);
    assert_eq!(builder(&api).name("shutdown").build().unwrap().name(), Some("shutdown"));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_stops_the_cache_though_a_store_lives() {
    let api = api_with(&["a/one"]);
    let (cache, store) = synced(builder(&api)).await;
    drop(cache);
    pass(1).await;
    assert_eq!((store.state(), api.open_watches()), (State::Stopped, 0));
}

#[tokio::test]
async fn every_future_can_be_spawned() -> Outcome {
    let api = api_with(&["a/one"]);
    let spawned = tokio::spawn(async move {
        let (cache, store) = start(builder(&api).entry(maps().metadata_only()));
        store.synced().await?;
        let found = (store.fetch_all(["a/one".into()]).await.len(), cache.fresh().await.iter().len());
        kubecache::UniqueWatcher::<Pod>::new(api.client()).start().await?;
        kubecache::Discovery::run(&api, Duration::from_secs(60)).await?;
        assert!(kubecache::Connect::new().kubeconfig("").client().await.is_err());
        cache.shutdown().await;
        anyhow::Ok(found)
    });
    assert_eq!(spawned.await??, (1, 1));
    Ok(())
}

/// Handles can cross threads and be printed.
const _: () = {
    use kubecache::{changes::*, *};
    const fn is_shareable<T: Send + Sync + std::fmt::Debug>() {}
    is_shareable::<(
        Cache,
        CacheBuilder,
        Entry,
        Store<Pod>,
        Stores,
        Query<Pod>,
        Object<Pod>,
        Listing<Pod>,
        Wait<()>,
        CatchUp,
    )>();
    is_shareable::<(
        Subscribe<Pod>,
        Subscription<Pod>,
        Batches,
        Observer,
        SelfWrites,
        Unique<Pod>,
        UniqueWatcher<Pod>,
        Config,
    )>();
};
