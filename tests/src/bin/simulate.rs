//! `cargo xtask simulate`

use anyhow::Result;
use clap::Parser;

/// Run seeded simulations, and stop at the first that fails
#[derive(Parser)]
struct Args {
    /// How many seeds
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
}

fn main() -> Result<()> {
    let Args { seeds, from } = Args::parse();
    for seed in from..from.saturating_add(seeds) {
        kubecache_tests::simulation::run(seed).map_err(|error| {
            anyhow::anyhow!("{error}\nreplay it with `cargo xtask simulate --from {seed} --seeds 1`")
        })?;
    }
    println!("{seeds} seeds passed, from {from}");
    Ok(())
}
