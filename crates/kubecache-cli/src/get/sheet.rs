//! The cells of some objects: ours where we have the server's columns, and otherwise the server's own.

use std::{collections::HashMap, sync::Arc, time::SystemTime};

use kubecache::{
    Cause, Collection, Object, Resource,
    table::{Cell, ColumnType, Columns, Row},
};
use kubecache_lister::{ServerTable, TableRows};
use serde_json::Value;

use super::{Found, custom_columns::go_text};
use crate::{Failure, session::Session, settle::of_connection};

pub(super) struct Header {
    pub(super) name: String,
    pub(super) is_wide: bool,
    pub(super) holds_names: bool,
}

pub(super) struct Sheet {
    pub(super) headers: Vec<Header>,
    pub(super) lines: Vec<Line>,
}

pub(super) enum Line {
    Ours(Row),
    Servers(Object, Vec<Cell<'static>>),
}

/// Where the cells of a kind come from.
#[derive(Clone)]
pub(super) enum Layout {
    Ours(Columns),
    /// With the columns to fall back on, if the server makes no Table.
    Servers(Columns),
}

impl Layout {
    /// `found` must have an object.
    pub(super) async fn of(found: &Found, session: &Session<'_>) -> Self {
        let collection = found.store.collection();
        let built_in = Columns::of(&collection);
        if built_in.why_incomplete().is_none() {
            let differs = |table: ServerTable| {
                let theirs = table.columns.iter().map(|column| (column.name(), column.is_wide()));
                !theirs.eq(built_in.iter().map(|column| (column.name(), column.is_wide())))
            };
            // Other versions of Kubernetes have other columns. If the server does not say, ours will do.
            let asked = session.in_time(server_columns(found, session)).await;
            return if asked.ok().flatten().is_some_and(differs) {
                Self::Servers(built_in)
            } else {
                Self::Ours(built_in)
            };
        }
        match columns_of_definition(&collection, session).await {
            Some(columns) if columns.why_incomplete().is_none() => Self::Ours(columns),
            _ => Self::Servers(built_in),
        }
    }

    pub(super) async fn sheet(&self, found: &Found, session: &Session<'_>) -> Result<Sheet, Failure> {
        let (Self::Ours(columns) | Self::Servers(columns)) = self;
        if matches!(self, Self::Servers(_)) {
            let failed = |cause: Cause| {
                let problem = format!(
                    "cannot get the server's columns for {}: {cause}; try again, or use -o name",
                    found.store.key()
                );
                of_connection(&cause).unwrap_or_else(|| Failure::not_ready([problem]))
            };
            if let Some(table) = session.in_time(server_table(found, session)).await.map_err(failed)? {
                return Ok(Sheet::of_server(table, &found.objects));
            }
        }
        let first_name = columns.position("Name");
        let headers = columns.iter().enumerate().map(|(position, column)| Header {
            name: column.name().into(),
            is_wide: column.is_wide(),
            holds_names: Some(position) == first_name,
        });
        let lines = found.objects.iter().map(|object| columns.row(object).map(Line::Ours));
        Ok(Sheet {
            headers: headers.collect(),
            lines: lines.collect::<Result<_, _>>().map_err(Failure::general)?,
        })
    }
}

async fn columns_of_definition(collection: &Collection, session: &Session<'_>) -> Option<Columns> {
    let resource = collection.resource();
    if collection.is_metadata_only() || collection.reads_protobuf() {
        return None;
    }
    let definitions = Resource::cluster_scoped(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "customresourcedefinitions",
    );
    let lister = session.lister(Arc::new(Collection::new("definitions", definitions)));
    let definition = session
        .in_time(lister.get("", &format!("{}.{}", resource.plural(), resource.group())))
        .await
        .ok()??;
    Some(Columns::of_definition(&definition.held_json().ok()?, resource.version()))
}

async fn server_columns(found: &Found, session: &Session<'_>) -> Result<Option<ServerTable>, Cause> {
    let Some(first) = found.objects.first() else { return Ok(None) };
    let rows = if found.is_by_name { TableRows::Named(first.name()) } else { TableRows::First };
    session.lister(found.store.collection()).server_table(Some(first.namespace()), rows).await
}

async fn server_table(found: &Found, session: &Session<'_>) -> Result<Option<ServerTable>, Cause> {
    let requests: Vec<_> = match &found.namespaces[..] {
        _ if found.is_by_name => found
            .objects
            .iter()
            .map(|object| (Some(object.namespace()), TableRows::Named(object.name())))
            .collect(),
        [] => vec![(None, TableRows::All)],
        namespaces => namespaces.iter().map(|namespace| (Some(namespace.as_str()), TableRows::All)).collect(),
    };
    let (lister, mut whole) = (session.lister(found.store.collection()), ServerTable::default());
    for (namespace, rows) in requests {
        match lister.server_table(namespace, rows).await {
            Ok(Some(part)) => {
                whole.columns = part.columns;
                whole.rows.extend(part.rows);
            }
            Ok(None) => return Ok(None),
            // The object has gone.
            Err(cause) if found.is_by_name && cause.code() == Some(404) => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(Some(whole).filter(|whole| !whole.columns.is_empty()))
}

impl Sheet {
    /// An object that has gone since it was read has no row there, and is left out.
    fn of_server(table: ServerTable, objects: &[Object]) -> Self {
        let cells: HashMap<_, _> = table.rows.into_iter().collect();
        let line = |object: &Object| {
            Some(Line::Servers(object.clone(), cells.get(&object.key())?.iter().map(typed).collect()))
        };
        let headers = table.columns.iter().map(|column| Header {
            name: column.name().into(),
            is_wide: column.is_wide(),
            holds_names: column.holds_names(),
        });
        Self { headers: headers.collect(), lines: objects.iter().filter_map(line).collect() }
    }

    /// The cells of the column of this name, one for each line.
    pub(super) fn column(&self, name: &str) -> Result<Vec<Cell<'_>>, Failure> {
        match self.headers.iter().position(|header| header.name.eq_ignore_ascii_case(name)) {
            Some(position) => Ok(self.lines.iter().map(|line| line.cell(position)).collect()),
            None if name.eq_ignore_ascii_case("Namespace") => {
                Ok(self.lines.iter().map(|line| line.object().namespace().into()).collect())
            }
            None => {
                let known =
                    self.headers.iter().map(|header| header.name.as_str()).collect::<Vec<_>>().join(", ");
                Err(Failure::usage(format_args!("there is no column `{name}`; use one of {known}")))
            }
        }
    }
}

/// The server sends ages as text. They are read back, so that 5m sorts before 2d.
fn typed(value: &Value) -> Cell<'static> {
    match value {
        Value::Null => Cell::Empty,
        Value::String(text) => {
            let age = ColumnType::Age.parse(text).filter(|age| age.text_at(SystemTime::UNIX_EPOCH) == *text);
            age.unwrap_or_else(|| text.clone().into())
        }
        Value::Number(number) => number.as_i64().map_or(number.as_f64().into(), Cell::Integer),
        other => go_text(other).into(),
    }
}

impl Line {
    pub(super) fn object(&self) -> &Object {
        match self {
            Self::Ours(row) => row.object(),
            Self::Servers(object, _) => object,
        }
    }

    fn cell(&self, position: usize) -> Cell<'_> {
        match self {
            Self::Ours(row) => row.cells().nth(position),
            Self::Servers(_, cells) => cells.get(position).cloned(),
        }
        .unwrap_or_default()
    }

    pub(super) fn texts_at(&self, now: SystemTime) -> Vec<String> {
        match self {
            Self::Ours(row) => row.texts_at(now),
            Self::Servers(_, cells) => cells.iter().map(ToString::to_string).collect(),
        }
    }
}
