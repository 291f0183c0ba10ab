//! The barrier, and reads that reflect the cached client's own writes, in paused time.

use std::time::Duration;

use futures::FutureExt;
use kubecache::{Cache, Entry, Resource, Scope, Store, Verb, WaitError, WaitErrorKind};
use kubecache_testkit::{FakeApi, Fault};
use kubecache_tests::{Admin, config_map, custom};
use serde_json::json;
use tokio::time::{Instant, timeout};

use crate::support::*;

async fn consistent_keys(store: &Store, namespace: &str) -> Result<Vec<String>, WaitError> {
    Ok(store
        .query()
        .namespace(namespace)
        .consistent()
        .await?
        .keys()
        .unwrap()
        .iter()
        .map(ToString::to_string)
        .collect())
}

async fn writer(api: &FakeApi) -> (Cache, Store, Admin) {
    let (cache, store) = synced(builder(api)).await;
    pass(2).await;
    let client = Admin(cache.cached_client().unwrap());
    (cache, store, client)
}

#[tokio::test(start_paused = true)]
async fn the_barrier_gets_past_a_silent_watch_and_lists_only_where_no_bookmark_comes() -> Outcome {
    for (minor_version, kind, relists) in [(34, "configmaps", 0), (29, "configmaps", 1), (34, "events", 1)] {
        let api = api_with(&["a/one"]);
        api.set_minor_version(minor_version);
        let (cache, store) = synced(Cache::builder(api.client()).entry(Entry::named(kind))).await;
        pass(2).await;
        api.silence_watches();
        put(&api, "a/two", "web");
        api.apply(pod("a", "elsewhere", "web"))?;
        let began = Instant::now();
        store.caught_up().await?;
        assert_eq!((store.count()?, cache.status().entries[0].relists), (api.objects(kind).len(), relists));
        assert!(began.elapsed() < Duration::from_secs(7));

        pass(10).await;
        api.take_requests();
        store.caught_up().await?;
        pass(60).await;
        assert_eq!(api.take_requests().iter().map(|request| request.verb).collect::<Vec<_>>(), [Verb::List]);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_barrier_fails_with_the_cause_and_one_namespace_does_not_wait_for_another() -> Outcome {
    let api = api_with(&["a/one", "b/one"]);
    let (_cache, store) = synced(builder(&api).scope(Scope::namespaces(["a", "b"]))).await;
    api.inject(Fault::status(503).namespace("b"));
    api.close_watches();
    put(&api, "b/two", "web");
    store.caught_up().namespace("a").await?;
    for barrier in [store.caught_up(), store.caught_up().namespace("b")] {
        let error = barrier.timeout(Duration::from_secs(9)).await.unwrap_err();
        assert!(error.kind() == WaitErrorKind::TimedOut && error.to_string().contains("503"), "{error}");
    }
    assert_eq!(store.caught_up().namespace("c").await.unwrap_err().kind(), WaitErrorKind::NotWatched);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_write_that_the_watch_brings_costs_a_read_no_request() -> Outcome {
    let api = api_with(&["a/one"]);
    let (_cache, store, client) = writer(&api).await;
    api.take_requests();
    client.create(&config_map("a", "two", "web")).await?;
    client.delete(&config_map("a", "one", "web")).await?;
    assert_eq!(consistent_keys(&store, "a").await?, ["a/two"]);
    assert!(api.requests().is_empty());
    assert!(api.writes().iter().all(|write| write.parameter("timeout").as_deref() == Some("30000ms")));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_read_fails_while_it_cannot_be_sure_and_the_write_stays_remembered() -> Outcome {
    let api = api_with(&[]);
    let (_cache, store, client) = writer(&api).await;
    api.silence_watches();
    client.create(&config_map("a", "one", "web")).await?;
    let outage = api.inject(Fault::refuse());
    for _ in 0..3 {
        assert_eq!(consistent_keys(&store, "a").await.unwrap_err().kind(), WaitErrorKind::TimedOut);
    }
    assert!(consistent_keys(&store, "b").now_or_never().is_some());
    assert!(store.get_consistent("a", "other").now_or_never().is_some());
    api.lift(outage);
    assert!(store.get_consistent("a", "one").await?.is_some());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_write_of_unknown_outcome_is_waited_out() -> Outcome {
    let late = Duration::from_secs(29);
    let faults = [
        (Fault::commit_late(late), 1),
        (Fault::lose_reply(), 1),
        (Fault::status(504).writes(), 0),
        (Fault::stall().writes(), 0),
    ];
    for (fault, objects) in faults {
        let api = api_with(&[]);
        let (_cache, store, client) = writer(&api).await;
        api.inject(fault);
        assert!(!matches!(
            timeout(Duration::from_secs(1), client.create(&config_map("a", "one", "web"))).await,
            Ok(Ok(_))
        ));
        let began = Instant::now();
        assert_eq!(consistent_keys(&store, "a").await?.len(), objects);
        assert_eq!((began.elapsed().as_secs(), api.writes().len()), (31, 1));
        assert!(consistent_keys(&store, "a").now_or_never().is_some());
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_write_that_was_refused_or_a_dry_run_holds_up_no_read() -> Outcome {
    let api = api_with(&["a/one"]);
    let (_cache, store, client) = writer(&api).await;
    assert!(client.create(&config_map("a", "one", "web")).await.is_err());
    let maps = kube_client::Api::<k8s_openapi::api::core::v1::ConfigMap>::namespaced(client.0, "a");
    maps.delete("one", &kube_client::api::DeleteParams::default().dry_run()).await?;
    assert_eq!(consistent_keys(&store, "a").now_or_never().unwrap()?, ["a/one"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn deleting_what_the_store_has_yet_to_hear_of_never_lets_it_appear() -> Outcome {
    let api = api_with(&[]);
    api.inject(Fault::trickle(20, Duration::from_secs(1)).verb(Verb::Watch).times(1));
    let (_cache, store, client) = writer(&api).await;
    put(&api, "a/brief", "web");
    client.delete(&config_map("a", "brief", "web")).await?;
    assert!(consistent_keys(&store, "a").await?.is_empty());
    for _ in 0..60 {
        pass(1).await;
        assert_eq!(store.count()?, 0);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn writes_that_nobody_reads_are_still_held_after_thousands() -> Outcome {
    let api = api_with(&["a/one"]);
    let (_cache, store, client) = writer(&api).await;
    api.silence_watches();
    client.patch(&config_map("a", "one", "web"), json!({"data": {"app": "new"}})).await?;
    for number in 0..8200 {
        client.create(&config_map("b", &format!("m{number}"), "web")).await?;
    }
    assert_eq!(store.get_consistent("a", "one").await?.unwrap().field("data.app")?.unwrap(), "new");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn after_a_restored_etcd_a_higher_version_in_the_store_proves_nothing() -> Outcome {
    let api = api_with(&["a/one"]);
    let backup = api.backup();
    (0..20).for_each(|number| put(&api, "a/lost", &number.to_string()));
    let (_cache, store, client) = writer(&api).await;
    let outage = api.inject(Fault::refuse());
    api.restore(&backup);
    pass(100).await;
    api.lift(outage);
    client.create(&config_map("a", "two", "web")).await?;
    assert_eq!(consistent_keys(&store, "a").await?, ["a/one", "a/two"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_relist_that_outlasts_one_read_serves_the_next() -> Outcome {
    let api = api_with(&["a/one"]);
    api.set_minor_version(29);
    let (cache, store, client) = writer(&api).await;
    api.inject(Fault::status(504).writes().times(1));
    assert!(client.create(&config_map("a", "two", "web")).await.is_err());
    api.apply(pod("a", "elsewhere", "web"))?;
    let reading = tokio::spawn({
        let store = store.clone();
        async move { consistent_keys(&store, "a").await }
    });
    pass(33).await;
    api.inject(Fault::delay(Duration::from_secs(40)).verb(Verb::List).times(1));
    assert!(reading.await?.is_err());
    api.apply(pod("a", "later", "web"))?;
    assert_eq!(consistent_keys(&store, "a").await?, ["a/one"]);
    assert_eq!(cache.status().entries[0].relists, 1);
    Ok(())
}

/// Writes to the namespaces `a` and `b` unheard, and reads both consistently. During the read, the
/// cluster-wide partition is replaced by one for each of `kept`, and those meet `fault`.
async fn read_during_a_split(kept: &[&str], fault: Option<Fault>) -> anyhow::Result<Vec<String>> {
    let api = api_with(&["a/one", "b/one"]);
    let (cache, store, client) = writer(&api).await;
    api.silence_watches();
    for namespace in ["a", "b"] {
        client.create(&config_map(namespace, "two", "web")).await?;
    }
    api.inject(Fault::stall().verb(Verb::Watch).cluster_wide());
    let reading = tokio::spawn(async move {
        let keys = store.query().consistent().await?.keys()?;
        Ok(keys.iter().map(ToString::to_string).collect())
    });
    pass(5).await;
    assert!(!reading.is_finished());
    if let Some(fault) = fault {
        api.inject(fault);
    }
    cache.set_scope("configmaps", Scope::namespaces(kept.iter().copied()))?;
    reading.await?
}

#[tokio::test(start_paused = true)]
async fn a_consistent_read_waits_for_every_namespace_of_a_partition_that_is_split_meanwhile() -> Outcome {
    for slow in ["a", "b"] {
        let delay = Fault::delay(Duration::from_secs(8)).verb(Verb::List).namespace(slow);
        assert_eq!(
            read_during_a_split(&["a", "b"], Some(delay)).await?,
            ["a/one", "a/two", "b/one", "b/two"]
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_consistent_read_leaves_out_a_namespace_that_is_dropped_meanwhile() -> Outcome {
    assert_eq!(read_during_a_split(&["b"], None).await?, ["b/one", "b/two"]);
    assert_eq!(read_during_a_split(&["a"], None).await?, ["a/one", "a/two"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_consistent_read_that_times_out_does_not_blame_a_dropped_namespace() -> Outcome {
    for kept in ["a", "b"] {
        let error = read_during_a_split(&[kept], Some(Fault::stall().verb(Verb::List))).await.unwrap_err();
        assert_eq!(error.downcast::<WaitError>()?.kind(), WaitErrorKind::TimedOut, "{kept} is kept");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_consistent_read_waits_for_its_namespaces_at_the_same_time() -> Outcome {
    let api = FakeApi::new();
    let (cache, store) = synced(builder(&api).scope(Scope::namespaces(["a", "b"]))).await;
    pass(2).await;
    api.silence_watches();
    for namespace in ["a", "b"] {
        Admin(cache.cached_client()?).create(&config_map(namespace, "one", "web")).await?;
    }
    // The wait for `a` ends after 20 s, when it leaves the scope. The wait for `b` times out.
    api.inject(Fault::stall());
    let began = Instant::now();
    tokio::spawn(async move {
        pass(20).await;
        cache.set_scope("configmaps", Scope::namespaces(["b"])).unwrap();
        pass(60).await;
    });
    let failure = store.query().namespaces(["a", "b"]).consistent().await.err().map(|error| error.kind());
    assert_eq!(failure, Some(WaitErrorKind::TimedOut));
    assert!(began.elapsed() < Duration::from_secs(35), "{:?}", began.elapsed());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_barrier_that_needs_a_list_follows_its_entry_to_another_version() -> Outcome {
    let api = FakeApi::new();
    api.serve(Resource::namespaced("example.com/v1", "Widget", "widgets"));
    let (cache, store) =
        synced(Cache::builder(api.client()).entry(Entry::named("widgets.example.com"))).await;
    // The store is ahead of a restored server, so only a new list can pass the barrier.
    let backup = api.backup();
    api.apply(custom("example.com", "Widget", "a", "lost", json!({})))?;
    pass(10).await;
    api.restore(&backup);
    let barrier = tokio::spawn(store.caught_up().timeout(Duration::from_secs(3600)).into_future());
    tokio::time::sleep(Duration::from_millis(1)).await;

    let stalled = api.inject(Fault::stall().kind("widgets"));
    api.unserve("widgets");
    api.serve(Resource::namespaced("example.com/v2", "Widget", "widgets"));
    pass(10).await;
    // Asking for the new version runs discovery again.
    let _opened = cache.open("widgets.v2.example.com").await?;
    seconds_until(600, || store.collection().resource().version() == "v2").await;
    assert!(!barrier.is_finished());
    api.lift(stalled);
    Ok(barrier.await??)
}
