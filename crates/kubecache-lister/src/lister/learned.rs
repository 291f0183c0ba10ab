//! What has been learned about the server, shared by all partitions of one collection.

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

use crate::{ListStrategy, discovery::Presence};

/// How long a fallback stays in use. Whatever made the preferred way fail has usually passed by then.
const FALLBACK_LASTS: Duration = Duration::from_secs(600);
const MOST_WARNINGS: usize = 8;

#[derive(Debug)]
pub(crate) struct Learned {
    /// The collection's key, for the log.
    key: String,
    fallback: Mutex<Option<(ListStrategy, Instant)>>,
    needs_json: AtomicBool,
    pub(super) minor_version: OnceLock<u32>,
    /// The requirements of the local field selector that are also sent to the server. A field is removed when
    /// the server refuses it.
    offered_fields: Mutex<FieldSelector>,
    /// When the server last returned a 400 that named none of the offered fields, and whether that was a
    /// repeat. After a repeat, no fields are offered for `FALLBACK_LASTS`.
    unexplained_rejection: Mutex<Option<(Instant, bool)>>,
    warnings: Mutex<Vec<String>>,
    /// What discovery last said about a 404, and when.
    pub(super) presence: tokio::sync::Mutex<Option<(Presence, Instant)>>,
}

/// Whether any server could select by `path`. The data of a Secret or ConfigMap is never offered, because the
/// value would appear in a URL, and URLs are logged.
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
        Self {
            key: collection.key().into(),
            offered_fields: Mutex::new(terms_where(collection.local_fields(), may_be_selectable)),
            fallback: Mutex::default(),
            needs_json: AtomicBool::default(),
            minor_version: OnceLock::new(),
            unexplained_rejection: Mutex::default(),
            warnings: Mutex::default(),
            presence: tokio::sync::Mutex::default(),
        }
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

    /// Switches to JSON. Returns `false` if that had already happened.
    pub(super) fn switch_to_json(&self) -> bool {
        !self.needs_json.swap(true, Ordering::Relaxed)
    }

    pub(crate) fn offered_fields(&self) -> FieldSelector {
        match *self.unexplained_rejection.lock() {
            Some((at, true)) if at.elapsed() < FALLBACK_LASTS => FieldSelector::default(),
            _ => self.offered_fields.lock().clone(),
        }
    }

    /// Records that a request which offered the local fields `sent` has failed, and stops offering the field
    /// that caused it, if any. Returns whether to repeat the request.
    pub(super) fn withdraw_fields(&self, sent: &FieldSelector, cause: &Cause) -> bool {
        if sent.is_empty() || cause.code() != Some(400) {
            return false;
        }
        // Use the first field in the message. The server names the one that it does not know first, and may
        // then list those that it supports.
        let mut words = cause.message().split(|c: char| !c.is_alphanumeric() && c != '.');
        if let Some(refused) = words.find(|word| sent.terms().any(|(path, ..)| path.to_string() == *word)) {
            tracing::info!(key = self.key, "the server cannot select by a field, so the cache does");
            let mut offered = self.offered_fields.lock();
            *offered = terms_where(&offered, |path| path.to_string() != refused);
            return true;
        }
        // The message names no field, so this may be a temporary fault of a proxy. Stop offering fields only
        // if it happens twice, and then only for a while.
        let mut last = self.unexplained_rejection.lock();
        let is_repeated = last.is_some_and(|(at, _)| at.elapsed() < FALLBACK_LASTS);
        *last = Some((Instant::now(), is_repeated));
        drop(last);
        if is_repeated {
            self.warn(
                "the server rejects the field selector without naming a field, so the cache applies it"
                    .into(),
            );
        }
        true
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        self.warnings.lock().clone()
    }

    /// Logs and keeps the texts of `Warning` headers that are new.
    pub(super) fn note_warnings(&self, headers: Vec<String>) {
        headers.iter().flat_map(|header| warning_texts(header)).for_each(|text| self.warn(text));
    }

    fn warn(&self, text: String) {
        let mut known = self.warnings.lock();
        if known.len() < MOST_WARNINGS && !known.contains(&text) {
            known.push(text.clone());
            drop(known);
            tracing::warn!(key = self.key, warning = text, "the server warns");
        }
    }
}

/// Extracts the texts from a header such as `299 - "one", 299 - "another"`. Warnings with other codes come
/// from HTTP caches, and are ignored, as they are by kubectl.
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
    use kubecache_diagnostics::Resource;

    use super::*;

    fn with_fields(fields: &str) -> Learned {
        let collection = Collection::new("maps", Resource::namespaced("v1", "ConfigMap", "configmaps"));
        let learned = Learned::nothing(&collection);
        *learned.offered_fields.lock() = fields.parse().unwrap();
        learned
    }

    fn offered_after(learned: &Learned, message: &str) -> String {
        assert!(learned.withdraw_fields(&learned.offered_fields(), &Cause::from_status(400, message)));
        learned.offered_fields().to_string()
    }

    #[test]
    fn only_the_field_that_the_server_refuses_is_withdrawn() {
        let message = r#""spec.x" is not a known field selector: only "metadata.name", "metadata.namespace""#;
        assert_eq!(offered_after(&with_fields("metadata.name=a,spec.x=b"), message), "metadata.name=a");
    }

    #[tokio::test(start_paused = true)]
    async fn a_rejection_that_names_no_field_counts_the_second_time_and_is_forgotten() {
        let learned = with_fields("spec.x=b");
        assert_eq!(offered_after(&learned, "bad request"), "spec.x=b");
        assert_eq!(offered_after(&learned, "bad request"), "");
        assert_eq!(learned.warnings().len(), 1);
        tokio::time::sleep(FALLBACK_LASTS).await;
        assert_eq!(learned.offered_fields().to_string(), "spec.x=b");
    }

    #[test]
    fn a_header_may_hold_several_warnings_with_escapes_and_dates() {
        let header = r#"299 - "say \"a, b\"" "Sat, 25 Aug 2012 23:34:45 GMT", 110 cache "stale", 299 - "two"#;
        assert_eq!(warning_texts(header), [r#"say "a, b""#, "two"]);
    }
}
