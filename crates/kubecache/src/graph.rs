//! Who uses what. Give [`Relations`] to [`CacheBuilder::relations`], and ask the [`Graph`] of [`Cache::relations`].
//!
//! ```
//! use k8s_openapi::api::core::v1::Secret;
//! use kubecache::{Cache, Entry, graph::Relations};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let api = kubecache_testkit::FakeApi::new();
//! # api.load(kubecache_testkit::Generator::new(1, 20).objects())?;
//! let relations = Relations::built_in();
//! let cache = Cache::builder(api.client()).related_kinds(&relations).relations(relations).build()?;
//! cache.start();
//! cache.all_synced().await?;
//!
//! let graph = cache.relations().only(["secret"])?;
//! for secret in &cache.store::<Secret>()?.list()? {
//!     println!("{} has {} users", secret.key(), graph.incoming(secret)?.len());
//! }
//! # Ok(())
//! # }
//! ```

use kubecache_graph::internal::{indexes_for_entry, is_stable_built_in, remembering};
pub use kubecache_graph::{
    Direction, Edge, Edges, End, EndState, Graph, Link, Relation, Relations, Subgraph, Target,
};
use kubecache_informer::internal::{ResourceRef, Selection};

use crate::{Cache, CacheBuilder, Collection, Entry, Index, Resource, Restricted, Stores};

impl CacheBuilder {
    /// Keeps these relations, as indexes of every entry that they start from, present and future. It watches no further kind.
    pub fn relations(mut self, relations: Relations) -> Self {
        self.defaults.relations = Some(remembering(&relations));
        self
    }

    /// Watches every kind that is at an end of these relations, so that no answer has a gap for a kind that is not watched.
    /// The built-in ones include Secrets, of which they need only the [metadata](Entry::metadata_only).
    pub fn related_kinds(self, relations: &Relations) -> Self {
        let entry = |kind: Resource| match is_stable_built_in(&kind) {
            true => Entry::resource(kind),
            // By its name it is found in whatever version the server has.
            false => Entry::named(&kind.to_string()),
        };
        self.entries(relations.kinds().into_iter().map(|kind| entry(kind).optional()))
    }
}

impl Cache {
    /// The graph over the live stores of the entries that there are now.
    pub fn relations(&self) -> Graph {
        self.stores().relations()
    }
}

impl Restricted {
    /// The graph as the viewer may read it. A kind that they may not list is a gap, or makes a far end unknown.
    pub fn relations(&self) -> Graph {
        self.stores().relations()
    }
}

impl Stores {
    /// The graph over these stores, with the relations of their cache. If that was given none, it has the built-in ones, and can tell
    /// what an object points at, but of what points at it only the owned objects. For fakes, use [`Graph::new`].
    pub fn relations(&self) -> Graph {
        let relations =
            self.iter().find_map(|store| store.relations.clone()).unwrap_or_else(Relations::built_in);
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
