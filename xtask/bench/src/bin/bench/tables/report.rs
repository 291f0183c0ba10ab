use crate::{
    Samples,
    report::{cell, divide, verdict},
};

pub(crate) fn table(samples: &Samples, pods: usize) -> Vec<String> {
    let mut lines = vec![
        "| Tables | kubecache | The rival | Ratio, or ours | Target | Met |".into(),
        "|---|--:|--:|--:|--:|---|".into(),
    ];
    let against = |title: String, [ours, theirs]: [Option<f64>; 2], most| {
        format!("| {title} | {} | {} | {} |", cell(ours), cell(theirs), verdict(divide(ours, theirs), most))
    };
    for (size, pods) in [("small", pods), ("large", 10 * pods)] {
        let of = |name: &str| samples.median(&format!("table/{size}/{name}"));
        for (title, question, most) in [
            ("a sorted window of 50", "window", 0.02),
            ("counts by status", "counts", 0.02),
            ("a text search", "search", 0.5),
        ] {
            let both = ["kubecache", "kube-rs"].map(|who| of(&format!("{who}/{question}_ms")));
            lines.push(against(format!("{pods} pods: {title}, against kube-rs (ms)"), both, most));
        }
        lines.push(against(
            format!("{pods} pods: CPU to make the rows, against the sync (s)"),
            [of("with/table_cpu_s"), of("with/cpu_s")],
            0.33,
        ));
        let event = of("added_event_cpu_us");
        let heap = of("heap/table_bytes").map(|bytes| bytes / pods as f64);
        for (title, value, most) in
            [("CPU that it adds to an event (µs)", event, 30.0), ("heap (bytes a pod)", heap, 300.0)]
        {
            lines.push(format!("| {pods} pods: {title} | {} | | {} |", cell(value), verdict(value, most)));
        }
        lines.push(format!(
            "| {pods} pods: the first query in a new order (ms) | {} | | | | |",
            cell(of("with/sort_cpu_s").map(|seconds| 1e3 * seconds))
        ));
    }
    let get =
        |figure: &str| ["kubecache", "kubectl"].map(|who| samples.median(&format!("get/{who}/{figure}")));
    lines.push(against(format!("`get pods -A` of {pods}: CPU, against kubectl (s)"), get("cpu_s"), 0.2));
    lines.push(against(
        format!("`get pods -A` of {pods}: peak RSS, against kubectl (MiB)"),
        get("peak_rss_mib"),
        0.05,
    ));
    lines
}
