//! The heap for each pod of real clusters, whose dumps are not in this repository.

use std::path::Path;

use anyhow::{Result, ensure};
use kubecache_bench::Figures;

use crate::{
    Samples,
    contenders::{Contenders, Order},
    report::{cell, verdict},
};

/// Each `.jsonl` file in `dumps` is one cluster, and gets a store of its own.
pub(crate) fn measure(contenders: &Contenders, dumps: &Path, samples: &mut Samples) -> Result<()> {
    let mut clusters = Vec::new();
    for file in std::fs::read_dir(dumps)? {
        let file = file?.path();
        if file.extension().is_some_and(|extension| extension == "jsonl") {
            clusters
                .push(contenders.run("heap", Order { scenario: "real-pods", ..Order::sync_pods(&file) })?);
        }
    }
    ensure!(!clusters.is_empty(), "{} has no .jsonl file", dumps.display());
    let sum = |figure: &str| clusters.iter().map(|cluster| cluster[figure]).sum::<f64>();
    let kilobytes_a_pod = |figure| sum(figure) / 1e3 / sum("pods");
    let each = || clusters.iter().map(|cluster| cluster["heap_bytes"] / 1e3 / cluster["pods"]);
    let figures = [
        ("clusters", clusters.len() as f64),
        ("pods", sum("pods")),
        ("heap_kb", kilobytes_a_pod("heap_bytes")),
        ("packed_kb", kilobytes_a_pod("packed_bytes")),
        ("typed_kb", kilobytes_a_pod("typed_bytes")),
        ("least_kb", each().fold(f64::MAX, f64::min)),
        ("most_kb", each().fold(0.0, f64::max)),
    ];
    samples.record("real-pods", 0, Figures::from(figures.map(|(name, value)| (name.into(), value))))
}

pub(crate) fn table(samples: &Samples) -> Vec<String> {
    let of = |name: &str| samples.median(&format!("real-pods/{name}"));
    let [pods, clusters] =
        ["pods", "clusters"].map(|name| of(name).map_or(cell(None), |count| count.to_string()));
    vec![
        format!("| {pods} pods of {clusters} real clusters | KB a pod | Target | Met |"),
        "|---|--:|--:|---|".into(),
        format!("| Live heap of their stores | {} |", verdict(of("heap_kb"), 1.2)),
        format!(
            "| The objects' own part of that, without indexes and shared labels | {} | | |",
            cell(of("packed_kb"))
        ),
        format!(
            "| The cluster with the least, and that with the most | {}, {} | | |",
            cell(of("least_kb")),
            cell(of("most_kb"))
        ),
        format!("| The same pods typed, with no index | {} | | |", cell(of("typed_kb"))),
    ]
}
