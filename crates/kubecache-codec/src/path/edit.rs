//! Removes fields from an object.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::{FieldPath, Step, find};

pub(super) fn remove(steps: &[Step], object: &mut Value) {
    if steps.iter().all(Step::is_simple) {
        return remove_simple(steps, object);
    }
    let found = find::with_nulls(steps, object).into_iter().map(std::ptr::from_ref).collect();
    let mut places = Vec::new();
    locate(object, &found, &mut Vec::new(), &mut places);
    // Remove the last one first, so that the list indexes of the others stay valid.
    for place in places.iter().rev() {
        remove_simple(place, object);
    }
}

/// Finds each value of `wanted` by its address, and adds the keys and indexes that lead to it to `places`, in
/// document order.
fn locate(value: &Value, wanted: &HashSet<*const Value>, here: &mut Vec<Step>, places: &mut Vec<Vec<Step>>) {
    if wanted.contains(&std::ptr::from_ref(value)) {
        return places.push(here.clone());
    }
    let items =
        value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (Step::Index(index), item));
    let members =
        value.as_object().into_iter().flatten().map(|(key, member)| (Step::Key(key.clone()), member));
    for (step, child) in items.chain(members) {
        here.push(step);
        locate(child, wanted, here, places);
        here.pop();
    }
}

fn remove_simple(steps: &[Step], value: &mut Value) {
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
                remove_simple(std::slice::from_ref(last), entries);
                if entries.as_object().is_some_and(Map::is_empty) {
                    metadata.remove(map);
                }
            }
        }
        ([Step::Key(key), rest @ ..], value) => {
            value.get_mut(key).into_iter().for_each(|inner| remove_simple(rest, inner))
        }
        ([Step::Index(index), rest @ ..], value) => {
            value.get_mut(index).into_iter().for_each(|inner| remove_simple(rest, inner))
        }
        ([Step::Every, rest @ ..], Value::Array(items)) => {
            items.iter_mut().for_each(|inner| remove_simple(rest, inner))
        }
        ([Step::Every, rest @ ..], Value::Object(members)) => {
            members.values_mut().for_each(|inner| remove_simple(rest, inner))
        }
        _ => {}
    }
}

/// Removes every field that none of `paths` names. Where a path has a filter, a slice or a similar step, the
/// value that the step applies to is kept whole, so that the path still finds the same values afterwards.
pub fn retain_paths<'p>(paths: impl IntoIterator<Item = &'p FieldPath>, object: &mut Value) {
    let simple_starts =
        paths.into_iter().filter_map(|path| path.steps.split(|step| !step.is_simple()).next());
    retain(&Vec::from_iter(simple_starts), object);
}

/// Removes what `paths` do not name from `value`, and returns whether anything is left.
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
                // Replace the element with null instead of removing it, so that later elements keep their
                // indexes.
                if !retain(&below(Step::Index(position)), item) {
                    *item = Value::Null;
                }
            }
            items.iter().any(|item| !item.is_null())
        }
        _ => false,
    }
}
