//! The contents of the relations and timeline screens.

use kubecache::{
    Object,
    diagnostics::printable,
    graph::{Direction, EndState},
    table::Cell,
};
use ratatui::{style::Stylize, text::Line};

use crate::app::App;

const KINDS_PER_LINE: usize = 4;

/// Escapes control characters, so that text from the cluster cannot control the terminal.
fn line(text: String) -> Line<'static> {
    printable(&text).into_owned().into()
}

/// Queries the relations on every draw, which is cheap enough.
pub(crate) fn relations(app: &App, shown: &Object) -> (Line<'static>, Vec<Line<'static>>) {
    let latest = app.stores[app.kind].get(shown.namespace(), shown.name());
    let note = if matches!(latest, Ok(None)) { ", which is deleted" } else { "" };
    let title = line(format!("Relations of {} {}{note}", shown.kind(), shown.key()));
    let edges = match app.graph.of(latest.as_ref().ok().and_then(Option::as_ref).unwrap_or(shown)) {
        Ok(edges) => edges,
        Err(error) => return (title, vec![line(error.to_string()).yellow()]),
    };
    let mut lines = Vec::new();
    for edge in &edges {
        let (end, arrow) = (edge.end(), if edge.direction() == Direction::Out { '→' } else { '←' });
        let text = format!(
            "{arrow} {:17} {} {}",
            edge.relation(),
            end.kind(),
            kubecache::ObjectKey::new(end.namespace(), end.name())
        );
        lines.push(match end.state() {
            EndState::Found => line(text),
            EndState::Missing => line(format!("{text}   missing")).red(),
            _ => line(format!("{text}   unknown")).yellow(),
        });
    }
    let unread = std::collections::BTreeSet::from_iter(edges.gaps().iter().map(|gap| gap.entry()));
    for kinds in Vec::from_iter(unread).chunks(KINDS_PER_LINE) {
        lines.push(line(format!("There may be more: cannot read all {}", kinds.join(", "))).yellow());
    }
    (title, lines)
}

pub(crate) fn timeline(app: &App) -> (Line<'static>, Vec<Line<'static>>) {
    let lines = app
        .timeline
        .lines
        .iter()
        .map(|(at, text)| line(format!("{:>6}  {text}", Cell::Age(*at).to_string())));
    ("Recent changes".into(), lines.collect())
}
