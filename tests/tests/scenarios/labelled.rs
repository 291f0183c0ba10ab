//! Scopes that choose namespaces by their labels.

use kubecache::{Cache, Config, Entry, ReadErrorKind, Scope, SetupErrorKind, State};
use kubecache_testkit::{FakeApi, Fault};
use kubecache_tests::namespace;
use serde_json::json;

use crate::support::*;

fn label(api: &FakeApi, name: &str, env: &str) {
    let mut object = namespace(name);
    object["metadata"]["labels"] = json!({"env": env});
    api.apply(object).unwrap();
}

fn production() -> Scope {
    Scope::namespaces_labelled("env=prod").unwrap()
}

#[tokio::test(start_paused = true)]
async fn namespaces_come_and_go_with_their_labels_and_none_is_an_empty_answer() -> Outcome {
    let api = api_with(&["a/one", "b/one", "c/one"]);
    [("a", "prod"), ("b", "test"), ("c", "test")].iter().for_each(|(name, env)| label(&api, name, env));
    let (cache, store) =
        synced(builder(&api).entries(["pods", "nodes"].map(Entry::named)).scope(production())).await;
    assert_eq!(
        (keys(&store), api.open_watches()),
        (vec!["a/one".into()], 4),
        "one watch of namespaces for all"
    );
    assert_eq!(store.get("b", "one").unwrap_err().kind(), ReadErrorKind::NamespaceNotWatched);
    let mut changes = store.subscribe().start();

    api.inject(Fault::deny().kind("configmaps").namespace("c"));
    ["b", "c"].iter().for_each(|name| label(&api, name, "prod"));
    pass(1).await;
    assert_eq!(heard(&mut changes), ["add b/one"]);
    assert_eq!(
        (store.state(), Vec::from_iter(store.list()?.coverage().denied.clone())),
        (State::Ready, vec!["c".into()])
    );
    assert_eq!(keys(&cache.fresh().await.store_named("cm")?), ["a/one", "b/one"]);

    ["a", "b", "c"].iter().for_each(|name| label(&api, name, "test"));
    pass(1).await;
    assert_eq!(heard(&mut changes), ["unwatched a/one", "unwatched b/one"]);
    for store in [store.clone(), cache.fresh().await.store_named("cm")?] {
        let listing = store.list()?;
        assert!(
            listing.is_empty()
                && listing.coverage().namespaces.is_empty()
                && !listing.coverage().cluster_wide
        );
        assert_eq!(store.get("a", "one").unwrap_err().kind(), ReadErrorKind::NamespaceNotWatched);
    }
    cache.all_synced().await?;
    store.caught_up().await?;
    api.inject(Fault::refuse().kind("namespaces"));
    api.break_watches();
    seconds_until(10, || store.state() == State::Stale).await;
    api.heal();
    api.inject(Fault::deny().kind("configmaps").namespace("c"));
    seconds_until(60, || store.state() == State::Ready).await;

    let elsewhere = cache.add(maps().scope(Scope::namespaces(["a"])));
    assert_eq!(elsewhere.unwrap_err().kind(), SetupErrorKind::KeyTaken, "neither has asked for the cluster");

    assert_eq!(cache.add_namespace("cm", "a").unwrap_err().kind(), SetupErrorKind::InvalidScope);
    cache.set_scope("cm", Scope::namespaces_labelled("env=test")?)?;
    assert_eq!(store.list().unwrap_err().kind(), ReadErrorKind::Loading);
    store.synced().await?;
    assert_eq!(keys(&store), ["a/one", "b/one"]);
    assert_eq!(
        cache.set_scope("cm", Scope::namespaces_labelled("")?).unwrap_err().kind(),
        SetupErrorKind::InvalidScope
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn without_the_right_to_list_namespaces_nothing_passes_for_empty() -> Outcome {
    let api = api_with(THREE);
    label(&api, "a", "prod");
    let denial = api.inject(Fault::deny().kind("namespaces"));
    let (cache, store) = start(builder(&api).scope(production()));
    cache.settled().await?;
    for store in [store.clone(), cache.fresh().await.store_named("cm")?] {
        let error = store.get("a", "one").unwrap_err();
        assert_eq!(error.kind(), ReadErrorKind::Forbidden);
        assert!(error.to_string().contains("grant `list` and `watch` on namespaces"), "{error}");
    }
    api.lift(denial);
    seconds_until(60, || store.count() == Ok(3)).await;

    api.inject(Fault::deny().kind("namespaces"));
    pass(400).await;
    assert_eq!(store.count(), Ok(3));
    assert!(cache.status().entries[0].warnings[0].contains("last matched `env=prod`"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_configuration_takes_a_namespace_selector_in_every_form() -> Outcome {
    let api = api_with(&["a/one", "b/one"]);
    [("a", "prod"), ("b", "test")].iter().for_each(|(name, env)| label(&api, name, env));
    let file = tempfile::NamedTempFile::new()?;
    for selector in [
        "env=prod",
        "{env: prod}",
        "{matchLabels: {env: prod}}",
        "{matchExpressions: [{key: env, operator: NotIn, values: [test]}]}",
        "{matchNames: [a]}",
    ] {
        let text = format!(
            "watchedResources:\n  maps: {{apiVersion: v1, resources: configmaps, namespaceSelector: {selector}}}"
        );
        std::fs::write(&file, text)?;
        let (_cache, store) =
            synced(Cache::from_source(api.clone()).entries(Config::from_file(&file)?.entries())).await;
        assert_eq!(keys(&store), ["a/one"], "{selector}");
    }
    Ok(())
}
