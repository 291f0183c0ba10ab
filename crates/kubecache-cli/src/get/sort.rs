//! `--sort-by`. As in kubectl, the key is a field path. A plain word that matches no field is taken as a
//! column name.

use kubecache::{
    DecodeErrorKind, FieldPath, Object,
    table::{Cell, ParsedQuantity},
};
use serde_json::Value;

use super::sheet::{Line, Sheet};
use crate::{Failure, output};

pub(super) fn sheet(sheet: &mut Sheet, key: &str) -> Result<(), Failure> {
    let cells = match cells_at_path(sheet.lines.iter().map(Line::object), key)? {
        Some(cells) => cells,
        None => column(sheet, key)?,
    };
    sheet.lines = by_cells(std::mem::take(&mut sheet.lines), cells);
    Ok(())
}

pub(super) fn column(sheet: &Sheet, name: &str) -> Result<Vec<Cell<'static>>, Failure> {
    Ok(sheet.column(name)?.into_iter().map(Cell::into_owned).collect())
}

/// Sorts `items` by their cells. The sort is stable.
pub(super) fn by_cells<T>(items: Vec<T>, cells: Vec<Cell<'_>>) -> Vec<T> {
    let mut pairs: Vec<_> = cells.into_iter().zip(items).collect();
    pairs.sort_by(|(left, _), (right, _)| left.cmp(right));
    pairs.into_iter().map(|(_, item)| item).collect()
}

/// Each object's value at the path `key`, or `None` if `key` should be tried as a column name instead.
pub(super) fn cells_at_path<'o>(
    objects: impl Iterator<Item = &'o Object>,
    key: &str,
) -> Result<Option<Vec<Cell<'static>>>, Failure> {
    let may_be_a_column = !key.contains(['.', '[', '{']);
    let path = match FieldPath::parse_like_kubectl(key) {
        Ok(path) => path,
        Err(_) if may_be_a_column => return Ok(None),
        Err(error) => return Err(Failure::usage(error)),
    };
    let values = objects
        .map(|object| object.select(&path).map(|values| values.into_iter().next().unwrap_or_default()));
    let values: Vec<_> = match values.collect() {
        Ok(values) => values,
        Err(_) if may_be_a_column => return Ok(None),
        Err(error) if error.kind() == DecodeErrorKind::MetadataOnly => {
            return Err(Failure::usage(format_args!(
                "`{key}` is not held by this entry; sort by a column, or store it in full"
            )));
        }
        Err(error) => return Err(Failure::general(error)),
    };
    let is_scalar = !values.iter().any(|value| value.is_object() || value.is_array());
    let is_nowhere = !values.is_empty() && values.iter().all(Value::is_null);
    if may_be_a_column && (is_nowhere || !is_scalar) {
        return Ok(None);
    }
    if !is_scalar {
        let problem = format!(
            "cannot sort by `{key}`, which is a map or a list; name a field that holds text or a number"
        );
        return Err(Failure::general(problem));
    }
    if is_nowhere {
        output::note(format_args!("warning: none of the objects has `{key}`, so they are not sorted by it"));
    }
    Ok(Some(cells(&values)))
}

/// kubectl compares strings at a path byte by byte, whereas text cells sort `node-9` before `node-10`. To
/// match kubectl, each string is replaced by its rank in byte order.
fn cells(values: &[Value]) -> Vec<Cell<'static>> {
    let mut texts: Vec<_> = values.iter().filter_map(Value::as_str).collect();
    let are_quantities = texts.iter().all(|&text| ParsedQuantity::parse(text).is_some());
    texts.sort_unstable();
    let cell = |value: &Value| match value {
        Value::String(text) if are_quantities => ParsedQuantity::parse(text.clone()).into(),
        Value::String(text) => texts.partition_point(|other| *other < text.as_str()).into(),
        Value::Number(number) => number.as_i64().map_or(number.as_f64().into(), Cell::Integer),
        other => other.as_bool().into(),
    };
    values.iter().map(cell).collect()
}
