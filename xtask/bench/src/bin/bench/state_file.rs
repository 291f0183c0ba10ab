//! Warm starts, beside cold ones.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::{
    Args, Samples,
    contenders::{Contenders, Order},
    real::Server,
    report::{cell, divide, verdict},
};

/// So many pods change between a save and the next start.
const CHANGES: usize = 20;

pub(crate) async fn measure(
    server: &Server,
    contenders: &Contenders,
    args: &Args,
    dir: &Path,
    samples: &mut Samples,
) -> Result<()> {
    let (sh, path) = (xshell::Shell::new()?, dir.join("pods.state"));
    let plain = Order::sync_pods(server.kubeconfig());
    let with_file = Order { scenario: "state-file", variant: path.to_str(), ..plain };
    contenders.run("kubecache", plain)?;
    for run in 0..args.runs {
        for (who, variant) in contenders.ways_to_list().into_iter().filter(|&(who, _)| who != "kube-rs") {
            server.write(1, Default::default()).await?;
            let name = ["state-file", who].into_iter().chain(variant).collect::<Vec<_>>().join("/");
            samples.record(&name, run, contenders.run(who, Order { variant, ..plain })?)?;
        }
        sh.remove_path(&path)?;
        let cold = contenders.run("kubecache", with_file)?;
        server.write(CHANGES, Default::default()).await?;
        let warm = contenders.run("kubecache", with_file)?;
        ensure!(cold["objects"] == warm["objects"], "a warm start has other objects");
        samples.record("state-file/cold", run, cold)?;
        samples.record("state-file/warm", run, warm)?;
        let saving = Order { scenario: "saving", updates: args.pods, ..with_file };
        samples.record("state-file/saving", run, contenders.run("kubecache", saving)?)?;
    }
    Ok(())
}

pub(crate) fn table(samples: &Samples, pods: usize) -> Vec<String> {
    let of = |figure| samples.median(&format!("state-file/{figure}"));
    let against = |title: &str, ours, theirs, most| {
        format!("| {title} | {} | {} | {} |", cell(ours), cell(theirs), verdict(divide(ours, theirs), most))
    };
    let kilobytes = |figure| of(figure).map(|bytes| bytes / 1e3);
    let size = divide(kilobytes("warm/file_bytes"), Some(pods as f64));
    vec![
        format!("| A state file of {pods} pods | With it | Without | Ratio, or ours | Target | Met |"),
        "|---|--:|--:|--:|--:|---|".into(),
        against(
            "Time until readable, against our cold sync (s)",
            of("warm/synced_s"),
            of("kubecache/synced_s"),
            0.15,
        ),
        against(
            "Time until readable, against client-go (s)",
            of("warm/synced_s"),
            of("client-go/synced_s"),
            0.07,
        ),
        against("Received until ready (KB)", kilobytes("warm/bytes"), kilobytes("cold/bytes"), 0.01),
        format!("| The file (KB a pod) | {} | | {} |", cell(size), verdict(size, 1.2)),
        format!(
            "| The slowest event during saves (ms) | {} | {} | {} |",
            cell(of("saving/during_ms")),
            cell(of("saving/without_ms")),
            verdict(of("saving/during_ms"), 5.0)
        ),
        format!("| One save (ms) | {} | | | | |", cell(of("saving/save_ms"))),
    ]
}
