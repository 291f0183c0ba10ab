//! The columns that kubectl shows for each kind.

use std::time::SystemTime;

use kubecache::{Collection, Object};
use serde_json::Value;

/// How a cell is made. Text is a JSON pointer.
#[derive(Clone, Copy)]
enum Cell {
    Text(&'static str),
    Count(&'static str),
    Ratio(&'static str, &'static str),
    Made(fn(&Value) -> String),
}

use Cell::{Count, Made, Ratio, Text};

fn columns(collection: &Collection) -> Vec<(&'static str, Cell)> {
    const READY: Cell = Ratio("/status/readyReplicas", "/spec/replicas");
    const PHASE: (&str, Cell) = ("STATUS", Text("/status/phase"));
    const CLASS: (&str, Cell) = ("STORAGECLASS", Text("/spec/storageClassName"));
    match collection.resource().to_string().as_str() {
        _ if collection.is_metadata_only() => vec![],
        "pods" => {
            vec![("READY", Made(pod_ready)), ("STATUS", Made(pod_status)), ("RESTARTS", Made(pod_restarts))]
        }
        "nodes" => vec![("STATUS", Made(node_status)), ("VERSION", Text("/status/nodeInfo/kubeletVersion"))],
        "namespaces" => vec![PHASE],
        "services" => vec![
            ("TYPE", Text("/spec/type")),
            ("CLUSTER-IP", Text("/spec/clusterIP")),
            ("PORT(S)", Made(ports)),
        ],
        "configmaps" => vec![("DATA", Made(data))],
        "secrets" => vec![("TYPE", Text("/type")), ("DATA", Made(data))],
        "events" => vec![
            ("TYPE", Text("/type")),
            ("REASON", Text("/reason")),
            ("OBJECT", Text("/involvedObject/name")),
        ],
        "persistentvolumeclaims" => vec![
            PHASE,
            ("VOLUME", Text("/spec/volumeName")),
            ("CAPACITY", Text("/status/capacity/storage")),
            CLASS,
        ],
        "persistentvolumes" => vec![
            ("CAPACITY", Text("/spec/capacity/storage")),
            PHASE,
            ("CLAIM", Text("/spec/claimRef/name")),
            CLASS,
        ],
        "deployments.apps" => {
            vec![
                ("READY", READY),
                ("UP-TO-DATE", Count("/status/updatedReplicas")),
                ("AVAILABLE", Count("/status/availableReplicas")),
            ]
        }
        "statefulsets.apps" => vec![("READY", READY)],
        "replicasets.apps" => {
            vec![
                ("DESIRED", Count("/spec/replicas")),
                ("CURRENT", Count("/status/replicas")),
                ("READY", Count("/status/readyReplicas")),
            ]
        }
        "daemonsets.apps" => vec![
            ("DESIRED", Count("/status/desiredNumberScheduled")),
            ("CURRENT", Count("/status/currentNumberScheduled")),
            ("READY", Count("/status/numberReady")),
        ],
        "jobs.batch" => vec![("COMPLETIONS", Ratio("/status/succeeded", "/spec/completions"))],
        "cronjobs.batch" => vec![("SCHEDULE", Text("/spec/schedule")), ("SUSPEND", Text("/spec/suspend"))],
        "ingresses.networking.k8s.io" => {
            vec![("CLASS", Text("/spec/ingressClassName")), ("HOSTS", Made(hosts))]
        }
        "horizontalpodautoscalers.autoscaling" => vec![
            ("REFERENCE", Text("/spec/scaleTargetRef/name")),
            ("MINPODS", Count("/spec/minReplicas")),
            ("MAXPODS", Count("/spec/maxReplicas")),
            ("REPLICAS", Count("/status/currentReplicas")),
        ],
        "storageclasses.storage.k8s.io" => vec![("PROVISIONER", Text("/provisioner"))],
        "rolebindings.rbac.authorization.k8s.io" | "clusterrolebindings.rbac.authorization.k8s.io" => {
            vec![("ROLE", Text("/roleRef/name"))]
        }
        _ => vec![],
    }
}

/// The header, and a row for each object.
pub(super) fn rows(collection: &Collection, objects: &[Object], shows_namespace: bool) -> Vec<Vec<String>> {
    let columns = columns(collection);
    let row = |namespace: &str, name: &str, cells: Vec<String>, age: String| {
        shows_namespace
            .then(|| namespace.into())
            .into_iter()
            .chain([name.into()])
            .chain(cells)
            .chain([age])
            .collect()
    };
    let header =
        row("NAMESPACE", "NAME", columns.iter().map(|(title, _)| (*title).into()).collect(), "AGE".into());
    let rows = objects.iter().map(|object| {
        let json = if columns.is_empty() { Value::Null } else { object.view().unwrap_or_default() };
        row(
            object.namespace(),
            object.name(),
            columns.iter().map(|(_, cell)| cell.of(&json)).collect(),
            age(object.created_at()),
        )
    });
    [header].into_iter().chain(rows).collect()
}

impl Cell {
    fn of(self, json: &Value) -> String {
        let count = |pointer| json.pointer(pointer).and_then(Value::as_i64).unwrap_or_default();
        match self {
            Text(pointer) => text(json.pointer(pointer).unwrap_or(&Value::Null)),
            Count(pointer) => count(pointer).to_string(),
            Ratio(part, whole) => format!("{}/{}", count(part), count(whole)),
            Made(make) => {
                Some(make(json)).filter(|made| !made.is_empty()).unwrap_or_else(|| text(&Value::Null))
            }
        }
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => "<none>".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn items(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map_or(&[][..], Vec::as_slice).iter()
}

fn pod_ready(pod: &Value) -> String {
    let ready = items(&pod["status"]["containerStatuses"]).filter(|container| container["ready"] == true);
    format!("{}/{}", ready.count(), items(&pod["spec"]["containers"]).len())
}

fn pod_status(pod: &Value) -> String {
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        return "Terminating".into();
    }
    let states = items(&pod["status"]["containerStatuses"]).map(|container| &container["state"]);
    let reasons = states.flat_map(|state| [&state["waiting"]["reason"], &state["terminated"]["reason"]]);
    reasons
        .chain([&pod["status"]["reason"], &pod["status"]["phase"]])
        .find_map(Value::as_str)
        .unwrap_or("Unknown")
        .into()
}

fn pod_restarts(pod: &Value) -> String {
    let counts =
        items(&pod["status"]["containerStatuses"]).filter_map(|container| container["restartCount"].as_i64());
    counts.fold(0, i64::saturating_add).to_string()
}

fn node_status(node: &Value) -> String {
    let status = match items(&node["status"]["conditions"]).find(|condition| condition["type"] == "Ready") {
        Some(condition) if condition["status"] == "True" => "Ready",
        Some(_) => "NotReady",
        None => "Unknown",
    };
    if node["spec"]["unschedulable"] == true { format!("{status},SchedulingDisabled") } else { status.into() }
}

fn ports(service: &Value) -> String {
    let ports = items(&service["spec"]["ports"])
        .map(|port| format!("{}/{}", port["port"], port["protocol"].as_str().unwrap_or("TCP")));
    ports.collect::<Vec<_>>().join(",")
}

fn hosts(ingress: &Value) -> String {
    items(&ingress["spec"]["rules"])
        .map(|rule| rule["host"].as_str().unwrap_or("*"))
        .collect::<Vec<_>>()
        .join(",")
}

fn data(object: &Value) -> String {
    ["data", "binaryData"]
        .iter()
        .filter_map(|field| object[field].as_object())
        .map(|keys| keys.len())
        .sum::<usize>()
        .to_string()
}

fn age(created: Option<SystemTime>) -> String {
    let Some(created) = created else { return "<unknown>".into() };
    match created.elapsed().unwrap_or_default().as_secs() {
        seconds @ 0..120 => format!("{seconds}s"),
        seconds @ 120..10_800 => format!("{}m", seconds / 60),
        seconds @ 10_800..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
