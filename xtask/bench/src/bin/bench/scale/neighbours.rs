//! How long an event takes from the server to a subscriber, while another thread reads without pause.

use std::{
    hint::black_box,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use anyhow::{Context, Result};
use futures::StreamExt;
use kubecache::{Cache, Connect, Entry, Selector, Store};
use kubecache_bench::Figures;

use super::Server;
use crate::Samples;

const EVENTS: usize = 2000;

pub(super) async fn measure(server: &Server, runs: usize, samples: &mut Samples) -> Result<()> {
    let client = Connect::client_for(kube_client::Config::new(server.listening.url().parse()?)).await?;
    let cache = Cache::builder(client).entry(Entry::named("pods")).build()?;
    let pods = cache.store_named("pods")?;
    pods.synced().await?;
    // Every pod meets each of its requirements, so none narrows the search.
    let requirements = (0..).map(|number| format!("env notin (v{number})"));
    let long: Selector = requirements.take(360).collect::<Vec<_>>().join(",").parse()?;

    for run in 0..runs {
        let (searched, frozen, long) = (pods.clone(), pods.clone(), long.clone());
        let mut views = std::collections::VecDeque::new();
        let (held, mut last_view) = (pods.clone(), (Instant::now(), pods.freeze()));
        let neighbours: [(_, Box<dyn FnMut() + Send>); 4] = [
            ("spinning", Box::new(|| _ = black_box(0))),
            ("selecting", Box::new(move || drop(black_box(searched.query().labels(long.clone()).list())))),
            // Events are further apart than this, so every write finds a view that shares its path.
            (
                "holding",
                Box::new(move || {
                    if last_view.0.elapsed().as_micros() > 50 {
                        last_view = (Instant::now(), held.freeze())
                    }
                }),
            ),
            (
                "freezing",
                Box::new(move || {
                    views.push_front(frozen.freeze());
                    views.truncate(1000);
                }),
            ),
        ];
        for (name, mut work) in neighbours {
            let is_done = Arc::new(AtomicBool::new(false));
            let is_stopped = is_done.clone();
            let thread = std::thread::spawn(move || {
                while !is_stopped.load(Ordering::Relaxed) {
                    work();
                }
            });
            let figures = delays(server, &pods).await;
            is_done.store(true, Ordering::Relaxed);
            thread.join().ok().context("a reader panicked")?;
            samples.record(name, run, figures?)?;
        }
    }
    cache.shutdown().await;
    Ok(())
}

async fn delays(server: &Server, pods: &Store) -> Result<Figures> {
    let (api, pods) = (server.api.clone(), pods.clone());
    let measured = tokio::spawn(async move {
        let (mut changes, mut delays) = (pods.subscribe().start(), Vec::new());
        let keys = pods.query().keys()?;
        for key in keys.iter().step_by(keys.len().div_ceil(EVENTS)) {
            let mut pod = api.get("pods", key.namespace(), key.name()).context("a pod is gone")?;
            pod["metadata"]["annotations"]["sent"] = kubecache_bench::microseconds_now().to_string().into();
            api.load([pod])?;
            let sent = Instant::now();
            changes.next().await.context("the changes ended")?;
            delays.push(1e6 * sent.elapsed().as_secs_f64());
        }
        anyhow::Ok(delays)
    });
    let mut delays = measured.await??;
    delays.sort_by(f64::total_cmp);
    Ok([("median_us".into(), delays[delays.len() / 2]), ("p99_us".into(), delays[delays.len() * 99 / 100])]
        .into())
}
