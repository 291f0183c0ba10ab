//! `cargo xtask ci` and `cargo xtask test`.

use anyhow::{Result, bail};
use xshell::{Shell, cmd};
use xtask::{
    cluster::{self, Cluster},
    tools::Tools,
};

pub(crate) fn ci(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    crate::api::snapshot(sh, false)?;
    crate::compatibility::check_unedited(sh)?;
    // Clippy runs the compiler's type check too.
    cmd!(sh, "cargo clippy --locked --workspace --all-targets --all-features -- -D warnings").run()?;
    cmd!(
        sh,
        "cargo doc --locked --workspace --exclude kubecache-compatibility --all-features --no-deps --lib"
    )
    .env("RUSTDOCFLAGS", "-D warnings")
    .run()?;
    crate::packaging::check_alone(sh)?;
    test(sh, None, None)
}

pub(crate) fn test(sh: &Shell, kubernetes: Option<&str>, filter: Option<&str>) -> Result<()> {
    let cargo_test = || cmd!(sh, "cargo test --locked --workspace --all-features");
    let tools = match Tools::find(kubernetes) {
        Ok(tools) => tools,
        Err(error) if kubernetes.is_some() || std::env::var("CI").is_ok_and(|ci| ci == "true") => {
            bail!("the tests against a real API server cannot run: {error:#}")
        }
        Err(error) => {
            cargo_test().args(filter).run()?;
            let rule = "!".repeat(78);
            eprintln!(
                "{rule}\nLEFT OUT: every test against a real API server (marked `ignored` above).\n{error:#}\n{rule}"
            );
            return Ok(());
        }
    };
    cargo_test().arg("--no-run").run()?;
    let dir = xtask::target().join(format!("clusters/test-{}", std::process::id()));
    let cluster = Cluster::start(&tools, &dir, &[])?;
    cargo_test()
        .args(["--no-fail-fast", "--", "--include-ignored"])
        .args(filter)
        .env(cluster::SHARED_CLUSTER, cluster.access().dir())
        .envs(tools.as_environment())
        .run()?;
    Ok(())
}
