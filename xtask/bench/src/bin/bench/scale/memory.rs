//! The server's side of the scenarios in which a contender counts its heap, and a run of the command.

use std::{path::Path, process::Command, time::Instant};

use anyhow::{Context, Result, ensure};
use kubecache_bench::Figures;
use kubecache_testkit::Fault;
use serde_json::{Value, json};

use super::Server;
use crate::contenders::{Contenders, Order};

pub(super) const CHANGING_PODS: usize = 2000;
pub(super) const ENTRIES: usize = 4000;
const CHANGES_EACH: usize = 10;

/// Tells the contender that the writes are over.
fn write_last_pod(server: &Server) -> Result<()> {
    let metadata = json!({"namespace": "default", "name": "last"});
    Ok(server.api.load([json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata})])?)
}

pub(super) fn stuck_subscribers(
    contenders: &Contenders,
    server: &Server,
    kubeconfig: &Path,
) -> Result<Figures> {
    let running =
        contenders.start("heap", Order { scenario: "stuck", ..Order::sync_pods(kubeconfig) })?.ready()?;
    for round in 0..CHANGES_EACH {
        for mut pod in server.api.objects("pods") {
            pod["metadata"]["annotations"]["round"] = round.to_string().into();
            server.api.load([pod])?;
        }
    }
    write_last_pod(server)?;
    running.figures()
}

pub(super) fn after_deleting_all(
    contenders: &Contenders,
    server: &Server,
    kubeconfig: &Path,
) -> Result<Figures> {
    let client = server.api.client();
    let names = tokio::task::block_in_place(|| {
        tokio::runtime::Handle::current().block_on(async {
            let cache = kubecache::Cache::builder(client)
                .entry(kubecache::Entry::named("pods").metadata_only())
                .build()?;
            anyhow::Ok(cache.fresh().await.store_named("pods")?.query().keys()?)
        })
    })?;
    let running =
        contenders.start("heap", Order { scenario: "events", ..Order::sync_pods(kubeconfig) })?.ready()?;
    for key in names {
        server.api.delete("pods", key.namespace(), key.name())?;
    }
    write_last_pod(server)?;
    running.figures()
}

/// How long `kubecache sync --timeout 1s` takes with many entries, when the server answers no list.
pub(super) fn many_entries_time_out(server: &Server, kubeconfig: &Path) -> Result<Figures> {
    let entry = |number| (format!("entry-{number}"), json!({"apiVersion": "v1", "resources": "pods"}));
    let config = kubeconfig.with_file_name("entries.json");
    std::fs::write(
        &config,
        json!({"watchedResources": Value::Object((0..ENTRIES).map(entry).collect())}).to_string(),
    )?;
    let stall = server.api.inject(Fault::stall().kind("pods"));
    let mut command = Command::new(std::env::current_exe()?.with_file_name("kubecache"));
    command.args(["sync", "--timeout=1s", "--kubeconfig"]).arg(kubeconfig).arg("--config").arg(config);
    let began = Instant::now();
    let output = tokio::task::block_in_place(|| command.output()).context("cannot run kubecache")?;
    server.api.lift(stall);
    ensure!(
        output.status.code() == Some(3),
        "it did not time out: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok([("seconds".into(), began.elapsed().as_secs_f64())].into())
}
