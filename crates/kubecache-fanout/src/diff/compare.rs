use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::FieldChange;

/// Fields that the server or a controller rewrites even when nothing of interest has changed.
const IGNORED: [(&str, &str); 3] =
    [("metadata", "resourceVersion"), ("metadata", "managedFields"), ("spec", "renewTime")];
const IGNORED_IN_CONDITIONS: [&str; 3] = ["lastHeartbeatTime", "lastProbeTime", "lastUpdateTime"];

/// Matching list items by name puts a value into the path, so `by_name` must be off for sensitive objects.
pub(super) fn objects(mut old: Value, mut new: Value, by_name: bool) -> Vec<FieldChange> {
    [&mut old, &mut new].into_iter().for_each(remove_ignored);
    let mut comparison = Comparison { by_name, found: Vec::new() };
    comparison.values("", &old, &new);
    comparison.found
}

fn remove_ignored(object: &mut Value) {
    let is_lease = object["kind"] == "Lease";
    for (parent, field) in IGNORED.into_iter().filter(|&(parent, _)| parent != "spec" || is_lease) {
        object.get_mut(parent).and_then(Value::as_object_mut).map(|parent| parent.remove(field));
    }
    let conditions = object.pointer_mut("/status/conditions").and_then(Value::as_array_mut);
    for condition in conditions.into_iter().flatten().filter_map(Value::as_object_mut) {
        condition.retain(|field, _| !IGNORED_IN_CONDITIONS.contains(&field.as_str()));
    }
}

struct Comparison {
    by_name: bool,
    found: Vec<FieldChange>,
}

impl Comparison {
    fn values(&mut self, path: &str, old: &Value, new: &Value) {
        let has_members = |value: &Value| value.as_object().is_some_and(|members| !members.is_empty());
        match (old, new) {
            _ if old == new => {}
            // A map that appears or disappears is reported key by key, but a list item is reported whole.
            (Value::Object(_), Value::Object(_)) => self.members(path, old, new),
            (Value::Null, other) | (other, Value::Null) if has_members(other) && !path.ends_with(']') => {
                self.members(path, old, new)
            }
            (Value::Array(old_items), Value::Array(new_items)) => {
                let so_far = self.found.len();
                self.items(path, old_items, new_items);
                // Report the whole list if no item was reported: it holds scalars, or its items were only
                // reordered.
                if self.found.len() == so_far {
                    self.found.push(FieldChange::new(path, old.clone(), new.clone()));
                }
            }
            _ => self.found.push(FieldChange::new(path, old.clone(), new.clone())),
        }
    }

    fn members(&mut self, path: &str, old: &Value, new: &Value) {
        let keys = [old, new].into_iter().filter_map(Value::as_object).flat_map(|members| members.keys());
        for key in keys.map(String::as_str).collect::<BTreeSet<_>>() {
            let is_plain = !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "-_/".contains(c));
            let inner = match (is_plain, path) {
                (true, "") => key.into(),
                (true, _) => format!("{path}.{key}"),
                (false, _) => format!("{path}[{}]", quoted(key)),
            };
            self.values(&inner, &old[key], &new[key]);
        }
    }

    fn items(&mut self, path: &str, old: &[Value], new: &[Value]) {
        let mut fields = ["name", "type"].into_iter().filter(|_| self.by_name);
        if let Some((field, old, new)) =
            fields.find_map(|field| Some((field, keyed(old, field)?, keyed(new, field)?)))
        {
            for key in old.keys().chain(new.keys()).copied().collect::<BTreeSet<_>>() {
                let [old, new] = [&old, &new].map(|items| items.get(key).copied().unwrap_or(&Value::Null));
                let needs_quotes = key.contains([']', ',']) || key.starts_with(['\'', '"', '=']);
                let key = if needs_quotes { quoted(key) } else { key.into() };
                self.values(&format!("{path}[{field}={key}]"), old, new);
            }
        } else if old.iter().chain(new).all(Value::is_object) {
            for position in 0..old.len().max(new.len()) {
                let [old, new] = [old, new].map(|items| items.get(position).unwrap_or(&Value::Null));
                self.values(&format!("{path}[{position}]"), old, new);
            }
        }
    }
}

/// Indexes the items by `field`. Returns `None` unless every item has it and its values are unique.
fn keyed<'v>(items: &'v [Value], field: &str) -> Option<HashMap<&'v str, &'v Value>> {
    let keyed: HashMap<_, _> =
        items.iter().map(|item| Some((item[field].as_str()?, item))).collect::<Option<_>>()?;
    (keyed.len() == items.len()).then_some(keyed)
}

/// Quotes and escapes `text` in the syntax of field paths.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"))
}
