//! `cargo xtask bench`

mod chart;
mod contenders;
mod in_process;
mod real;
mod report;
mod samples;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use contenders::Contenders;
use samples::Samples;

/// Measure kubecache, kube-rs and client-go side by side, and rewrite the tables of docs/performance.md
#[derive(Parser)]
struct Args {
    /// Pods in the workload. With another number, the tables are only printed
    #[arg(long, default_value_t = DEFAULT_PODS)]
    pods: usize,
    /// The generator's seed. The in-process server gets the next one
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Runs of each measurement
    #[arg(long, default_value_t = 5)]
    runs: usize,
    /// Measure only these parts, and keep the others' samples
    #[arg(long, value_enum, value_delimiter = ',', default_value = "rivals,in-process,strategies")]
    only: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Only load the workload
    Load,
    Rivals,
    InProcess,
    Strategies,
}

const DEFAULT_PODS: usize = 20_000;

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let dir = xtask::target().join(format!("bench/{}-pods-seed-{}", args.pods, args.seed));
    let (contenders, mut samples) = (Contenders::build(), Samples::load(dir.join("samples.json")));
    if args.only != [Part::InProcess] {
        let server = real::Server::loaded(&dir, &args).await?;
        if args.only.contains(&Part::Rivals) {
            server.race(&contenders, &args, &mut samples).await?;
        }
        // The real server idles meanwhile, which the strategies are measured after.
        if args.only.contains(&Part::InProcess) {
            in_process::measure(&contenders, &args, &dir, &mut samples).await?;
        }
        if args.only.contains(&Part::Strategies) {
            server.compare_strategies(&contenders, &args, &mut samples).await?;
        }
    } else {
        in_process::measure(&contenders, &args, &dir, &mut samples).await?;
    }
    let tables = report::tables(&samples, args.pods);
    println!("{tables}");
    if args.pods == DEFAULT_PODS && args.only != [Part::Load] {
        report::publish(&tables, &chart::svg(&samples))?;
    }
    Ok(())
}
