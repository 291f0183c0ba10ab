//! Views that are narrowed to a viewer's rights. `restricted_model.rs` looks for leaks.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::api::{authentication::v1::UserInfo, core::v1::ConfigMap};
use kubecache::{
    Cache, CauseKind, Entry, Index, Notice, ReadErrorKind, Resource, Rights, Scope, State, Store, Verb,
    WaitErrorKind,
    changes::BatchNotice,
    controller::{Controller, Requeue},
};
use kubecache_testkit::{FakeApi, Fault};
use kubecache_tests::{custom, definition, namespace, reviewing};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

const NO_GROUPS: [&str; 0] = [];

/// The namespaces that are allowed now, where `""` is all.
#[derive(Clone, Default)]
struct Allowed(Arc<Mutex<BTreeSet<String>>>);

impl Allowed {
    fn set(&self, namespaces: &[&str]) -> &Self {
        *self.0.lock() = namespaces.iter().map(|&name| name.into()).collect();
        self
    }

    fn by_closure(&self) -> Rights {
        let allowed = self.0.clone();
        Rights::from_fn(move |_, _, namespace| allowed.lock().contains(namespace.unwrap_or_default()))
    }

    fn by_reviews(&self) -> (Rights, Arc<Mutex<Vec<Value>>>) {
        let allowed = self.0.clone();
        let (client, asked) = reviewing(move |spec| {
            let namespace = spec["resourceAttributes"]["namespace"].as_str().unwrap();
            Ok([namespace, ""].iter().any(|&place| allowed.lock().contains(place)))
        });
        (Rights::of_user(client, "dev", NO_GROUPS), asked)
    }
}

fn questions(asked: &Mutex<Vec<Value>>) -> Vec<String> {
    let question = |spec: Value| {
        ["verb", "namespace"].map(|it| spec["resourceAttributes"][it].as_str().unwrap().to_owned()).join(" ")
    };
    std::mem::take(&mut *asked.lock()).into_iter().map(question).collect()
}

fn problem(store: &Store, namespace: &str) -> Option<ReadErrorKind> {
    store.query().namespace(namespace).count().err().map(|error| error.kind())
}

/// Reads the subscription for this many seconds, and returns what it delivered.
async fn heard_for(seconds: u64, subscription: &mut kubecache::changes::Subscription) -> Vec<String> {
    let mut all = Vec::new();
    for _ in 0..10 * seconds {
        tokio::time::sleep(Duration::from_millis(100)).await;
        all.extend(heard(subscription));
    }
    all
}

#[tokio::test(start_paused = true)]
async fn reviews_ask_cluster_wide_first_then_on_demand_and_are_remembered_briefly() -> Outcome {
    let ((cache, _), allowed) = (synced(builder(&api_with(&["a/one", "b/two"]))).await, Allowed::default());
    let (rights, asked) = allowed.set(&["a"]).by_reviews();
    let view = cache.restricted(rights);
    let store = view.store_named("cm")?;
    assert_eq!(
        (problem(&store, "a"), store.count().unwrap_err().kind()),
        (Some(ReadErrorKind::Loading), ReadErrorKind::Loading)
    );
    store.synced_in("a").await?;
    assert_eq!(questions(&asked), ["list ", "list a"]);
    assert_eq!((problem(&store, "a"), store.state()), (None, State::Loading));
    store.synced().await?;
    assert_eq!((keys(&store), questions(&asked)), (vec!["a/one".into()], vec!["list b".into()]));
    assert_eq!(
        problem(&store, "b"),
        Some(ReadErrorKind::Loading),
        "an answer at once would tell that `b` holds something"
    );
    assert_eq!(
        view.once_reviewed(|| store.get("b", "two")).await.unwrap_err().to_string(),
        "cannot read configmaps in namespace `b`: the viewer may not list configmaps; grant them `list` on it"
    );
    assert_eq!(
        (problem(&store, "Not a namespace"), questions(&asked).len()),
        (Some(ReadErrorKind::Forbidden), 1)
    );

    allowed.set(&[]);
    pass(29).await;
    assert_eq!((problem(&store, "a"), questions(&asked).len()), (None, 0));
    pass(2).await;
    assert_eq!(problem(&store, "a"), None, "a decision holds while it is renewed");
    pass(1).await;
    assert_eq!(problem(&store, "a"), Some(ReadErrorKind::Forbidden));
    allowed.set(&["a"]);
    pass(60).await;
    assert_eq!(problem(&store, "a"), Some(ReadErrorKind::Loading), "an old decision is forgotten");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_review_carries_the_whole_user_with_the_groups_of_impersonation() -> Outcome {
    let ((cache, _), (client, asked)) = (synced(builder(&api_with(THREE))).await, reviewing(|_| Ok(true)));
    let user = json!({"username": "dev", "uid": "7", "groups": ["devs"], "extra": {"scopes": ["a", "b"]}});
    let account = "system:serviceaccount:shop:web";
    for (rights, groups) in [
        (
            Rights::of_user(client.clone(), account, NO_GROUPS),
            json!(["system:serviceaccounts", "system:serviceaccounts:shop", "system:authenticated"]),
        ),
        (Rights::of_user(client.clone(), account, ["x"]), json!(["x", "system:authenticated"])),
        (Rights::of_user(client.clone(), "system:anonymous", NO_GROUPS), json!(["system:unauthenticated"])),
        (
            Rights::of_user(client.clone(), "dev", ["system:unauthenticated"]),
            json!(["system:unauthenticated"]),
        ),
        (
            Rights::of_user_info(client.clone(), serde_json::from_value(user)?),
            json!(["devs", "system:authenticated"]),
        ),
    ] {
        cache.restricted(rights).store_named("cm")?.synced().await?;
        assert_eq!(asked.lock().last().unwrap()["groups"], groups);
    }
    let last = asked.lock().pop().unwrap();
    assert_eq!(
        [&last["user"], &last["uid"], &last["extra"]],
        [&json!("dev"), &json!("7"), &json!({"scopes": ["a", "b"]})]
    );
    let nameless = cache.restricted(Rights::of_user_info(client, UserInfo::default())).store_named("cm")?;
    assert!(nameless.synced().await.unwrap_err().to_string().contains("no user name"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_review_that_fails_denies_and_is_soon_tried_again() -> Outcome {
    let ((cache, _), code) = (synced(builder(&api_with(THREE))).await, Arc::new(AtomicU16::new(403)));
    let failure = code.clone();
    let (client, asked) = reviewing(move |_| {
        Some(failure.load(Ordering::SeqCst)).filter(|&code| code > 0).map_or(Ok(true), Err)
    });
    let store = cache.restricted(Rights::of_user(client, "dev", NO_GROUPS)).store_named("cm")?;
    let error = store.synced_in("a").await.unwrap_err();
    assert_eq!((error.kind(), questions(&asked)), (WaitErrorKind::Forbidden, vec!["list ".into()]));
    assert!(
        error.to_string().contains("`create` on subjectaccessreviews")
            && !error.to_string().contains("hidden"),
        "{error}"
    );
    assert_eq!(error.cause().unwrap().kind(), CauseKind::ReviewFailed);
    code.store(0, Ordering::SeqCst);
    assert_eq!(seconds_until(5, || store.count() == Ok(3)).await, 3);

    let panicking = cache.restricted(Rights::from_fn(|_, _, _| panic!("on purpose"))).store_named("cm")?;
    assert_eq!(panicking.state(), State::Forbidden);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_list_of_rights_never_means_a_namesake_and_only_a_cluster_wide_right_allows_nodes() -> Outcome {
    let api = FakeApi::new();
    api.serve(Resource::namespaced("example.com/v1", "Service", "services"));
    api.apply(custom("example.com", "Service", "a", "theirs", json!({})))?;
    let (cache, _) =
        synced(builder(&api).entries(["svc", "nodes", "services.example.com"].map(Entry::named))).await;
    let readable = |rights| {
        let stores = cache.restricted(rights).stores();
        stores
            .iter()
            .filter(|store| store.count().is_ok())
            .map(|store| store.key().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(readable(Rights::none().allow(["services", "nodes"], ["a"])), ["services"]);
    assert_eq!(
        readable(Rights::none().allow(["Service.example.com"], ["a"]).allow_cluster_wide(["no"])),
        ["nodes", "services.example.com"]
    );
    assert_eq!(
        readable(Rights::none().allow(["*"], ["a"])),
        ["configmaps", "services", "services.example.com"]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn fetch_needs_get_and_a_subscription_needs_watch() -> Outcome {
    let api = api_with(THREE);
    let (cache, _) = synced(builder(&api).entry(maps().metadata_only())).await;
    for (verb, may_fetch, may_watch) in
        [(Verb::List, false, false), (Verb::Get, true, false), (Verb::Watch, false, true)]
    {
        let store = cache
            .restricted(Rights::from_fn(move |asked, _, _| [Verb::List, verb].contains(&asked)))
            .store_named("cm")?;
        let fetched = store
            .fetch("a", "one")
            .await
            .map(|body| body.unwrap().decode().is_ok())
            .map_err(|error| error.http_hint());
        assert_eq!((store.count(), fetched), (Ok(3), if may_fetch { Ok(true) } else { Err(403) }));
        let notices: Vec<_> = store.subscribe().replay().start().drain().collect();
        let Some(Notice::Synced(synced)) = notices.last() else { panic!("{notices:?}") };
        assert_eq!((synced.count, synced.gaps.len()), if may_watch { (3, 0) } else { (0, 1) });
    }
    let without_list =
        cache.restricted(Rights::from_fn(|verb, _, _| verb != Verb::List)).store_named("cm")?;
    assert!(without_list.fetch("a", "one").await.is_err());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_subscription_follows_the_rights_between_namespaces_and_the_whole_cluster() -> Outcome {
    let (api, allowed) = (api_with(&["a/one", "b/two", "c/three"]), Allowed::default());
    let (cache, _) = synced(builder(&api)).await;
    let (rights, _) = allowed.set(&["a"]).by_reviews();
    let mut subscription = cache.restricted(rights).store_named("cm")?.subscribe().start();
    put(&api, "a/early", "web");
    assert_eq!(
        heard_for(1, &mut subscription).await,
        ["add a/early"],
        "nothing is missed during the first review"
    );

    allowed.set(&[""]);
    assert_eq!(heard_for(35, &mut subscription).await, ["add b/two", "add c/three"]);
    put(&api, "a/one", "db");
    assert_eq!(heard_for(1, &mut subscription).await, ["update a/one"]);
    allowed.set(&["b"]);
    let mut lost = heard_for(65, &mut subscription).await;
    lost.sort();
    assert_eq!(lost, ["unwatched a/early", "unwatched a/one", "unwatched c/three"]);
    for key in ["a/four", "b/five", "c/six"] {
        put(&api, key, "web");
    }
    assert_eq!(heard_for(1, &mut subscription).await, ["add b/five"]);

    // The reviews of a subscriber that does not read are forgotten, and it must wait for new ones.
    pass(100).await;
    allowed.set(&[]);
    put(&api, "b/unseen", "web");
    assert_eq!(heard_for(1, &mut subscription).await, ["unwatched b/five", "unwatched b/two"]);
    cache.shutdown().await;
    assert!(subscription.next().await.is_none());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn states_batches_observers_and_tables_follow_the_rights_too() -> Outcome {
    let (api, allowed) = (api_with(&["a/one", "b/two"]), Allowed::default());
    let (cache, _) = start(builder(&api));
    let store = cache.restricted(allowed.set(&["a"]).by_closure()).store_named("cm")?;
    assert_eq!(store.state(), State::Loading);
    let (mut states, mut batches) =
        (store.subscribe().namespaces(["a"]).states().skip_initial().start(), store.subscribe().batches());
    let observed = Arc::<Mutex<Vec<String>>>::default();
    let seen = observed.clone();
    let _observer = store
        .subscribe()
        .observe(move |change| seen.lock().push(format!("{} {}", change.operation(), change.object().key())));
    let mut pages = store
        .table()
        .await?
        .rows()
        .follow()
        .map(|page| page.map(|page| page.total()).map_err(|error| error.kind()));
    assert_eq!(pages.next().await, Some(Ok(1)));
    assert!(matches!(batches.next().await, Some(BatchNotice::Changed(batch)) if batch.created == 1));
    assert!(matches!(batches.next().await, Some(BatchNotice::Synced { count: 1, .. })));
    assert_eq!(heard_for(1, &mut states).await.last().unwrap(), "ready");

    allowed.set(&[]);
    assert_eq!(pages.next().await, Some(Err(ReadErrorKind::Forbidden)));
    assert_eq!(heard_for(2, &mut states).await, ["forbidden", "unwatched a/one"]);
    allowed.set(&["a"]);
    assert_eq!(heard_for(2, &mut states).await, ["add a/one", "ready"]);
    assert_eq!(*observed.lock(), ["add a/one", "delete a/one", "add a/one"]);
    cache.remove("cm")?;
    assert_eq!(heard_for(1, &mut states).await, ["unwatched a/one", "stopped"]);
    assert!(states.next().await.is_none());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_subscription_goes_on_from_a_frozen_view_and_hears_of_later_entries() -> Outcome {
    let (api, allowed) = (api_with(&["a/one", "a/two", "b/three"]), Allowed::default());
    let (cache, _) = synced(builder(&api)).await;
    let view = cache.restricted(allowed.set(&["a"]).by_closure());
    let frozen = view.store_named("cm")?.freeze();
    api.delete("configmaps", "a", "one")?;
    api.load([pod("a", "web", "web"), pod("b", "db", "db")])?;
    pass(1).await;
    let mut subscription = view.subscribe().since(frozen.reader()).start();
    cache.add(Entry::named("pods"))?;
    assert_eq!(heard_for(2, &mut subscription).await, ["vanished a/one", "add a/web"]);
    allowed.set(&[]);
    let mut lost = heard_for(2, &mut subscription).await;
    lost.sort();
    assert_eq!(lost, ["unwatched a/two", "unwatched a/web"]);
    assert_eq!(frozen.count().unwrap_err().kind(), ReadErrorKind::Forbidden);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_allowed_namespace_with_no_objects_is_empty_and_a_new_one_takes_nobody_back_to_loading() -> Outcome
{
    let (api, allowed) = (api_with(&["b/two"]), Allowed::default());
    api.apply(namespace("a"))?;
    let (cache, _) = synced(builder(&api).entry(Entry::named("namespaces"))).await;
    let store = cache.restricted(allowed.set(&["a", "new"]).by_reviews().0).store_named("cm")?;
    store.synced().await?;
    assert_eq!((store.count(), store.coverage().namespaces), (Ok(0), ["a".into()].into()));
    put(&api, "new/one", "web");
    pass(1).await;
    assert_eq!((store.count(), store.coverage().covers("new")), (Ok(0), false));
    store.synced().await?;
    assert_eq!(keys(&store), ["new/one"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_viewer_hears_what_state_the_cache_is_in_but_no_count_and_no_word_of_the_server() -> Outcome {
    let api = api_with(&["a/one", "b/two", "b/three"]);
    let stall = api.inject(Fault::stall().later_pages());
    let (cache, full) = start(paged_by_one(&api));
    let view = cache.restricted(Rights::none().allow(["cm"], ["a"]));
    let store = view.store_named("cm")?;
    pass(1).await;
    let progress = |store: &Store| store.count().unwrap_err().progress().unwrap().objects;
    assert_eq!((progress(&full), progress(&store), view.status().entries[0].progress().objects), (1, 0, 0));
    api.lift(stall);
    store.synced().await?;

    api.inject(Fault::status(500));
    api.break_watches();
    seconds_until(60, || full.state() == State::Stale).await;
    let (said, cause) = (
        full.health().cause().unwrap().message().to_owned(),
        store.list()?.stale().unwrap().cause().cloned().unwrap(),
    );
    assert_eq!((store.state(), cause.kind()), (State::Stale, full.health().cause().unwrap().kind()));
    assert!(!format!("{cause} {:?}", view.status()).contains(&said), "{said}");
    cache.shutdown().await;
    assert_eq!(problem(&store, "a"), Some(ReadErrorKind::Stopped));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn nothing_on_a_restricted_store_changes_the_cache() -> Outcome {
    let api = api_with(THREE);
    let (cache, full): (Cache, _) = synced(builder(&api)).await;
    let store = cache.restricted(Rights::none().allow_cluster_wide(["*"])).store::<ConfigMap>()?;
    pass(1).await;
    api.take_requests();
    store.relist();
    assert!(store.add_index(Index::from_paths("app", ["data.app"])?).is_err());
    assert!(
        store.caught_up().await.is_err()
            && store.query().consistent().await.is_err()
            && store.get_consistent("a", "one").await.is_err()
    );
    assert!(store.subscribe().start_after(full.revision().unwrap()).is_err());
    let reconcile = async |_, _: Arc<()>| anyhow::Ok(Requeue::await_change());
    let refusal = Controller::of(&store).run(reconcile, Default::default()).await.unwrap_err();
    assert!(refusal.to_string().contains("restricted view"), "{refusal}");
    pass(5).await;
    assert_eq!((api.take_requests().len(), store.list()?.revision()), (0, None));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn since_goes_on_from_what_the_view_has_shown_whatever_the_rights_are_now() -> Outcome {
    let (api, allowed) = (api_with(&["a/one", "b/two", "c/three"]), Allowed::default());
    let (cache, _) = synced(builder(&api)).await;
    let store = cache.restricted(allowed.set(&["a", "c"]).by_closure()).store_named("cm")?;
    let frozen = store.freeze();
    assert_eq!(keys(&frozen), ["a/one", "c/three"]);
    allowed.set(&["b", "c"]);
    let mut subscription = store.subscribe().since(frozen.reader()).start();
    assert_eq!(heard_for(2, &mut subscription).await, ["unwatched a/one", "add b/two"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_lives_only_during_the_first_review_is_heard_and_denied_changes_take_no_room_afterwards()
-> Outcome {
    let (api, allowed) = (api_with(&["a/one", "b/two"]), Allowed::default());
    let (cache, _) = synced(builder(&api)).await;
    let store = cache.restricted(allowed.set(&["a"]).by_reviews().0).store_named("cm")?;
    let (mut every, mut unique) =
        (store.subscribe().every_change(4).start(), store.subscribe().unique().start());
    put(&api, "a/brief", "web");
    api.delete("configmaps", "a", "brief")?;
    assert_eq!(heard_for(3, &mut every).await, ["add a/brief", "deleted a/brief"]);
    assert!(heard_for(1, &mut unique).await.contains(&"add a/brief".into()));

    (0..2000).for_each(|number| put(&api, "b/two", &format!("v{number}")));
    put(&api, "a/one", "db");
    pass(1).await;
    assert_eq!(heard(&mut every), ["update a/one"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_is_watched_anew_ends_in_what_it_holds() -> Outcome {
    let (cache, _) = synced(builder(&api_with(THREE))).await;
    let view = cache.restricted(Rights::none().allow(["cm"], ["a"]));
    let mut subscription = view.subscribe().start();
    cache.remove("cm")?;
    cache.add(maps())?.synced().await?;
    let verbs: Vec<_> =
        heard_for(3, &mut subscription).await.iter().map(|line| line[..3].to_owned()).collect();
    assert_eq!(verbs, ["unw", "unw", "unw", "add", "add", "add"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn trouble_with_other_reviews_takes_no_right_away_and_keeps_none_alive() -> Outcome {
    let ((cache, _), code) = (synced(builder(&api_with(THREE))).await, Arc::new(AtomicU16::new(0)));
    let failure = code.clone();
    let (client, _) = reviewing(move |spec| {
        match (spec["resourceAttributes"]["namespace"].as_str(), failure.load(Ordering::SeqCst)) {
            (Some(""), code @ 1..) => Err(code),
            (namespace, _) => Ok(namespace == Some("a")),
        }
    });
    let store = cache
        .restricted(Rights::of_user(client, "dev", NO_GROUPS).allow(["cm"], ["listed"]))
        .store_named("cm")?;
    assert_eq!(problem(&store, "listed"), None, "a listed right waits for no review");
    store.synced_in("a").await?;
    code.store(500, Ordering::SeqCst);
    for second in 0..70 {
        (0..900).for_each(|number| _ = problem(&store, &format!("n{second}-{number}")));
        pass(1).await;
        assert_eq!(problem(&store, "a"), None, "after {second} s");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn no_allowed_namespace_reads_as_loading_while_the_namespaces_are() -> Outcome {
    let (api, allowed) = (api_with(&["b/two"]), Allowed::default());
    api.apply(namespace("a"))?;
    api.inject(Fault::delay(Duration::from_secs(5)).kind("namespaces"));
    let (cache, _) = start(builder(&api).entry(Entry::named("namespaces")));
    let store = cache.restricted(allowed.set(&["a"]).by_closure()).store_named("cm")?;
    pass(1).await;
    assert_eq!(store.state(), State::Loading);
    store.synced().await?;
    assert_eq!(store.count(), Ok(0));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_page_of_one_namespace_and_a_tenant_with_candidates_cost_few_reviews_which_can_be_forgotten()
-> Outcome {
    let (api, allowed) = (api_with(&["a/one", "b/two", "c/three"]), Allowed::default());
    let (cache, _) = synced(builder(&api)).await;
    let (rights, asked) = allowed.set(&["a", "empty"]).by_reviews();
    let view = cache.restricted(rights.candidate_namespaces(["empty", "*"]));
    let (store, table) = (view.store_named("cm")?, view.store_named("cm")?.table());
    table.synced_in("a").await?;
    assert_eq!(
        (table.rows().namespace("a").count(), questions(&asked)),
        (Ok(1), vec!["list ".into(), "list a".into()])
    );
    store.synced().await?;
    assert_eq!((store.coverage().namespaces.len(), questions(&asked)), (2, vec!["list empty".into()]));
    allowed.set(&[]);
    view.forget_reviews();
    assert_eq!(view.once_reviewed(|| problem(&store, "a")).await, Some(ReadErrorKind::Forbidden));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_error_blames_the_right_party_and_quotes_no_server() -> Outcome {
    let api = api_with(&["a/one", "vault/two"]);
    api.load([definition("example.com", "Widget"), custom("example.com", "Widget", "a", "w", json!({}))])?;
    api.inject(Fault::deny().except_namespaces(["a"]));
    let builder = builder(&api).entry(maps().metadata_only()).entry(Entry::resource(Resource::namespaced(
        "example.com/v1",
        "Widget",
        "widgets",
    )));
    let (cache, _) = synced(builder.scope(Scope::widest_allowed(["a", "vault"]))).await;
    let maps_with = |rights| cache.restricted(rights).store_named("cm");

    let listing = maps_with(Rights::none().allow(["cm"], ["a", "vault"]))?.list()?;
    assert_eq!((listing.len(), &listing.coverage().denied), (1, &["vault".into()].into()));
    let refusal = maps_with(Rights::none().allow(["cm"], ["vault"]))?.count().unwrap_err();
    assert_eq!((refusal.namespace(), refusal.cause().unwrap().kind()), (Some("vault"), CauseKind::Forbidden));
    let only_list =
        maps_with(Rights::from_fn(|verb, _, namespace| verb == Verb::List && namespace == Some("a")))?;
    let Some(Notice::Synced(synced)) = only_list.subscribe().replay().start().next().await else { panic!() };
    assert!(synced.gaps[0].to_string().contains("may not watch configmaps"), "{synced:?}");

    let view = cache.restricted(Rights::none().allow(["*"], ["a"]));
    let said = cache
        .store_named("widgets")?
        .table()
        .await?
        .rows()
        .list()?
        .why_columns_are_incomplete()
        .unwrap()
        .to_owned();
    let page = view.store_named("widgets")?.table().await?.rows().list()?;
    assert!(
        said.contains("forbidden") && !page.why_columns_are_incomplete().unwrap().contains("forbidden"),
        "{said}"
    );
    api.inject(Fault::status(500).verb(Verb::Get));
    assert!(!view.store_named("cm")?.fetch("a", "one").await.unwrap_err().to_string().contains("500"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_search_for_missed_objects_ends_with_the_right() -> Outcome {
    let (api, allowed) = (api_with(&["a/one"]), Allowed::default());
    let (cache, _) = synced(builder(&api)).await;
    let store = cache.restricted(allowed.set(&["a"]).by_closure()).store_named("cm")?;
    let mut unique = store.subscribe().unique().every_change(1).start();
    heard_for(1, &mut unique).await;
    (0..20).for_each(|number| put(&api, &format!("a/m{number}"), "web"));
    pass(1).await;
    while !matches!(unique.next().await, Some(Notice::Missed(_))) {}
    assert!(matches!(unique.next().await, Some(Notice::Change(_))));
    allowed.set(&[]);
    assert_eq!(heard_for(2, &mut unique).await, [""; 0]);
    Ok(())
}
