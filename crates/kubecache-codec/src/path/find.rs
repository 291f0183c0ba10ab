//! Evaluates a path on a JSON value that has already been parsed.

use std::cmp::Ordering;

use serde_json::Value;

use super::{Comparison, Filter, Operand, Step};

/// The error for an object whose shape does not fit a path. Its message never quotes the object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PathMismatch(&'static str);

const NO_LIST: &str = "it indexes or filters something that is no list";
const OUT_OF_BOUNDS: &str = "an index lies outside its list";

/// Returns the values at the path, except nulls. Parts of the object that do not fit the path are skipped.
pub(super) fn present<'v>(steps: &[Step], root: &'v Value) -> Vec<&'v Value> {
    let mut found = Search::default().follow(steps, root);
    found.retain(|value| !value.is_null());
    found
}

pub(super) fn with_nulls<'v>(steps: &[Step], root: &'v Value) -> Vec<&'v Value> {
    Search::default().follow(steps, root)
}

pub(super) fn strictly<'v>(steps: &[Step], root: &'v Value) -> Result<Vec<&'v Value>, PathMismatch> {
    let mut search = Search::default();
    let found = search.follow(steps, root);
    search.first_mismatch.map_or(Ok(found), |problem| Err(PathMismatch(problem)))
}

/// One evaluation of a path. It continues after a mismatch, but records the first one, because kubectl would
/// have failed there.
#[derive(Default)]
struct Search {
    first_mismatch: Option<&'static str>,
}

impl Search {
    fn note(&mut self, problem: &'static str) {
        self.first_mismatch.get_or_insert(problem);
    }

    fn follow<'v>(&mut self, steps: &[Step], root: &'v Value) -> Vec<&'v Value> {
        let mut found = vec![root];
        for step in steps {
            let parents = std::mem::take(&mut found);
            match step {
                // As in kubectl, the results are ordered by the union's members first, and then by parent.
                Step::Union(members) => {
                    for member in members {
                        parents.iter().for_each(|parent| self.take_member(member, parent, &mut found));
                    }
                }
                _ => parents.iter().for_each(|parent| self.take_step(step, parent, &mut found)),
            }
        }
        found
    }

    fn take_member<'v>(&mut self, member: &Step, parent: &'v Value, found: &mut Vec<&'v Value>) {
        match member {
            // kubectl's manual uses `['metadata.name', 'status.capacity']`. So if there is no such key, treat
            // its dots as separators.
            Step::Key(key) if parent.get(key).is_none() => {
                found.extend(key.split('.').try_fold(parent, Value::get))
            }
            _ => self.take_step(member, parent, found),
        }
    }

    fn take_step<'v>(&mut self, step: &Step, parent: &'v Value, found: &mut Vec<&'v Value>) {
        match (step, parent) {
            (Step::Key(key), _) => found.extend(parent.get(key)),
            (Step::Every, _) => found.extend(children(parent)),
            (Step::Descend, _) => descend(parent, found),
            (Step::Index(index), Value::Array(items)) => self.take_item(items, Some(*index), found),
            (Step::FromEnd(distance), Value::Array(items)) => {
                self.take_item(items, items.len().checked_sub(*distance), found);
            }
            (Step::Named { field, text }, Value::Array(items)) => {
                found.extend(items.iter().find(|item| item[field] == **text));
            }
            (Step::Slice { start, end, stride }, Value::Array(items)) => {
                found.extend(self.slice(items, *start, *end).iter().step_by(*stride));
            }
            (Step::Filter(filter), Value::Array(items)) => {
                found.extend(items.iter().filter(|item| self.passes(filter, item)));
            }
            (_, Value::Null) => {}
            _ => self.note(NO_LIST),
        }
    }

    fn take_item<'v>(&mut self, items: &'v [Value], index: Option<usize>, found: &mut Vec<&'v Value>) {
        match index.and_then(|index| items.get(index)) {
            Some(item) => found.push(item),
            None => self.note(OUT_OF_BOUNDS),
        }
    }

    fn slice<'v>(&mut self, items: &'v [Value], start: Option<i64>, end: Option<i64>) -> &'v [Value] {
        let length = items.len() as i64;
        let from_start = |bound: i64| if bound < 0 { bound + length } else { bound };
        let (start, end) = (start.map_or(0, from_start), end.map_or(length, from_start));
        if start != end && (start < 0 || start > end || end > length) {
            self.note(OUT_OF_BOUNDS);
        }
        let [start, end] = [start, end].map(|bound| bound.clamp(0, length) as usize);
        items.get(start..end).unwrap_or_default()
    }

    fn passes(&mut self, filter: &Filter, item: &Value) -> bool {
        let Some((comparison, right)) = &filter.comparison else {
            return !with_nulls(&filter.left, item).is_empty();
        };
        let lefts = self.follow(&filter.left, item);
        let rights = match right {
            Operand::Literal(value) => vec![value],
            Operand::Path(steps) => self.follow(steps, item),
        };
        if lefts.len() > 1 || rights.len() > 1 {
            self.note("a filter compares several values at once");
        }
        let Some(right) = rights.first() else { return false };
        lefts.into_iter().any(|left| match (self.compare(left, right), comparison) {
            (None, _) => *comparison == Comparison::NotEqual,
            (Some(order), Comparison::Equal) => order.is_eq(),
            (Some(order), Comparison::NotEqual) => order.is_ne(),
            (Some(order), Comparison::Less) => order.is_lt(),
            (Some(order), Comparison::LessOrEqual) => order.is_le(),
            (Some(order), Comparison::Greater) => order.is_gt(),
            (Some(order), Comparison::GreaterOrEqual) => order.is_ge(),
        })
    }

    fn compare(&mut self, left: &Value, right: &Value) -> Option<Ordering> {
        match (left, right) {
            (Value::String(left), Value::String(right)) => return Some(left.cmp(right)),
            (Value::Bool(left), Value::Bool(right)) => return Some(left.cmp(right)),
            _ if left.is_i64() && right.is_i64() => return Some(left.as_i64().cmp(&right.as_i64())),
            _ if left.is_f64() && right.is_f64() => {}
            _ => self.note("a filter compares values of different types"),
        }
        left.as_f64()?.partial_cmp(&right.as_f64()?)
    }
}

fn children(parent: &Value) -> impl Iterator<Item = &Value> {
    parent.as_array().into_iter().flatten().chain(parent.as_object().into_iter().flat_map(|map| map.values()))
}

fn descend<'v>(value: &'v Value, found: &mut Vec<&'v Value>) {
    if children(value).next().is_some() {
        found.push(value);
    }
    for child in children(value) {
        descend(child, found);
    }
}
