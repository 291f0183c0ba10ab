//! A page as JSON, in our form and in the API server's.

use std::time::SystemTime;

use kubecache_store::{
    ReadError,
    internal::{gaps_as_json, stale_as_json},
};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::{Cell, Column, ColumnType, Counts, Page, Row, cell::is_whole, engine::CoverageAndStaleness};

/// Serializes to an object with `columns` (each with `name`, `type` and `wide`), `rows`, `total`, `revision`
/// and `whyColumnsAreIncomplete`. The fields `coverage`, `stale` and `gaps` say how complete and current the
/// page is.
impl Serialize for Page {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let column = |column: &Column| json!({"name": column.name(), "type": column.column_type(), "wide": column.is_wide()});
        let mut page = completeness(&self.extent, &self.gaps);
        page["columns"] = self.columns().iter().map(column).collect();
        page["whyColumnsAreIncomplete"] = self.why_columns_are_incomplete().into();
        page["rows"] = json!(self.rows);
        page["total"] = self.total.into();
        page["revision"] = json!(self.revision);
        page.serialize(serializer)
    }
}

/// Serializes to an object with `namespace`, `name`, `uid`, `cells` (the values) and `texts` (the values as
/// they print now).
impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let object = self.object();
        let row = json!({
            "namespace": object.namespace(), "name": object.name(), "uid": object.uid(),
            "cells": Vec::from_iter(self.cells()), "texts": self.texts(),
        });
        row.serialize(serializer)
    }
}

/// Serializes to an object with `counts` (each with `value` and `count`), and with `coverage`, `stale` and
/// `gaps` as for a [`Page`].
impl Serialize for Counts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut counts = completeness(&self.extent, &self.gaps);
        counts["counts"] =
            self.iter().map(|(value, count)| json!({"value": value, "count": count})).collect();
        counts.serialize(serializer)
    }
}

fn completeness(
    CoverageAndStaleness { coverage, stale }: &CoverageAndStaleness,
    gaps: &[ReadError],
) -> Value {
    json!({
        "coverage": {
            "clusterWide": coverage.cluster_wide, "namespaces": coverage.namespaces,
            "denied": coverage.denied, "skipped": coverage.skipped,
            "shard": coverage.shard.map(|shard| json!({"index": shard.index(), "count": shard.count(), "by": shard.by().to_string()})),
        },
        "stale": stale_as_json(stale.as_ref()),
        "gaps": gaps_as_json(gaps),
    })
}

impl Page {
    /// Converts the page to a `Table` of `meta.k8s.io/v1`, with each object's metadata and the cells that the
    /// API server would send at `now`. That format cannot express [gaps](Self::gaps) or the total, so they
    /// are lost.
    pub fn to_meta_table(&self, now: SystemTime) -> Value {
        let row = |row: &Row| {
            let cells =
                self.columns().iter().zip(row.cells()).map(|(column, cell)| served_cell(column, &cell, now));
            let object = row.object();
            let identity =
                || json!({"namespace": object.namespace(), "name": object.name(), "uid": object.uid()});
            let metadata = object.metadata::<Value>().unwrap_or_else(|_| identity());
            json!({
                "cells": Value::from_iter(cells),
                "object": {"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": metadata},
            })
        };
        json!({
            "apiVersion": "meta.k8s.io/v1", "kind": "Table", "metadata": {},
            "columnDefinitions": Value::from_iter(self.columns().iter().map(definition)),
            "rows": Value::from_iter(self.iter().map(row)),
        })
    }
}

/// Returns a column's entry in the `columnDefinitions` of a `meta.k8s.io/v1` Table.
pub fn definition(column: &Column) -> Value {
    let column_type = match column.column_type() {
        _ if column.is_served_as_text => "string",
        ColumnType::Integer => "integer",
        ColumnType::Number => "number",
        ColumnType::Boolean => "boolean",
        ColumnType::Age if column.placeholder.is_none() => "date",
        ColumnType::Time => "date",
        ColumnType::Age | ColumnType::Text | ColumnType::Quantity => "string",
    };
    json!({
        "name": column.name(), "type": column_type, "format": if column.name() == "Name" { "name" } else { "" },
        "description": "", "priority": u8::from(column.is_wide()),
    })
}

/// A cell as the API server would send it at `now`.
pub fn served_cell(column: &Column, cell: &Cell<'_>, now: SystemTime) -> Value {
    match cell {
        Cell::Empty => json!(column.placeholder),
        Cell::Number(number) if is_whole(*number) => json!(*number as i64),
        Cell::Integer(_) | Cell::Number(_) | Cell::Boolean(_) if !column.is_served_as_text => json!(cell),
        _ => json!(cell.text_at(now)),
    }
}
