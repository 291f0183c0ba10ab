//! One contender, on the system's allocator.

use clap::Parser;
use kubecache_bench::{Scenario, Task, all_kinds, controllers, floor, kube_rs, ours, state_file};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // On a task, as a program's subscriber would be.
    let figures = tokio::spawn(async {
        let task = Task::parse();
        match task.who.as_str() {
            _ if task.scenario == Scenario::Controller => controllers::run(&task).await,
            _ if task.scenario == Scenario::AllKinds => all_kinds::run(&task).await,
            _ if task.scenario == Scenario::StateFile => state_file::start(&task).await,
            _ if task.scenario == Scenario::Saving => state_file::save_during_events(&task).await,
            "kube-rs" => kube_rs::run(&task).await,
            "floor" => floor::run(&task).await,
            _ => ours::run(&task).await,
        }
    });
    println!("{}", serde_json::to_string(&figures.await??)?);
    std::process::exit(0)
}
