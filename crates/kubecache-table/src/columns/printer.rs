//! A CRD's `additionalPrinterColumns`, as the API server reads them.

use kubecache_store::{FieldPath, PathError};
use serde_json::Value;

use crate::{
    Cell, Column, ColumnType,
    cell::{jsonpath_text, parse_time},
    column::Source,
};

pub(super) fn column(definition: &Value) -> Result<Column, PathError> {
    let text = |field: &str| definition[field].as_str().unwrap_or_default();
    let column_type = match text("type") {
        "integer" => ColumnType::Integer,
        "number" => ColumnType::Number,
        "boolean" => ColumnType::Boolean,
        "date" => ColumnType::Age,
        _ => ColumnType::Text,
    };
    let source = Source::Printer(FieldPath::parse_like_kubectl(text("jsonPath"))?);
    let mut column = Column::new(text("name").to_owned(), column_type, source);
    column.placeholder = None;
    Ok(if definition["priority"].as_i64().unwrap_or_default() == 0 { column } else { column.wide() })
}

/// As on the server, only the first matching value is used, and only if it has the column's type.
pub(super) fn cell(column_type: ColumnType, path: &FieldPath, object: &Value) -> Cell<'static> {
    let found = path.find_like_kubectl(object).unwrap_or_default();
    let Some(&value) = found.first() else { return Cell::Empty };
    match (column_type, value) {
        (ColumnType::Text, Value::Null) => "<no value>".into(),
        (ColumnType::Text, _) => jsonpath_text(value).into(),
        (ColumnType::Integer, _) => value.as_i64().or(value.as_f64().map(|number| number as i64)).into(),
        (ColumnType::Number, _) => value.as_f64().into(),
        (ColumnType::Boolean, _) => value.as_bool().into(),
        (_, Value::String(text)) if matches!(text.as_str(), "" | "null" | "0001-01-01T00:00:00Z") => {
            "<unknown>".into()
        }
        // Our parser also accepts forms that RFC 3339 does not, such as a space for the `T`, which the server
        // rejects.
        (_, Value::String(text)) => match parse_time(text).filter(|_| text.get(10..11) == Some("T")) {
            Some(time) => Cell::Age(time),
            None => "<invalid>".into(),
        },
        _ => Cell::Empty,
    }
}
