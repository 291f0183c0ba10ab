//! The CPU time to start many empty partitions. It has a server of its own, whose code would count towards the
//! resident memory of the other contenders.

use std::time::Duration;

use kubecache_bench::{Figures, cpu_seconds, partitions};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let _cache = partitions::start(kubecache_testkit::FakeApi::new()).await?;
    // The watches open after the lists have landed.
    tokio::time::sleep(Duration::from_millis(1500)).await;
    println!("{}", serde_json::to_string(&Figures::from([("cpu_s".into(), cpu_seconds())]))?);
    std::process::exit(0)
}
