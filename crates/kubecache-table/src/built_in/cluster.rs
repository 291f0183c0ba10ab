//! The columns of nodes, namespaces, Events, service accounts, quotas, leases and role bindings.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Field, NONE, UNKNOWN, age, first_with_text, integer, joined, members, name, text, typed};
use crate::{Cell, Column, ColumnType};

pub(super) fn nodes() -> Vec<Column> {
    vec![
        name(),
        text("Status", node_status),
        text("Roles", node_roles).or(NONE),
        age(),
        text("Version", |node| node["status"]["nodeInfo"]["kubeletVersion"].cell()),
        text("Internal-IP", |node| node_address(node, "InternalIP")).or(NONE).wide(),
        text("External-IP", |node| node_address(node, "ExternalIP")).or(NONE).wide(),
        text("OS-Image", |node| node["status"]["nodeInfo"]["osImage"].cell()).or(UNKNOWN).wide(),
        text("Kernel-Version", |node| node["status"]["nodeInfo"]["kernelVersion"].cell()).or(UNKNOWN).wide(),
        text("Container-Runtime", |node| node["status"]["nodeInfo"]["containerRuntimeVersion"].cell())
            .or(UNKNOWN)
            .wide(),
    ]
}

fn node_status(node: &Value) -> Cell<'_> {
    let readiness =
        match node["status"]["conditions"].items().iter().rfind(|condition| condition["type"] == "Ready") {
            Some(condition) if condition["status"] == "True" => "Ready",
            Some(_) => "NotReady",
            None => "Unknown",
        };
    joined(
        [readiness]
            .into_iter()
            .chain((node["spec"]["unschedulable"] == true).then_some("SchedulingDisabled")),
        ",",
    )
}

fn node_roles(node: &Value) -> Cell<'_> {
    let roles = members(&node["metadata"]["labels"]).filter_map(|(key, value)| match key.as_str() {
        "kubernetes.io/role" => value.as_str(),
        key => key.strip_prefix("node-role.kubernetes.io/"),
    });
    joined(roles.filter(|role| !role.is_empty()).collect::<BTreeSet<_>>(), ",")
}

fn node_address<'v>(node: &'v Value, address_type: &str) -> Cell<'v> {
    let found = node["status"]["addresses"].items().iter().find(|address| address["type"] == address_type);
    found.map(|address| address["address"].text()).into()
}

pub(super) fn namespaces() -> Vec<Column> {
    vec![name(), text("Status", |namespace| namespace["status"]["phase"].cell()), age()]
}

pub(super) fn events() -> Vec<Column> {
    vec![
        typed("Last Seen", ColumnType::Age, |event| match event.get("series") {
            Some(series) => series["lastObservedTime"].age(),
            None => first_with_text([
                either(event, "lastTimestamp", "deprecatedLastTimestamp"),
                first_seen(event),
            ])
            .age(),
        })
        .or(UNKNOWN),
        text("Type", |event| event["type"].cell()),
        text("Reason", |event| event["reason"].cell()),
        text("Object", |event| {
            let (kind, name) = (
                either(event, "involvedObject", "regarding")["kind"].text().to_lowercase(),
                either(event, "involvedObject", "regarding")["name"].text(),
            );
            if name.is_empty() { kind.into() } else { format!("{kind}/{name}").into() }
        }),
        text("Subobject", |event| either(event, "involvedObject", "regarding")["fieldPath"].cell()).wide(),
        text("Source", |event| {
            let component = first_with_text([
                &either(event, "source", "deprecatedSource")["component"],
                either(event, "reportingComponent", "reportingController"),
            ]);
            match first_with_text([
                &either(event, "source", "deprecatedSource")["host"],
                &event["reportingInstance"],
            ])
            .text()
            {
                "" => component.cell(),
                instance => format!("{}, {instance}", component.text()).into(),
            }
        })
        .wide(),
        text("Message", |event| either(event, "message", "note").text().trim().into()),
        typed("First Seen", ColumnType::Age, |event| first_seen(event).age()).or(UNKNOWN).wide(),
        integer("Count", |event| match event.get("series") {
            Some(series) => series["count"].integer().into(),
            None => either(event, "count", "deprecatedCount")
                .as_i64()
                .filter(|&count| count != 0)
                .unwrap_or(1)
                .into(),
        })
        .wide(),
        name().wide(),
    ]
}

/// Reads a field of an Event that has different names in the core group and in `events.k8s.io`.
fn either<'v>(event: &'v Value, core: &str, newer: &str) -> &'v Value {
    event.get(core).unwrap_or(&event[newer])
}

fn first_seen(event: &Value) -> &Value {
    first_with_text([either(event, "firstTimestamp", "deprecatedFirstTimestamp"), &event["eventTime"]])
}

pub(super) fn service_accounts() -> Vec<Column> {
    vec![name(), integer("Secrets", |account| account["secrets"].items().len().into()), age()]
}

pub(super) fn quotas() -> Vec<Column> {
    vec![
        name(),
        text("Request", |quota| quota_use(quota, false)),
        text("Limit", |quota| quota_use(quota, true)),
        age(),
    ]
}

/// Formats usage and limits, as in `pods: 3/10, requests.cpu: 500m/2`.
fn quota_use(quota: &Value, of_limits: bool) -> Cell<'static> {
    let chosen = members(&quota["status"]["hard"])
        .filter(|(resource, _)| resource.starts_with("limits.") == of_limits);
    let describe = |(resource, hard): (&String, &Value)| {
        format!("{resource}: {}/{}", quota["status"]["used"][resource].as_str().unwrap_or("0"), hard.text())
    };
    joined(chosen.map(describe), ", ")
}

pub(super) fn leases() -> Vec<Column> {
    vec![name(), text("Holder", |lease| lease["spec"]["holderIdentity"].cell()), age()]
}

pub(super) fn bindings() -> Vec<Column> {
    vec![
        name(),
        text("Role", |binding| {
            format!("{}/{}", binding["roleRef"]["kind"].text(), binding["roleRef"]["name"].text()).into()
        }),
        age(),
        text("Users", |binding| subjects(binding, "User")).wide(),
        text("Groups", |binding| subjects(binding, "Group")).wide(),
        text("ServiceAccounts", |binding| subjects(binding, "ServiceAccount")).wide(),
    ]
}

fn subjects(binding: &Value, kind: &str) -> Cell<'static> {
    let describe = |subject: &Value| match kind {
        "ServiceAccount" => format!("{}/{}", subject["namespace"].text(), subject["name"].text()),
        _ => subject["name"].text().into(),
    };
    joined(binding["subjects"].items().iter().filter(|subject| subject["kind"] == kind).map(describe), ", ")
}
