//! The JSON in which tables and relations say how complete and how current an answer is.

use kubecache_diagnostics::internal::rfc3339;
use serde_json::{Value, json};

use crate::{Health, ReadError};

/// An array with the `entry`, `state`, `namespace`, `object` and `message` of each gap.
pub fn gaps_as_json(gaps: &[ReadError]) -> Value {
    let as_json = |gap: &ReadError| {
        json!({
            "entry": gap.entry(), "state": gap.state(), "namespace": gap.namespace(), "object": gap.object(),
            "message": gap.to_string(),
        })
    };
    gaps.iter().map(as_json).collect()
}

/// An object with `since` and `cause`, or null if the answer is current.
pub fn stale_as_json(stale: Option<&Health>) -> Value {
    let as_json = |stale: &Health| json!({"since": rfc3339(stale.since()), "cause": stale.cause().map(ToString::to_string)});
    stale.map(as_json).into()
}
