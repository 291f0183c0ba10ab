//! The status JSON. Front ends rely on its field names, so they must not change.

use std::{collections::BTreeMap, time::SystemTime};

use serde::{Serialize, Serializer};

use super::{EntryStatus, Status, Totals};
use crate::{DropReason, Encoding, Failure, PartitionStatus, Phase, State, text::short_line};

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Formats a time in UTC, to the second, as Kubernetes does.
pub fn rfc3339(time: SystemTime) -> String {
    jiff::Timestamp::try_from(time).unwrap_or_default().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CacheJson<'a> {
    phase: Phase,
    #[serde(skip_serializing_if = "is_default")]
    sync_started: Option<String>,
    elapsed_sec: f64,
    #[serde(flatten)]
    totals: Totals,
    informers: &'a [EntryStatus],
    #[serde(skip_serializing_if = "is_default")]
    pending_critical: Vec<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    pending_deferred: Vec<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    promoted_kinds: &'a [String],
}

impl Serialize for Status {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let pending = |deferred| {
            self.pending()
                .filter(|entry| entry.is_deferred() == deferred)
                .map(|entry| entry.resource.kind())
                .collect()
        };
        CacheJson {
            phase: self.phase,
            sync_started: self.started_at.map(rfc3339),
            elapsed_sec: self.elapsed.as_millis() as f64 / 1000.0,
            totals: self.totals(),
            informers: &self.entries,
            pending_critical: pending(false),
            pending_deferred: pending(true),
            promoted_kinds: &self.promoted_kinds,
        }
        .serialize(serializer)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct InformerJson<'a> {
    kind: &'a str,
    key: &'a str,
    deferred: bool,
    synced: bool,
    #[serde(skip_serializing_if = "is_default")]
    synced_at: Option<String>,
    items: usize,
    #[serde(flatten)]
    failure: Option<FailureJson>,
    #[serde(skip_serializing_if = "is_default")]
    forbidden_seen: bool,
    state: State,
    encoding: Encoding,
    bytes: usize,
    scopes: &'a [PartitionStatus],
    #[serde(skip_serializing_if = "is_default")]
    backlog: usize,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    dropped: &'a BTreeMap<DropReason, u64>,
    #[serde(skip_serializing_if = "is_default")]
    panics: u64,
    #[serde(skip_serializing_if = "is_default")]
    waiting_for_tier: bool,
    #[serde(skip_serializing_if = "is_default")]
    warnings: &'a [String],
}

impl Serialize for EntryStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        InformerJson {
            kind: self.resource.kind(),
            key: &self.key,
            deferred: self.is_deferred(),
            synced: self.state().is_synced(),
            synced_at: self.synced_at().map(rfc3339),
            items: self.items(),
            failure: self.last_error().map(FailureJson::from),
            forbidden_seen: self.forbidden_seen,
            state: self.state(),
            encoding: self.encoding,
            bytes: self.bytes(),
            scopes: &self.partitions,
            backlog: self.backlog,
            dropped: &self.dropped,
            panics: self.panics,
            waiting_for_tier: self.is_waiting_for_tier(),
            warnings: &self.warnings,
        }
        .serialize(serializer)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ScopeJson<'a> {
    namespace: Option<&'a str>,
    state: State,
    items: usize,
    #[serde(skip_serializing_if = "is_default")]
    stale_since: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    saved_at: Option<String>,
    #[serde(flatten)]
    failure: Option<FailureJson>,
}

impl Serialize for PartitionStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        ScopeJson {
            namespace: self.namespace.as_deref(),
            state: self.health.state(),
            items: self.items,
            stale_since: (self.health.state() == State::Stale).then(|| rfc3339(self.health.since())),
            saved_at: self.saved_at.map(rfc3339),
            failure: self.last_error.as_ref().map(FailureJson::from),
        }
        .serialize(serializer)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct FailureJson {
    last_error: String,
    last_error_at: String,
}

impl From<&Failure> for FailureJson {
    fn from(failure: &Failure) -> Self {
        Self { last_error: short_line(&failure.cause.to_string()), last_error_at: rfc3339(failure.at) }
    }
}
