use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt};
use kubecache::{
    Cache, CacheBuilder, Cause, CauseKind, Entry, ListOptions, ListStrategy, Notice, State, Store, Tier,
    changes::Subscription,
};
use kubecache_testkit::FakeApi;
use kubecache_tests::{Admin, config_map, namespace, versions_held, versions_served};
use xtask::cluster::Access;

pub(crate) type Outcome = anyhow::Result<()>;

pub(crate) const THREE: &[&str] = &["a/one", "a/three", "a/two"];

pub(crate) const READ: &[&str] = &["list", "watch"];

/// A server with these ConfigMaps, given as `namespace/name` and labelled `app=web`.
pub(crate) fn api_with(keys: &[&str]) -> FakeApi {
    let api = FakeApi::new();
    keys.iter().for_each(|key| put(&api, key, "web"));
    api
}

pub(crate) fn put(api: &FakeApi, key: &str, app: &str) {
    let (namespace, name) = key.split_once('/').unwrap();
    api.apply(config_map(namespace, name, app)).unwrap();
}

pub(crate) fn maps() -> Entry {
    Entry::named("configmaps").tier(Tier::Critical)
}

pub(crate) fn options(adjust: impl FnOnce(&mut ListOptions)) -> ListOptions {
    let mut options = ListOptions::default();
    options.seed = 1;
    adjust(&mut options);
    options
}

/// ConfigMaps, through kube's client, with fixed jitter.
pub(crate) fn builder(api: &FakeApi) -> CacheBuilder {
    Cache::builder(api.client()).entry(maps()).list_options(options(|_| {}))
}

/// The started cache, and its first store.
pub(crate) fn start(builder: CacheBuilder) -> (Cache, Store) {
    let cache = builder.build().unwrap();
    cache.start();
    let store = cache.stores().iter().next().unwrap().clone();
    (cache, store)
}

pub(crate) async fn synced(builder: CacheBuilder) -> (Cache, Store) {
    let (cache, store) = start(builder);
    cache.all_synced().timeout(Duration::from_secs(120)).await.unwrap();
    (cache, store)
}

pub(crate) fn keys<K>(store: &Store<K>) -> Vec<String> {
    store.query().keys().unwrap().iter().map(ToString::to_string).collect()
}

pub(crate) fn health(store: &Store) -> (State, Option<CauseKind>) {
    (store.state(), store.health().cause().map(Cause::kind))
}

pub(crate) fn assert_converged(api: &FakeApi, store: &Store) {
    assert_eq!(health(store), (State::Ready, None));
    assert_eq!(versions_held(store).unwrap(), versions_served(api.objects("configmaps")));
}

pub(crate) fn paged_by_one(api: &FakeApi) -> CacheBuilder {
    builder(api).list_options(options(|options| {
        (options.strategy, options.page_size) = (ListStrategy::Paged, 1.try_into().unwrap())
    }))
}

/// Returns how many seconds of paused time pass until `holds` is true. Panics if that takes longer than
/// `limit`.
pub(crate) async fn seconds_until(limit: u64, mut holds: impl FnMut() -> bool) -> u64 {
    for seconds in 0..=limit {
        if holds() {
            return seconds;
        }
        pass(1).await;
    }
    panic!("it has not happened within {limit} s");
}

pub(crate) async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

pub(crate) fn waiting<S: Stream + Unpin>(stream: &mut S) -> Vec<S::Item> {
    std::iter::from_fn(|| tokio::task::unconstrained(stream.next()).now_or_never().flatten()).collect()
}

/// Takes the notices that are waiting, as text such as `add a/web`, `vanished a/web` or `ready`.
pub(crate) fn heard<K: 'static>(subscription: &mut Subscription<K>) -> Vec<String> {
    let describe = |notice| match notice {
        Notice::Change(change) => {
            let what =
                change.reason().map_or_else(|| change.operation().to_string(), |reason| reason.to_string());
            format!("{what} {}", change.object().key())
        }
        Notice::State(state) => state.health().state().to_string(),
        other => format!("{other:?}"),
    };
    waiting(subscription).into_iter().map(describe).collect()
}

/// Waits for something that a real server will do. The limit only keeps a failure from hanging.
pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let reached = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(150), reached)
        .await
        .unwrap_or_else(|_| panic!("never happened: {what}"));
}

/// The shared cluster, with these namespaces. Each test uses namespaces and a user of its own.
pub(crate) async fn real(namespaces: &[&str]) -> anyhow::Result<(Access, Admin)> {
    let access = Access::shared()?;
    let admin = Admin::of(&access).await?;
    for name in namespaces {
        admin.plant(&namespace(name)).await?;
    }
    Ok((access, admin))
}

pub(crate) fn pod(namespace: &str, name: &str, app: &str) -> serde_json::Value {
    serde_json::json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": name, "labels": {"app": app}},
        "spec": {"containers": [{"name": "main", "image": "registry.example/app"}]},
    })
}

/// A builder that sees only these variables, and `service_account` as the pod's folder.
pub(crate) fn alone(service_account: &std::path::Path, variables: &[(&str, &str)]) -> kubecache::Connect {
    use kubecache_connect::internal::{Environment, with_environment};
    with_environment(kubecache::Connect::new(), Environment::new(variables.iter().copied(), service_account))
}

/// Serves `routes` on loopback, and gives the URL.
pub(crate) async fn mock(routes: axum::Router) -> anyhow::Result<String> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(url)
}
