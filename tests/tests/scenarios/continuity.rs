//! Temporary failures neither drop objects nor stop the cache from following changes, in paused time.

use std::time::Duration;

use kubecache::{Cache, CauseKind, Entry, Scope, State, Verb};
use kubecache_testkit::{ErrorBody, FakeApi, Fault, Generator, Served};
use kubecache_tests::config_map;

use crate::support::*;

fn gateway_404() -> Fault {
    Fault::status(404).with_body(ErrorBody::Html)
}

/// The lists that bring objects' bodies, unlike probes and checks.
fn downloads(requests: &[Served]) -> Vec<&Served> {
    let is_download =
        |request: &&Served| request.verb == Verb::List && !request.accept.contains("PartialObjectMetadata");
    requests.iter().filter(is_download).collect()
}

#[tokio::test(start_paused = true)]
async fn a_gateway_that_answers_404_for_seconds_costs_no_object() {
    let api = api_with(THREE);
    let (_cache, store) = synced(builder(&api)).await;
    let mut changes = store.subscribe().start();
    api.inject(gateway_404());
    api.break_watches();
    pass(20).await;
    assert_eq!((health(&store), keys(&store).len()), ((State::Stale, Some(CauseKind::NotServed)), 3));
    api.heal();
    pass(30).await;
    assert_converged(&api, &store);
    assert_eq!(heard(&mut changes), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_404_drops_the_objects_after_the_grace_or_as_soon_as_discovery_confirms_it() {
    let api = api_with(THREE);
    let (_cache, store) = synced(builder(&api)).await;
    api.inject(gateway_404());
    api.break_watches();
    assert!(seconds_until(40, || store.state() == State::NotServed).await >= 30);

    api.heal();
    seconds_until(61, || store.state() == State::Ready).await;
    pass(60).await;
    api.unserve("configmaps");
    seconds_until(5, || store.state() == State::NotServed).await;
}

#[tokio::test(start_paused = true)]
async fn a_gateways_404_at_the_start_is_not_taken_for_a_missing_kind() {
    let api = api_with(THREE);
    api.inject(gateway_404());
    let (cache, _) =
        start(builder(&api).entry(Entry::named("leases")).entry(Entry::served_in(["v1"], "endpoints")));
    pass(10).await;
    assert!(cache.stores().iter().all(|store| store.state() == State::Loading), "{cache:?}");
    api.heal();
    cache.all_synced().timeout(Duration::from_secs(30)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_throttled_page_is_asked_for_again_when_the_server_says() {
    let api = api_with(THREE);
    api.inject(Fault::status(429).with_retry_after(Duration::from_secs(7)).later_pages().times(2));
    let (_cache, store) = synced(paged_by_one(&api)).await;
    assert_converged(&api, &store);
    let requests = api.requests();
    let [first, throttled, again, served, last] = downloads(&requests)[..] else { panic!("{requests:#?}") };
    assert_eq!([&throttled.uri, &again.uri], [&served.uri; 2]);
    assert_eq!([first, again, served, last].map(|request| request.at.as_secs()), [0, 7, 14, 14]);
}

#[tokio::test(start_paused = true)]
async fn where_no_watch_works_the_kind_is_polled_and_says_so() {
    for fault in
        [Fault::close_after(0), Fault::cut_after(0), Fault::status(501), Fault::status(504), Fault::stall()]
    {
        let api = api_with(THREE);
        let broken = api.inject(fault.clone().verb(Verb::Watch));
        let (_cache, store) = synced(builder(&api)).await;
        pass(300).await;
        for round in ["four", "five"] {
            put(&api, &format!("a/{round}"), "web");
            seconds_until(91, || store.get("a", round).unwrap().is_some()).await;
            assert_eq!(store.state(), State::Stale, "{fault:?}");
        }
        api.lift(broken);
        seconds_until(95, || store.state() == State::Ready).await;
    }
}

#[tokio::test(start_paused = true)]
async fn watches_that_a_balancer_cuts_after_three_seconds_are_resumed_promptly() {
    for cut in [FakeApi::break_watches, FakeApi::close_watches] {
        let api = api_with(THREE);
        let (_cache, store) = synced(builder(&api)).await;
        for round in 0..30 {
            pass(3).await;
            cut(&api);
            put(&api, &format!("a/m{round}"), "web");
            pass(1).await;
            assert_converged(&api, &store);
        }
        assert_eq!(downloads(&api.requests()).len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_with_no_watch_for_five_seconds_is_stale() {
    for end in [FakeApi::break_watches, FakeApi::close_watches] {
        let api = api_with(THREE);
        let (_cache, store) = synced(builder(&api)).await;
        pass(10).await;
        api.inject(Fault::stall());
        end(&api);
        assert!(seconds_until(6, || store.state() == State::Stale).await >= 5);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallback_to_whole_lists_goes_round_when_they_fail_and_is_forgotten_when_they_work() {
    let api = api_with(THREE);
    let is_paged = |request: &&Served| request.parameter("limit").is_some();
    api.inject(Fault::expire().later_pages().times(1));
    let (_cache, store) = synced(paged_by_one(&api)).await;
    assert!(!downloads(&api.take_requests()).last().is_some_and(is_paged));

    api.inject(Fault::status(504).verb(Verb::List).times(1));
    store.relist();
    pass(5).await;
    let requests = api.take_requests();
    assert_eq!(downloads(&requests).iter().map(is_paged).collect::<Vec<_>>(), [false, true, true, true]);

    api.inject(Fault::expire().later_pages().times(1));
    store.relist();
    pass(601).await;
    api.take_requests();
    store.relist();
    pass(1).await;
    assert_eq!(downloads(&api.take_requests()).iter().map(is_paged).collect::<Vec<_>>(), [true; 3]);
}

#[tokio::test(start_paused = true)]
async fn after_a_short_outage_no_kind_is_downloaded_again() {
    for outage in [Fault::refuse(), Fault::status(503)] {
        let api = FakeApi::new();
        api.load(Generator::new(1, 20).objects()).unwrap();
        let (cache, _) = synced(Cache::builder(api.client()).builtin_kinds()).await;
        pass(10).await;
        api.inject(outage);
        api.break_watches();
        pass(2).await;
        api.heal();
        put(&api, "default/during", "web");
        api.take_requests();
        pass(10).await;
        assert_converged(&api, &cache.store_named("configmaps").unwrap());
        assert!(cache.stores().iter().all(|store| store.state() == State::Ready));
        assert_eq!(downloads(&api.requests()).len(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restored_etcd_that_has_overtaken_the_cache_is_caught_by_its_objects() {
    let losses: [fn(&FakeApi); 3] = [
        |api| put(api, "a/missing", "web"),
        |api| put(api, "a/one", "lower"),
        |api| {
            api.delete("configmaps", "a", "one").unwrap();
            put(api, "a/one", "another-uid");
        },
    ];
    for (lose, outage) in losses.into_iter().zip([Fault::refuse(), Fault::status(503), Fault::refuse()]) {
        let api = api_with(THREE);
        let (_cache, store) = synced(builder(&api)).await;
        let backup = api.backup();
        lose(&api);
        pass(10).await;
        api.inject(outage);
        api.restore(&backup);
        (0..9).for_each(|number| put(&api, &format!("a/new-{number}"), "db"));
        pass(2).await;
        api.heal();
        pass(10).await;
        assert_converged(&api, &store);
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_list_after_an_outage_trusts_no_version() {
    let api = api_with(THREE);
    let (_cache, store) = synced(builder(&api)).await;
    let backup = api.backup();
    put(&api, "a/one", "lost");
    pass(10).await;
    api.inject(Fault::status(503));
    api.restore(&backup);
    // The same object gets the same version, with other content.
    api.apply(config_map("a", "one", "rewritten")).unwrap();
    put(&api, "a/two", "later");
    put(&api, "a/two", "later-still");
    api.compact();
    pass(2).await;
    api.heal();
    pass(20).await;
    assert_eq!(store.get("a", "one").unwrap().unwrap().labels().get("app"), Some("rewritten"));
}

#[tokio::test(start_paused = true)]
async fn when_one_partition_gets_through_again_the_others_retry_at_once() {
    let api = api_with(THREE);
    let names = (0..20).map(|number| format!("n{number}"));
    let (cache, _) = synced(builder(&api).entry(Entry::named("pods")).scope(Scope::namespaces(names))).await;
    api.inject(Fault::refuse());
    api.break_watches();
    pass(300).await;
    api.heal();
    let stale = || {
        let status = cache.status();
        status
            .entries
            .iter()
            .flat_map(|entry| &entry.partitions)
            .filter(|found| found.health.state() == State::Stale)
            .count()
    };
    seconds_until(30, || stale() < 40).await;
    seconds_until(1, || stale() == 0).await;
}

#[tokio::test(start_paused = true)]
async fn only_kinds_that_are_known_to_have_a_watch_cache_are_listed_whole() {
    let api = FakeApi::new();
    api.apply(kubecache_tests::definition("example.com", "Widget")).unwrap();
    for name in ["x", "y"] {
        let mut event = config_map("a", name, "web");
        event["kind"] = "Event".into();
        event.as_object_mut().unwrap().remove("data");
        let widget = kubecache_tests::custom("example.com", "Widget", "a", name, 1.into());
        api.load([event, widget, config_map("a", name, "web")]).unwrap();
    }
    let by_one = options(|options| options.page_size = 1.try_into().unwrap());
    let _cache =
        synced(builder(&api).entries(["events", "widgets"].map(Entry::named)).list_options(by_one)).await;
    let requests = api.requests();
    let whole = downloads(&requests).into_iter().filter(|request| request.parameter("limit").is_none());
    assert_eq!(whole.map(|request| &request.kind).collect::<Vec<_>>(), ["configmaps"]);
}
