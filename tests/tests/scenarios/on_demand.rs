//! Metadata-only entries, and their bodies.

use std::time::Duration;

use futures::future::join_all;
use kubecache::{DecodeErrorKind, Store, Verb};
use kubecache_testkit::{FakeApi, Fault};

use crate::support::*;

fn gets(api: &FakeApi) -> usize {
    api.take_requests().iter().filter(|request| request.verb == Verb::Get).count()
}

async fn value(store: &Store, name: &str) -> String {
    store
        .fetch("a", name)
        .await
        .unwrap()
        .unwrap()
        .field("data.app")
        .unwrap()
        .unwrap()
        .as_str()
        .unwrap()
        .into()
}

#[tokio::test(start_paused = true)]
async fn decoding_without_the_body_is_an_error_and_concurrent_fetches_share_one_request() -> Outcome {
    let api = api_with(&["a/one"]);
    api.inject(Fault::delay(Duration::from_secs(1)).verb(Verb::Get));
    let (_cache, store) = synced(builder(&api).entry(maps().metadata_only())).await;
    assert_eq!(store.list()?[0].decode().unwrap_err().kind(), DecodeErrorKind::MetadataOnly);
    assert_eq!(join_all((0..10).map(|_| value(&store, "one"))).await, ["web"; 10]);
    assert!(store.fetch("a", "none").await?.is_none());
    assert_eq!((value(&store, "one").await, gets(&api)), ("web".into(), 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_body_is_never_older_than_the_watched_version() {
    let api = api_with(&["a/one"]);
    let (_cache, store) = synced(builder(&api).entry(maps().metadata_only())).await;
    api.inject(Fault::trickle(1 << 20, Duration::from_secs(5)).verb(Verb::Get).times(1));
    let later = async {
        pass(1).await;
        put(&api, "a/one", "new");
        pass(1).await;
        value(&store, "one").await
    };
    assert_eq!(tokio::join!(value(&store, "one"), later), ("web".into(), "new".into()));
}

#[tokio::test(start_paused = true)]
async fn bodies_past_the_budget_are_served_but_not_remembered_and_a_refusal_names_the_remedy() {
    let api = api_with(&["a/one", "a/two"]);
    let (_cache, store) = synced(builder(&api).entry(maps().metadata_only().body_budget(10))).await;
    for _ in 0..2 {
        let bodies = store.fetch_all(store.query().keys().unwrap()).await;
        assert!(bodies.into_iter().all(|body| body.unwrap().unwrap().decode().is_ok()));
        assert_eq!(gets(&api), 2);
    }
    api.inject(Fault::deny().verb(Verb::Get));
    let error = store.fetch("a", "one").await.unwrap_err();
    assert!(error.http_hint() == 403 && error.to_string().ends_with("grant `get` on it"), "{error}");
}
