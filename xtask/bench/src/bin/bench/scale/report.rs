//! The tables on scale in `docs/performance.md`.

use kubecache_bench::{STUCK_SUBSCRIBERS, partitions};

use super::memory::{CHANGING_PODS, ENTRIES};
use crate::{
    Samples,
    report::{cell, divide, verdict},
};

pub(crate) fn tables(samples: &Samples, pods: usize) -> [Vec<String>; 3] {
    [operations(samples, pods), polls(samples, 10 * pods), limits(samples, pods)]
}

fn operations(samples: &Samples, pods: usize) -> Vec<String> {
    let rows = [
        ("Owner lookup with no hit", "owner"),
        ("Lookup by uid", "uid"),
        ("Index lookup, 50 hits", "index"),
        ("`app=x,env=prod`, 10 hits", "two_labels"),
        ("`app=x,id`, where each pod has its own `id`, 10 hits", "unique_label"),
        ("`!tier`, 10 hits", "absent_label"),
        ("A page of 50 under `env=prod`, over all pages", "page"),
        ("The same under `env=prod,tier=web`", "page_of_two"),
        ("Update", "update"),
        ("Add", "add"),
        ("Delete", "delete"),
        ("The slowest delete, of all pods", "slowest_delete"),
        ("Freeze, update, drop the view", "frozen_update"),
        ("Freeze, add, drop the view", "frozen_add"),
        ("Landing a relist in which nothing changed", "relist"),
    ];
    let mut lines = vec![
        format!("| CPU time (µs) | {pods} pods | {} pods | Ratio | Target | Met |", 10 * pods),
        "|---|--:|--:|--:|--:|---|".into(),
    ];
    lines.extend(rows.map(|(title, figure)| {
        let [small, large] = ["small", "large"].map(|size| samples.median(&format!("{size}/{figure}")));
        format!("| {title} | {} | {} | {} |", cell(small), cell(large), verdict(divide(large, small), 4.0))
    }));
    lines
}

fn polls(samples: &Samples, pods: usize) -> Vec<String> {
    let rows = [
        ("The first list", "first_list"),
        ("A relist", "relist"),
        ("Filling an index", "index"),
        ("Replay, `unique` and resync", "replay"),
        ("Replay in batches", "batches"),
        ("Decoding the kind for kube-runtime", "decode"),
        ("Falling back to namespaces, and widening again", "fallback"),
        ("Losing the rights", "revoke"),
        ("Dropping a view that alone holds the pods", "view"),
        ("Getting the rights back", "regrant"),
    ];
    let mut lines = vec![
        format!("| Longest hold on a single-threaded executor, {pods} pods | CPU (ms) | Target | Met |"),
        "|---|--:|--:|---|".into(),
    ];
    lines.extend(rows.map(|(title, figure)| {
        format!("| {title} | {} |", verdict(samples.median(&format!("polls/{figure}")), 5.0))
    }));
    let removing = cell(samples.median("polls/remove"));
    lines.push(format!("| `Cache::remove`, which works on its caller's thread | {removing} | | |"));
    lines
}

fn limits(samples: &Samples, pods: usize) -> Vec<String> {
    const MIB: f64 = (1 << 20) as f64;
    let of = |name: &str| samples.median(name);
    let beside =
        |name: &str, figure: &str| divide(of(&format!("{name}/{figure}")), of(&format!("spinning/{figure}")));
    let growth = of("stuck/later_heap_bytes")
        .zip(of("stuck/heap_bytes"))
        .map(|(later, before)| (later - before) / MIB);
    let spinning = format!("{} µs", cell(of("spinning/median_us")));
    let rows = [
        (
            format!("Delay of an event beside a 6 KB selector ÷ beside a spinning thread ({spinning})"),
            beside("selecting", "median_us"),
            1.2,
        ),
        (
            "The same beside a thread that holds a new view every 50 µs".into(),
            beside("holding", "median_us"),
            1.2,
        ),
        (
            "The same beside a thread that takes views without pause".into(),
            beside("freezing", "median_us"),
            1.2,
        ),
        (
            format!("Peak RSS for {} pods (GB)", 50 * pods),
            of("million/peak_rss_mib").map(|mib| mib * MIB / 1e9),
            1.3,
        ),
        (
            format!("{STUCK_SUBSCRIBERS} stuck subscribers on {CHANGING_PODS} changing pods (MiB)"),
            growth,
            30.0,
        ),
        (
            format!("Heap left after deleting {} pods (MiB)", 10 * pods),
            of("emptied/later_heap_bytes").map(|bytes| bytes / MIB),
            5.0,
        ),
        (
            format!("CPU to start {} partitions, the server's included (s)", partitions::COUNT),
            of("partitions/cpu_s"),
            1.0,
        ),
        (
            "Heap for an empty partition (KB)".into(),
            of("partitions/empty_bytes").map(|bytes| bytes / 1e3),
            7.0,
        ),
        (
            "Heap for a denied partition (KB)".into(),
            of("partitions/denied_bytes").map(|bytes| bytes / 1e3),
            7.0,
        ),
        (format!("`sync --timeout 1s` with {ENTRIES} entries that hang (s)"), of("entries/seconds"), 2.0),
    ];
    let mut lines = vec!["| At scale | kubecache | Target | Met |".into(), "|---|--:|--:|---|".into()];
    lines.extend(rows.map(|(title, value, most)| format!("| {title} | {} |", verdict(value, most))));
    lines
}
