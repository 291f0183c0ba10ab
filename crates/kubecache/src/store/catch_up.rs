//! Reading your own writes.

use std::time::Duration;

use futures::future::BoxFuture;
use kube_client::ResourceExt;
use kubecache_informer::internal::has_reached;
use serde::Serialize;
use serde_json::Value;

use crate::{Collection, FieldPath, ObjectKey, Store, WaitError};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// A wait for a store to reflect a write. Await it.
#[derive(Debug)]
#[must_use = "this does nothing until it is awaited"]
pub struct CatchUp {
    store: Store,
    key: ObjectKey,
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
    /// Waits until the store has reached `written`, the server's response to a write.
    ///
    /// Send writes as patches where you can. Replacing an object from its cached copy deletes the fields that
    /// were trimmed from that copy.
    pub fn caught_up_with<T: kube_client::Resource + Serialize>(&self, written: &T) -> CatchUp {
        let collection = self.collection();
        let namespace = written.namespace().filter(|_| collection.resource().is_namespaced());
        let label = |key: &str| written.labels().get(key).map(String::as_str);
        CatchUp {
            store: self.untyped(),
            key: ObjectKey::new(namespace.unwrap_or_default(), written.name_any()),
            uid: written.uid().unwrap_or_default(),
            version: written.resource_version().unwrap_or_default(),
            is_selected: collection.labels().matches_with(label) && matches_fields(&collection, written),
            is_deleted: false,
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// Waits until an object that you deleted is gone from the store, or terminating there.
    pub fn caught_up_with_deletion<T: kube_client::Resource + Serialize>(&self, deleted: &T) -> CatchUp {
        CatchUp { is_deleted: true, ..self.caught_up_with(deleted) }
    }
}

fn matches_fields(collection: &Collection, written: &impl Serialize) -> bool {
    if collection.fields().is_empty() && collection.local_fields().is_empty() {
        return true;
    }
    let json = serde_json::to_value(written).unwrap_or_default();
    let values_at = |path: &FieldPath| path.find(&json).into_iter().cloned().collect();
    // To the server, a missing field has its zero value.
    let server_agrees = |(path, equal, wanted): (&FieldPath, bool, &str)| match path.find(&json)[..] {
        [] | [Value::Null] => matches!(wanted, "" | "false" | "0") == equal,
        [Value::String(text)] => (text == wanted) == equal,
        [scalar @ (Value::Bool(_) | Value::Number(_))] => {
            wanted.parse::<Value>().is_ok_and(|wanted| wanted == *scalar) == equal
        }
        _ => true,
    };
    collection.fields().terms().all(server_agrees) && collection.local_fields().matches_with(values_at)
}

impl CatchUp {
    /// Gives up after this long. Default: 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// The inner error says why it is too early.
    fn verdict(&self) -> Result<Result<CaughtUp, WaitError>, WaitError> {
        let (entry, namespace) = (self.store.key(), self.key.namespace());
        let partition = self
            .store
            .partition_for(namespace)
            .ok_or_else(|| WaitError::not_watched(entry, Some(namespace)))?;
        let error = WaitError::of_partition(entry, &partition);
        let Ok(held) = self.store.get(namespace, self.key.name()) else {
            return if partition.health.state() == crate::State::Loading {
                Ok(Err(error))
            } else {
                Err(error)
            };
        };
        let has_reached = |version: &str| has_reached(version, &self.version);
        let is_older = held.as_ref().is_some_and(|held| !has_reached(held.resource_version()));
        let is_alive =
            held.as_ref().is_some_and(|held| held.uid() == self.uid && held.deleted_at().is_none());
        let has_passed = partition.resource_version.as_deref().is_some_and(has_reached);
        Ok(match (self.is_deleted && is_alive, self.is_selected) {
            (false, true) if has_passed || (held.is_some() && !is_older) => Ok(CaughtUp::Seen),
            (false, false) if !is_older => Ok(CaughtUp::NotSelected),
            _ => Err(error),
        })
    }
}

impl IntoFuture for CatchUp {
    type Output = Result<CaughtUp, WaitError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let Some(entry) = &self.store.live else { return self.verdict()? };
            let mut writes = entry.informer.writes();
            let decided = async {
                if !self.store.state().is_settled() {
                    entry.orchestrator.synced(self.store.key(), Some(self.key.namespace())).await?;
                }
                loop {
                    if let Ok(outcome) = self.verdict()? {
                        return Ok(outcome);
                    }
                    let _ = writes.changed().await;
                }
            };
            tokio::time::timeout(self.timeout, decided).await.unwrap_or_else(|_| self.verdict()?)
        })
    }
}
