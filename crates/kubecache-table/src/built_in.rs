//! The columns that the API server of Kubernetes 1.34 gives each built-in kind.

mod autoscaler;
mod cluster;
mod networking;
mod pod;
mod storage;
mod workloads;

use std::collections::BTreeSet;

use kubecache_store::Resource;
pub(crate) use pod::PodSummary;
use serde_json::Value;

use crate::{Cell, Column, ColumnType, cell::parse_time, column::Source};

const NONE: &str = "<none>";
const UNSET: &str = "<unset>";
const UNKNOWN: &str = "<unknown>";

pub(crate) fn columns(resource: &Resource) -> Option<Vec<Column>> {
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    Some(match (resource.api_version(), resource.plural()) {
        ("v1", "pods") => pod::columns(),
        ("apps/v1", "deployments") => workloads::deployments(),
        ("apps/v1", "daemonsets") => workloads::daemon_sets(),
        ("apps/v1", "statefulsets") => workloads::stateful_sets(),
        ("apps/v1", "replicasets") => workloads::replica_sets(),
        ("v1", "replicationcontrollers") => workloads::replication_controllers(),
        ("batch/v1", "jobs") => workloads::jobs(),
        ("batch/v1", "cronjobs") => workloads::cron_jobs(),
        ("policy/v1", "poddisruptionbudgets") => workloads::disruption_budgets(),
        ("autoscaling/v2", "horizontalpodautoscalers") => autoscaler::columns(),
        ("v1", "services") => networking::services(),
        ("discovery.k8s.io/v1", "endpointslices") => networking::endpoint_slices(),
        ("networking.k8s.io/v1", "ingresses") => networking::ingresses(),
        ("networking.k8s.io/v1", "ingressclasses") => networking::ingress_classes(),
        ("networking.k8s.io/v1", "networkpolicies") => networking::network_policies(),
        ("v1", "configmaps") => storage::config_maps(),
        ("v1", "secrets") => storage::secrets(),
        ("v1", "persistentvolumeclaims") => storage::claims(),
        ("v1", "persistentvolumes") => storage::volumes(),
        ("storage.k8s.io/v1", "storageclasses") => storage::classes(),
        ("v1", "nodes") => cluster::nodes(),
        ("v1", "namespaces") => cluster::namespaces(),
        ("v1" | "events.k8s.io/v1", "events") => cluster::events(),
        ("v1", "serviceaccounts") => cluster::service_accounts(),
        ("v1", "resourcequotas") => cluster::quotas(),
        ("coordination.k8s.io/v1", "leases") => cluster::leases(),
        (RBAC, "rolebindings" | "clusterrolebindings") => cluster::bindings(),
        ("v1", "limitranges")
        | (RBAC, "roles" | "clusterroles")
        | ("apiextensions.k8s.io/v1", "customresourcedefinitions") => {
            let created = Source::Header(|object| object.created_at().map_or(Cell::Empty, Cell::Time));
            vec![name(), Column::new("Created At", ColumnType::Time, created).or(UNKNOWN)]
        }
        _ => return None,
    })
}

pub(crate) fn name() -> Column {
    Column::new("Name", ColumnType::Text, Source::Name)
}

pub(crate) fn age() -> Column {
    let created = Source::Header(|object| object.created_at().map_or(Cell::Empty, Cell::Age));
    Column::new("Age", ColumnType::Age, created).or(UNKNOWN)
}

type FromJson = fn(&Value) -> Cell<'_>;

fn typed(name: &'static str, column_type: ColumnType, cell: FromJson) -> Column {
    Column::new(name, column_type, Source::Json(cell))
}

fn text(name: &'static str, cell: FromJson) -> Column {
    typed(name, ColumnType::Text, cell)
}

fn integer(name: &'static str, cell: FromJson) -> Column {
    typed(name, ColumnType::Integer, cell)
}

/// Reads JSON fields as Go does: a missing field has its zero value.
trait Field {
    fn text(&self) -> &str;
    fn integer(&self) -> i64;
    fn items(&self) -> &[Value];

    /// Its text, or an empty cell if it has none.
    fn cell(&self) -> Cell<'_> {
        Some(self.text()).filter(|text| !text.is_empty()).into()
    }

    fn age(&self) -> Cell<'static> {
        parse_time(self.text()).map_or(Cell::Empty, Cell::Age)
    }
}

impl Field for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn integer(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }
}

fn members(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn first_with_text(candidates: [&Value; 2]) -> &Value {
    if candidates[0].text().is_empty() { candidates[1] } else { candidates[0] }
}

/// Joins `parts` into one cell, which is empty if there are none.
fn joined(parts: impl IntoIterator<Item: AsRef<str>>, separator: &str) -> Cell<'static> {
    let parts: Vec<_> = parts.into_iter().collect();
    let text = parts.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(separator);
    Some(text).filter(|text| !text.is_empty()).into()
}

/// Joins at most `most` parts, as in `a,b,c + 2 more...`.
fn abridged(parts: Vec<String>, most: usize, separator: &str) -> Cell<'static> {
    match parts.split_at_checked(most) {
        Some((shown, hidden @ [_, ..])) => {
            format!("{} + {} more...", shown.join(separator), hidden.len()).into()
        }
        _ => joined(parts, separator),
    }
}

/// Formats a map of labels, as in `app=web,tier=front`.
fn labels(map: &Value) -> Cell<'static> {
    joined(members(map).map(|(key, value)| format!("{key}={}", value.text())).collect::<BTreeSet<_>>(), ",")
}

/// Formats a label selector, as in `app=web,tier in (back,front),!canary`.
fn label_selector(selector: &Value) -> Cell<'static> {
    let mut terms: Vec<_> = members(&selector["matchLabels"])
        .map(|(key, value)| (key.as_str(), format!("{key}={}", value.text())))
        .collect();
    for expression in selector["matchExpressions"].items() {
        let mut values: Vec<_> = expression["values"].items().iter().map(Field::text).collect();
        values.sort_unstable();
        let key = expression["key"].text();
        let term = match expression["operator"].text() {
            "Exists" => key.to_owned(),
            "DoesNotExist" => format!("!{key}"),
            operator => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
        };
        terms.push((key, term));
    }
    terms.sort_by_key(|&(key, _)| key);
    joined(terms.into_iter().map(|(_, term)| term), ",")
}
