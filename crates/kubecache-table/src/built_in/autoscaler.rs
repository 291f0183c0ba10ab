//! The columns of HorizontalPodAutoscalers.

use serde_json::Value;

use super::{Field, NONE, UNKNOWN, UNSET, abridged, age, integer, name, text};
use crate::{Cell, Column};

pub(super) fn columns() -> Vec<Column> {
    vec![
        name(),
        text("Reference", |scaler| {
            let target = &scaler["spec"]["scaleTargetRef"];
            format!("{}/{}", target["kind"].text(), target["name"].text()).into()
        }),
        text("Targets", targets).or(NONE),
        integer("MinPods", |scaler| scaler["spec"]["minReplicas"].as_i64().into()).or(UNSET).served_as_text(),
        integer("MaxPods", |scaler| scaler["spec"]["maxReplicas"].integer().into()),
        integer("Replicas", |scaler| scaler["status"]["currentReplicas"].integer().into()),
        age(),
    ]
}

fn targets(scaler: &Value) -> Cell<'_> {
    let metrics = scaler["spec"]["metrics"].items().iter().enumerate();
    abridged(
        metrics
            .map(|(position, metric)| describe(metric, &scaler["status"]["currentMetrics"][position]))
            .collect(),
        2,
        ", ",
    )
}

/// Formats a metric's current value and its target, as in `cpu: 40%/80%`.
fn describe(metric: &Value, status: &Value) -> String {
    let source = match metric["type"].text() {
        "External" => "external",
        "Object" => "object",
        "Pods" => "pods",
        "Resource" => "resource",
        "ContainerResource" => "containerResource",
        _ => return "<unknown type>".into(),
    };
    let (target, current) = (&metric[source]["target"], &status[source]["current"]);
    let against_target = |field: &str| {
        // If a status lacks the value, the server prints Go's `<nil>`, except for the averages of external
        // and object metrics.
        let has_nil = !current.is_null() && (field == "value" || !matches!(source, "external" | "object"));
        let current = current[field].as_str().unwrap_or(if has_nil { "<nil>" } else { UNKNOWN });
        format!("{current}/{}", target[field].as_str().unwrap_or("<nil>"))
    };
    let percent = |of: &Value, otherwise: &str| {
        of["averageUtilization"].as_i64().map_or_else(|| otherwise.into(), |percent| format!("{percent}%"))
    };
    let resource = metric[source]["name"].text();
    match (source, target.get("averageValue")) {
        ("pods", _) => against_target("averageValue"),
        ("external" | "object", Some(_)) => format!("{} (avg)", against_target("averageValue")),
        ("external" | "object", None) => against_target("value"),
        (_, Some(_)) => format!("{resource}: {}", against_target("averageValue")),
        (_, None) => format!("{resource}: {}/{}", percent(current, UNKNOWN), percent(target, "<auto>")),
    }
}
