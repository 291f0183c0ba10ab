//! The table cells of some objects. They are computed locally if our columns match the server's, and
//! otherwise fetched from the server as a Table.

use std::{collections::HashMap, sync::Arc, time::SystemTime};

use kubecache::{
    Cause, Collection, Object, Resource,
    table::{Cell, ColumnType, Columns, Row},
};
use kubecache_lister::internal::name_selector_text;
use kubecache_lister::internal::{ServerTable, TableRows};
use serde_json::Value;

use super::{Found, custom_columns::go_text};
use crate::{Failure, output, session::Session, settle::of_connection};

#[derive(Clone)]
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
    Local(Row),
    Server(Object, Vec<Cell<'static>>),
}

/// Where the cells of a kind come from.
#[derive(Clone)]
pub(super) enum CellSource {
    Local(Columns),
    /// Holds the columns to fall back on if the server cannot return a Table.
    Server(Columns),
}

impl CellSource {
    /// Chooses the source for one kind. `found` must hold at least one object.
    pub(super) async fn of(found: &Found, session: Option<&Session<'_>>) -> Self {
        let collection = found.store.collection();
        let built_in = Columns::of(&collection);
        let Some(session) = session else { return Self::Local(saved_columns(found, built_in).await) };
        if session.is_configured(collection.key()) {
            // A configured entry may ignore a field that a column needs.
            return Self::Server(built_in);
        }
        if built_in.why_incomplete().is_none() {
            let differs = |table: ServerTable| {
                let theirs = table.columns.iter().map(|column| (column.name(), column.is_wide()));
                !theirs.eq(built_in.iter().map(|column| (column.name(), column.is_wide())))
            };
            // Columns differ between Kubernetes versions, so compare ours with the server's. If it does not
            // answer, use ours.
            let asked = session.in_time(server_columns(found, session)).await;
            return if asked.ok().flatten().is_some_and(differs) {
                Self::Server(built_in)
            } else {
                Self::Local(built_in)
            };
        }
        match columns_of_definition(&collection, session).await {
            Some(columns) if columns.why_incomplete().is_none() => Self::Local(columns),
            _ => Self::Server(built_in),
        }
    }

    pub(super) async fn sheet(&self, found: &Found, session: Option<&Session<'_>>) -> Result<Sheet, Failure> {
        let (Self::Local(columns) | Self::Server(columns)) = self;
        if let (Self::Server(_), Some(session)) = (self, session) {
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
        let lines = found.objects.iter().map(|object| columns.row(object).map(Line::Local));
        Ok(Sheet {
            headers: headers.collect(),
            lines: lines.collect::<Result<_, _>>().map_err(Failure::general)?,
        })
    }
}

/// The columns to use offline: ours if they are complete, and otherwise whatever the state file provides.
async fn saved_columns(found: &Found, built_in: Columns) -> Columns {
    if built_in.why_incomplete().is_none() {
        return built_in;
    }
    let table = found.store.table();
    let columns = table.synced().await.ok().and_then(|()| table.columns()).unwrap_or(built_in);
    if let Some(why) = columns.why_incomplete() {
        output::note(format_args!("warning: columns of {} are missing: {why}", found.store.key()));
    }
    columns
}

async fn columns_of_definition(collection: &Collection, session: &Session<'_>) -> Option<Columns> {
    let resource = collection.resource();
    if collection.reads_protobuf() {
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
    let rows = if found.was_fetched_by_get { TableRows::Named(first.name()) } else { TableRows::First };
    session.lister(found.store.collection()).server_table(Some(first.namespace()), rows).await
}

async fn server_table(found: &Found, session: &Session<'_>) -> Result<Option<ServerTable>, Cause> {
    let requests: Vec<_> = match &found.namespaces[..] {
        _ if found.was_fetched_by_get => found
            .objects
            .iter()
            .map(|object| (Some(object.namespace()), TableRows::Named(object.name())))
            .collect(),
        [] => vec![(None, TableRows::All)],
        namespaces => namespaces.iter().map(|namespace| (Some(namespace.as_str()), TableRows::All)).collect(),
    };
    let mut collection = Collection::clone(&found.store.collection());
    if let [only] = &found.objects[..]
        && let Ok(by_name) = name_selector_text(only.name()).parse()
    {
        let fields = collection.fields().clone().and(by_name);
        collection = collection.with_fields(fields);
    }
    let (lister, mut whole) = (session.lister(collection.into()), ServerTable::default());
    for (namespace, rows) in requests {
        match lister.server_table(namespace, rows).await {
            Ok(Some(part)) => {
                whole.columns = part.columns;
                whole.rows.extend(part.rows);
            }
            Ok(None) => return Ok(None),
            // The object has been deleted since it was read.
            Err(cause) if found.was_fetched_by_get && cause.code() == Some(404) => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(Some(whole).filter(|whole| !whole.columns.is_empty()))
}

impl Sheet {
    /// Builds a sheet from the server's Table. An object that was deleted since it was read has no row there,
    /// and is left out.
    fn of_server(table: ServerTable, objects: &[Object]) -> Self {
        let cells: HashMap<_, _> = table.rows.into_iter().collect();
        let line = |object: &Object| {
            Some(Line::Server(object.clone(), cells.get(&object.key())?.iter().map(typed).collect()))
        };
        let headers = table.columns.iter().map(|column| Header {
            name: column.name().into(),
            is_wide: column.is_wide(),
            holds_names: column.holds_names(),
        });
        Self { headers: headers.collect(), lines: objects.iter().filter_map(line).collect() }
    }

    /// Builds a row with only the name, for an object that the server has no row for, such as a deleted one.
    pub(super) fn of_name_alone(headers: Vec<Header>, object: &Object) -> Self {
        let cell = |header: &Header| header.holds_names.then(|| object.name().to_owned()).into();
        Self { lines: vec![Line::Server(object.clone(), headers.iter().map(cell).collect())], headers }
    }

    /// The cells of the column of this name, one for each line.
    pub(super) fn column(&self, name: &str) -> Result<Vec<Cell<'_>>, Failure> {
        let plain = |name: &str| name.replace(' ', "-").to_lowercase();
        match self.headers.iter().position(|header| plain(&header.name) == plain(name)) {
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

/// Converts a cell from the server. Ages arrive as text, and are parsed so that 5m sorts before 2d.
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
            Self::Local(row) => row.object(),
            Self::Server(object, _) => object,
        }
    }

    fn cell(&self, position: usize) -> Cell<'_> {
        match self {
            Self::Local(row) => row.cells().nth(position),
            Self::Server(_, cells) => cells.get(position).cloned(),
        }
        .unwrap_or_default()
    }

    pub(super) fn texts_at(&self, now: SystemTime) -> Vec<String> {
        match self {
            Self::Local(row) => row.texts_at(now),
            Self::Server(_, cells) => cells.iter().map(ToString::to_string).collect(),
        }
    }
}
