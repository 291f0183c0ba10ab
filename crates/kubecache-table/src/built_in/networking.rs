//! The columns of Services, EndpointSlices, Ingresses, IngressClasses and NetworkPolicies.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    Field, NONE, UNKNOWN, UNSET, abridged, age, first_with_text, joined, label_selector, labels, name, text,
};
use crate::{Cell, Column};

const MOST_LISTED: usize = 3;

pub(super) fn services() -> Vec<Column> {
    vec![
        name(),
        text("Type", |service| service["spec"]["type"].cell()),
        text("Cluster-IP", |service| service["spec"]["clusterIP"].cell()).or(NONE),
        text("External-IP", external_addresses).or(NONE),
        text("Port(s)", |service| joined(service["spec"]["ports"].items().iter().map(service_port), ","))
            .or(NONE),
        age(),
        text("Selector", |service| labels(&service["spec"]["selector"])).or(NONE).wide(),
    ]
}

fn service_port(port: &Value) -> String {
    let node_port = port["nodePort"].as_i64().map(|number| format!(":{number}")).unwrap_or_default();
    format!("{}{node_port}/{}", port["port"].integer(), port["protocol"].as_str().unwrap_or("TCP"))
}

/// The load balancer's IPs and host names, sorted and without duplicates.
fn load_balancer_addresses(object: &Value) -> impl Iterator<Item = &str> {
    let points = object["status"]["loadBalancer"]["ingress"].items().iter();
    let addresses = points.map(|point| first_with_text([&point["ip"], &point["hostname"]]).text());
    addresses.filter(|address| !address.is_empty()).collect::<BTreeSet<_>>().into_iter()
}

fn external_addresses(service: &Value) -> Cell<'_> {
    let own = service["spec"]["externalIPs"].items().iter().map(Field::text);
    match service["spec"]["type"].text() {
        "ClusterIP" | "NodePort" => joined(own, ","),
        "ExternalName" => service["spec"]["externalName"].cell(),
        "LoadBalancer" => match joined(load_balancer_addresses(service).chain(own), ",") {
            Cell::Empty => "<pending>".into(),
            addresses => addresses,
        },
        _ => UNKNOWN.into(),
    }
}

pub(super) fn endpoint_slices() -> Vec<Column> {
    vec![
        name(),
        text("AddressType", |slice| slice["addressType"].cell()),
        text("Ports", |slice| {
            abridged(slice["ports"].items().iter().map(endpoint_port).collect(), MOST_LISTED, ",")
        })
        .or(UNSET),
        text("Endpoints", |slice| {
            let addresses =
                slice["endpoints"].items().iter().flat_map(|endpoint| endpoint["addresses"].items());
            abridged(addresses.map(|address| address.text().into()).collect(), MOST_LISTED, ",")
        })
        .or(UNSET),
        age(),
    ]
}

fn endpoint_port(port: &Value) -> String {
    port["port"]
        .as_i64()
        .map_or_else(|| port["name"].as_str().unwrap_or("*").into(), |number| number.to_string())
}

pub(super) fn ingresses() -> Vec<Column> {
    vec![
        name(),
        text("Class", |ingress| ingress["spec"]["ingressClassName"].cell()).or(NONE),
        text("Hosts", hosts),
        text("Address", |ingress| joined(load_balancer_addresses(ingress), ",")),
        text("Ports", |ingress| {
            if ingress["spec"]["tls"].items().is_empty() { "80" } else { "80, 443" }.into()
        }),
        age(),
    ]
}

/// Lists up to three hosts. If any rule follows the third host, the server's "+ N more" also counts rules
/// without a host, and so does this.
fn hosts(ingress: &Value) -> Cell<'_> {
    let rules = ingress["spec"]["rules"].items();
    let named = rules.iter().map(|rule| rule["host"].text()).enumerate().filter(|(_, host)| !host.is_empty());
    let (positions, hosts): (Vec<_>, Vec<_>) = named.take(MOST_LISTED).unzip();
    match positions.get(MOST_LISTED - 1) {
        _ if hosts.is_empty() => "*".into(),
        Some(third) if third + 1 < rules.len() => {
            format!("{} + {} more...", hosts.join(","), rules.len() - MOST_LISTED).into()
        }
        _ => hosts.join(",").into(),
    }
}

pub(super) fn ingress_classes() -> Vec<Column> {
    vec![
        name(),
        text("Controller", |class| class["spec"]["controller"].cell()),
        text("Parameters", |class| {
            let describe = |parameters: &Value| {
                let group =
                    parameters["apiGroup"].as_str().map(|group| format!(".{group}")).unwrap_or_default();
                format!("{}{group}/{}", parameters["kind"].text(), parameters["name"].text())
            };
            class["spec"].get("parameters").map(describe).into()
        })
        .or(NONE),
        age(),
    ]
}

pub(super) fn network_policies() -> Vec<Column> {
    vec![
        name(),
        text("Pod-Selector", |policy| label_selector(&policy["spec"]["podSelector"])).or(NONE),
        age(),
    ]
}
