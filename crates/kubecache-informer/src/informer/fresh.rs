//! A one-off copy of an entry, straight from the server.

use std::sync::Arc;

use futures::future::join_all;
use kubecache_diagnostics::{Cause, State};
use kubecache_lister::Lister;
use kubecache_store::{
    StoreReader,
    internal::{EntryStore, is_to_be_filled},
};

use super::{Age, Arrangement, EntryInformer};
use crate::{
    context::MatchingNamespaces,
    plan::{NamespaceFallback, NamespaceSearch},
    supervisor::{record_failure, state_if_refused},
};

impl EntryInformer {
    /// Lists the entry once into a new store, choosing partitions as the live store does. A failed list is
    /// not retried, and shows in its partition's state.
    pub async fn fresh(&self) -> Arc<dyn StoreReader> {
        let live = self.latest.borrow().clone();
        if live.is_stopped {
            return self.store.freeze();
        }
        let context = &*self.context;
        let resource = self.look_up(Age::Fresh).await.resource;
        let collection = self.spec.collection(context, resource.clone().unwrap_or_else(|_| self.resource()));
        let lister = resource.map(|_| self.spec.lister(context, collection.clone()));
        let store = Arc::new(EntryStore::new(collection.clone(), self.store.view().indexes(), None));

        let mut arrangement = Arrangement::new(collection, live.scope.clone());
        if let Some(selector) = arrangement.namespace_selector().cloned() {
            let matching = match &lister {
                Ok(_) => MatchingNamespaces::list(&selector, context).await,
                Err(cause) => Err(cause.clone()),
            };
            arrangement.matching_namespaces = matching.clone().ok();
            self.list_once(&store, &mut arrangement, &lister).await;
            if let (Err(cause), Some(awaited)) = (matching, store.writers(None).first()) {
                record_failure(awaited, state_if_refused(&cause).unwrap_or(State::Overdue), cause);
            }
            return store.freeze();
        }
        self.list_once(&store, &mut arrangement, &lister).await;
        let refusal = store.partitions().pop().filter(|status| status.health.state() == State::Forbidden);
        if let Some(refusal) = refusal.and_then(|status| status.health.cause().cloned())
            && arrangement.may_fall_back()
        {
            let found = context.namespaces.get().await;
            let search = found.clone().map_or(NamespaceSearch::Running, NamespaceSearch::Found);
            arrangement.fallback = Some(NamespaceFallback { refusal, search });
            self.list_once(&store, &mut arrangement, &lister).await;
            // The first partition stands for all the namespaces that have none of their own. They could not
            // be listed, so record the failure there.
            if let (Err(cause), Some(others)) = (found, store.writers(None).first()) {
                record_failure(others, State::Overdue, cause);
            }
        }
        store.freeze()
    }

    /// Gives `store` the planned partitions, and lists each.
    async fn list_once(
        &self,
        store: &Arc<EntryStore>,
        arrangement: &mut Arrangement,
        lister: &Result<Lister, Cause>,
    ) {
        arrangement.plan_again(&self.context.candidates);
        store.start_with(&arrangement.partitions);
        let partitions = store.writers(None);
        let lists = partitions.iter().filter(|partition| is_to_be_filled(partition)).map(async |partition| {
            let listed = match lister {
                Ok(lister) => lister.list(partition.namespace(), partition).await,
                Err(cause) => Err(cause.clone()),
            };
            if let Err(cause) = listed {
                record_failure(partition, state_if_refused(&cause).unwrap_or(State::Overdue), cause);
            }
        });
        join_all(lists.collect::<Vec<_>>()).await;
    }
}
