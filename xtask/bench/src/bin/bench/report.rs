//! The tables of `docs/performance.md`.

use anyhow::{Context, Result};
use xtask::tools::DEFAULT_KUBERNETES;

use crate::{Samples, contenders::CLIENT_GO_WAYS, in_process::ROLLOUTS_AN_HOUR, real::OLD_KUBERNETES};

const BEGIN: &str = "<!-- written by cargo xtask bench -->";
const NOT_MEASURED: &str = "not measured";
const END: &str = "<!-- end -->";

/// About three digits.
pub(crate) fn number(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.max(0.01).log10().floor()).clamp(0.0, 3.0) as usize)
}

pub(crate) fn cell(value: Option<f64>) -> String {
    value.map_or_else(|| NOT_MEASURED.into(), number)
}

pub(crate) fn verdict(value: Option<f64>, most: f64) -> String {
    format!(
        "{} | ≤ {most} | {}",
        cell(value),
        value.map_or("", |value| if value <= most { "yes" } else { "**no**" })
    )
}

pub(crate) fn divide(a: Option<f64>, b: Option<f64>) -> Option<f64> {
    Some(a? / b?)
}

pub(crate) fn tables(samples: &Samples, pods: usize) -> String {
    let [operations, polls, scale] = crate::scale::report::tables(samples, pods);
    [
        against_rivals(samples),
        controllers(samples, pods),
        crate::tables::report::table(samples, pods),
        crate::relations::table(samples, pods),
        crate::all_kinds::table(samples),
        crate::state_file::table(samples, pods),
        crate::serve::table(samples, pods),
        against_limits(samples, pods),
        crate::real_pods::table(samples),
        operations,
        polls,
        scale,
        costs(samples, pods),
        strategies(samples),
    ]
    .map(|lines| lines.join("\n"))
    .join("\n\n")
}

fn against_rivals(samples: &Samples) -> Vec<String> {
    let selected = cell(samples.median("pods/kubecache/selected"));
    let rows = [
        ("Time to synced, pods (s)", "pods", "synced_s", 0.5),
        ("Time to synced, 28 kinds (s)", "all", "synced_s", 0.5),
        ("CPU, pods (s)", "pods", "cpu_s", 0.2),
        ("CPU, 28 kinds (s)", "all", "cpu_s", 0.2),
        ("Peak RSS, pods (MiB)", "pods", "peak_rss_mib", 0.1),
        ("Peak RSS, 28 kinds (MiB)", "all", "peak_rss_mib", 0.1),
        ("Get by key, as a handle (ns)", "pods", "get_ns", 1.0),
        ("Get and decode, remembered (ns)", "pods", "remembered_ns", 1.0),
        (&format!("Label selector, {selected} hits (ms)"), "pods", "select_ms", 0.02),
        ("CPU for each watch event (µs)", "events", "event_cpu_us", 0.25),
        ("Write to subscriber during scans, p99 (ms)", "delay", "delay_p99_ms", 1.0),
        ("The same without the server's share (ms)", "delay", "own_delay_p99_ms", 0.5),
    ];
    let mut lines = vec![
        "| Against the better rival | kubecache | client-go | kube-rs | Ratio | Target | Met |".into(),
        "|---|--:|--:|--:|--:|--:|---|".into(),
    ];
    lines.extend(rows.map(|(title, row, figure, most)| {
        let [ours, go, rust] =
            ["kubecache", "client-go", "kube-rs"].map(|who| samples.median(&format!("{row}/{who}/{figure}")));
        let best = go.into_iter().chain(rust).min_by(f64::total_cmp);
        format!(
            "| {title} | {} | {} | {} | {} |",
            cell(ours),
            if figure == "remembered_ns" { "–".into() } else { cell(go) },
            cell(rust),
            verdict(divide(ours, best), most)
        )
    }));
    lines
}

fn controllers(samples: &Samples, pods: usize) -> Vec<String> {
    let both = |figure: &str| {
        ["kubecache", "kube-rs"].map(|who| samples.median(&format!("controller/{who}/{figure}")))
    };
    let row = |title: &str, [ours, theirs]: [Option<f64>; 2], judged, most| {
        format!("| {title} | {} | {} | {} |", cell(ours), cell(theirs), verdict(judged, most))
    };
    let as_ratio =
        |title, figure, most| row(title, both(figure), divide(both(figure)[0], both(figure)[1]), most);
    vec![
        format!("| A controller of {pods} pods | kubecache | kube-runtime | Ratio, or ours | Target | Met |"),
        "|---|--:|--:|--:|--:|---|".into(),
        as_ratio("Peak RSS (MiB)", "peak_rss_mib", 0.15),
        as_ratio("From the start until all are reconciled once (s)", "synced_s", 0.5),
        row(
            "From sending a change during that pass to its reconcile (ms)",
            both("change_ms"),
            both("change_ms")[0],
            50.0,
        ),
    ]
}

fn against_limits(samples: &Samples, pods: usize) -> Vec<String> {
    let ratio = |a, b| divide(samples.median(a), samples.median(b));
    let kilobytes_a_pod = |name| samples.median(name).map(|bytes| bytes / 1e3 / pods as f64);
    let rows = [
        ("Time to synced ÷ the floor, pods", ratio("pods/kubecache/synced_s", "pods/floor/synced_s"), 1.1),
        ("Time to synced ÷ the floor, 28 kinds", ratio("all/kubecache/synced_s", "all/floor/synced_s"), 1.1),
        ("Live heap (KB a pod)", kilobytes_a_pod("heap/heap_bytes"), 1.0),
        ("Live heap, second seed (KB a pod)", kilobytes_a_pod("rollouts/heap_bytes"), 1.0),
        ("Live heap, no shared owners (KB a pod)", kilobytes_a_pod("singles/heap_bytes"), 3.2),
        ("Peak heap during a relist ÷ steady", samples.median("heap/relist_peak"), 1.3),
        (
            "Get and decode, cold ÷ serde_json",
            ratio("pods/kubecache/cold_us", "pods/kubecache/serde_json_us"),
            0.6,
        ),
        (
            "Scan of one field of all pods through a view (ms)",
            samples.median("pods/kubecache/view_scan_ms"),
            22.0,
        ),
        ("CPU to sync as JSON ÷ as protobuf", ratio("json/cpu_s", "pods/kubecache/cpu_s"), 1.6),
        ("Ten times the pods: time ÷ before", ratio("tenfold/synced_s", "onefold/synced_s"), 11.0),
        (
            "Ten times the pods: peak RSS ÷ before",
            ratio("tenfold/peak_rss_mib", "onefold/peak_rss_mib"),
            11.0,
        ),
    ];
    let mut lines = vec!["| Against a limit | kubecache | Target | Met |".into(), "|---|--:|--:|---|".into()];
    lines.extend(rows.map(|(title, value, most)| format!("| {title} | {} |", verdict(value, most))));
    lines
}

fn costs(samples: &Samples, pods: usize) -> Vec<String> {
    let of = |name: &str| cell(samples.median(name));
    let sync = |row| {
        format!(
            "{} s, {} s of CPU, {} MiB",
            of(&format!("{row}/synced_s")),
            of(&format!("{row}/cpu_s")),
            of(&format!("{row}/peak_rss_mib"))
        )
    };
    let a_pod = |name| cell(samples.median(name).map(|bytes| bytes / 1e3 / pods as f64));
    let server = ["kubecache", "client-go", "kube-rs", "floor"]
        .map(|who| format!("{who} {} s", of(&format!("pods/{who}/server_cpu_s"))));
    let median_delays = ["kubecache", "client-go", "kube-rs"]
        .map(|who| format!("{who} {} ms", of(&format!("delay/{who}/own_delay_p50_ms"))));
    let client_go_ways = CLIENT_GO_WAYS.map(|way| {
        let [time, cpu] = ["synced_s", "cpu_s"].map(|figure| of(&format!("pods/client-go/{way}/{figure}")));
        format!("{way} {time} s, {cpu} s")
    });
    let rows = [
        (
            "Decode one pod, cold",
            format!(
                "{} µs (serde_json: {} µs; cloning the typed pod: {} µs)",
                of("pods/kubecache/cold_us"),
                of("pods/kubecache/serde_json_us"),
                of("pods/kubecache/clone_us")
            ),
        ),
        (
            "Typed scan of all pods, cold",
            format!("{} ms (kube-rs: {} ms)", of("pods/kubecache/scan_ms"), of("pods/kube-rs/scan_ms")),
        ),
        ("The same with an unlimited budget, second time", format!("{} ms", of("unlimited/second_scan_ms"))),
        ("Sync pods as JSON, as after a fallback", sync("json")),
        ("Sync as many custom resources, in-process server", sync("custom")),
        ("Take a frozen view", format!("{} µs", of("pods/kubecache/freeze_us"))),
        (
            &format!("Live heap after {ROLLOUTS_AN_HOUR} rollouts, one run"),
            format!("{} KB a pod, from {}", a_pod("rollouts/later_heap_bytes"), a_pod("rollouts/heap_bytes")),
        ),
        ("client-go's time and CPU to sync pods, by its way to list", client_go_ways.join("; ")),
        (
            "The floor's time and CPU for pods",
            format!("{} s, {} s", of("pods/floor/synced_s"), of("pods/floor/cpu_s")),
        ),
        ("The floor's CPU for each watch event", format!("{} µs", of("events/floor/event_cpu_us"))),
        ("Median delay during scans, without the server's share", median_delays.join(", ")),
        ("client-go's live heap", format!("{} KB a pod", a_pod("pods/client-go/heap_bytes"))),
        ("The API server's CPU for a sync of pods", server.join(", ")),
    ];
    let mut lines = vec!["| With no target | |".into(), "|---|---|".into()];
    lines.extend(rows.map(|(title, value)| format!("| {title} | {value} |")));
    lines
}

fn strategies(samples: &Samples) -> Vec<String> {
    let mut lines = vec!["| Listing pods: seconds, server CPU seconds, largest growth of the server's RSS in MiB | Paged by 500 | Whole | Streaming |".into(), "|---|---|---|---|".into()];
    let states = [
        ("busy", format!("{DEFAULT_KUBERNETES}, just after a write")),
        ("idle", format!("{DEFAULT_KUBERNETES}, idle since etcd was compacted")),
        ("old", OLD_KUBERNETES.into()),
    ];
    lines.extend(states.map(|(state, title)| {
        let cells = ["paged", "whole", "streaming"].map(|way| {
            let name = |figure| format!("{state}/{way}/{figure}");
            // A Go heap that has grown once shows no growth in later runs.
            match [
                samples.median(&name("synced_s")),
                samples.median(&name("server_cpu_s")),
                samples.largest(&name("server_growth_mib")),
            ] {
                [Some(time), Some(cpu), Some(growth)] => format!("{time:.2}, {cpu:.2}, {growth:.0}"),
                _ => cell(None),
            }
        });
        format!("| {title} | {} |", cells.join(" | "))
    }));
    lines
}

/// The cells of a table's line.
fn cells(line: &str) -> impl Iterator<Item = &str> {
    line.split('|').skip(1).map(str::trim)
}

/// A line that this machine has no samples for stays as the page has it.
pub(crate) fn publish(tables: &str, chart: Option<&str>) -> Result<()> {
    let page = xtask::root().join("docs/performance.md");
    let text = std::fs::read_to_string(&page)?;
    let (before, (published, after)) = text
        .split_once(BEGIN)
        .and_then(|(before, rest)| Some((before, rest.split_once(END)?)))
        .context("docs/performance.md lacks its markers")?;
    // Some titles hold a figure, and so differ from run to run.
    let words = |line| {
        let title = cells(line).next().unwrap_or_default();
        let words = title.replace(NOT_MEASURED, "").replace(|c: char| !c.is_alphabetic(), "");
        if words.is_empty() { title.to_owned() } else { words }
    };
    let mut published: Vec<_> = published.lines().collect();
    let newest = |line| {
        let earlier = published
            .iter()
            .position(|earlier| words(earlier) == words(line))
            .map(|position| published.remove(position));
        earlier
            .filter(|earlier| {
                earlier.matches(NOT_MEASURED).count() < str::matches(line, NOT_MEASURED).count()
            })
            .unwrap_or(line)
    };
    let tables = tables.lines().map(newest).collect::<Vec<_>>().join("\n");
    std::fs::write(&page, format!("{before}{BEGIN}\n{tables}\n{END}{after}"))?;
    Ok(chart.into_iter().try_for_each(|chart| std::fs::write(page.with_extension("svg"), chart))?)
}
