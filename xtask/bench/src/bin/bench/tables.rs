//! What the pods' table costs, and what it saves.

mod questions;
pub(crate) mod report;

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use kubecache_bench::{Figures, memory_mib};
use kubecache_testkit::Generator;

use crate::{
    Args, Samples,
    contenders::{Contenders, Order},
    in_process::Server,
};

const EVENTS: usize = 2000;

pub(crate) async fn measure(
    contenders: &Contenders,
    args: &Args,
    dir: &Path,
    samples: &mut Samples,
) -> Result<()> {
    let kubeconfig = dir.join("tables.kubeconfig");
    for (size, pods) in [("small", args.pods), ("large", 10 * args.pods)] {
        let server = Server::with_pods(args.seed, pods, &kubeconfig).await?;
        let mut churn = Generator::new(args.seed, pods).churn();
        let plain = Order { scenario: "events", updates: EVENTS, ..Order::sync_pods(&kubeconfig) };
        let with_table = Order { variant: Some("table"), ..plain };
        samples.record(&format!("table/{size}/heap"), 0, contenders.run("heap", with_table)?)?;
        for run in 0..args.runs {
            // Both hear the same writes, so the difference is the table's. They take turns to be sent each write first.
            let mut both = [("plain", plain), ("with", with_table)];
            both.rotate_left(run % 2);
            let listening =
                both.map(|(name, order)| anyhow::Ok((name, contenders.start("kubecache", order)?.ready()?)));
            for _ in 0..EVENTS {
                churn.restart_container(&server.api)?;
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            let mut added = 0.0;
            for started in listening {
                let (name, running) = started?;
                let figures = running.figures()?;
                added += figures["event_cpu_us"] * if name == "with" { 1.0 } else { -1.0 };
                samples.record(&format!("table/{size}/{name}"), run, figures)?;
            }
            samples.record(&format!("table/{size}"), run, [("added_event_cpu_us".into(), added)].into())?;
        }
        questions::race(&server, churn, &format!("table/{size}"), args.runs, samples).await?;
    }
    Ok(())
}

/// The CPU time of the children that have been waited for.
fn children_cpu_seconds() -> Result<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    Ok(stat.split(' ').skip(15).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}

/// Runs `get pods -A`. The program waits while the pipe is full, so its peak memory can be read just before it ends.
pub(crate) fn get_pods(program: &Path, kubeconfig: &Path, pods: usize) -> Result<Figures> {
    let (began, cpu_before) = (Instant::now(), children_cpu_seconds()?);
    let mut command = Command::new(program);
    command
        .args(["get", "pods", "-A", "--kubeconfig"])
        .arg(kubeconfig)
        .env("KUBECACHEDIR", kubeconfig.with_file_name("cache"));
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let (mut lines, mut peak) = (0, 0.0);
    for line in BufReader::new(child.stdout.take().context("no output")?).lines() {
        line?;
        if lines % 200 == 0 {
            peak = memory_mib(&child.id().to_string(), "VmHWM").unwrap_or(peak);
        }
        lines += 1;
    }
    ensure!(child.wait()?.success() && lines == pods + 1, "{} printed {lines} lines", program.display());
    let figures = [
        ("seconds", began.elapsed().as_secs_f64()),
        ("cpu_s", children_cpu_seconds()? - cpu_before),
        ("peak_rss_mib", peak),
    ];
    Ok(figures.map(|(name, value)| (name.into(), value)).into())
}
