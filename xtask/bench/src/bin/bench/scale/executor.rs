//! How long a single-threaded executor is kept from its other tasks, while a cache on it does its longest work.

use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::Poll,
    time::Duration,
};

use anyhow::{Result, ensure};
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kubecache::{
    Cache, Connect, Entry, Index, ListOptions, Notice, Scope, State, Store, changes::BatchNotice,
};
use kubecache_bench::Figures;
use kubecache_testkit::Fault;

use super::{Server, thread_cpu};

/// A task that is always ready. The CPU time between two of its polls is one poll of each other task that is.
struct Ticker {
    longest_ns: Arc<AtomicU64>,
    figures: Figures,
}

impl Ticker {
    fn start() -> Self {
        let (longest_ns, mut last) = (Arc::new(AtomicU64::new(0)), thread_cpu());
        let longest = longest_ns.clone();
        tokio::spawn(poll_fn(move |context| {
            let now = thread_cpu();
            longest.fetch_max((now - std::mem::replace(&mut last, now)).as_nanos() as u64, Ordering::Relaxed);
            context.waker().wake_by_ref();
            Poll::<()>::Pending
        }));
        Self { longest_ns, figures: Figures::new() }
    }

    /// Records the longest stretch since the last call.
    async fn note(&mut self, name: &str) {
        tokio::time::sleep(Duration::from_millis(500)).await;
        self.figures.insert(name.into(), self.longest_ns.swap(0, Ordering::Relaxed) as f64 / 1e6);
    }
}

async fn until(is_done: impl Fn() -> bool) {
    while !is_done() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

async fn read(stream: impl Stream, count: usize) -> Result<()> {
    ensure!(stream.take(count).count().await == count, "a stream ended early");
    Ok(())
}

pub(super) fn longest_polls(server: &Server) -> Result<Figures> {
    let (api, url) = (server.api.clone(), server.listening.url());
    // On a task of its own, because the future that a runtime blocks on is not polled in turn with the others.
    let work = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().event_interval(1).build()?;
        runtime.block_on(runtime.spawn(play(api, url)))?
    });
    tokio::runtime::Handle::current().block_on(work)?
}

async fn play(api: kubecache_testkit::FakeApi, url: String) -> Result<Figures> {
    let mut options = ListOptions::default();
    options.forbidden_grace = Duration::ZERO;
    options.gzip = false;
    let client = Connect::client_for(kube_client::Config::new(url.parse()?)).await?;
    let cache = Cache::builder(client.clone()).entry(Entry::of::<Pod>()).list_options(options).build()?;
    let pods: Store<Pod> = cache.store()?;
    tokio::spawn(pods.subscribe().start().count());
    let _stuck = pods.subscribe().start();
    let _observer = pods.subscribe().observe(|_| {});
    let relists = || cache.status().entries[0].relists;

    let mut ticker = Ticker::start();
    cache.start();
    cache.all_synced().await?;
    let count = pods.count()?;
    ticker.note("first_list").await;

    cache.relist();
    until(|| relists() == 1).await;
    ticker.note("relist").await;

    pods.add_index(Index::from_paths("node", ["spec.nodeName"])?)?;
    until(|| pods.query().index("node", "none").count().is_ok()).await;
    ticker.note("index").await;

    read(pods.subscribe().replay().start(), count).await?;
    read(pods.subscribe().unique().start(), count).await?;
    read(
        pods.subscribe()
            .resync(Duration::from_millis(10))
            .start()
            .filter_map(async |notice| Notice::into_change(notice)),
        count,
    )
    .await?;
    ticker.note("replay").await;

    let mut batches = pods.subscribe().replay().batches();
    // They are kept, because freeing a batch's keys is its reader's work.
    let mut kept = Vec::new();
    while let Some(BatchNotice::Changed(batch)) = batches.next().await {
        kept.push(batch);
    }
    drop(batches);
    ticker.note("batches").await;

    read(kubecache::runtime::events(&pods), count).await?;
    ticker.note("decode").await;

    let namespaces = pods.index_values(Index::NAMESPACE)?;
    let namespaces = namespaces.iter().flat_map(|key| key.components().map(String::from));
    cache.set_scope("pods", Scope::widest_allowed(namespaces))?;
    let refusal = api.inject(Fault::deny().cluster_wide());
    cache.relist();
    until(|| !pods.coverage().cluster_wide && relists() > 1 + pods.coverage().namespaces.len() as u64 / 2)
        .await;
    api.lift(refusal);
    cache.replace_client(client)?;
    until(|| pods.coverage().cluster_wide).await;
    ticker.note("fallback").await;

    let view = pods.freeze();
    cache.set_scope("pods", Scope::cluster())?;
    let refusal = api.inject(Fault::deny());
    cache.relist();
    until(|| pods.state() == State::Forbidden).await;
    ticker.note("revoke").await;

    drop(view);
    ticker.note("view").await;

    api.lift(refusal);
    cache.relist();
    until(|| pods.state() == State::Ready).await;
    ticker.note("regrant").await;

    cache.remove("pods")?;
    ticker.note("remove").await;
    cache.shutdown().await;
    Ok(ticker.figures)
}
