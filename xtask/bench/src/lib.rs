//! The Rust contenders. Each runs as a process of its own, syncs, plays one [`Scenario`], and prints its
//! figures as one line of JSON. Before it waits for writes, it prints `ready`.

pub mod all_kinds;
pub mod controllers;
pub mod floor;
pub mod kube_rs;
pub mod ours;
pub mod partitions;
pub mod real_pods;
pub mod state_file;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Instant, SystemTime},
};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use futures::{Stream, StreamExt};
use kubecache::{Connect, Discovery, Resource};

/// Hits about a tenth of the generated pods.
pub const SELECTOR: [(&str, &str); 2] = [("tier", "backend"), ("env", "prod")];
/// How many pods the reads of remembered objects go round.
pub const HOT_PODS: usize = 1000;

/// How many subscribers never read in [`Scenario::Stuck`].
pub const STUCK_SUBSCRIBERS: usize = 1000;

/// Measurements by name.
pub type Figures = BTreeMap<String, f64>;

/// What a contender does after it has synced.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Scenario {
    /// Nothing.
    Sync,
    /// Gets, selects, decodes and scans.
    Reads,
    /// Receives `count` updates.
    Events,
    /// Receives `count` updates while another thread scans, and prints the time of each.
    Delay,
    /// Has subscribers that never read, while the pods change.
    Stuck,
    /// Starts many empty partitions on a server of its own, instead of syncing.
    Partitions,
    /// Reconciles every pod once, and changes one meanwhile.
    Controller,
    /// Syncs every kind that the server has, and then installs a CRD.
    AllKinds,
    /// Starts from the state file that the variant names, if that exists, and saves to it.
    StateFile,
    /// Saves a state file while pods change, on a server of its own.
    Saving,
    /// Stores the pods of a dump, which is given in place of the kubeconfig.
    RealPods,
}

/// A contender's command line.
#[derive(Debug, Parser)]
pub struct Task {
    /// kubecache, kube-rs or floor.
    pub who: String,
    /// What to do once synced.
    pub scenario: Scenario,
    /// How to reach the server.
    pub kubeconfig: PathBuf,
    /// How many updates will come.
    pub count: usize,
    /// What to watch, as `group/version/plural`. The first is the one that is read.
    pub resources: Vec<String>,
    /// For kubecache: paged, whole, streaming, json, unlimited, relations or table.
    #[arg(long)]
    pub variant: Option<String>,
}

impl Task {
    /// Its client.
    ///
    /// # Errors
    /// If the kubeconfig is bad.
    pub async fn client(&self) -> Result<kube_client::Client> {
        Ok(Connect::new().kubeconfig(&self.kubeconfig).client().await?)
    }

    /// Its resources. Any outside the catalogue holds the benchmark's `Workload`s.
    pub fn resources(&self) -> impl Iterator<Item = Resource> {
        self.resources.iter().filter_map(|name| name.rsplit_once('/')).map(|(api_version, plural)| {
            Discovery::builtin()
                .resolve(plural)
                .cloned()
                .unwrap_or_else(|_| Resource::namespaced(api_version, "Workload", plural))
        })
    }
}

/// The CPU time of all this process's threads.
pub fn cpu_seconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// A line of `/proc/PROCESS/status`, in MiB.
///
/// # Errors
/// Outside Linux.
pub fn memory_mib(process: &str, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find(|line| line.starts_with(field)).context("no such field")?;
    Ok(line.split_whitespace().nth(1).context("no number")?.parse::<f64>()? / 1024.0)
}

/// The wall clock, which the benchmark and its contenders share.
pub fn microseconds_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

fn synced(began: Instant, objects: usize) -> Result<Figures> {
    let figures = [
        ("synced_s", began.elapsed().as_secs_f64()),
        ("cpu_s", cpu_seconds()),
        ("peak_rss_mib", memory_mib("self", "VmHWM")?),
        ("objects", objects as f64),
    ];
    Ok(figures.map(|(name, value)| (name.into(), value)).into())
}

fn seconds_each<T>(times: usize, mut work: impl FnMut(usize) -> T) -> f64 {
    let began = Instant::now();
    (0..times).for_each(|round| drop(std::hint::black_box(work(round))));
    began.elapsed().as_secs_f64() / times as f64
}

fn shuffled(keys: impl Iterator<Item = (String, String)>) -> Vec<(String, String)> {
    let mut keys: Vec<_> = keys.collect();
    fastrand::Rng::with_seed(1).shuffle(&mut keys);
    keys
}

/// Takes `task.count` updates.
async fn follow(
    task: &Task,
    figures: &mut Figures,
    scan: impl Fn() -> usize + Send + 'static,
    mut updates: impl Stream + Unpin,
) -> Result<()> {
    if task.scenario == Scenario::Delay {
        std::thread::spawn(move || {
            loop {
                std::hint::black_box(scan());
            }
        });
    }
    let before = cpu_seconds();
    println!("ready");
    for _ in 0..task.count {
        let _update = updates.next().await.context("the updates ended")?;
        if task.scenario == Scenario::Delay {
            println!("{}", microseconds_now());
        }
    }
    figures.insert("event_cpu_us".into(), 1e6 * (cpu_seconds() - before) / task.count as f64);
    Ok(())
}
