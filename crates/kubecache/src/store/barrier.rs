//! Waits that make a read safe to act on.

use std::time::Duration;

use futures::future::BoxFuture;
use kubecache_sync::internal::{explained, start_now};
use tokio::time::Instant;

use super::{LiveEntry, cannot_wait_for_writes};
use crate::{Object, ReadErrorKind, Store, WaitError};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// Effectively unlimited, but small enough to add to an `Instant` without overflow.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// A future from [`Store::caught_up`]. It completes when the store has everything that the server had when
/// the wait began.
#[derive(Debug)]
#[must_use = "this does nothing until it is awaited"]
pub struct Barrier {
    store: Store,
    namespace: Option<String>,
    timeout: Duration,
}

impl<K> Store<K> {
    /// Waits until the store shows every write that any client has completed by now. This costs one small
    /// list request. If the kind rarely changes, it also takes about a second. For Events, or before
    /// Kubernetes 1.31, it may cause a relist.
    ///
    /// A frozen, fresh or fake store has no server to catch up with, so the wait ends at once. On a
    /// restricted view it fails.
    pub fn caught_up(&self) -> Barrier {
        Barrier { store: self.untyped(), namespace: None, timeout: DEFAULT_TIMEOUT }
    }

    /// Like [`get`](Self::get), but first waits until the store shows the writes to this object that were
    /// made through the cached client. See
    /// [`Query::consistent`](crate::Query::consistent).
    ///
    /// # Errors
    /// If those writes cannot be confirmed in time, or the namespace cannot be read.
    pub async fn get_consistent(&self, namespace: &str, name: &str) -> Result<Option<Object<K>>, WaitError> {
        if self.is_restricted() {
            return Err(cannot_wait_for_writes(self.key()));
        }
        let namespace = if self.collection().resource().is_namespaced() { namespace } else { "" };
        if let Some(entry) = &self.live {
            entry.until_own_writes_show(Some(namespace), Some(name)).await?;
        }
        self.get(namespace, name).map_err(|error| match self.partition_for(namespace) {
            _ if error.kind() == ReadErrorKind::ShardNotWatched => {
                explained(WaitError::not_watched(self.key(), Some(namespace)), error.to_string())
            }
            Some(partition) => WaitError::of_partition(self.key(), &partition),
            None => WaitError::not_watched(self.key(), Some(namespace)),
        })
    }
}

impl LiveEntry {
    pub(crate) async fn until_own_writes_show(
        &self,
        namespace: Option<&str>,
        name: Option<&str>,
    ) -> Result<(), WaitError> {
        self.until_listed(namespace, DEFAULT_TIMEOUT).await?;
        self.informer.until_own_writes_show(namespace, name, DEFAULT_TIMEOUT).await
    }

    /// If any objects came from a state file, triggers a real list and waits for it.
    pub(crate) async fn until_listed(
        &self,
        namespace: Option<&str>,
        timeout: Duration,
    ) -> Result<(), WaitError> {
        if self.informer.distrust_state_file() {
            start_now(&self.orchestrator, &self.informer.spec().key);
        }
        self.informer.until_listed(namespace, Instant::now() + timeout.min(LONGEST_TIMEOUT)).await
    }
}

impl Barrier {
    /// Waits only for this namespace.
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Gives up after this long. Default: 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(LONGEST_TIMEOUT);
        self
    }
}

impl IntoFuture for Barrier {
    type Output = Result<(), WaitError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            if self.store.is_restricted() {
                return Err(cannot_wait_for_writes(self.store.key()));
            }
            let Some(entry) = &self.store.live else { return self.store.synced().await };
            let (namespace, deadline) = (self.namespace.as_deref(), Instant::now() + self.timeout);
            entry.until_listed(namespace, self.timeout).await?;
            if !self.store.state().is_settled() {
                // This also starts the entry if its tier has not started yet.
                entry
                    .orchestrator
                    .synced(self.store.key(), namespace)
                    .timeout(deadline.saturating_duration_since(Instant::now()))
                    .await?;
            }
            entry.informer.pass_barrier(namespace, deadline).await
        })
    }
}
