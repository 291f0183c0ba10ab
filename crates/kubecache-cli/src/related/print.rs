//! Edges as a table, as JSON, and for Graphviz.

use std::io::{self, Write};

use kubecache::{
    Discovery, Object,
    diagnostics::printable,
    graph::{Direction, Edge, Edges, EndState},
};
use serde_json::json;

use crate::output;

pub(super) fn json(out: &mut impl Write, edges: &Edges) -> io::Result<()> {
    let as_json = |edge: &Edge| {
        let end = edge.end();
        json!({
            "relation": edge.relation(), "direction": edge.direction(),
            "kind": end.kind(), "namespace": end.namespace(), "name": end.name(), "state": end.state(),
        })
    };
    let gaps = Vec::from_iter(edges.gaps().iter().map(ToString::to_string));
    output::pretty_json(out, &json!({"edges": Vec::from_iter(edges.iter().map(as_json)), "gaps": gaps}))
}

pub(super) fn table(out: &mut impl Write, edges: &Edges) -> io::Result<()> {
    let row = |edge: &Edge| {
        let (direction, end) = (edge.direction().to_string(), edge.end());
        let namespace = if end.namespace().is_empty() { "<none>" } else { end.namespace() };
        [
            edge.relation(),
            &direction,
            &kind_name(end.group(), end.kind()),
            namespace,
            end.name(),
            &end.state().to_string(),
        ]
        .map(String::from)
        .into()
    };
    let header = ["RELATION", "DIRECTION", "KIND", "NAMESPACE", "NAME", "STATE"].map(String::from).into();
    output::table(out, &[header].into_iter().chain(edges.iter().map(row)).collect::<Vec<_>>())
}

/// Writes the edges for Graphviz. Missing objects are drawn in red, and unknown ones dashed.
pub(super) fn dot(out: &mut impl Write, object: &Object, edges: &Edges) -> io::Result<()> {
    let group = object.collection().resource().group();
    let own = label(&kind_name(group, object.kind()), object.namespace(), object.name());
    writeln!(
        out,
        "digraph related {{\n    rankdir=LR;\n    node [shape=box];\n    n0 [label={own}, style=bold];"
    )?;
    // Put the warning in the picture, which will be seen without the exit code and stderr.
    if !edges.gaps().is_empty() {
        writeln!(out, "    label=\"There may be more edges: some kinds cannot be read.\";")?;
    }
    let mut numbers = std::collections::HashMap::new();
    numbers.insert((group, object.kind(), object.namespace(), object.name(), EndState::Found), 0);
    for edge in edges {
        let (end, next) = (edge.end(), numbers.len());
        let number = *numbers
            .entry((end.group(), end.kind(), end.namespace(), end.name(), end.state()))
            .or_insert(next);
        if number == next {
            let style = match end.state() {
                EndState::Found => "",
                EndState::Missing => ", color=red, xlabel=missing",
                _ => ", style=dashed, xlabel=unknown",
            };
            writeln!(
                out,
                "    n{number} [label={}{style}];",
                label(&kind_name(end.group(), end.kind()), end.namespace(), end.name())
            )?;
        }
        let (from, to) = if edge.direction() == Direction::Out { (0, number) } else { (number, 0) };
        writeln!(out, "    n{from} -> n{to} [label=\"{}\"];", escaped(edge.relation()))?;
    }
    writeln!(out, "}}")
}

/// The Kind name, with the group added if a custom kind shares a built-in one's name, as Knative's Service
/// does.
fn kind_name(group: &str, kind: &str) -> String {
    let built_in = Discovery::builtin().resources().iter().find(|served| served.resource.kind() == kind);
    match built_in {
        Some(served) if served.resource.group() != group && !group.is_empty() => format!("{kind}.{group}"),
        _ => kind.into(),
    }
}

fn label(kind: &str, namespace: &str, name: &str) -> String {
    format!("\"{}\\n{}\"", escaped(kind), escaped(&kubecache::ObjectKey::new(namespace, name).to_string()))
}

/// Graphviz acts on quotes, backslashes and HTML entities in a label.
fn escaped(text: &str) -> String {
    printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
