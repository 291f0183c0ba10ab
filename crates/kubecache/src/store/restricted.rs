//! What a store of a restricted view does differently.

use std::{collections::BTreeSet, sync::Arc};

use futures::{
    FutureExt,
    future::{BoxFuture, select_all},
};
use kubecache_fanout::Subscribe;
use kubecache_store::{
    PartitionStatus,
    internal::{Authorizer, RestrictedReader},
};
use kubecache_sync::internal::{explained, start_now};

use super::LiveEntry;
use crate::{ReadError, State, Store, Verb, WaitError};

/// What a store needs of its viewer. This is a trait so that stores compile without the feature `restricted`,
/// which has its only implementation.
pub(crate) trait Viewer: Authorizer {
    /// Narrows a subscription to what the viewer may list and watch.
    fn narrow(self: Arc<Self>, subscribe: Subscribe) -> Subscribe;

    /// Completes when the cluster's namespaces have loaded or failed, if they are loading now. Otherwise it
    /// never does.
    fn namespaces_settled(&self) -> BoxFuture<'static, ()>;
}

/// The extra state of a restricted store. Such a store has `live` set to `None`, so a method that does not
/// handle restrictions explicitly cannot reach the full cache by accident.
pub(super) struct Restriction {
    pub(super) reader: Arc<RestrictedReader>,
    pub(super) viewer: Arc<dyn Viewer>,
    /// `None` if the store is frozen.
    pub(super) entry: Option<Arc<LiveEntry>>,
}

impl<K> Store<K> {
    /// Restricts this store to `viewer`. It must be one of a cache's own stores, or a frozen copy of one.
    pub(crate) fn for_viewer(&self, viewer: Arc<dyn Viewer>) -> Self {
        let reader = RestrictedReader::new(self.reader.clone(), viewer.clone());
        let reader = Arc::new(if self.live.is_some() { reader } else { reader.frozen() });
        let restriction = Restriction { reader: reader.clone(), viewer, entry: self.live.clone() };
        Self { reader, live: None, restriction: Some(Arc::new(restriction)), ..self.clone() }
    }

    pub(crate) fn is_restricted(&self) -> bool {
        self.restriction.is_some()
    }
}

impl Restriction {
    pub(super) fn frozen(&self) -> Self {
        Self { reader: Arc::new(self.reader.frozen()), viewer: self.viewer.clone(), entry: None }
    }

    /// The partition that answers for `namespace`, as the viewer sees it.
    pub(super) fn partition_for(&self, namespace: &str) -> Option<PartitionStatus> {
        let partitions = self.reader.partitions_in(Some(&[namespace.to_owned()].into()));
        PartitionStatus::answering_for(&partitions, namespace).cloned()
    }

    /// Waits until the rights are known and, as far as they allow anything, the store has loaded or failed.
    pub(super) async fn synced(&self, key: &str, namespace: Option<&str>) -> Result<(), WaitError> {
        let asked = namespace.map(|namespace| BTreeSet::from([namespace.to_owned()]));
        loop {
            let (reviewed, namespaces_settled) = (self.viewer.changed(), self.viewer.namespaces_settled());
            let mut commits = self.entry.as_ref().map(|entry| (entry, entry.informer.writes()));
            let permission = self.reader.permission(Verb::List, asked.as_ref());
            if permission.is_being_reviewed() {
                reviewed.await;
                continue;
            }
            let partitions = permission.partitions();
            let worst =
                PartitionStatus::worst(&partitions).ok_or_else(|| WaitError::not_watched(key, namespace))?;
            match (worst.health.state(), &mut commits) {
                (State::Loading, Some((entry, commits))) => {
                    start_now(&entry.orchestrator, key);
                    select_all([reviewed, namespaces_settled, commits.changed().map(drop).boxed()]).await;
                }
                (state, _) if state.is_synced() => return Ok(()),
                _ => return Err(WaitError::of_partition(key, worst)),
            }
        }
    }

    /// Waits until it is known whether the viewer may `list` and `get` there.
    pub(super) async fn check_get(&self, namespace: &str) -> Result<(), ReadError> {
        let asked = BTreeSet::from([namespace.to_owned()]);
        loop {
            let reviewed = self.viewer.changed();
            let permission = self.reader.permission(Verb::Get, Some(&asked));
            if !permission.is_being_reviewed() {
                return permission.check();
            }
            reviewed.await;
        }
    }
}

/// The error for a wait for writes on a restricted view. Such a wait could trigger a relist, and its duration
/// would reveal other users' writes.
pub(crate) fn cannot_wait_for_writes(key: &str) -> WaitError {
    let problem = format!(
        "a restricted view of {key} cannot wait for writes; wait on the cache's own store, and then read this one"
    );
    explained(WaitError::not_watched(key, None), problem)
}
