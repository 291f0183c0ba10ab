//! kubecache under an allocator that counts, which would spoil its timings.

use std::time::Duration;

use clap::Parser;
use kubecache_bench::{
    Figures, STUCK_SUBSCRIBERS, Scenario, Task, ours,
    partitions::{self, Stateless},
    real_pods,
};

#[global_allocator]
static HEAP: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let task = Task::parse();
    let figures = match task.scenario {
        Scenario::Partitions => each_partition().await?,
        Scenario::RealPods => real_pods::measure(&task.kubeconfig, || HEAP.current_usage())?,
        _ => synced(&task).await?,
    };
    println!("{}", serde_json::to_string(&figures)?);
    std::process::exit(0)
}

async fn rest() {
    tokio::time::sleep(Duration::from_millis(300)).await;
}

async fn each_partition() -> anyhow::Result<Figures> {
    let (mut figures, mut caches) = (Figures::new(), Vec::new());
    for (name, server) in [("empty_bytes", Stateless::Empty), ("denied_bytes", Stateless::Denied)] {
        let before = HEAP.current_usage() as f64;
        caches.push(partitions::start(server).await?);
        rest().await;
        figures.insert(name.into(), (HEAP.current_usage() as f64 - before) / partitions::COUNT as f64);
    }
    Ok(figures)
}

async fn synced(task: &Task) -> anyhow::Result<Figures> {
    let (cache, mut figures) = ours::sync(task).await?;
    rest().await;
    let steady = HEAP.current_usage() as f64;
    figures.insert("heap_bytes".into(), steady);
    if let Some(_table) = ours::table(task, &cache, &mut figures).await? {
        figures.insert("table_bytes".into(), HEAP.current_usage() as f64 - steady);
    } else if matches!(task.scenario, Scenario::Events | Scenario::Stuck) {
        let stuck = if task.scenario == Scenario::Stuck { STUCK_SUBSCRIBERS } else { 0 };
        let _stuck: Vec<_> = (0..stuck).map(|_| cache.subscribe().start()).collect();
        println!("ready");
        // The writer ends with this pod.
        while cache.store_named("pods")?.get("default", "last")?.is_none() {
            rest().await;
        }
        // Reading the status takes the subscribers' last changes off the log, and must not cost memory either.
        cache.status();
        rest().await;
        figures.insert("later_heap_bytes".into(), HEAP.current_usage() as f64);
    } else {
        HEAP.reset_peak_usage();
        cache.relist();
        while cache.status().entries[0].relists == 0 {
            rest().await;
        }
        figures.insert("relist_peak".into(), HEAP.peak_usage() as f64 / steady);
    }
    Ok(figures)
}
