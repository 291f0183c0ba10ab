//! Taking fields out of an object.

use serde_json::{Map, Value};

use super::{FieldPath, Step};

pub(super) fn remove(steps: &[Step], value: &mut Value) {
    match (steps, value) {
        ([Step::Key(key)], Value::Object(members)) => drop(members.remove(key)),
        ([Step::Index(index)], Value::Array(items)) if *index < items.len() => drop(items.remove(*index)),
        ([Step::Every], Value::Array(items)) => items.clear(),
        ([Step::Every], Value::Object(members)) => members.clear(),
        ([Step::Key(metadata), Step::Key(map), last], value)
            if metadata == "metadata" && matches!(map.as_str(), "labels" | "annotations") =>
        {
            if let Some(Value::Object(metadata)) = value.get_mut(metadata)
                && let Some(entries) = metadata.get_mut(map)
            {
                remove(std::slice::from_ref(last), entries);
                if entries.as_object().is_some_and(Map::is_empty) {
                    metadata.remove(map);
                }
            }
        }
        ([Step::Key(key), rest @ ..], value) => {
            value.get_mut(key).into_iter().for_each(|inner| remove(rest, inner))
        }
        ([Step::Index(index), rest @ ..], value) => {
            value.get_mut(index).into_iter().for_each(|inner| remove(rest, inner))
        }
        ([Step::Every, rest @ ..], Value::Array(items)) => {
            items.iter_mut().for_each(|inner| remove(rest, inner))
        }
        ([Step::Every, rest @ ..], Value::Object(members)) => {
            members.values_mut().for_each(|inner| remove(rest, inner))
        }
        _ => {}
    }
}

/// Removes everything that none of `paths` names.
pub fn retain_paths<'p>(paths: impl IntoIterator<Item = &'p FieldPath>, object: &mut Value) {
    retain(&Vec::from_iter(paths.into_iter().map(|path| &path.steps[..])), object);
}

/// Tells whether anything is left of `value`.
fn retain(paths: &[&[Step]], value: &mut Value) -> bool {
    if paths.iter().any(|steps| steps.is_empty()) {
        return true;
    }
    let below = |step: Step| -> Vec<&[Step]> {
        let passes = |first: &Step| *first == step || *first == Step::Every;
        paths
            .iter()
            .filter_map(|steps| steps.split_first())
            .filter(|(first, _)| passes(first))
            .map(|(_, rest)| rest)
            .collect()
    };
    match value {
        _ if paths.is_empty() => false,
        Value::Object(members) => {
            members.retain(|key, inner| retain(&below(Step::Key(key.clone())), inner));
            !members.is_empty()
        }
        Value::Array(items) => {
            for (position, item) in items.iter_mut().enumerate() {
                // A null holds its place, so that the later elements keep their positions.
                if !retain(&below(Step::Index(position)), item) {
                    *item = Value::Null;
                }
            }
            items.iter().any(|item| !item.is_null())
        }
        _ => false,
    }
}
