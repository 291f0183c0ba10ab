//! What takes too long for CI: the simulation, the soak, the benchmark and fuzzing.

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

pub(crate) fn release_binary(sh: &Shell, name: &str, args: &[String]) -> Result<()> {
    // Always the same packages, so that their features agree and one build serves all.
    cmd!(sh, "cargo build --locked --release --workspace --bins --exclude kubecache-fuzz --exclude kubecache-examples --exclude kubecache-compatibility").run()?;
    let binary = xtask::target().join("release").join(name);
    Ok(cmd!(sh, "{binary} {args...}").run()?)
}

pub(crate) fn fuzz(sh: &Shell, minutes: u32, targets: &[String]) -> Result<()> {
    xtask::on_path("cargo-fuzz").context("cargo-fuzz was not found; run `cargo install cargo-fuzz`")?;
    let time = format!("-max_total_time={}", u64::from(minutes) * 60);
    for target in targets {
        cmd!(sh, "cargo run -q -p kubecache-fuzz --bin {target} -- --seed tests/fuzz/corpus/{target}")
            .run()?;
        cmd!(
            sh,
            "cargo fuzz run --fuzz-dir tests/fuzz -s none {target} -- {time} -timeout=10 -malloc_limit_mb=256"
        )
        .run()?;
    }
    Ok(())
}
