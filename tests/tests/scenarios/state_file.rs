//! Warm starts, in paused time.

use std::{path::PathBuf, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kubecache::{
    Cache, CacheBuilder, CauseKind, Entry, ReadErrorKind, Resource, Scope, SetupErrorKind, Shard, ShardBy,
    State, Store, Tier, Transform, Verb,
    controller::{Controller, ControllerErrorKind},
    persist::{Identity, SavedState, StateFile, StateFileErrorKind},
};
use kubecache_testkit::{FakeApi, Fault};
use kubecache_tests::{Mirror, custom, namespace, versions_held};
use serde_json::json;

use crate::{controller::run, support::*};

/// A place for one state file.
pub(crate) struct Disk(tempfile::TempDir);

impl Disk {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.0.path().join("state")
    }

    pub(crate) fn file(&self) -> StateFile {
        StateFile::new(self.path(), Identity::new("https://cluster.example", "authority", "me"))
    }

    /// Runs a cache until it has settled and heard from the server, and shuts it down.
    pub(crate) async fn save(&self, builder: CacheBuilder) {
        let (cache, _) = start(builder.state_file(self.file()));
        cache.settled().await.unwrap();
        pass(3).await;
        cache.shutdown().await;
    }

    async fn start(&self, builder: CacheBuilder) -> (Cache, Store) {
        synced(builder.state_file(self.file())).await
    }

    /// Whether the first entry starts from the file, while the server is away.
    async fn is_warm(&self, api: &FakeApi, builder: CacheBuilder) -> bool {
        let outage = api.inject(Fault::refuse());
        let (_cache, store) = start(builder);
        pass(2).await;
        api.lift(outage);
        store.state() == State::Stale
    }
}

/// How many lists since the last call have asked for more than one object.
fn full_lists(api: &FakeApi) -> usize {
    let is_full = |request: &kubecache_testkit::Served| {
        request.verb == Verb::List && request.parameter("limit").as_deref() != Some("1")
    };
    api.take_requests().iter().filter(|request| request.kind == "configmaps" && is_full(request)).count()
}

async fn saved_three() -> (FakeApi, Disk) {
    let (api, disk) = (api_with(THREE), Disk::new());
    disk.save(builder(&api)).await;
    api.take_requests();
    (api, disk)
}

#[tokio::test(start_paused = true)]
async fn a_restart_shows_the_file_as_stale_and_then_fetches_only_what_has_changed() -> Outcome {
    let (api, disk) = saved_three().await;
    put(&api, "a/one", "db");
    api.delete("configmaps", "a", "two")?;
    put(&api, "b/new", "web");
    let slow = api.inject(Fault::delay(Duration::from_secs(5)));
    let cache = builder(&api).entry(maps().index("app", ["data.app"])).state_file(disk.file()).build()?;
    let store = cache.store_named("configmaps")?;
    let (mut notices, mut initial) = (store.subscribe().states().start(), store.subscribe().start());
    cache.start();
    assert!(cache.first_paint().await?.after < Duration::from_secs(1));
    assert_eq!(health(&store), (State::Stale, Some(CauseKind::FromStateFile)));
    assert_eq!(store.health().since(), SavedState::read(disk.path())?.saved_at());
    assert_eq!(store.query().index("app", "web").count()?, 3);
    assert!(serde_json::to_value(cache.status())?["informers"][0]["scopes"][0]["savedAt"].is_string());
    assert_eq!(heard(&mut notices), ["add a/one", "add a/three", "add a/two", "stale"]);
    assert!(
        waiting(&mut initial)
            .into_iter()
            .all(|notice| notice.into_change().is_some_and(|change| change.is_initial()))
    );

    api.lift(slow);
    pass(10).await;
    assert_converged(&api, &store);
    assert_eq!(heard(&mut notices), ["update a/one", "deleted a/two", "add b/new", "ready"]);
    assert_eq!(full_lists(&api), 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_expired_version_lists_and_lands_only_the_differences() -> Outcome {
    let (api, disk) = saved_three().await;
    put(&api, "a/one", "db");
    api.compact();
    api.inject(Fault::delay(Duration::from_secs(1)));
    let (_cache, store) = disk.start(builder(&api)).await;
    let mut notices = store.subscribe().start();
    pass(20).await;
    assert_converged(&api, &store);
    assert_eq!((heard(&mut notices), full_lists(&api)), (vec!["update a/one".into()], 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_restored_etcd_ends_in_a_list_even_if_it_has_overtaken_the_file() -> Outcome {
    for later_writes in [0, 20] {
        let (api, disk) = (api_with(THREE), Disk::new());
        let backup = api.backup();
        put(&api, "a/lost", "web");
        disk.save(builder(&api)).await;
        api.restore(&backup);
        (0..later_writes).for_each(|number| put(&api, &format!("b/{number}"), "web"));
        let (_cache, store) = disk.start(builder(&api)).await;
        pass(5).await;
        assert_converged(&api, &store);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_403_at_resuming_drops_the_objects_without_grace() -> Outcome {
    for scope in [Scope::cluster(), Scope::namespaces(["a"]), Scope::widest_allowed(["a"])] {
        let (api, disk) = (api_with(THREE), Disk::new());
        disk.save(builder(&api).scope(scope.clone())).await;
        api.inject(Fault::deny().kind("configmaps"));
        api.inject(Fault::stall().kind("namespaces"));
        let (cache, store) = start(builder(&api).scope(scope).state_file(disk.file()));
        let mut notices = store.subscribe().every_change(100).start();
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert_eq!(heard(&mut notices).iter().filter(|line| line.starts_with("unwatched")).count(), 3);
        assert!(store.get("a", "one").is_err());
        pass(60).await;
        cache.shutdown().await;
        assert_eq!(SavedState::read(disk.path())?.keys().count(), 0);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_file_is_used_only_by_its_own_identity_and_its_own_selection() -> Outcome {
    let (api, disk) = saved_three().await;
    let others = [
        Identity::new("https://other.example", "authority", "me"),
        Identity::new("https://cluster.example", "other", "me"),
        Identity::new("https://cluster.example", "authority", "other"),
    ];
    for identity in others {
        assert!(!disk.is_warm(&api, builder(&api).state_file(StateFile::new(disk.path(), identity))).await);
    }
    let unchanged = || Transform::new(|_| Ok(()));
    let entries = [
        maps().labels("app=web"),
        maps().fields("metadata.name=one"),
        maps().local_fields("data.app=web"),
        maps().shard(Shard::new(0, 2, ShardBy::Uid)?),
        maps().scope(Scope::namespaces(["a"])),
        maps().keep_managed_fields(),
        maps().keep_last_applied(),
        maps().ignore_fields(["data"]),
        maps().metadata_only(),
        maps().sensitive(),
        maps().transform(unchanged()),
        maps().transform(unchanged().version("1")),
        Entry::named("secrets").tier(Tier::Critical).with_key("configmaps"),
    ];
    for entry in entries {
        let builder =
            Cache::builder(api.client()).entry(entry.clone()).state_file(disk.file().include_secrets());
        assert!(!disk.is_warm(&api, builder).await, "{entry:?}");
    }
    assert!(!disk.is_warm(&api, builder(&api).state_file(disk.file().start_cold())).await);
    assert!(disk.is_warm(&api, builder(&api).state_file(disk.file())).await);

    let transformed = |transform| builder(&api).transform(transform);
    disk.save(transformed(unchanged()).entry(Entry::named("pods").transform(unchanged().version("1")))).await;
    assert!(
        disk.is_warm(&api, builder(&api).state_file(disk.file())).await,
        "a file with nothing in it has replaced a good one"
    );
    disk.save(transformed(unchanged().version("1"))).await;
    assert!(!disk.is_warm(&api, transformed(unchanged().version("2")).state_file(disk.file())).await);
    assert!(disk.is_warm(&api, transformed(unchanged().version("1")).state_file(disk.file())).await);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_user_with_rights_in_some_namespaces_paints_during_an_outage_and_widens_later() -> Outcome {
    let (api, disk) = (api_with(&["a/one", "b/two", "c/three"]), Disk::new());
    api.load(["a", "b", "c"].map(namespace))?;
    let narrow = api.inject(Fault::deny().kind("configmaps").except_namespaces(["a", "b"]));
    disk.save(builder(&api).scope(Scope::widest())).await;

    let outage = api.inject(Fault::refuse());
    let (_cache, store) = disk.start(builder(&api).scope(Scope::widest())).await;
    pass(120).await;
    assert_eq!(keys(&store), ["a/one", "b/two"]);
    assert!(store.get("c", "three").is_err());
    api.lift(outage);
    api.take_requests();
    seconds_until(120, || store.state() == State::Ready).await;
    assert!(api.requests().iter().all(|request| request.namespace.as_deref() != Some("a")
        || request.verb != Verb::List
        || request.parameter("limit").as_deref() == Some("1")));
    api.lift(narrow);
    seconds_until(300, || store.coverage().cluster_wide).await;
    assert_converged(&api, &store);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn namespaces_that_were_chosen_by_label_stay_stale_until_the_labels_are_known() -> Outcome {
    let (api, disk) = (api_with(&["a/one", "b/two"]), Disk::new());
    let label = |name: &str, team: &str| {
        api.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"team": team}}}))
    };
    label("a", "x")?;
    label("b", "x")?;
    let labelled = || builder(&api).scope(Scope::namespaces_labelled("team=x").unwrap());
    disk.save(labelled()).await;
    label("b", "y")?;
    let unknown = api.inject(Fault::status(500).kind("namespaces"));
    let (_cache, store) = disk.start(labelled()).await;
    pass(20).await;
    assert_eq!((keys(&store).len(), store.state()), (2, State::Stale));
    api.lift(unknown);
    seconds_until(120, || store.state() == State::Ready).await;
    assert_eq!(keys(&store), ["a/one"]);

    api.inject(Fault::deny().kind("namespaces"));
    let (_cache, store) = start(labelled().state_file(disk.file()));
    pass(1).await;
    assert_eq!(store.get("a", "one").unwrap_err().kind(), ReadErrorKind::Forbidden);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_kind_given_by_name_loads_without_discovery_and_a_waiting_tier_does_not_hold_it_back() -> Outcome {
    let (api, disk) = (api_with(THREE), Disk::new());
    api.serve(Resource::namespaced("example.com/v1", "Widget", "widgets"));
    api.apply(custom("example.com", "Widget", "a", "w", json!({})))?;
    let entries = || {
        Cache::builder(api.client())
            .entry(Entry::named("widget"))
            .entry(Entry::named("cm").tier(Tier::Deferred))
    };
    disk.save(entries()).await;
    let outage = api.inject(Fault::stall());
    let (cache, widgets) = start(entries().entry(Entry::named("pods")).state_file(disk.file()));
    pass(1).await;
    assert_eq!(keys(&widgets), ["a/w"]);
    assert_eq!(health(&cache.store_named("cm")?), (State::Stale, Some(CauseKind::FromStateFile)));
    api.lift(outage);
    seconds_until(200, || widgets.state() == State::Ready).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_save_keeps_what_has_not_been_confirmed_or_loaded_yet_with_its_age() -> Outcome {
    let (api, disk) = (api_with(THREE), Disk::new());
    api.serve(Resource::namespaced("example.com/v1", "Widget", "widgets"));
    api.apply(custom("example.com", "Widget", "a", "w", json!({})))?;
    disk.save(builder(&api).all_kinds()).await;
    let (bytes, first) = (std::fs::read(disk.path())?, SavedState::read(disk.path())?.saved_at());

    let outage = api.inject(Fault::refuse());
    let (cache, _) = start(builder(&api).all_kinds().state_file(disk.file()));
    pass(100).await;
    assert_eq!(cache.store_named("widgets.example.com")?.count()?, 1);
    assert_eq!(cache.save_state().await.unwrap_err().kind(), StateFileErrorKind::NothingToSave);
    cache.shutdown().await;
    assert_eq!(std::fs::read(disk.path())?, bytes);

    api.lift(outage);
    api.inject(Fault::status(500).verb(Verb::Discover));
    api.inject(Fault::status(503).kind("configmaps"));
    api.inject(Fault::status(503).kind("widgets"));
    let (_cache, _) = start(builder(&api).all_kinds().state_file(disk.file()));
    pass(70).await;
    let saved = SavedState::read(disk.path())?;
    assert!(saved.saved_at() > first);
    let offline = Cache::offline(saved).load().await?;
    for kind in ["configmaps", "widgets"] {
        assert_eq!(offline.store_named(kind)?.health().since(), first, "{kind}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_is_opened_shortly_before_shutdown_has_its_columns_offline() -> Outcome {
    let (api, disk) = (api_with(THREE), Disk::new());
    api.load([
        kubecache_tests::definition("example.com", "Widget"),
        custom("example.com", "Widget", "a", "w", json!({})),
    ])?;
    let (cache, _) = disk.start(builder(&api)).await;
    pass(10).await;
    let _opened = cache.open("widgets").await?;
    pass(5).await;
    cache.shutdown().await;
    let offline = Cache::offline(SavedState::read(disk.path())?).load().await?;
    assert_eq!(offline.store_named("widgets")?.table().await?.columns().unwrap().why_incomplete(), None);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_saved_kind_that_the_server_no_longer_has_leaves_all_kinds() -> Outcome {
    let (api, disk) = (api_with(THREE), Disk::new());
    api.serve(Resource::namespaced("example.com/v1", "Widget", "widgets"));
    api.apply(custom("example.com", "Widget", "a", "w", json!({})))?;
    disk.save(builder(&api).all_kinds()).await;
    let (cache, _) = start(builder(&api_with(THREE)).all_kinds().state_file(disk.file()));
    pass(100).await;
    assert_eq!(cache.store_named("widgets.example.com").unwrap_err().kind(), ReadErrorKind::KindNotWatched);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_consistent_read_and_a_barrier_wait_for_a_real_list() -> Outcome {
    for way in 0..3 {
        let (api, disk) = saved_three().await;
        let (_cache, store) = disk.start(builder(&api)).await;
        pass(5).await;
        assert_eq!((store.state(), full_lists(&api)), (State::Ready, 0));
        for lists in [1, 0] {
            match way {
                0 => drop(store.query().consistent().await?),
                1 => drop(store.get_consistent("a", "one").await?),
                _ => store.caught_up().await?,
            }
            assert_eq!(full_lists(&api), lists);
        }
    }
    let (api, disk) = saved_three().await;
    api.inject(Fault::refuse());
    let (_cache, store) = start(builder(&api).state_file(disk.file()));
    assert!(store.query().consistent().await.is_err());
    assert_eq!(keys(&store), THREE);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_controller_acts_on_nothing_from_the_file() -> Outcome {
    let (api, disk) = saved_three().await;
    api.delete("configmaps", "a", "two")?;
    let slow = api.inject(Fault::delay(Duration::from_secs(10)).verb(Verb::List));
    let (cache, _) = start(builder(&api).state_file(disk.file()));
    let (maps, deleted) = (cache.store::<ConfigMap>()?, crate::controller::Calls::default());
    let noted = deleted.clone();
    let (calls, _running) =
        run(Controller::of(&maps).on_delete(move |last: kubecache::Object<ConfigMap>| {
            noted.note(last.name());
            async { anyhow::Ok(()) }
        }));
    let mut events = Box::pin(kubecache::runtime::events(&maps));
    let adapter = tokio::spawn(async move {
        events.by_ref().take(4).map(|event| format!("{event:?}")).collect::<String>().await
    });
    assert_eq!(calls.within(9).await, [""; 0]);
    api.lift(slow);
    assert_eq!(calls.within(30).await, ["a/one", "a/three"]);
    let events = adapter.await?;
    assert!(events.ends_with("Ok(InitDone)") && !events.contains("two"), "{events}");
    api.delete("configmaps", "a", "one")?;
    assert_eq!((deleted.within(1).await, full_lists(&api)), (vec!["one".into()], 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_bad_file_means_a_cold_start_and_only_a_damaged_one_is_replaced() -> Outcome {
    let (api, disk) = saved_three().await;
    let good = std::fs::read(disk.path())?;
    let mut newer = good[..20].to_vec();
    newer[16] = 2;
    newer.extend(crc32fast::hash(&newer).to_le_bytes());
    let cases = [
        (Vec::new(), StateFileErrorKind::Missing, true),
        (good[..good.len() / 2].to_vec(), StateFileErrorKind::Damaged, true),
        (good[..7].to_vec(), StateFileErrorKind::Foreign, false),
        (newer, StateFileErrorKind::Newer, false),
        (b"my notes".to_vec(), StateFileErrorKind::Foreign, false),
    ];
    for (bytes, kind, is_replaced) in cases {
        std::fs::write(disk.path(), &bytes)?;
        assert_eq!(SavedState::read(disk.path()).unwrap_err().kind(), kind);
        assert_eq!(disk.file().check().is_ok(), is_replaced);
        let (cache, store) = disk.start(builder(&api)).await;
        assert_converged(&api, &store);
        pass(61).await;
        assert_eq!(SavedState::read(disk.path()).is_ok(), is_replaced, "{kind:?}");
        cache.shutdown().await;
        assert_eq!(std::fs::read(disk.path())? != bytes, is_replaced, "{kind:?}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_offline_cache_knows_only_what_the_file_covers() -> Outcome {
    let (api, disk) = (api_with(&["a/one", "b/two"]), Disk::new());
    api.inject(Fault::deny().namespace("b"));
    api.unserve("ingresses");
    disk.save(builder(&api).entry(Entry::named("ingresses").optional()).scope(Scope::namespaces(["a", "b"])))
        .await;
    let misspelt = Cache::offline(SavedState::read(disk.path())?).indexes_of(maps().index("app", ["data["]));
    assert_eq!(misspelt.load().await.unwrap_err().kind(), StateFileErrorKind::InvalidSettings);
    let cache = Cache::offline(SavedState::read(disk.path())?)
        .indexes_of(maps().index("app", ["data.app"]))
        .load()
        .await?;
    cache.all_synced().await?;
    let store = cache.store::<ConfigMap>()?;
    pass(600).await;
    assert_eq!((store.query().index("app", "web").count()?, store.state()), (1, State::Stale));
    assert_eq!(store.get("b", "two").unwrap_err().kind(), ReadErrorKind::NamespaceNotWatched);
    assert_eq!(cache.store_named("pods").unwrap_err().kind(), ReadErrorKind::KindNotWatched);
    assert_eq!(cache.open("cm").await?.count()?, 1);
    let refusals = [
        cache.open("pods").await.map(drop),
        cache.add(Entry::named("pods")).map(drop),
        cache.add_namespace("cm", "b"),
    ];
    assert_eq!(refusals.map(|refused| refused.unwrap_err().kind()), [SetupErrorKind::NotWatched; 3]);
    assert!(store.query().consistent().await.is_err() && store.caught_up().await.is_err());
    assert_eq!(run(Controller::of(&store)).1.await?.unwrap_err().kind(), ControllerErrorKind::Invalid);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_store_and_its_subscribers_converge_through_any_sequence_of_restarts() -> Outcome {
    for seed in 0..40 {
        let (mut random, api, disk) = (fastrand::Rng::with_seed(seed), api_with(THREE), Disk::new());
        let change = |random: &mut fastrand::Rng| {
            for _ in 0..random.usize(..4) {
                let (namespace, name) = (["a", "b"][random.usize(..2)], random.usize(..4).to_string());
                match random.u8(..8) {
                    0 => api.compact(),
                    1 | 2 => drop(api.delete("configmaps", namespace, &name)),
                    _ => put(&api, &format!("{namespace}/{name}"), ["web", "db"][random.usize(..2)]),
                }
            }
        };
        for round in 0..6 {
            let scope =
                [Scope::cluster(), Scope::namespaces(["a", "b"])][usize::from(random.u8(..4) == 0)].clone();
            let cache = builder(&api)
                .scope(scope)
                .state_file(disk.file().save_every(Duration::from_secs(2)))
                .build()?;
            let store = cache.store_named("configmaps")?;
            let mut mirror = Mirror::of(&store);
            cache.start();
            change(&mut random);
            tokio::time::sleep(Duration::from_millis(random.u64(..3000))).await;
            change(&mut random);
            if round == 5 || random.bool() {
                pass(30).await;
                assert_converged(&api, &store);
                assert_eq!(mirror.read(usize::MAX)?, &versions_held(&store)?, "seed {seed}");
            }
            if random.bool() {
                cache.shutdown().await;
            }
            drop(cache);
            change(&mut random);
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_consistent_read_does_not_trust_the_files_namespaces() -> Outcome {
    for scope in [Scope::widest(), Scope::namespaces_labelled("team=x")?] {
        let (api, disk) = (api_with(&["a/one", "c/new"]), Disk::new());
        let label = |name: &str| {
            api.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"team": "x"}}}))
        };
        label("a")?;
        api.inject(Fault::deny().kind("configmaps").except_namespaces(["a", "c"]));
        disk.save(builder(&api).scope(scope.clone())).await;
        label("c")?;
        api.inject(Fault::delay(Duration::from_secs(3)).namespace("c"));
        let (_cache, store) = disk.start(builder(&api).scope(scope)).await;
        assert_eq!(store.query().consistent().await?.count()?, 2);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_reconciler_finds_no_loaded_data_in_a_store_that_it_has_not_declared() -> Outcome {
    let (api, disk) = (api_with(&["a/one"]), Disk::new());
    api.apply(pod("a", "gone", "web"))?;
    let both = || builder(&api).entry(Entry::named("pods").tier(Tier::Background));
    disk.save(both()).await;
    api.delete("pods", "a", "gone")?;
    api.inject(Fault::delay(Duration::from_secs(5)).kind("pods"));
    let (cache, _) = disk.start(both()).await;
    let (pods, calls) = (cache.store_named("pods")?, crate::controller::Calls::default());
    let reconcile = async |_, context: std::sync::Arc<(Store, crate::controller::Calls)>| {
        context.1.note(format!("{:?}", context.0.count().ok()));
        anyhow::Ok(kubecache::controller::Requeue::await_change())
    };
    let _running = tokio::spawn(
        Controller::of(&cache.store::<ConfigMap>()?).run(reconcile, (pods, calls.clone()).into()),
    );
    assert_eq!(calls.within(20).await, ["Some(0)"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_entry_finds_its_objects_under_another_spelling_and_an_outage_saves_nothing() -> Outcome {
    let (api, disk) = (api_with(&[]), Disk::new());
    api.serve(Resource::namespaced("example.com/v1", "Widget", "widgets"));
    api.apply(custom("example.com", "Widget", "a", "w", json!({})))?;
    api.inject(Fault::deny().kind("widgets").except_namespaces(["a"]));
    let named =
        |name| Cache::builder(api.client()).entry(Entry::named(name)).scope(Scope::widest_allowed(["a"]));
    disk.save(named("widgets.example.com")).await;
    let bytes = std::fs::read(disk.path())?;
    assert!(disk.is_warm(&api, named("widget").state_file(disk.file())).await);
    api.inject(Fault::refuse());
    disk.save(named("widgets.example.com")).await;
    assert_eq!(std::fs::read(disk.path())?, bytes);
    Ok(())
}
