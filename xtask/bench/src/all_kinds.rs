//! Every kind of a server that has many CRDs.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use kubecache::{
    Cache, Cause,
    seams::{ClientSource, Request, Response, Source},
};
use kubecache_tests::{Admin, definition};

use crate::{Figures, Task};

#[derive(Debug)]
struct CountsDiscovery(ClientSource, Arc<AtomicUsize>);

#[async_trait::async_trait]
impl Source for CountsDiscovery {
    async fn fetch(&self, request: Request) -> Result<Response, Cause> {
        self.1.fetch_add(usize::from(request.uri() == "/apis"), Ordering::Relaxed);
        self.0.fetch(request).await
    }
}

fn sockets() -> Result<usize> {
    let targets =
        std::fs::read_dir("/proc/self/fd")?.filter_map(|file| std::fs::read_link(file.ok()?.path()).ok());
    Ok(targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count())
}

/// Syncs all kinds, and then installs one more CRD.
///
/// # Errors
/// If the server cannot be read.
pub async fn run(task: &Task) -> Result<Figures> {
    let (began, client, discoveries) = (Instant::now(), task.client().await?, Arc::<AtomicUsize>::default());
    let source = CountsDiscovery(ClientSource::new(client.clone()), discoveries.clone());
    let cache = Cache::from_source(source).all_kinds().build()?;
    cache.start();
    cache.all_synced().await?;
    let mut figures = crate::synced(began, cache.status().total_objects())?;
    // The watches open just after the lists have landed.
    tokio::time::sleep(Duration::from_secs(2)).await;
    figures.insert("peak_rss_mib".into(), crate::memory_mib("self", "VmHWM")?);
    figures.insert("kinds".into(), cache.stores().iter().len() as f64);
    figures.insert("sockets".into(), sockets()? as f64);
    figures.insert("discoveries".into(), discoveries.load(Ordering::Relaxed) as f64);

    let (group, began) = (format!("run-{}.example.com", std::process::id()), Instant::now());
    Admin(client).create(&definition(&group, "Late")).await?;
    while cache.store_named(&format!("lates.{group}")).and_then(|store| store.count()).is_err() {
        anyhow::ensure!(began.elapsed() < Duration::from_secs(90), "the new kind is never read");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    figures.insert("new_kind_s".into(), began.elapsed().as_secs_f64());
    Ok(figures)
}
