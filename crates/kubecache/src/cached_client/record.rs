//! Works out, from the response to a write, what each store must show before a consistent read may proceed.

use std::{sync::Arc, time::Duration};

use http::{Method, StatusCode};
use kubecache_informer::internal::Expectation;
use serde_json::Value;
use tokio::time::Instant;

use super::target::{Target, is_in};
use crate::{ObjectKey, Store};

/// The server stops waiting for etcd at the write's timeout, and etcd may commit a moment later.
const COMMIT_MARGIN: Duration = Duration::from_secs(1);

/// Messages of 500 responses that are known to mean that nothing was stored. Any other 500 may be an etcd
/// timeout, which leaves the outcome unknown. These two recur on every retry, so treating them as unknown
/// would block a namespace for as long as one object is invalid.
const FAILURES_BEFORE_COMMIT: [&str; 2] = ["failed calling webhook", "failed to create typed patch object"];

/// A write that has been sent. If it is dropped unfinished, its outcome is unknown.
pub(super) struct WriteInFlight {
    /// The affected stores. For a delete, each comes with the uid that it held under the object's name before
    /// the request.
    stores: Vec<(Store, Option<String>)>,
    target: Target,
    is_delete: bool,
    timeout: Duration,
}

impl WriteInFlight {
    pub(super) fn new(
        stores: Vec<Store>,
        mut target: Target,
        method: &Method,
        body: &[u8],
        timeout: Duration,
    ) -> Self {
        let is_delete = method == Method::DELETE;
        if method == Method::POST && target.name.is_empty() && !stores.is_empty() {
            target.name =
                text(&serde_json::from_slice::<Value>(body).unwrap_or_default()["metadata"]["name"])
                    .unwrap_or_default();
        }
        let with_held_uid = |store: Store| {
            let held = store.get(&target.namespace, &target.name).ok().flatten().filter(|_| is_delete);
            (store, held.map(|held| held.uid().to_owned()))
        };
        Self { stores: stores.into_iter().map(with_held_uid).collect(), target, is_delete, timeout }
    }

    /// Adds those of `stores` that are not tracked yet.
    pub(super) fn include(&mut self, mut stores: Vec<Store>) {
        let entry = |store: &Store| store.live_entry().map(Arc::as_ptr);
        stores.retain(|new| self.stores.iter().all(|(known, _)| entry(known) != entry(new)));
        self.stores.extend(stores.into_iter().map(|store| (store, None)));
    }

    pub(super) fn finish(mut self, code: StatusCode, reply: &[u8]) {
        if self.stores.is_empty() {
            return;
        }
        let reply: Value = serde_json::from_slice(reply).unwrap_or_default();
        let message = reply["message"].as_str().unwrap_or_default();
        let is_before_commit = code == StatusCode::NOT_IMPLEMENTED
            || (code == StatusCode::INTERNAL_SERVER_ERROR
                && FAILURES_BEFORE_COMMIT.iter().any(|words| message.contains(words)));
        if code.is_server_error() && !is_before_commit {
            return;
        }
        // Deleting a collection can fail halfway, so even an error may have changed something.
        let may_have_changed = code.is_success() || (self.is_delete && self.target.name.is_empty());
        let name = text(&reply["metadata"]["name"]).filter(|_| self.target.name.is_empty());
        let key = ObjectKey::new(&self.target.namespace, name.as_ref().unwrap_or(&self.target.name));
        for (store, held_uid) in std::mem::take(&mut self.stores).into_iter().filter(|_| may_have_changed) {
            let expected = self.expectation(&store, held_uid, &reply);
            expect(&store, key.clone(), expected.unwrap_or_else(|| Expectation::settled_by(Instant::now())));
        }
    }

    /// What `store` must show to reflect the write. `None` if the response does not say.
    fn expectation(&self, store: &Store, held_uid: Option<String>, reply: &Value) -> Option<Expectation> {
        let (collection, metadata) = (store.collection(), &reply["metadata"]);
        if !is_in(&self.target, collection.resource()) {
            return None;
        }
        if reply["kind"] == "Status" {
            // If the store never held the object, its absence proves nothing, because the add event may still
            // be on its way.
            let removed_uid = held_uid.filter(|uid| reply["details"]["uid"] == **uid)?;
            return Some(Expectation { removed_uid: Some(removed_uid), ..Expectation::default() });
        }
        let is_the_object =
            reply["kind"] == collection.resource().kind() || reply["kind"] == "PartialObjectMetadata";
        // A Scale response is usable too, because it carries the resourceVersion of the scaled object.
        if !is_the_object && reply["kind"] != "Scale" {
            return None;
        }
        // When a write removes the object, the response may still carry the previous resourceVersion. The
        // store must then show the removal as well.
        let is_removed = (self.is_delete || !metadata["deletionTimestamp"].is_null())
            && metadata["finalizers"][0].is_null()
            && metadata["deletionGracePeriodSeconds"].as_i64().unwrap_or_default() == 0;
        Some(Expectation {
            version: Some(text(&metadata["resourceVersion"]).filter(|version| version != "0")?),
            removed_uid: text(&metadata["uid"]).filter(|_| is_removed),
            may_go_unheard: !store.selects(reply),
            barrier_after: None,
        })
    }
}

impl Drop for WriteInFlight {
    fn drop(&mut self) {
        // The server's timeout runs from when the request arrived, which may be as late as now.
        let over_at = Instant::now() + self.timeout + COMMIT_MARGIN;
        if !self.stores.is_empty() {
            let Target { plural, namespace, name, .. } = &self.target;
            tracing::warn!(plural, namespace, name, timeout = ?self.timeout, "a write's outcome is unknown, so its namespace waits it out");
        }
        for (store, _) in &self.stores {
            expect(
                store,
                ObjectKey::new(&self.target.namespace, &self.target.name),
                Expectation::settled_by(over_at),
            );
        }
    }
}

fn expect(store: &Store, key: ObjectKey, expectation: Expectation) {
    if let Some(entry) = store.live_entry() {
        entry.informer.expect_write(key, expectation);
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(Into::into)
}
