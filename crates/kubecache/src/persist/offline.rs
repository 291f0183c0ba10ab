//! A cache that is made from a state file alone.

use std::{num::NonZeroUsize, sync::Arc};

use async_trait::async_trait;
use kubecache_informer::internal::{ResourceRef, Selection};
use kubecache_lister::{Request, Response, Source};
use kubecache_persist::internal::{PartitionState, SavedEntry, invalid_settings, parts_of, unusable_entry};
use kubecache_store::StoreWriter;

use super::{SavedState, StateFileError, describe::discovery_of, restore::fill};
use crate::{
    Cache, Cause, CauseKind, Discovery, Entry, Health, Resource, Scope, ServedResource, State, Store, Tier,
};

/// A builder for a cache that has no server. Get one from [`Cache::offline`].
#[derive(Debug)]
#[must_use]
pub struct Offline {
    saved: SavedState,
    indexed: Vec<Entry>,
    #[cfg(feature = "graph")]
    relations: Option<crate::graph::Relations>,
}

#[derive(Debug)]
struct NoServer {
    namespace: String,
}

impl Cache {
    /// Returns a builder for a cache that shows the cluster as a state file has it, and sends no requests.
    /// See [`persist`](crate::persist) for an example.
    ///
    /// The cache has the file's entries, with their keys and selectors, and all of them are stale. No other
    /// kind or namespace can be added. Controllers and consistent reads refuse to work with it.
    pub fn offline(saved: SavedState) -> Offline {
        Offline {
            saved,
            indexed: Vec::new(),
            #[cfg(feature = "graph")]
            relations: None,
        }
    }
}

impl Offline {
    /// Adds the indexes of `entry` to the file's entry with the same key, if there is one. The file itself
    /// holds no indexes.
    pub fn indexes_of(mut self, entry: Entry) -> Self {
        self.indexed.push(entry);
        self
    }

    /// Maintains these relations, as [`CacheBuilder::relations`](crate::CacheBuilder::relations) does.
    #[cfg(feature = "graph")]
    pub fn relations(mut self, relations: crate::graph::Relations) -> Self {
        self.relations = Some(relations);
        self
    }

    /// Returns the kinds that the server had when the file was saved, without loading any object.
    #[doc(hidden)]
    pub fn kinds(self) -> Discovery {
        let (header, saved) = parts_of(self.saved);
        kinds(discovery_of(&header.kinds), &saved).preferred()
    }

    /// Loads the objects, and returns the cache, already started.
    ///
    /// # Errors
    /// If an entry of the file is damaged, or an index does not fit it.
    pub async fn load(self) -> Result<Cache, StateFileError> {
        let (header, saved) = parts_of(self.saved);
        let mut builder =
            Cache::from_source(NoServer { namespace: header.namespace }).max_partitions(NonZeroUsize::MAX);
        builder.offline_kinds = Some(Arc::new(kinds(discovery_of(&header.kinds), &saved)));
        #[cfg(feature = "graph")]
        let builder = self.relations.into_iter().fold(builder, crate::CacheBuilder::relations);
        let cache = builder.build().map_err(invalid_settings)?;
        let mut loads = Vec::new();
        for saved in saved {
            let key = saved.record.key.clone();
            let Some(mut entry) = entry_for(&saved)? else { continue };
            let as_saved = entry.clone();
            for indexed in self.indexed.iter().filter(|indexed| indexed.key == key) {
                entry.indexes.extend(indexed.indexes.iter().cloned());
                entry.problem = entry.problem.or(indexed.problem.clone());
            }
            // The file is to blame if the entry is invalid even without the caller's indexes.
            let blame = |error| match cache.0.defaults.spec_of(as_saved) {
                Ok(_) => invalid_settings(error),
                Err(error) => unusable_entry(&key, error),
            };
            let store = cache.insert(cache.0.defaults.spec_of(entry).map_err(blame)?);
            let loaded = cache.0.context.tasks.spawn_blocking(move || load(&store, &saved));
            loads.push(async move {
                loaded.await.unwrap_or_else(|| Err(unusable_entry(&key, "the runtime is shutting down")))
            });
        }
        futures::future::try_join_all(loads).await?;
        cache.start();
        Ok(cache)
    }
}

/// The kinds from discovery plus those of the saved entries. The file may have been saved before discovery
/// answered.
fn kinds(told: Discovery, saved: &[SavedEntry]) -> Discovery {
    let told = if told.resources().is_empty() { Discovery::builtin() } else { &told };
    let held = saved
        .iter()
        .filter(|entry| !is_not_served(entry))
        .map(|entry| Resource::from(&entry.record.resource));
    let untold = held.filter(|resource| told.resources().iter().all(|served| served.resource != *resource));
    told.resources()
        .iter()
        .cloned()
        .chain(untold.map(|resource| ServedResource::new(resource, &[])))
        .collect()
}

fn is_not_served(saved: &SavedEntry) -> bool {
    saved.partitions.iter().any(|partition| partition.state() == PartitionState::NotServed)
}

/// Recreates a saved entry. `None` if the file has no usable partition of it.
fn entry_for(saved: &SavedEntry) -> Result<Option<Entry>, StateFileError> {
    let collection = saved.record.collection().map_err(|error| unusable_entry(&saved.record.key, error))?;
    let known_state = if is_not_served(saved) { PartitionState::NotServed } else { PartitionState::Synced };
    let known = saved.partitions.iter().filter(|partition| partition.state() == known_state);
    let scope = match known.map(|partition| partition.namespace()).collect::<Option<Vec<_>>>() {
        Some(namespaces) if namespaces.is_empty() || !collection.resource().is_namespaced() => {
            return Ok(None);
        }
        Some(namespaces) => Scope::namespaces(namespaces),
        None => Scope::cluster(),
    };
    let resource = ResourceRef::Known(collection.resource().clone());
    let mut entry =
        Entry::new(saved.record.key.clone(), resource.clone()).scope(scope).tier(Tier::Critical).optional();
    entry.selection = Selection {
        labels: collection.labels().clone(),
        fields: collection.fields().clone(),
        local_fields: collection.local_fields().clone(),
        shard: collection.shard(),
        is_sensitive: collection.is_sensitive(),
        is_metadata_only: collection.is_metadata_only(),
        kept_fields: collection.kept_fields().into(),
        ..Selection::all_of(resource)
    };
    Ok(Some(entry))
}

fn load(store: &Store, saved: &SavedEntry) -> Result<(), StateFileError> {
    let Some(entry) = store.live_entry() else { return Ok(()) };
    if !is_not_served(saved) {
        return fill(entry, saved).map(drop);
    }
    let cause = Cause::new(CauseKind::NotServed, "the server did not have it when the state file was saved");
    entry
        .informer
        .writers()
        .iter()
        .for_each(|partition| partition.set_health(Health::new(State::NotServed, Some(cause.clone()))));
    Ok(())
}

#[async_trait]
impl Source for NoServer {
    async fn fetch(&self, _: Request) -> Result<Response, Cause> {
        Err(Cause::new(
            CauseKind::Unreachable,
            "the cache is offline, and has only what its state file holds",
        ))
    }

    fn default_namespace(&self) -> Option<String> {
        Some(self.namespace.clone())
    }
}
