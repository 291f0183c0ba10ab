//! `all_kinds` on a real server with many CRDs.

use std::{path::Path, time::Duration};

use anyhow::Result;
use kubecache_tests::{Admin, custom, definition};
use serde_json::json;
use xtask::{cluster::Cluster, tools::DEFAULT_KUBERNETES};

use crate::{
    Args, Samples,
    contenders::{Contenders, Order},
    report::{cell, verdict},
};

const DEFINITIONS: usize = 300;
const KINDS_IN_A_GROUP: usize = 10;

pub(crate) async fn measure(
    contenders: &Contenders,
    args: &Args,
    dir: &Path,
    samples: &mut Samples,
) -> Result<()> {
    let cluster = Cluster::start(&crate::real::tools(DEFAULT_KUBERNETES)?, &dir.join("all-kinds"), &[])?;
    let (admin, kubeconfig) = (Admin::of(cluster.access()).await?, cluster.access().kubeconfig("admin"));
    let kinds =
        (0..DEFINITIONS).map(|n| (format!("group-{}.example.com", n / KINDS_IN_A_GROUP), format!("Kind{n}")));
    for (group, kind) in kinds.clone() {
        admin.create(&definition(&group, &kind)).await?;
    }
    for (group, kind) in kinds {
        admin.create(&custom(&group, &kind, "default", "one", json!({}))).await?;
    }
    for run in 0..args.runs {
        // The server rebuilds its OpenAPI documents after every new CRD.
        tokio::time::sleep(Duration::from_secs(10)).await;
        let order = Order { scenario: "all-kinds", ..Order::sync_pods(&kubeconfig) };
        samples.record("all-kinds", run, contenders.run("kubecache", order)?)?;
    }
    Ok(())
}

pub(crate) fn table(samples: &Samples) -> Vec<String> {
    let of = |figure| samples.median(&format!("all-kinds/{figure}"));
    let rows = [
        ("Time until all are synced (s)", "synced_s", 10.0),
        ("Peak RSS (MiB)", "peak_rss_mib", 100.0),
        ("Sockets", "sockets", 20.0),
        ("Runs of discovery", "discoveries", 2.0),
        ("From sending a new CRD until it can be read (s)", "new_kind_s", 2.0),
    ];
    let head = format!(
        "| All {} kinds of a server with {DEFINITIONS} CRDs | kubecache | Target | Met |",
        cell(of("kinds"))
    );
    let rows = rows.map(|(title, figure, most)| format!("| {title} | {} |", verdict(of(figure), most)));
    [head, "|---|--:|--:|---|".into()].into_iter().chain(rows).collect()
}
