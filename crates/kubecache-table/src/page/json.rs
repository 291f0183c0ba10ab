//! A page as JSON, in our form and in the API server's.

use std::time::SystemTime;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::{Cell, Column, ColumnType, Page, Row, cell::is_whole};

/// `{"columns": [{"name", "type", "wide"}], "rows": [{"namespace", "name", "uid", "cells", "texts"}], "total", "revision",
/// "stale", "gaps"}`. `cells` are the values, and `texts` how they print now.
impl Serialize for Page {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let column = |column: &Column| json!({"name": column.name(), "type": column.column_type(), "wide": column.is_wide()});
        let row = |row: &Row| {
            let object = row.object();
            json!({
                "namespace": object.namespace(), "name": object.name(), "uid": object.uid(),
                "cells": Vec::from_iter(row.cells()), "texts": row.texts(),
            })
        };
        let page = json!({
            "columns": Value::from_iter(self.columns().iter().map(column)),
            "rows": Value::from_iter(self.iter().map(row)),
            "total": self.total(),
            "revision": self.revision(),
            "stale": self.stale().is_some(),
            "gaps": Value::from_iter(self.gaps().iter().map(ToString::to_string)),
        });
        page.serialize(serializer)
    }
}

impl Page {
    /// The page as a `Table` of `meta.k8s.io/v1`, with each object's metadata, as the API server would send it at `now`.
    /// That form has no place for [gaps](Self::gaps) or the total.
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

fn definition(column: &Column) -> Value {
    let column_type = match column.column_type() {
        _ if column.is_served_as_text => "string",
        ColumnType::Integer => "integer",
        ColumnType::Number => "number",
        ColumnType::Boolean => "boolean",
        ColumnType::Age | ColumnType::Time => "date",
        ColumnType::Text | ColumnType::Quantity => "string",
    };
    json!({
        "name": column.name(), "type": column_type, "format": if column.name() == "Name" { "name" } else { "" },
        "description": "", "priority": u8::from(column.is_wide()),
    })
}

fn served_cell(column: &Column, cell: &Cell<'_>, now: SystemTime) -> Value {
    match cell {
        Cell::Empty => json!(column.placeholder),
        Cell::Number(number) if is_whole(*number) => json!(*number as i64),
        Cell::Integer(_) | Cell::Number(_) | Cell::Boolean(_) if !column.is_served_as_text => json!(cell),
        _ => json!(cell.text_at(now)),
    }
}
