//! What an informer is to watch, once it has been checked and the cache's defaults have been filled in.

use std::{sync::Arc, time::Duration};

use kubecache_diagnostics::{Resource, Tier};
use kubecache_fanout::TopicOptions;
use kubecache_lister::Lister;
use kubecache_store::{Collection, FieldPath, FieldSelector, Index, Rules, Selector, Shard};

use crate::{context::Context, deleted::Retention, scope::ResolvedScope};

/// An entry's initial settings. Its scope and indexes can be changed later, through its informer.
#[derive(Clone, Debug)]
pub struct EntrySpec {
    /// The entry's key, which is unique within the cache.
    pub key: String,
    /// Which objects it holds.
    pub selection: Selection,
    /// Which namespaces it watches.
    pub scope: ResolvedScope,
    /// The user's indexes, whose names have been checked.
    pub indexes: Vec<Index>,
    /// The tier that decides when it starts loading.
    pub tier: Tier,
    /// Whether it is acceptable for the server not to serve this kind.
    pub optional: bool,
    /// The default debounce settings for its subscribers.
    pub topic: TopicOptions,
    /// How many bytes of fetched bodies a metadata-only entry caches.
    pub body_budget: usize,
    /// How long to wait before its first request.
    pub start_delay: Duration,
    /// Set if deleted objects are kept.
    pub keep_deleted: Option<Retention>,
}

/// The settings that decide which objects a store holds, and which parts of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    /// The kind.
    pub resource: ResourceRef,
    /// The label selector, which the server applies.
    pub labels: Selector,
    /// The field selector that the server applies.
    pub fields: FieldSelector,
    /// The field selector that the cache applies as objects arrive.
    pub local_fields: FieldSelector,
    /// The shard to keep. It is applied as objects arrive, and also by the server if it can. `None` until the
    /// cache's default is filled in.
    pub shard: Option<Shard>,
    /// Transforms and trimming.
    pub rules: Rules,
    /// Whether its objects get the same protection as Secrets.
    pub is_sensitive: bool,
    /// Whether only metadata is watched.
    pub is_metadata_only: bool,
    /// The fields that a metadata-only entry keeps in addition to the metadata.
    pub kept_fields: Vec<FieldPath>,
}

/// How an entry names its resource.
#[derive(Clone, Debug, PartialEq)]
pub enum ResourceRef {
    /// In full, so that it needs no discovery.
    Known(Resource),
    /// In any spelling that kubectl takes.
    Named(String),
    /// By API versions in order of preference, and the plural.
    Versions(Vec<String>, String),
    /// A placeholder for the kinds that discovery has not reported yet. It never resolves, and never holds an
    /// object.
    Undiscovered,
}

impl ResourceRef {
    /// The resource, or the best guess until discovery has found it.
    pub fn stand_in(&self) -> Resource {
        match self {
            Self::Known(resource) => resource.clone(),
            Self::Named(name) => Resource::namespaced("", name, name.to_lowercase()),
            Self::Versions(api_versions, plural) => {
                Resource::namespaced(api_versions.first().map_or("", String::as_str), plural, plural)
            }
            Self::Undiscovered => Resource::namespaced("", "*", "*"),
        }
    }

    /// The resource, if it can be resolved without a request.
    pub(crate) fn known(&self, context: &Context) -> Option<Resource> {
        match self {
            Self::Known(resource) => Some(resource.clone()),
            Self::Named(name) => context.discovery.current()?.resolve(name).ok().cloned(),
            Self::Versions(..) | Self::Undiscovered => None,
        }
    }
}

impl Selection {
    /// Selects every object of a resource, with all of its fields.
    pub fn all_of(resource: ResourceRef) -> Self {
        let (labels, fields, local_fields, rules, kept_fields) = Default::default();
        Self {
            resource,
            labels,
            fields,
            local_fields,
            shard: None,
            rules,
            is_sensitive: false,
            is_metadata_only: false,
            kept_fields,
        }
    }
}

impl EntrySpec {
    /// The collection for full objects, even if the entry watches only metadata.
    pub(crate) fn collection_with_bodies(&self, resource: Resource) -> Collection {
        let selection = &self.selection;
        let collection = Collection::new(&self.key, resource)
            .with_labels(selection.labels.clone())
            .with_fields(selection.fields.clone())
            .with_local_fields(selection.local_fields.clone())
            .with_shard(selection.shard.unwrap_or(Shard::WHOLE));
        if selection.is_sensitive { collection.with_sensitive_objects() } else { collection }
    }

    /// The collection for objects in the form in which the store holds them.
    pub(crate) fn collection(&self, context: &Context, resource: Resource) -> Arc<Collection> {
        let collection = self.collection_with_bodies(resource).with_memory(context.memory.clone());
        Arc::new(if self.selection.is_metadata_only {
            collection.with_metadata_and(self.selection.kept_fields.clone())
        } else {
            collection
        })
    }

    pub(crate) fn lister(&self, context: &Context, collection: Arc<Collection>) -> Lister {
        let rank = match self.tier {
            Tier::Critical => 0,
            Tier::Deferred => 1,
            _ => 2,
        };
        Lister::new(context.source.clone(), collection, context.list_options.clone())
            .with_rules(self.selection.rules.clone())
            .with_limiter(&context.limiter, rank)
    }
}
