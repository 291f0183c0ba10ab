//! One line of `watch`, as JSON or for people.

use std::fmt;

use kubecache::{
    Change, DeleteReason, Notice, Operation, State,
    changes::{Diff, Differ},
    diagnostics::printable,
};
use serde::Serialize;

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub(super) enum Line<'a> {
    Add(ChangeLine<'a>),
    Update(ChangeLine<'a>),
    Delete(ChangeLine<'a>),
    State { key: &'a str, kind: &'a str, namespace: Option<&'a str>, state: State, cause: Option<String> },
    Synced,
    Missed { count: u64 },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ChangeLine<'a> {
    key: &'a str,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
    resource_version: &'a str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    initial: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<DeleteReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    diff: Option<Diff>,
}

impl<'a> Line<'a> {
    pub(super) fn of(notice: &'a Notice, differ: Option<&Differ>) -> Option<Self> {
        Some(match notice {
            Notice::Change(change) => Self::of_change(change, differ),
            Notice::State(state) => Self::State {
                key: state.entry(),
                kind: state.kind(),
                namespace: state.namespace(),
                state: state.health().state(),
                cause: state.health().cause().map(ToString::to_string),
            },
            Notice::Synced(_) => Self::Synced,
            Notice::Missed(count) => Self::Missed { count: *count },
            _ => return None,
        })
    }

    fn of_change(change: &'a Change, differ: Option<&Differ>) -> Self {
        let object = change.object();
        let line = ChangeLine {
            key: object.entry(),
            kind: object.kind(),
            namespace: object.namespace(),
            name: object.name(),
            uid: object.uid(),
            resource_version: object.resource_version(),
            initial: change.is_initial(),
            reason: change.reason(),
            diff: differ.and_then(|differ| differ.diff(change)),
        };
        match change.operation() {
            Operation::Add => Self::Add(line),
            Operation::Update => Self::Update(line),
            Operation::Delete => Self::Delete(line),
        }
    }
}

impl fmt::Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Add(change) => format!("ADD     {change}"),
            Self::Update(change) => format!("UPDATE  {change}"),
            Self::Delete(change) => format!("DELETE  {change}"),
            Self::State { key, namespace, state, cause, .. } => {
                let because = cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
                format!("STATE   {key:16} {}  {state}{because}", namespace.unwrap_or("*"))
            }
            Self::Synced => "SYNCED".into(),
            Self::Missed { count } => format!("MISSED  {count} changes"),
        };
        f.write_str(&printable(text.trim_end()))
    }
}

impl fmt::Display for ChangeLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:16} {}  ", self.key, kubecache::ObjectKey::new(self.namespace, self.name))?;
        self.reason.iter().try_for_each(|reason| write!(f, "{reason}"))?;
        self.diff.iter().try_for_each(|diff| write!(f, "{diff}"))
    }
}
