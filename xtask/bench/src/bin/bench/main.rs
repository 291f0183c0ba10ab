//! `cargo xtask bench`

mod all_kinds;
mod chart;
mod contenders;
mod in_process;
mod real;
mod real_pods;
mod relations;
mod relay;
mod report;
mod samples;
mod scale;
mod serve;
mod state_file;
mod tables;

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
    /// Also measure the heap of real pods, from this folder's .jsonl files: one cluster a file, one object a line
    #[arg(long)]
    dumps: Option<std::path::PathBuf>,
    /// Measure only these parts, and keep the others' samples
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        default_value = "rivals,controllers,get,state-file,serve,tables,relations,all-kinds,in-process,operations,scale,million,strategies"
    )]
    only: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Only load the workload
    Load,
    Rivals,
    /// Our controller beside kube-runtime's
    Controllers,
    /// `kubecache get` beside kubectl
    Get,
    /// Warm starts beside cold ones
    StateFile,
    /// `kubecache serve` and the cached client beside the real server
    Serve,
    /// Tables beside a kube-rs store, at two sizes, which needs 12 GB
    Tables,
    /// Who uses what, beside scans of kube-rs stores
    Relations,
    /// Every kind of a server with 300 CRDs
    AllKinds,
    InProcess,
    /// Single reads and writes, at two sizes
    Operations,
    /// Long work, stuck subscribers and many partitions
    Scale,
    /// Fifty times the pods, which needs 12 GB
    Million,
    Strategies,
}

const DEFAULT_PODS: usize = 20_000;

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let dir = xtask::target().join(format!("bench/{}-pods-seed-{}", args.pods, args.seed));
    let (contenders, mut samples) = (Contenders::build(), Samples::load(dir.join("samples.json")));
    let is_asked = |part| args.only.contains(&part);
    let needs_server = [
        Part::Load,
        Part::Rivals,
        Part::Controllers,
        Part::Get,
        Part::StateFile,
        Part::Serve,
        Part::Strategies,
    ]
    .into_iter()
    .any(is_asked);
    let server = if needs_server { Some(real::Server::loaded(&dir, &args).await?) } else { None };
    if let Some(server) = server.as_ref().filter(|_| is_asked(Part::Rivals)) {
        server.race(&contenders, &args, &mut samples).await?;
    }
    if let Some(server) = server.as_ref().filter(|_| is_asked(Part::Controllers)) {
        server.race_controllers(&contenders, &args, &mut samples).await?;
    }
    if let Some(server) = server.as_ref().filter(|_| is_asked(Part::Get)) {
        server.race_kubectl(&args, &mut samples).await?;
    }
    if let Some(server) = server.as_ref().filter(|_| is_asked(Part::StateFile)) {
        state_file::measure(server, &contenders, &args, &dir, &mut samples).await?;
    }
    if let Some(server) = server.as_ref().filter(|_| is_asked(Part::Serve)) {
        serve::measure(server, &args, &dir, &mut samples).await?;
    }
    // The real server idles meanwhile, which the strategies are measured after.
    if is_asked(Part::Tables) {
        tables::measure(&contenders, &args, &dir, &mut samples).await?;
    }
    if is_asked(Part::Relations) {
        relations::measure(&contenders, &args, &dir, &mut samples).await?;
    }
    if is_asked(Part::AllKinds) {
        all_kinds::measure(&contenders, &args, &dir, &mut samples).await?;
    }
    if is_asked(Part::InProcess) {
        in_process::measure(&contenders, &args, &dir, &mut samples).await?;
    }
    if let Some(dumps) = &args.dumps {
        real_pods::measure(&contenders, dumps, &mut samples)?;
    }
    if is_asked(Part::Operations) {
        scale::measure_operations(&args, &mut samples)?;
    }
    if is_asked(Part::Scale) {
        scale::measure(&contenders, &args, &dir, &mut samples).await?;
    }
    if is_asked(Part::Million) {
        scale::measure_million(&contenders, &args, &dir, &mut samples).await?;
    }
    if let Some(server) = server.filter(|_| is_asked(Part::Strategies)) {
        server.compare_strategies(&contenders, &args, &mut samples).await?;
    }
    let tables = report::tables(&samples, args.pods);
    println!("{tables}");
    if args.pods == DEFAULT_PODS && args.only != [Part::Load] {
        let chart = samples.median("pods/kubecache/synced_s").map(|_| chart::svg(&samples));
        report::publish(&tables, chart.as_deref())?;
    }
    Ok(())
}
