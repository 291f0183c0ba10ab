//! Reading your own writes.

use std::time::Duration;

use futures::future::BoxFuture;
use kube_client::ResourceExt;
use kubecache_informer::internal::EntryInformer;
use kubecache_lister::internal::{applied_by_server, has_reached, last_event_between};
use kubecache_store::{
    PartitionStatus,
    internal::{get_held, terms_where},
};
use kubecache_sync::internal::explained;
use serde::Serialize;
use serde_json::Value;
use tokio::time::Instant;

use crate::{Collection, FieldPath, FieldSelector, ObjectKey, State, Store, WaitError};

/// How long to wait before asking the server. The entry's own watch often delivers the write within this
/// time.
const BEFORE_ASKING: Duration = Duration::from_millis(50);
const BETWEEN_ASKS: Duration = Duration::from_secs(1);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// A future from [`Store::caught_up_with`] that completes when the store reflects a write.
#[derive(Debug)]
#[must_use = "this does nothing until it is awaited"]
pub struct CatchUp {
    store: Store,
    key: ObjectKey,
    /// The written object's `apiVersion` and `kind`, if it has them.
    written_type: Option<(String, String)>,
    uid: String,
    version: String,
    is_selected: bool,
    is_deleted: bool,
    timeout: Duration,
}

/// How a [`CatchUp`] ended. Either way, the store no longer shows anything older than the write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CaughtUp {
    /// The store shows the write, or something later.
    Seen,
    /// The object is outside the entry's selectors, so the store does not hold it.
    NotSelected,
}

impl<K> Store<K> {
    /// Waits until the store shows `written` or a later version. `written` is the server's response to a
    /// write.
    ///
    /// If the wait times out, the write is not recorded anywhere, so a retry may read the state from before
    /// it. A reconciler should instead write through the cached client, and
    /// read [consistently](crate::Query::consistent).
    ///
    /// If the written object does not match the entry's selectors, the watch may never send an event for it.
    /// The cache then asks the server whether an earlier event is still on its way, which takes about a
    /// second.
    pub fn caught_up_with<T: kube_client::Resource + Serialize>(&self, written: &T) -> CatchUp {
        let collection = self.collection();
        let namespace = written.namespace().filter(|_| collection.resource().is_namespaced());
        let json = serde_json::to_value(written).unwrap_or_default();
        let text = |key| json.get(key)?.as_str().map(str::to_owned);
        CatchUp {
            store: self.untyped(),
            written_type: text("apiVersion")
                .zip(text("kind"))
                .filter(|(_, kind)| kind != "PartialObjectMetadata"),
            key: ObjectKey::new(namespace.unwrap_or_default(), written.name_any()),
            uid: written.uid().unwrap_or_default(),
            version: written.resource_version().unwrap_or_default(),
            is_selected: self.selects(&json),
            is_deleted: false,
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// Whether an object matches the entry's selectors and is in its shard. Returns false when that is
    /// uncertain.
    pub(crate) fn selects(&self, object: &Value) -> bool {
        let lister = self.live.as_ref().and_then(|entry| entry.informer.lister());
        let (collection, by_server) =
            (self.collection(), lister.as_ref().map(applied_by_server).unwrap_or_default());
        let metadata = |field| object["metadata"][field].as_str().unwrap_or_default();
        collection.shard().is_none_or(|shard| shard.holds(metadata("namespace"), metadata("uid")))
            && collection.labels().matches_with(|key| object["metadata"]["labels"][key].as_str())
            && matches_fields(&collection, &by_server, object)
    }

    /// Waits until an object that you deleted is gone from the store, or terminating there.
    pub fn caught_up_with_deletion<T: kube_client::Resource + Serialize>(&self, deleted: &T) -> CatchUp {
        CatchUp { is_deleted: true, ..self.caught_up_with(deleted) }
    }
}

/// Whether `json` matches the field selectors. `by_server` holds the local terms that the server applies.
/// Returns false when that is uncertain, which makes the caller ask the server.
fn matches_fields(collection: &Collection, by_server: &FieldSelector, json: &Value) -> bool {
    let values_at = |path: &FieldPath| path.find(json).into_iter().cloned().collect();
    // To the server, a missing field has its zero value.
    let server_agrees = |(path, equal, wanted): (&FieldPath, bool, &str)| match path.find(json)[..] {
        [] | [Value::Null] => matches!(wanted, "" | "false" | "0") == equal,
        [Value::String(text)] => (text == wanted) == equal,
        [scalar @ (Value::Bool(_) | Value::Number(_))] => {
            wanted.parse::<Value>().is_ok_and(|wanted| wanted == *scalar) == equal
        }
        _ => false,
    };
    let by_cache =
        terms_where(collection.local_fields(), |path| by_server.terms().all(|(other, ..)| other != path));
    collection.fields().terms().chain(by_server.terms()).all(server_agrees)
        && by_cache.matches_with(values_at)
}

impl CatchUp {
    /// Gives up after this long. Default: 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Checks whether the store reflects the write. The outer error is final, and the inner one means "not
    /// yet". Once the store has reached the version `last_event`, it has received every event about the
    /// object up to the write.
    fn verdict(&self, last_event: &str) -> Result<Result<CaughtUp, WaitError>, WaitError> {
        let (entry, namespace) = (self.store.key(), self.key.namespace());
        // Read the partition's version before the object, so that the object is at least as new as that
        // version.
        let partition = self
            .store
            .partition_for(namespace)
            .ok_or_else(|| WaitError::not_watched(entry, Some(namespace)))?;
        let Ok(held) = get_held(&**self.store.reader(), namespace, self.key.name()) else {
            let error = WaitError::of_partition(entry, &partition);
            return if partition.health.state() == State::Loading { Ok(Err(error)) } else { Err(error) };
        };
        self.check_kind()?;
        let is_alive =
            held.as_ref().is_some_and(|held| held.uid() == self.uid && held.deleted_at().is_none());
        let has_passed =
            partition.resource_version.as_deref().is_some_and(|version| has_reached(version, last_event));
        Ok(match held {
            _ if self.is_deleted && is_alive => Err(self.too_early(&partition)),
            Some(held) if has_reached(held.resource_version(), &self.version) => Ok(CaughtUp::Seen),
            _ if has_passed && self.is_selected => Ok(CaughtUp::Seen),
            None if has_passed => Ok(CaughtUp::NotSelected),
            _ => Err(self.too_early(&partition)),
        })
    }

    fn reached_version(&self) -> Option<String> {
        self.store.partition_for(self.key.namespace())?.resource_version
    }

    /// Fails if the write was to another kind. The resourceVersions of different kinds cannot be compared, so
    /// the wait would end at an arbitrary time.
    fn check_kind(&self) -> Result<(), WaitError> {
        let Some((api_version, kind)) = &self.written_type else { return Ok(()) };
        let (entry, collection) = (self.store.key(), self.store.collection());
        let (held, group) =
            (collection.resource(), api_version.split_once('/').map_or("", |(group, _)| group));
        // Two groups serve the same Events.
        if held.kind() == kind && (held.group() == group || kind == "Event") {
            return Ok(());
        }
        let problem = format!(
            "{entry} holds {} {}, and the write was to {api_version} {kind}; wait on the store of that kind",
            held.api_version(),
            held.kind()
        );
        Err(explained(WaitError::not_watched(entry, None), problem))
    }

    fn too_early(&self, partition: &PartitionStatus) -> WaitError {
        let because = partition.health.cause().map(|cause| format!(" ({cause})")).unwrap_or_default();
        let problem = format!(
            "timed out waiting for {} to show the write to {}, as its watch is behind{because}; the write stands, so wait again and do not repeat it",
            self.store.key(),
            self.key
        );
        explained(WaitError::of_partition(self.store.key(), partition), problem)
    }

    /// Asks the server for the version that the store must reach, to have had every event about the object
    /// that precedes the write.
    async fn ask_for_last_event(&self, informer: &EntryInformer) -> String {
        tokio::time::sleep(BEFORE_ASKING).await;
        loop {
            if let Some((lister, reached)) = informer.lister().zip(self.reached_version()) {
                match last_event_between(&lister, &self.key, &reached, &self.version).await {
                    Ok(last) => return last.unwrap_or(reached),
                    Err(cause) => tracing::debug!(key = self.store.key(), %cause, "cannot ask about a write"),
                }
            }
            tokio::time::sleep(BETWEEN_ASKS).await;
        }
    }
}

impl IntoFuture for CatchUp {
    type Output = Result<CaughtUp, WaitError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let Some(entry) = &self.store.live else {
                // Nothing more will ever reach a store that is not live.
                let reached = self.reached_version().filter(|_| !self.is_selected);
                return self.verdict(reached.as_ref().unwrap_or(&self.version))?;
            };
            if entry.informer.is_resolved() {
                self.check_kind()?;
            }
            // Wait for a real list first, because the resourceVersions in a state file may be those of
            // another cluster.
            let began = Instant::now();
            entry.until_listed(Some(self.key.namespace()), self.timeout).await?;
            let mut writes = entry.informer.writes();
            let decided = async {
                if !self.store.state().is_settled() {
                    entry.orchestrator.synced(self.store.key(), Some(self.key.namespace())).await?;
                }
                let mut last_event: Option<String> = None;
                let mut asked = std::pin::pin!(self.ask_for_last_event(&entry.informer));
                loop {
                    if let Ok(outcome) = self.verdict(last_event.as_ref().unwrap_or(&self.version))? {
                        return Ok(outcome);
                    }
                    tokio::select! {
                        biased;
                        version = &mut asked, if !self.is_selected && last_event.is_none() => last_event = Some(version),
                        _ = writes.changed() => {}
                    }
                }
            };
            tokio::time::timeout(self.timeout.saturating_sub(began.elapsed()), decided)
                .await
                .unwrap_or_else(|_| self.verdict(&self.version)?)
        })
    }
}
