//! kubecache under an allocator that counts, which would spoil its timings.

use std::time::Duration;

use clap::Parser;
use kubecache_bench::{Scenario, Task, ours};

#[global_allocator]
static HEAP: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let task = Task::parse();
    let (cache, mut figures) = ours::sync(&task).await?;
    let rest = || tokio::time::sleep(Duration::from_millis(300));
    rest().await;
    let steady = HEAP.current_usage() as f64;
    figures.insert("heap_bytes".into(), steady);
    if task.scenario == Scenario::Events {
        println!("ready");
        // The writer ends with this pod.
        while cache.store_named("pods")?.get("default", "last")?.is_none() {
            rest().await;
        }
        figures.insert("later_heap_bytes".into(), HEAP.current_usage() as f64);
    } else {
        HEAP.reset_peak_usage();
        cache.relist();
        while cache.status().entries[0].relists == 0 {
            rest().await;
        }
        figures.insert("relist_peak".into(), HEAP.peak_usage() as f64 / steady);
    }
    println!("{}", serde_json::to_string(&figures)?);
    std::process::exit(0)
}
