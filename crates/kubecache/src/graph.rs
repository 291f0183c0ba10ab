//! Relations between objects, such as which pods use a Secret. Pass [`Relations`] to
//! [`CacheBuilder::relations`], and query the [`Graph`] that [`Cache::relations`] returns.
//!
//! ```
//! use k8s_openapi::api::core::v1::Secret;
//! use kubecache::{Cache, graph::Relations};
//! use serde_json::json;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let api = kubecache_testkit::FakeApi::new();
//! let metadata = |name| json!({"namespace": "shop", "name": name});
//! let spec = json!({"volumes": [{"name": "tls", "secret": {"secretName": "tls"}}]});
//! api.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata("tls")}))?;
//! api.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata("web"), "spec": spec}))?;
//!
//! let relations = Relations::builtin();
//! let cache = Cache::builder(api.client()).related_kinds(&relations).relations(relations).build()?;
//! cache.start();
//! cache.all_synced().await?;
//!
//! let secret = cache.store::<Secret>()?.get("shop", "tls")?.unwrap();
//! let users = cache.relations().only(["secret"])?.incoming(&secret)?;
//! assert_eq!(users.len(), 1);
//! # Ok(())
//! # }
//! ```
//!
//! [`Graph::incoming`] fails if a kind that could refer to the object is not watched or cannot be read, so
//! that an object never looks unused by mistake. Watch those kinds with [`CacheBuilder::related_kinds`], or
//! ask about fewer relations with [`Graph::only`].

use kubecache_graph::internal::{indexes_for_entry, is_stable_built_in, remembering};
pub use kubecache_graph::{
    Direction, Edge, Edges, End, EndState, Graph, Link, Relation, Relations, Subgraph, Target,
};
use kubecache_informer::internal::{ResourceRef, Selection};

use crate::{Cache, CacheBuilder, Collection, Entry, Index, Resource, Stores};

impl CacheBuilder {
    /// Maintains these relations, as indexes on every current and future entry that one of them starts from.
    /// This adds no entries; see [`related_kinds`](Self::related_kinds).
    pub fn relations(mut self, relations: Relations) -> Self {
        self.defaults.relations = Some(remembering(&relations));
        self
    }

    /// Watches every kind at either end of these relations, so that no answer has a gap because a kind is not
    /// watched. The built-in relations involve Secrets, but need only their [metadata](Entry::metadata_only).
    pub fn related_kinds(self, relations: &Relations) -> Self {
        let entry = |kind: Resource| match is_stable_built_in(&kind) {
            true => Entry::resource(kind),
            // A named entry is resolved through discovery, so it works with whichever version the server has.
            false => Entry::named(&kind.to_string()),
        };
        self.entries(relations.kinds().into_iter().map(|kind| entry(kind).optional()))
    }
}

impl Cache {
    /// Returns the graph over the live stores of the current entries. See [`graph`](crate::graph) for an
    /// example.
    pub fn relations(&self) -> Graph {
        self.stores().relations()
    }
}

#[cfg(feature = "restricted")]
impl crate::Restricted {
    /// Returns the graph as the viewer may read it. A kind that they may not list appears as a gap, or makes
    /// the other end of an edge unknown.
    pub fn relations(&self) -> Graph {
        self.stores().relations()
    }
}

impl Stores {
    /// Returns the graph over these stores, with the relations of their cache. For fake stores, use
    /// [`Graph::new`].
    ///
    /// If the cache was given no relations, the built-in ones are used without their indexes. The graph can
    /// then tell what an object refers to, but in the other direction it can find only the objects that it
    /// owns.
    pub fn relations(&self) -> Graph {
        let relations =
            self.iter().find_map(|store| store.relations.clone()).unwrap_or_else(Relations::builtin);
        Graph::new(&relations, self.iter().map(|store| store.reader().clone()))
    }
}

/// The indexes that an entry with this selection needs.
pub(crate) fn indexes(relations: &Relations, selection: &Selection) -> Vec<Index> {
    let collection = Collection::new("", selection.resource.stand_in());
    let collection = if selection.is_metadata_only {
        collection.with_metadata_and(selection.kept_fields.clone())
    } else {
        collection
    };
    indexes_for_entry(relations, &collection, matches!(selection.resource, ResourceRef::Known(_)))
}
