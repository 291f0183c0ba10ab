//! Formats a diff as one line.

use std::{collections::BTreeMap, fmt};

use kubecache_diagnostics::printable;
use serde_json::Value;

use super::{Diff, FieldChange};

const FIELDS_SHOWN: usize = 3;
const CHARACTERS_SHOWN: usize = 60;
const CONTAINER_STATUSES: [&str; 3] =
    ["status.containerStatuses", "status.initContainerStatuses", "status.ephemeralContainerStatuses"];

/// Prints every container's new state, which is what people watch a pod for, and then the first three other
/// fields.
impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut states, mut others) = (BTreeMap::new(), Vec::new());
        for field in &self.0 {
            if !note_container_states(field, &mut states) {
                others.push(field);
            }
        }
        let describe_state = |(container, (state, reason)): (&str, NewState<'_>)| {
            let reason = reason.map(|reason| format!(" ({})", brief(reason)));
            format!("{container} is now {state}{}", reason.unwrap_or_default())
        };
        let mut parts: Vec<_> = states.into_iter().map(describe_state).collect();
        parts.extend(others.iter().copied().take(FIELDS_SHOWN).map(describe));
        parts.extend(others.get(FIELDS_SHOWN).map(|_| format!("and {} more", others.len() - FIELDS_SHOWN)));
        f.write_str(&printable(&parts.join(", ")))
    }
}

fn describe(FieldChange { path, old, new }: &FieldChange) -> String {
    match (old, new) {
        (Value::Null, _) => format!("{path}: added {}", brief(new)),
        (_, Value::Null) => format!("{path}: removed"),
        _ => format!("{path}: {} → {}", brief(old), brief(new)),
    }
}

fn brief(value: &Value) -> String {
    let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
    text.char_indices().nth(CHARACTERS_SHOWN).map_or(text.clone(), |(end, _)| format!("{}…", &text[..end]))
}

/// `waiting`, `running` or `terminated`, and its reason if that has changed.
type NewState<'d> = (&'d str, Option<&'d Value>);

/// Adds any new container states in `field` to `states`. Returns whether they cover the whole change, so that
/// the field itself need not be printed.
fn note_container_states<'d>(field: &'d FieldChange, states: &mut BTreeMap<&'d str, NewState<'d>>) -> bool {
    let Some(inside) = CONTAINER_STATUSES.iter().find_map(|list| field.path.strip_prefix(list)) else {
        return false;
    };
    if let Some((container, part)) =
        inside.strip_prefix("[name=").and_then(|rest| rest.split_once("].state."))
    {
        let (state, detail) = part.split_once('.').unwrap_or((part, ""));
        if !field.new.is_null() {
            let (_, reason) = states.entry(container).or_insert((state, None));
            *reason = reason.or((detail == "reason").then_some(&field.new));
        }
        return field.new.is_null()
            || matches!(detail, "" | "reason" | "startedAt" | "finishedAt" | "containerID");
    }
    // A new container status is reported as one value, which is cut off before its state when printed. So the
    // state is extracted here.
    for status in field.new.as_array().map_or(std::slice::from_ref(&field.new), Vec::as_slice) {
        let state = status["state"].as_object().and_then(|state| state.iter().next());
        if let Some((container, (state, details))) = status["name"].as_str().zip(state) {
            states.insert(container, (state, details.get("reason")));
        }
    }
    false
}
