//! A one-off copy of an entry, straight from the server.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::join_all;
use kubecache_lister::Lister;
use kubecache_store::{Membership, Partition, StoreReader, Union};

use super::{
    Watched,
    layout::{self, Plan, empty_partition},
};
use crate::{Cause, State, scope::Reach};

impl Watched {
    pub(crate) async fn fresh(&self) -> Arc<dyn StoreReader> {
        let (reach, indexes) = {
            let layout = self.layout.read();
            if layout.is_stopped {
                return layout.union.clone();
            }
            (layout.reach.clone(), layout.indexes.clone())
        };
        let resource = self.find_resource().await;
        let collection = layout::collection(
            &self.spec,
            &self.context,
            resource.clone().unwrap_or_else(|_| self.resource()),
        );
        let lister = resource.map(|_| layout::lister(&self.spec, &self.context, collection.clone()));
        let list_all = |union: Union, plan: Plan| {
            let lists = plan.into_iter().map(|(namespace, membership)| {
                let partition = empty_partition(&collection, &indexes, namespace.as_deref());
                let lister = &lister;
                async move { (namespace, list_once(lister, partition).await, membership) }
            });
            let lists = join_all(lists);
            async move {
                lists.await.into_iter().fold(union, |union, (namespace, partition, membership)| {
                    union.with(namespace.as_deref(), partition, membership)
                })
            }
        };
        let mut plan = layout::fixed_plan(&reach, collection.resource());
        let Reach::Widest(given) = &reach else {
            return Arc::new(list_all(Union::new(collection.clone()), plan).await);
        };
        plan.insert(None, Membership::Candidate);
        let wide = list_all(Union::new(collection.clone()), plan).await;
        let is_refused =
            wide.partitions().iter().all(|partition| partition.health.state() == State::Forbidden);
        if !is_refused || !collection.resource().is_namespaced() {
            return Arc::new(wide);
        }
        let found = self.context.namespaces.get().await;
        let (chosen, skipped): (_, BTreeSet<_>) = layout::choose(&self.context, given, found.iter());
        let plan = chosen.into_iter().map(|namespace| (Some(namespace), Membership::Candidate)).collect();
        Arc::new(list_all(wide.with_skipped(skipped), plan).await)
    }
}

async fn list_once(lister: &Result<Lister, Cause>, partition: Partition) -> Arc<dyn StoreReader> {
    let listed = match lister {
        Ok(lister) => lister.list(partition.namespace(), &partition).await,
        Err(cause) => Err(cause.clone()),
    };
    if let Err(cause) = listed {
        layout::fail(&partition, layout::state_if_refused(&cause).unwrap_or(State::Overdue), cause);
    }
    Arc::new(partition)
}
