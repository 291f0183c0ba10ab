//! One discovery, every spelling, and kinds that are watched on demand.

use std::{future::ready, num::NonZeroUsize, time::Duration};

use futures::StreamExt;
use kubecache::{
    Cache, Entry, Notice, ReadErrorKind, Resource, SetupErrorKind, State, Tier, Verb, WaitErrorKind,
    diagnostics::Phase,
};
use kubecache_testkit::{FakeApi, Fault};
use kubecache_tests::{custom, definition};
use serde_json::json;

use crate::support::*;

const GROUP: &str = "example.com";
const WIDGETS: &str = "widgets.example.com";

/// Installs a CRD whose short name is its first two letters, with one object.
fn install(api: &FakeApi, kind: &str) {
    let mut crd = definition(GROUP, kind);
    crd["spec"]["names"]["shortNames"] = json!([kind[..2].to_lowercase()]);
    api.load([crd, custom(GROUP, kind, "a", "one", json!({}))]).unwrap();
}

fn api_with_widgets() -> FakeApi {
    let api = api_with(THREE);
    install(&api, "Widget");
    api
}

fn discoveries(api: &FakeApi) -> usize {
    api.requests()
        .iter()
        .filter(|request| request.uri == "/apis" && request.accept.contains("apidiscovery"))
        .count()
}

fn entry_keys(cache: &Cache) -> Vec<String> {
    cache.stores().iter().map(|store| store.key().into()).collect()
}

#[tokio::test(start_paused = true)]
async fn many_named_entries_share_one_discovery_also_while_they_are_missing() {
    let api = api_with_widgets();
    let missing = (0..30).map(|n| Entry::named(&format!("things{n}.example.com")).optional());
    let (_cache, _) = synced(builder(&api).entry(Entry::named("wi")).entries(missing)).await;
    assert_eq!(discoveries(&api), 1);
    pass(600).await;
    assert!((10..40).contains(&discoveries(&api)), "{}", discoveries(&api));
}

#[tokio::test(start_paused = true)]
async fn a_new_crd_is_readable_within_two_seconds_however_its_entry_names_it() {
    let entries = [
        Entry::named("Widget"),
        Entry::served_in(["example.com/v1"], "widgets"),
        Entry::resource(Resource::namespaced("example.com/v1", "Widget", "widgets")),
    ];
    for entry in entries {
        let api = FakeApi::new();
        let (_cache, store) =
            start(Cache::from_source(api.clone()).entry(entry).list_options(options(|_| {})));
        pass(601).await;
        assert_eq!(store.state(), State::NotServed);
        install(&api, "Widget");
        seconds_until(2, || store.count() == Ok(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_is_not_called_absent_while_a_group_that_may_have_it_is_down() {
    let api = FakeApi::new();
    api.register_broken("metrics.example.com/v1");
    let names = ["gauges", "gauges.metrics", "gauges.other.example.com"];
    let optional = Entry::named("meters").optional();
    let (cache, meters) = start(Cache::from_source(api).entry(optional).entries(names.map(Entry::named)));
    pass(5).await;
    assert_eq!(meters.state(), State::NotServed);
    let states = names.map(|name| cache.store_named(name).unwrap().state());
    assert_eq!(states, [State::Loading, State::Loading, State::NotServed]);
    assert_eq!(cache.open("dials").await.unwrap_err().kind(), SetupErrorKind::DiscoveryFailed);
    assert_eq!(cache.kinds().await.unwrap().broken()[0].0, "metrics.example.com/v1");
}

#[tokio::test(start_paused = true)]
async fn every_call_takes_every_spelling() -> Outcome {
    let api = api_with_widgets();
    let entries = ["deploy", "wi"].map(Entry::named);
    let builder = builder(&api).entries(entries).minimal_set(["cm"]).namespaces_of("Deployment", ["a"]);
    let (cache, _) = synced(builder).await;
    for (key, spellings) in [
        ("deployments", ["deploy", "deployments.apps", "Deployment.v1.apps", "DEPLOYMENT"]),
        ("wi", ["widget", WIDGETS, "Widget", "widgets.v1.example.com"]),
    ] {
        for name in spellings {
            assert_eq!(cache.store_named(name)?.key(), key);
            assert_eq!(cache.freeze([name])?.store_named(name)?.key(), key);
            // A name with a version needs its own entry, because an entry that follows the preferred version
            // might not stay on that one.
            let opened = cache.open(name).await?;
            assert_eq!(opened.key(), if name == "widgets.v1.example.com" { name } else { key });
            cache.synced(name).await?;
        }
    }
    assert_eq!(
        cache.store_named("widgets.v2.example.com").unwrap_err().kind(),
        ReadErrorKind::KindNotWatched
    );
    cache.remove("widgets.v1.example.com")?;
    assert_eq!(cache.add(Entry::named("Widget"))?.key(), "widget");
    cache.remove("widget")?;
    let mut changes = cache.subscribe().entries(["ConfigMap", "Pod"]).start();
    put(&api, "a/new", "web");
    api.apply(pod("a", "web", "web"))?;
    cache.add(Entry::named("pods"))?;
    pass(1).await;
    assert_eq!(heard(&mut changes).into_iter().filter(|it| it.starts_with("add")).count(), 2);

    cache.add_namespace("deploy", "b")?;
    cache.add(Entry::named("pods").with_key("web").labels("app=web"))?;
    ["Widget", "po"].into_iter().try_for_each(|name| cache.remove(name))?;
    assert_eq!(cache.remove("pods").unwrap_err().kind(), SetupErrorKind::NotWatched);
    assert_eq!(entry_keys(&cache), ["configmaps", "deployments", "web"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_opened_kind_ends_after_its_last_handle_has_been_gone_for_the_idle_time() -> Outcome {
    let api = api_with_widgets();
    api.inject(Fault::delay(Duration::from_secs(2)).kind("widgets").verb(Verb::List));
    let (cache, _) = synced(builder(&api).close_idle_kinds_after(Duration::from_secs(60))).await;
    let (first, second) = tokio::try_join!(cache.open("wi"), cache.open("Widget"))?;
    assert_eq!((first.state(), cache.status().phase), (State::Loading, Phase::Complete));
    assert_eq!(entry_keys(&cache), ["configmaps", WIDGETS]);
    first.synced().await?;
    let plain = first.untyped();
    drop(first);
    pass(600).await;
    drop(second);
    pass(59).await;
    drop(cache.open(WIDGETS).await?);
    pass(59).await;
    assert_eq!(plain.count(), Ok(1));
    pass(2).await;
    assert_eq!((plain.state(), api.open_watches()), (State::Stopped, 1));

    let opened = [cache.open("wi").await?, cache.open("cm").await?];
    cache.add(Entry::resource(Resource::namespaced("example.com/v1", "Widget", "widgets")))?;
    drop(opened);
    pass(600).await;
    assert_eq!(entry_keys(&cache), ["configmaps", WIDGETS], "what the program has asked for stays");
    let misspelt = cache.open("widgts").await.unwrap_err();
    assert_eq!((misspelt.kind(), misspelt.http_hint()), (SetupErrorKind::UnknownKind, 404));
    cache.shutdown().await;
    assert_eq!(cache.open("gadgets").await.unwrap_err().kind(), SetupErrorKind::Stopped);
    assert_eq!(api.open_watches(), 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn at_the_cap_the_longest_idle_kind_makes_room_and_one_in_use_never_does() -> Outcome {
    let (cache, _) = synced(builder(&api_with(THREE)).max_open_kinds(NonZeroUsize::new(2).unwrap())).await;
    let (pods, jobs) = (cache.open("po").await?, cache.open("jobs").await?);
    let refused = cache.open("svc").await.unwrap_err();
    assert_eq!((refused.kind(), refused.http_hint()), (SetupErrorKind::TooManyOpen, 503));
    drop(jobs);
    pass(1).await;
    drop(pods);
    let _services = cache.open("svc").await?;
    assert_eq!(entry_keys(&cache), ["configmaps", "pods", "services"]);
    cache.add(Entry::named("pods").labels("app=web"))?;
    let in_use = cache.add(Entry::named("svc").labels("app=web"));
    assert_eq!(in_use.unwrap_err().kind(), SetupErrorKind::KeyTaken);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_thousand_openings_leave_no_task_watch_or_entry() -> Outcome {
    let api = api_with_widgets();
    let (cache, _) = synced(builder(&api).close_idle_kinds_after(Duration::from_secs(1))).await;
    cache.kinds().await?;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    for round in 0..1000 {
        let tab = cache.open(["wi", "po", "leases"][round % 3]).await?;
        tab.synced().await?;
        let reader = std::sync::Arc::downgrade(tab.reader());
        drop(tab);
        pass(2).await;
        assert!(reader.upgrade().is_none(), "round {round}");
    }
    assert_eq!((tasks(), api.open_watches(), cache.status().entries.len()), (before, 1, 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn all_kinds_waits_for_discovery_leaves_out_exclusions_and_follows_crds() -> Outcome {
    let api = api_with_widgets();
    api.load([definition("x.cattle.io", "Cow"), definition("a.io", "Twin"), definition("b.io", "Twin")])?;
    api.serve(Resource::namespaced("events.k8s.io/v1", "Event", "events"));
    let outage = api.inject(Fault::status(503).verb(Verb::Discover));
    let builder = Cache::from_source(api.clone())
        .all_kinds()
        .exclude_kinds(["*.cattle.io", "secret", "ep", "Twin"])
        .entry(Entry::named("wi").tier(Tier::Background))
        .refine_kinds(|kind, entry| if kind.group() == GROUP { entry.metadata_only() } else { entry });
    let (cache, _) = start(builder);
    cache.deferred_done().await?;
    assert!(cache.settled().timeout(Duration::from_secs(20)).await.is_err());
    assert_eq!(cache.store_named("leases").unwrap_err().kind(), ReadErrorKind::Loading);
    let (leases, typo) = (cache.synced("leases"), cache.synced("leses"));
    let everything = cache.subscribe().replay().start();
    assert!(leases.check().is_none() && typo.check().is_none());
    api.lift(outage);
    leases.await?;
    assert_eq!(typo.await.unwrap_err().kind(), WaitErrorKind::NotWatched);
    let is_synced = |notice: &Notice| ready(matches!(notice, Notice::Synced(_)));
    let Some(Notice::Synced(synced)) = everything.filter(is_synced).next().await else { panic!("it ended") };
    assert_eq!(synced.gaps, []);
    cache.all_synced().timeout(Duration::from_secs(40)).await?;
    let further = [
        "customresourcedefinitions.apiextensions.k8s.io",
        "endpointslices.discovery.k8s.io",
        "leases.coordination.k8s.io",
    ];
    assert_eq!(entry_keys(&cache)[28..], further);
    assert_eq!((entry_keys(&cache)[0].as_str(), cache.store_named("secrets").is_err()), ("wi", true));

    cache.remove("leases")?;
    install(&api, "Gadget");
    seconds_until(2, || cache.store_named("ga").and_then(|store| store.count()) == Ok(1)).await;
    assert!(cache.store_named("ga")?.collection().is_metadata_only());
    assert_eq!(cache.status().phase, Phase::Complete);
    api.register_broken("example.com/v1");
    pass(1000).await;
    assert!(cache.store_named("ga").is_ok(), "a group that is down has not lost its kinds");
    assert!(cache.store_named("leases").is_err());

    api.apply(definition("other.example.com", "Cog"))?;
    seconds_until(2, || cache.store_named("cogs").is_ok()).await;
    cache.synced("cogs").await?;
    api.delete("customresourcedefinitions", "", "cogs.other.example.com")?;
    seconds_until(4, || cache.store_named("cogs").is_err()).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn open_goes_by_a_recent_discovery_and_an_entry_that_is_added_by_type_stays_on_its_version() -> Outcome
{
    let (api, version) =
        (api_with(THREE), |version| Resource::namespaced(format!("{GROUP}/{version}"), "Widget", "widgets"));
    let serve_only = |name| {
        api.unserve("widgets");
        api.serve(version(name));
    };
    serve_only("v1");
    let (cache, _) = synced(builder(&api)).await;
    cache.kinds().await?;
    serve_only("v2");
    pass(10).await;
    let in_v2 = cache.open("widgets.v2.example.com").await?;
    let tab = cache.open("widgets").await?;
    assert_eq!((tab.key(), tab.collection().resource()), (WIDGETS, &version("v2")));
    tab.synced().await?;

    let outage = api.inject(Fault::status(503).verb(Verb::Discover));
    cache.kinds().await.unwrap_err();
    assert_eq!(cache.open("Widget").await?.key(), WIDGETS);
    api.lift(outage);

    serve_only("v3");
    seconds_until(5, || tab.count() == Ok(0) && tab.collection().resource() == &version("v3")).await;
    cache.add(Entry::resource(version("v3")))?;
    serve_only("v4");
    pass(120).await;
    assert_eq!(
        (tab.collection().resource(), tab.state(), in_v2.state()),
        (&version("v3"), State::NotServed, State::NotServed)
    );
    Ok(())
}
