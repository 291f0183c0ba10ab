//! What the partitions of one collection learn together about the server.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use kubecache_diagnostics::{Cause, internal::short_line};
use kubecache_store::{Collection, FieldPath, FieldSelector, internal::terms_where};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::ListStrategy;

/// What made a strategy fail has usually passed by then.
const FALLBACK_LASTS: Duration = Duration::from_secs(600);
const MOST_WARNINGS: usize = 8;

#[derive(Debug)]
pub(crate) struct Learned {
    /// The collection's key, for the log.
    key: String,
    fallback: Mutex<Option<(ListStrategy, Instant)>>,
    needs_json: AtomicBool,
    pub(super) minor_version: OnceLock<u32>,
    /// The local fields that the server is asked to apply, until it refuses.
    offered_fields: Mutex<FieldSelector>,
    warnings: Mutex<Vec<String>>,
}

/// Whether any server could select by `path`. The values of a Secret or ConfigMap stay out of URLs, which are logged.
fn may_be_selectable(path: &FieldPath) -> bool {
    let keys: Vec<_> = path.leading_keys().collect();
    match keys[..] {
        _ if keys.len() < path.depth() || !keys.iter().all(|key| key.chars().all(char::is_alphanumeric)) => {
            false
        }
        ["metadata", "name" | "namespace"] => true,
        ["metadata" | "data" | "binaryData", ..] => false,
        _ => true,
    }
}

impl Learned {
    pub(super) fn nothing(collection: &Collection) -> Self {
        let (fallback, needs_json, minor_version, warnings) = Default::default();
        let offered_fields = Mutex::new(terms_where(collection.local_fields(), may_be_selectable));
        Self { key: collection.key().into(), fallback, needs_json, minor_version, offered_fields, warnings }
    }

    pub(super) fn fallback(&self) -> Option<ListStrategy> {
        let (strategy, since) = (*self.fallback.lock())?;
        (since.elapsed() < FALLBACK_LASTS).then_some(strategy)
    }

    pub(crate) fn fall_back_to(&self, strategy: ListStrategy) {
        if self.fallback() != Some(strategy) {
            tracing::info!(key = self.key, ?strategy, "listing another way");
        }
        *self.fallback.lock() = Some((strategy, Instant::now()));
    }

    pub(super) fn needs_json(&self) -> bool {
        self.needs_json.load(Ordering::Relaxed)
    }

    /// Tells whether that is news.
    pub(super) fn switch_to_json(&self) -> bool {
        !self.needs_json.swap(true, Ordering::Relaxed)
    }

    pub(crate) fn offered_fields(&self) -> FieldSelector {
        self.offered_fields.lock().clone()
    }

    /// Takes note of a request that failed with the local fields `sent`. Tells whether to send it again with fewer.
    pub(super) fn withdraw_fields(&self, sent: &FieldSelector, cause: &Cause) -> bool {
        if sent.is_empty() || cause.code() != Some(400) {
            return false;
        }
        // The server names the first field that it does not know. Where it names none, all are withdrawn.
        let words: Vec<_> = cause.message().split(|c: char| !c.is_alphanumeric() && c != '.').collect();
        let named = terms_where(sent, |path| words.contains(&path.to_string().as_str()));
        let refused = if named.is_empty() { sent } else { &named };
        tracing::info!(key = self.key, "the server cannot select by a field, so the cache does");
        let mut offered = self.offered_fields.lock();
        *offered = terms_where(&offered, |path| refused.terms().all(|(other, ..)| other != path));
        true
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        self.warnings.lock().clone()
    }

    /// Logs and keeps the texts of `Warning` headers that are new.
    pub(super) fn note_warnings(&self, headers: Vec<String>) {
        for text in headers.iter().flat_map(|header| warning_texts(header)) {
            let mut known = self.warnings.lock();
            if known.len() < MOST_WARNINGS && !known.contains(&text) {
                known.push(text.clone());
                drop(known);
                tracing::warn!(key = self.key, warning = text, "the server warns");
            }
        }
    }
}

/// The texts in `299 - "one", 299 - "another"`. Other codes come from HTTP caches, and kubectl ignores them too.
fn warning_texts(header: &str) -> Vec<String> {
    let (mut texts, mut rest) = (Vec::new(), header);
    while let Some((before, quoted)) = rest.split_once('"') {
        let (mut text, mut chars) = (String::new(), quoted.chars());
        while let Some(c) = chars.next().filter(|&c| c != '"') {
            text.extend(if c == '\\' { chars.next() } else { Some(c) });
        }
        if before.trim_start_matches([',', ' ']).starts_with("299 ") {
            texts.push(short_line(&text));
        }
        rest = chars.as_str();
    }
    texts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_may_hold_several_warnings_with_escapes_and_dates() {
        let header = r#"299 - "say \"a, b\"" "Sat, 25 Aug 2012 23:34:45 GMT", 110 cache "stale", 299 - "two"#;
        assert_eq!(warning_texts(header), [r#"say "a, b""#, "two"]);
    }
}
