use std::time::Duration;

use kubecache::{Entry, ListStrategy, Scope, SetupErrorKind, Verb, metrics};
use kubecache_testkit::Fault;

use crate::support::*;

fn series(name: &str) -> Vec<String> {
    metrics::render()
        .lines()
        .filter(|line| line.contains(&format!("{{name=\"{name}")))
        .map(Into::into)
        .collect()
}

const LISTS: &str = "reflector_list_duration_seconds";
const WATCHES: &str = "reflector_watch_duration_seconds";

/// The count and the sum of the histogram `metric`, for the entry `key`.
fn count_and_sum(cache: &str, key: &str, metric: &str) -> (u64, f64) {
    let value = |suffix| {
        let start = format!(r#"{metric}_{suffix}{{name="{cache}",key="{key}"}} "#);
        series(cache).iter().find_map(|line| line.strip_prefix(&start)?.parse::<f64>().ok()).unwrap()
    };
    (value("count") as u64, value("sum"))
}

/// The upper bound and the cumulative count of each bucket, in a cache with one entry.
fn buckets(cache: &str, metric: &str) -> Vec<(f64, u64)> {
    let parse = |line: &str| {
        let bound = line.split_once("le=\"")?.1.split_once('"')?.0;
        Some((bound.parse().ok()?, line.rsplit_once(' ')?.1.parse().ok()?))
    };
    metrics::render()
        .lines()
        .filter(|line| {
            line.starts_with(&format!("{metric}_bucket")) && line.contains(&format!("name=\"{cache}\""))
        })
        .map(|line| parse(line).unwrap())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_named_cache_publishes_each_resource_once_and_its_series_go_with_it() {
    let api = api_with(&["a/one", "a/two"]);
    let (cache, store) =
        synced(builder(&api).entry(maps().with_key("twin")).entry(Entry::named("pods")).name("dash\"board"))
            .await;
    let _behind = store.subscribe().replay().start();
    let by_resource = r#"{name="dash\"board",group="",version="v1",resource="configmaps"}"#;
    let expected = [
        format!("informer_queued_items{by_resource} 2"),
        format!(
            "informer_store_resource_version{by_resource} {}",
            store.list().unwrap()[1].resource_version()
        ),
        format!("informer_processing_latency_seconds_count{by_resource} 1"),
        r#"kubecache_objects{name="dash\"board",key="twin"} 2"#.into(),
        r#"kubecache_state{name="dash\"board",key="pods",state="ready"} 1"#.into(),
        r#"kubecache_relists_total{name="dash\"board",key="pods"} 0"#.into(),
    ];
    for line in expected {
        assert_eq!(
            series("dash").iter().filter(|found| **found == line).count(),
            1,
            "{line} in {:#?}",
            series("dash")
        );
    }
    assert_eq!(builder(&api).name("dash\"board").build().unwrap_err().kind(), SetupErrorKind::InvalidName);
    cache.remove("pods").unwrap();
    assert!(!series("dash").concat().contains("pods"));
    cache.release_name();
    assert_eq!((series("dash").len(), store.count()), (0, Ok(2)));

    let successor = builder(&api).name("dash\"board").build().unwrap();
    drop(cache);
    assert!(!series("dash").is_empty());
    drop(successor);
    assert!(series("dash").is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_histograms_have_the_buckets_of_client_go_and_reach_as_far_as_their_values() {
    let api = api_with(THREE);
    let (_cache, _) = synced(builder(&api).name("bounds")).await;
    let bounds = |metric| buckets("bounds", metric).iter().map(|bucket| bucket.0).collect::<Vec<_>>();
    let requests = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0];
    assert_eq!(bounds(LISTS), [&requests[..], &[f64::INFINITY]].concat());
    assert_eq!(bounds(WATCHES), [&requests[..], &[120.0, 300.0, f64::INFINITY]].concat());
    assert_eq!(
        bounds("informer_processing_latency_seconds"),
        [1e-5, 1e-4, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, f64::INFINITY]
    );
}

#[tokio::test(start_paused = true)]
async fn a_list_is_timed_once_over_all_its_pages_and_a_failed_one_not_at_all() {
    let api = api_with(THREE);
    api.inject(Fault::status(500).kind("configmaps").verb(Verb::List).times(1));
    let slow = api.inject(Fault::delay(Duration::from_secs(1)).kind("configmaps").later_pages());
    let (cache, _) = synced(paged_by_one(&api).name("paged")).await;
    assert_eq!(count_and_sum("paged", "configmaps", LISTS), (1, 2.0), "two later pages of 1 s each");
    assert_eq!(buckets("paged", LISTS)[5..7], [(1.0, 0), (2.0, 1)]);

    api.lift(slow);
    api.inject(Fault::delay(Duration::from_secs(3)).kind("configmaps").later_pages());
    cache.relist();
    pass(20).await;
    assert_eq!(count_and_sum("paged", "configmaps", LISTS), (2, 8.0));
}

#[tokio::test(start_paused = true)]
async fn each_namespace_adds_a_list_and_the_wait_for_a_turn_is_left_out() {
    let api = api_with(&["a/one", "b/two"]);
    api.inject(Fault::delay(Duration::from_secs(1)).kind("configmaps").verb(Verb::List));
    let scoped = builder(&api).scope(Scope::namespaces(["a", "b"])).entry(maps().with_key("twin"));
    let (_cache, _) = synced(scoped.lists_in_flight(1.try_into().unwrap()).name("turns")).await;
    for key in ["configmaps", "twin"] {
        assert_eq!(count_and_sum("turns", key, LISTS), (2, 2.0), "{key}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_is_timed_when_it_ends_unless_it_was_never_opened() {
    let api = api_with(THREE);
    let (cache, _) = synced(builder(&api).name("watches")).await;
    let watches = || count_and_sum("watches", "configmaps", WATCHES);
    pass(20).await;
    assert_eq!(watches(), (0, 0.0), "the first watch is still open");

    let refusal = api.inject(Fault::status(500).verb(Verb::Watch));
    api.close_watches();
    pass(10).await;
    assert_eq!(watches(), (1, 20.0), "the refused watches do not count");
    assert_eq!(buckets("watches", WATCHES)[9..11], [(15.0, 0), (30.0, 1)]);

    api.lift(refusal);
    cache.relist();
    pass(7).await;
    cache.relist();
    pass(1).await;
    assert_eq!(watches(), (2, 27.0), "a relist ends the watch");
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_counts_as_a_list_until_its_bookmark_and_then_as_a_watch() {
    let api = api_with(THREE);
    api.inject(Fault::delay(Duration::from_secs(3)).streaming_lists());
    let streaming = options(|options| options.strategy = ListStrategy::Streaming);
    let (_cache, _) = synced(builder(&api).list_options(streaming).name("stream")).await;
    pass(10).await;
    api.break_watches();
    pass(1).await;
    assert_eq!(count_and_sum("stream", "configmaps", LISTS), (1, 3.0));
    assert_eq!(count_and_sum("stream", "configmaps", WATCHES), (1, 10.0));
}
