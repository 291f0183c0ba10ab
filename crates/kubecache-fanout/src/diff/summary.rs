//! A diff as one line.

use std::fmt;

use kubecache_diagnostics::printable;
use serde_json::Value;

use super::{Diff, FieldChange};

const FIELDS_SHOWN: usize = 3;
const CHARACTERS_SHOWN: usize = 60;
const CONTAINER_STATUSES: [&str; 3] =
    ["status.containerStatuses", "status.initContainerStatuses", "status.ephemeralContainerStatuses"];

/// The first three fields, and beyond those every container's new state, which is what people watch a pod for.
impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut parts, mut hidden) = (Vec::new(), 0);
        for (position, field) in self.0.iter().enumerate() {
            match new_container_state(field) {
                Some(state) => parts.push(state),
                None if position < FIELDS_SHOWN => parts.push(describe(field)),
                None => hidden += 1,
            }
        }
        if hidden > 0 {
            parts.push(format!("and {hidden} more"));
        }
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

/// What to say of `field`, if it tells a container's new state.
fn new_container_state(field: &FieldChange) -> Option<String> {
    let inside = CONTAINER_STATUSES.iter().find_map(|list| field.path.strip_prefix(list))?;
    let states: Vec<_> = match (inside.split_once("].state."), &field.new) {
        (_, Value::Null) => return None,
        (Some((_, part)), _) => {
            let is_detail = ["containerID", "message", "finishedAt", "terminated.startedAt"];
            return (!is_detail.iter().any(|detail| part.ends_with(detail))).then(|| describe(field));
        }
        // A status that has just appeared is told whole, and its first characters do not reach the state.
        (None, Value::Array(statuses)) => statuses.iter().filter_map(state_of).collect(),
        (None, status) => state_of(status).into_iter().collect(),
    };
    (!states.is_empty()).then(|| format!("{}: now {}", field.path, states.join(" and ")))
}

/// `web waiting (ContainerCreating)`
fn state_of(status: &Value) -> Option<String> {
    let (state, details) = status["state"].as_object()?.iter().next()?;
    let reason = details.get("reason").map(|reason| format!(" ({})", brief(reason)));
    Some(format!("{} {state}{}", brief(&status["name"]), reason.unwrap_or_default()))
}
