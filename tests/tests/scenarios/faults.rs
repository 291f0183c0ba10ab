//! What servers and networks do wrong, in paused time.

use std::time::Duration;

use futures::future::join_all;
use kubecache::{
    Cache, Cause, CauseKind, Entry, ListStrategy, Scope, State, Verb, WaitErrorKind,
    diagnostics::Encoding,
    seams::{Request, Response, Source},
};
use kubecache_testkit::{ErrorBody, FakeApi, Fault};
use kubecache_tests::{custom, definition};
use serde_json::json;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_list_that_goes_silent_before_its_headers_or_midway_is_abandoned_and_retried() {
    for silence in [Fault::stall(), Fault::stall_after(100)] {
        let api = api_with(THREE);
        api.inject(silence.times(1));
        let (_cache, store) = start(builder(&api));
        pass(59).await;
        assert_eq!(health(&store), (State::Loading, None));
        pass(3).await;
        assert_converged(&api, &store);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_goes_silent_is_abandoned_after_its_time_and_loses_nothing() {
    let api = api_with(THREE);
    let (_cache, store) = synced(builder(&api)).await;
    let mut changes = store.subscribe().states().every_change(99).start();
    pass(2).await;
    api.silence_watches();
    put(&api, "a/four", "web");
    let asked: u64 = api.requests().last().unwrap().parameter("timeoutSeconds").unwrap().parse().unwrap();
    assert!((120..=240).contains(&asked));
    pass(asked + 7).await;
    assert_eq!(heard(&mut changes), ["ready"]);
    pass(4).await;
    assert_eq!(heard(&mut changes), ["stale", "add a/four", "ready"]);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_trickles_for_three_stall_timeouts_completes() {
    let api = api_with(THREE);
    api.inject(Fault::trickle(20, Duration::from_secs(25)).verb(Verb::List));
    let (cache, store) = start(builder(&api));
    cache.settled().await.unwrap();
    assert!(cache.status().elapsed > Duration::from_secs(180));
    assert_eq!((keys(&store).len(), cache.status().entries[0].errors), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_refused_watch_keeps_its_code_in_any_body_and_honours_retry_after() {
    for body in [ErrorBody::Json, ErrorBody::Protobuf, ErrorBody::Text, ErrorBody::Html] {
        let api = api_with(THREE);
        api.inject(
            Fault::status(429)
                .with_body(body)
                .with_retry_after(Duration::from_secs(20))
                .verb(Verb::Watch)
                .times(1),
        );
        let (_cache, store) = synced(builder(&api)).await;
        pass(19).await;
        assert_eq!((store.state(), store.health().cause().unwrap().code()), (State::Stale, Some(429)));
        assert_eq!(api.requests().len(), 2);
        pass(3).await;
        assert_converged(&api, &store);
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_page_that_always_expires_makes_that_kind_alone_list_whole() {
    let api = api_with(THREE);
    api.load([pod("a", "one", "web"), pod("a", "two", "web")]).unwrap();
    api.inject(Fault::expire().kind("configmaps").later_pages());
    let (_cache, store) = synced(paged_by_one(&api).entry(Entry::named("pods"))).await;
    assert_converged(&api, &store);
    let lists = |kind| {
        let lists =
            api.requests().into_iter().filter(|request| request.kind == kind && request.verb == Verb::List);
        lists
            .map(|list| (list.parameter("limit").is_some(), list.parameter("continue").is_some()))
            .collect::<Vec<_>>()
    };
    assert_eq!(lists("configmaps"), [(true, false), (true, true), (false, false)]);
    assert_eq!(lists("pods"), [(true, false), (true, true)]);
}

#[tokio::test(start_paused = true)]
async fn watches_that_always_expire_back_off_change_strategy_and_show_in_the_status() {
    let api = api_with(THREE);
    api.inject(Fault::expire().verb(Verb::Watch));
    let (cache, store) = start(paged_by_one(&api));
    pass(300).await;
    let watches: Vec<_> =
        api.requests().iter().filter(|request| request.verb == Verb::Watch).map(|watch| watch.at).collect();
    assert!(watches.len() < 25 && watches[6] - watches[5] > 5 * (watches[1] - watches[0]), "{watches:?}");
    assert_eq!(
        api.requests().iter().rfind(|request| request.verb == Verb::List).unwrap().parameter("limit"),
        None
    );
    assert_eq!(health(&store), (State::Stale, Some(CauseKind::Expired)));
    assert_eq!(cache.status().entries[0].relists as usize, watches.len() - 1);
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_that_is_refused_or_never_ends_falls_back_and_shows_no_partial_set() {
    for fault in
        [Fault::status(422), Fault::error_event(500), Fault::no_end_bookmark(), Fault::close_after(300)]
    {
        let api = api_with(THREE);
        api.inject(fault.clone().streaming_lists());
        let (_cache, store) =
            start(builder(&api).list_options(options(|options| options.strategy = ListStrategy::Streaming)));
        let mut changes = store.subscribe().every_change(99).start();
        pass(1).await;
        put(&api, "a/two", "db");
        api.delete("configmaps", "a", "one").unwrap();
        assert!(store.count().is_err() || heard(&mut changes).len() == 3, "{fault:?}");
        pass(70).await;
        assert_converged(&api, &store);
        assert!(api.requests().iter().any(|request| request.verb == Verb::List), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_that_returns_with_a_new_uid_is_a_delete_and_an_add_also_across_a_relist() {
    let api = api_with(&["a/one"]);
    let (_cache, store) = synced(builder(&api)).await;
    let mut changes = store.subscribe().start();
    let recreate = || api.delete("configmaps", "a", "one").map(|()| put(&api, "a/one", "web")).unwrap();
    recreate();
    pass(2).await;
    assert_eq!(heard(&mut changes), ["deleted a/one", "add a/one"]);
    api.break_watches();
    recreate();
    api.compact();
    pass(30).await;
    assert_eq!(heard(&mut changes), ["vanished a/one", "add a/one"]);
}

#[tokio::test(start_paused = true)]
async fn an_object_deleted_during_a_gap_is_delivered_with_its_last_state() {
    let api = api_with(THREE);
    let (_cache, store) = synced(builder(&api)).await;
    let mut changes = store.subscribe().start();
    pass(2).await;
    api.break_watches();
    api.delete("configmaps", "a", "two").unwrap();
    api.compact();
    pass(30).await;
    let [change] =
        &waiting(&mut changes).into_iter().filter_map(|notice| notice.into_change()).collect::<Vec<_>>()[..]
    else {
        panic!()
    };
    assert_eq!(
        (change.object().name(), change.object().field("data.app").unwrap()),
        ("two", Some(json!("web")))
    );
}

#[tokio::test(start_paused = true)]
async fn fifty_failing_partitions_back_off_with_jitter_under_the_cap_on_lists() {
    let api = FakeApi::new();
    api.inject(Fault::stall_after(0).verb(Verb::List));
    let stalling = options(|options| options.stall_timeout = Duration::from_millis(100));
    let _running = start(
        builder(&api)
            .list_options(stalling)
            .scope(Scope::namespaces((0..50).map(|number| format!("n{number}")))),
    );
    pass(120).await;
    assert_eq!(api.most_open_lists(), 5, "one entry takes half of ten");
    let pauses = |number| {
        let requests =
            api.requests().into_iter().filter(|request| request.namespace == Some(format!("n{number}")));
        requests
            .map(|request| request.at)
            .collect::<Vec<_>>()
            .windows(2)
            .map(|pair| pair[1] - pair[0])
            .collect::<Vec<_>>()
    };
    let fifth: std::collections::BTreeSet<_> = (0..50).map(|number| pauses(number)[4]).collect();
    assert!(fifth.len() > 40 && fifth.first() > Some(&Duration::from_secs(10)), "{fifth:?}");
}

#[tokio::test(start_paused = true)]
async fn readers_keep_the_old_view_through_a_slow_relist_and_hear_nothing_of_unchanged_objects() {
    let api = api_with(THREE);
    let (cache, store) = synced(builder(&api)).await;
    let (mut changes, before) = (store.subscribe().start(), store.get("a", "one").unwrap().unwrap());
    api.inject(Fault::delay(Duration::from_secs(30)).verb(Verb::List));
    cache.relist();
    pass(1).await;
    api.delete("configmaps", "a", "two").unwrap();
    pass(28).await;
    assert_eq!(keys(&store), THREE);
    pass(2).await;
    assert_eq!(heard(&mut changes), ["vanished a/two"]);
    assert!(store.get("a", "one").unwrap().unwrap().is_same(&before));
}

#[tokio::test(start_paused = true)]
async fn one_namespace_relists_and_the_others_are_untouched() {
    let api = api_with(&["a/one", "b/one"]);
    api.inject(Fault::expire().namespace("a").verb(Verb::Watch).times(1));
    let (cache, store) = synced(builder(&api).scope(Scope::namespaces(["a", "b"]))).await;
    let mut changes = store.subscribe().start();
    pass(10).await;
    assert_eq!(
        cache.status().entries[0].partitions.iter().map(|partition| partition.relists).collect::<Vec<_>>(),
        [1, 0]
    );
    assert_eq!((keys(&store).len(), heard(&mut changes).len()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn ten_waiters_on_a_list_that_keeps_failing_all_wake_with_the_cause() {
    let api = FakeApi::new();
    api.inject(Fault::status(500));
    let (cache, _) = start(builder(&api));
    for waited in join_all((0..10).map(|_| tokio::spawn(cache.synced("ConfigMap").into_future()))).await {
        let error = waited.unwrap().unwrap_err();
        assert_eq!((error.kind(), error.cause().unwrap().code()), (WaitErrorKind::Overdue, Some(500)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_kind_holds_up_no_other_and_becomes_ready_when_it_heals() {
    let api = api_with(THREE);
    api.inject(Fault::status(500).kind("configmaps"));
    let (cache, store) = start(builder(&api).entry(Entry::named("pods")).entry(Entry::named("secrets")));
    assert_eq!(cache.first_paint().await.unwrap().promoted, ["configmaps"]);
    pass(200).await;
    assert_eq!(cache.store_named("secrets").unwrap().count(), Ok(0));
    assert_eq!(health(&store), (State::Overdue, Some(CauseKind::Server)));
    api.heal();
    pass(31).await;
    assert_converged(&api, &store);
}

#[tokio::test(start_paused = true)]
async fn a_crd_installed_late_deleted_and_installed_in_another_version_is_followed() {
    let api = FakeApi::new();
    let (_cache, store) = start(Cache::builder(api.client()).entry(Entry::named("widgets.example.com")));
    pass(100).await;
    assert_eq!(store.list().unwrap_err().http_hint(), 404);
    let mut changes = store.subscribe().start();
    let (mut crd, mut widget) =
        (definition("example.com", "Widget"), custom("example.com", "Widget", "a", "one", json!({})));
    api.load([crd.clone(), widget.clone()]).unwrap();
    pass(61).await;
    assert_eq!(heard(&mut changes), ["add a/one"]);

    api.delete("customresourcedefinitions", "", "widgets.example.com").unwrap();
    pass(30).await;
    assert_eq!((store.state(), heard(&mut changes)), (State::NotServed, vec!["deleted a/one".into()]));

    (crd["spec"]["versions"][0]["name"], widget["apiVersion"]) = ("v2".into(), "example.com/v2".into());
    api.load([crd, widget]).unwrap();
    pass(61).await;
    assert_eq!((store.state(), heard(&mut changes)), (State::Ready, vec!["add a/one".into()]));
    assert_eq!(store.collection().resource().version(), "v2");
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_may_be_listed_but_not_watched_is_polled_and_stale() {
    let api = api_with(THREE);
    api.inject(Fault::deny().verb(Verb::Watch));
    let (_cache, store) = synced(builder(&api)).await;
    pass(600).await;
    put(&api, "a/four", "web");
    pass(31).await;
    let listing = store.list().unwrap();
    let cause = listing.stale().unwrap().cause().unwrap();
    assert_eq!((listing.len(), cause.verb(), cause.code()), (4, Some(Verb::Watch), Some(403)));
}

#[tokio::test(start_paused = true)]
async fn an_expired_credential_is_stale_never_forbidden_and_a_new_client_heals_it() {
    let (api, renewed) = (api_with(THREE), FakeApi::new());
    let (cache, store) = synced(builder(&api)).await;
    let mut changes = store.subscribe().start();
    api.inject(Fault::status(401));
    pass(900).await;
    assert_eq!((health(&store), keys(&store).len()), ((State::Stale, Some(CauseKind::Unauthorized)), 3));
    renewed.restore(&api.backup());
    cache.replace_client(renewed.client()).unwrap();
    pass(2).await;
    assert_converged(&renewed, &store);
    assert_eq!(heard(&mut changes), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_restored_etcd_is_noticed_and_its_lower_versions_are_accepted() {
    let api = api_with(THREE);
    let (_cache, store) = synced(builder(&api)).await;
    let backup = api.backup();
    ["a/one", "a/four", "a/five"].iter().for_each(|key| put(&api, key, "lost"));
    pass(2).await;
    api.restore(&backup);
    put(&api, "a/one", "rewritten");
    pass(10).await;
    assert_converged(&api, &store);
    assert_eq!(
        store.get("a", "one").unwrap().unwrap().labels().get("app"),
        Some("rewritten"),
        "though its version is the same"
    );
}

#[tokio::test(start_paused = true)]
async fn a_passing_403_drops_nothing_and_a_lasting_one_drops_all_after_the_grace() {
    let api = api_with(&["a/one"]);
    let (_cache, store) = synced(builder(&api)).await;
    let mut changes = store.subscribe().states().every_change(99).start();
    for (lasts, expected) in [
        (20, &["ready", "stale", "ready"][..]),
        (40, &["stale", "unwatched a/one", "forbidden", "add a/one", "ready"]),
    ] {
        pass(40).await;
        api.inject(Fault::deny());
        api.close_watches();
        pass(lasts).await;
        let mut seen = heard(&mut changes);
        api.heal();
        pass(62).await;
        seen.extend(heard(&mut changes));
        assert_eq!(seen, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_field_from_a_newer_server_turns_a_running_watch_to_json_and_loses_nothing() {
    let api = api_with(THREE);
    let (cache, store) = synced(builder(&api)).await;
    pass(2).await;
    api.inject(Fault::unknown_field());
    api.close_watches();
    put(&api, "a/four", "web");
    pass(5).await;
    assert_converged(&api, &store);
    assert_eq!(cache.status().entries[0].encoding, Encoding::Json);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_panics_leaves_its_store_stale_and_is_asked_again() {
    #[derive(Debug)]
    struct Fragile(FakeApi);

    #[async_trait::async_trait]
    impl Source for Fragile {
        async fn fetch(&self, request: Request) -> Result<Response, Cause> {
            assert!(self.0.get("configmaps", "a", "poison").is_none(), "a source's own fault");
            self.0.fetch(request).await
        }
    }

    let api = api_with(THREE);
    let (_cache, store) = synced(Cache::from_source(Fragile(api.clone())).entry(maps())).await;
    put(&api, "a/poison", "web");
    pass(300).await;
    assert_eq!(store.state(), State::Stale);
    api.delete("configmaps", "a", "poison").unwrap();
    pass(31).await;
    assert_converged(&api, &store);
}
