//! Adapts a store to the `Input` trait of `kubecache-controller`.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use kube_client::Client;
use kubecache_controller::{Watched, internal::Input};
use kubecache_fanout::Subscribe;
use kubecache_store::{PartitionStatus, StoreReader};
use kubecache_sync::internal::start_now;
use tokio::{sync::watch, time::Instant};

use crate::{Object, ObjectKey, Store, WaitError};

/// How long a controller waits for real lists to replace the state file. It is limited so that one failing
/// kind cannot block the controller for ever. The stores that the controller has declared are still waited
/// for.
const LISTS_PATIENCE: Duration = Duration::from_secs(30);

impl<K> Watched<K> for Store<K> {
    fn input(&self) -> Arc<dyn Input> {
        Arc::new(StoreInput(self.untyped()))
    }
}

struct StoreInput(Store);

#[async_trait]
impl Input for StoreInput {
    fn reader(&self) -> &Arc<dyn StoreReader> {
        self.0.reader()
    }

    fn subscribe(&self) -> Subscribe {
        self.0.subscribe()
    }

    fn partition_for(&self, namespace: &str) -> Option<PartitionStatus> {
        self.0.partition_for(namespace)
    }

    fn is_optional(&self) -> bool {
        self.0.live_entry().is_some_and(|entry| entry.informer.spec().optional)
    }

    fn is_restricted(&self) -> bool {
        self.0.is_restricted()
    }

    fn is_offline(&self) -> bool {
        self.0.live_entry().is_some_and(|entry| entry.informer.context().is_offline())
    }

    async fn replace_state_file(&self) {
        let Some(entry) = self.0.live_entry() else { return };
        let (mut loaded, deadline) =
            (entry.informer.context().state_file.distrust(), Instant::now() + LISTS_PATIENCE);
        loaded.retain(|informer| informer.distrust_state_file());
        loaded.iter().for_each(|informer| start_now(&entry.orchestrator, &informer.spec().key));
        for informer in loaded {
            if let Err(error) = informer.until_listed(None, deadline).await {
                tracing::warn!(%error, "a store is still from the state file; reconciles that have not declared it go on");
            }
        }
    }

    #[cfg(feature = "graph")]
    fn check_relation(&self, relation: &str, other: &crate::Resource) -> Result<(), crate::ReadError> {
        let problem = "its cache keeps no relations; give them to the builder with `relations`";
        let missing = || crate::ReadError::new(crate::ReadErrorKind::InvalidQuery, self.0.key(), problem);
        let relations = self.0.relations.as_ref().ok_or_else(missing)?;
        kubecache_graph::internal::check_relation(
            relations,
            relation,
            [self.0.collection().resource(), other],
        )
    }

    #[cfg(feature = "graph")]
    fn related_keys(&self, relation: &str, other: &Object) -> Option<Vec<ObjectKey>> {
        kubecache_graph::internal::related_keys(
            self.0.relations.as_ref()?,
            relation,
            self.0.reader().clone(),
            other,
        )
        .ok()
    }

    fn client(&self) -> Option<Client> {
        // Look the client up for each request, because `Cache::replace_client` may have changed it.
        let source = self.0.live_entry()?.client.clone()?;
        let namespace = source.client().default_namespace().to_owned();
        let send = move |request| {
            let client = source.client();
            async move { client.send(request).await }
        };
        Some(Client::new(tower::service_fn(send), namespace))
    }

    fn write_timeout(&self) -> Option<Duration> {
        Some(self.0.live_entry()?.write_timeout)
    }

    fn commits(&self) -> Option<watch::Receiver<()>> {
        Some(self.0.live_entry()?.informer.writes())
    }

    fn writes_are_over_at(&self, namespace: Option<&str>) -> Option<Instant> {
        let namespace = namespace.filter(|_| self.0.collection().resource().is_namespaced());
        self.0.live_entry()?.informer.writes_are_over_at(namespace)
    }

    async fn synced(&self) -> Result<(), WaitError> {
        self.0.synced().await
    }

    async fn caught_up(&self, namespace: Option<&str>) -> Result<(), WaitError> {
        namespace.into_iter().fold(self.0.caught_up(), super::Barrier::namespace).timeout(Duration::MAX).await
    }

    async fn get_consistent(&self, key: &ObjectKey) -> Result<Option<Object>, WaitError> {
        self.0.get_consistent(key.namespace(), key.name()).await
    }
}
