//! `cargo xtask`: the repository's chores.

mod api;
mod checks;
mod compatibility;
mod long_runs;
mod packaging;
mod schema;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;
use xtask::{
    cluster::Cluster,
    tools::{DEFAULT_KUBERNETES, Tools},
};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Everything that must pass before a change lands
    Ci,
    /// Run all tests, those against a real API server included
    Test {
        /// Install this version of kube-apiserver and test against it
        #[arg(long, value_name = "VERSION")]
        kubernetes: Option<String>,
        /// Run only tests whose name contains this
        filter: Option<String>,
    },
    /// Run a real API server on loopback until Enter or Ctrl-C is pressed
    Cluster {
        #[arg(long, value_name = "VERSION", help = format!("The version of kube-apiserver [default: {DEFAULT_KUBERNETES}]"))]
        kubernetes: Option<String>,
    },
    /// Run seeded simulations: [--seeds N] [--from SEED]
    Simulate(Forwarded),
    /// Check that a busy cache leaks nothing: [--minutes N]
    Soak(Forwarded),
    /// Measure against client-go and kube-rs, and rewrite docs/performance.md: [--pods N] [--runs N] ...
    Bench(Forwarded),
    /// Run fuzz targets, with cargo-fuzz
    Fuzz {
        /// How long to run each
        #[arg(long, default_value_t = 10)]
        minutes: u32,
        /// The targets
        #[arg(default_values = ["protobuf", "json", "paths", "selectors", "state_file", "request"])]
        targets: Vec<String>,
    },
    /// Accept the changes to the public API into its snapshot
    Api,
    /// Build every crate from its package, and install the command from the path and from git
    Package,
    /// Add the kinds and fields of Kubernetes releases to the protobuf table
    Schema(schema::Newer),
}

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
struct Forwarded {
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    args: Vec<String>,
}

fn main() -> Result<()> {
    let task = Task::parse();
    let sh = Shell::new()?;
    sh.change_dir(xtask::root());
    match task {
        Task::Ci => checks::ci(&sh),
        Task::Test { kubernetes, filter } => checks::test(&sh, kubernetes.as_deref(), filter.as_deref()),
        Task::Cluster { kubernetes } => play(kubernetes.as_deref()),
        Task::Simulate(Forwarded { args }) => long_runs::release_binary(&sh, "simulate", &args),
        Task::Soak(Forwarded { args }) => long_runs::release_binary(&sh, "soak", &args),
        Task::Bench(Forwarded { args }) => long_runs::release_binary(&sh, "bench", &args),
        Task::Fuzz { minutes, targets } => long_runs::fuzz(&sh, minutes, &targets),
        Task::Api => api::snapshot(&sh, true),
        Task::Package => packaging::package_and_install(&sh),
        Task::Schema(newer) => schema::update(&newer),
    }
}

fn play(kubernetes: Option<&str>) -> Result<()> {
    // Starting a cluster empties its folder, so each process needs its own.
    let dir = xtask::target().join(format!("clusters/play-{}", std::process::id()));
    let cluster = Cluster::start(&Tools::find(kubernetes)?, &dir, &[])?;
    println!("export KUBECONFIG={}", cluster.access().kubeconfig("admin").display());
    eprintln!("The API server is at {}. Press Enter to stop it.", cluster.access().url()?);
    if std::io::stdin().read_line(&mut String::new())? == 0 {
        // Started in the background: there is no Enter to wait for.
        loop {
            std::thread::park();
        }
    }
    Ok(())
}
