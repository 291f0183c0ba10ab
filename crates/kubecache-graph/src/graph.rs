//! The graph, which combines relations with the stores in which they are looked up.

mod incoming;
mod outgoing;
mod stores;

use std::{fmt, sync::Arc};

use kubecache_store::{Object, ReadError, ReadErrorKind, StoreReader, internal::WriteCounts};
pub(crate) use stores::StoresByKind;

use crate::{
    Edges, Relations, Subgraph,
    edge::Doubts,
    relations::{Indexed, OWNER},
    subgraph,
};

/// Finds the objects that an object refers to, and those that refer to it. It is cheap to clone. It reads
/// only the stores that it was made with, so make a new one after adding a kind.
///
/// If an edge may be missing, for example because a kind that could refer to the object is not watched, the
/// query fails. So an empty answer means that there are no edges. To avoid the error, watch that kind, leave
/// the relation out with [`only`](Self::only), or accept partial answers with
/// [`allow_gaps`](Self::allow_gaps).
#[derive(Clone)]
#[must_use]
pub struct Graph {
    pub(crate) relations: Relations,
    pub(crate) stores: Arc<StoresByKind>,
    followed: Arc<[Followed]>,
    /// The name of the owner relation, or `None` if it is not followed.
    owner: Option<Arc<str>>,
    allows_gaps: bool,
}

/// A pointer that the graph follows.
#[derive(Clone)]
struct Followed {
    /// The index of its referrer in `relations`.
    referrer: usize,
    /// Its index in that referrer.
    position: usize,
    /// Set if it is a selector whose answers may be cached. These counters say for how long.
    write_counts: Option<Arc<WriteCounts>>,
}

impl Graph {
    /// Creates a graph over any stores. They must have the [indexes](Relations::indexes_for) that `relations`
    /// need.
    pub fn new(relations: &Relations, stores: impl IntoIterator<Item = Arc<dyn StoreReader>>) -> Self {
        let positions = |(referrer, indexed): (usize, &Indexed)| {
            (0..indexed.referrer.pointers.len()).map(move |pointer| (referrer, pointer))
        };
        let stores = StoresByKind::new(stores);
        Self {
            relations: relations.clone(),
            followed: follow(relations, &stores, relations.0.iter().enumerate().flat_map(positions)),
            stores: Arc::new(stores),
            owner: Some(OWNER.into()),
            allows_gaps: false,
        }
    }

    /// Returns a graph that follows only the relations with these names.
    ///
    /// # Errors
    /// If no relation has one of the names.
    pub fn only(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, ReadError> {
        let (names, known): (Vec<String>, _) =
            (names.into_iter().map(|name| name.as_ref().into()).collect(), self.relations.names());
        if let Some(unknown) = names.iter().find(|name| !known.contains(name.as_str())) {
            let problem =
                format!("there is none called `{unknown}`; use one of {}", Vec::from_iter(known).join(", "));
            return Err(ReadError::new(ReadErrorKind::InvalidQuery, "relations", problem));
        }
        let is_wanted = |relation: &str| names.iter().any(|name| name == relation);
        let followed = self.followed.iter().filter(|followed| {
            is_wanted(&self.relations.0[followed.referrer].referrer.pointers[followed.position].relation)
        });
        Ok(Self {
            followed: followed.cloned().collect(),
            owner: self.owner.clone().filter(|owner| is_wanted(owner)),
            ..self.clone()
        })
    }

    /// Makes every query return the edges that can be read now, together with its gaps, instead of failing.
    /// Show the gaps to your users, or a partial answer will look complete.
    pub fn allow_gaps(mut self) -> Self {
        self.allows_gaps = true;
        self
    }

    /// Returns the edges of `object` in both directions. The object need not be in a store, so it may be an
    /// old version or a deleted one.
    ///
    /// # Errors
    /// As [`outgoing`](Self::outgoing) and [`incoming`](Self::incoming).
    pub fn of<K>(&self, object: &Object<K>) -> Result<Edges, ReadError> {
        self.answer(|graph, edges| graph.add_both(&object.untyped(), edges))
    }

    /// Returns the edges to the objects that `object` names or selects. An object that it names has an edge
    /// whether it is found, missing or unknown.
    ///
    /// # Errors
    /// If the references of `object` cannot be read, or it has a selector for a kind that cannot be read.
    pub fn outgoing<K>(&self, object: &Object<K>) -> Result<Edges, ReadError> {
        self.answer(|graph, edges| graph.add_outgoing(&object.untyped(), edges))
    }

    /// Returns the edges from the objects that name or select `object`. Objects that it owns are searched for
    /// only among the kinds that are watched.
    ///
    /// # Errors
    /// If a kind that could refer to it is not watched, or cannot be read in full.
    pub fn incoming<K>(&self, object: &Object<K>) -> Result<Edges, ReadError> {
        self.answer(|graph, edges| {
            graph.add_incoming(object, |_, _| true, edges);
            graph.add_children(object, edges);
        })
    }

    /// Returns every object within `depth` edges of `object`, in either direction. A node or a widely used
    /// ConfigMap leads to very many pods, so consider leaving their relations out with [`only`](Self::only).
    ///
    /// # Errors
    /// As [`of`](Self::of), for any object on the way.
    pub fn walk<K>(&self, object: &Object<K>, depth: usize) -> Result<Subgraph, ReadError> {
        let subgraph = subgraph::walk(&self.frozen(), object.untyped(), depth);
        self.check(&subgraph.doubts).map(|()| subgraph)
    }

    /// Every object of the watched kinds in `namespace` with all its edges, and the objects outside that
    /// those lead to.
    ///
    /// # Errors
    /// If a kind that is watched, or that could have an edge there, cannot be read.
    pub fn of_namespace(&self, namespace: &str) -> Result<Subgraph, ReadError> {
        let subgraph = subgraph::of_namespace(&self.frozen(), namespace);
        self.check(&subgraph.doubts).map(|()| subgraph)
    }

    pub(crate) fn add_both(&self, object: &Object, edges: &mut Edges) {
        self.add_outgoing(object, edges);
        self.add_incoming(object, |_, _| true, edges);
        self.add_children(object, edges);
    }

    /// Yields the referrer of each pointer that is followed.
    pub(crate) fn referrers(&self) -> impl Iterator<Item = &Indexed> {
        self.followed.iter().map(|followed| &self.relations.0[followed.referrer])
    }

    fn frozen(&self) -> Self {
        self.over(self.stores.frozen())
    }

    fn over(&self, stores: StoresByKind) -> Self {
        let pointers = self.followed.iter().map(|followed| (followed.referrer, followed.position));
        Self {
            followed: follow(&self.relations, &stores, pointers),
            stores: Arc::new(stores),
            ..self.clone()
        }
    }

    fn answer(&self, add: impl FnOnce(&Self, &mut Edges)) -> Result<Edges, ReadError> {
        let mut edges = Edges::default();
        let regrouped = self.stores.regrouped().map(|stores| self.over(stores));
        add(regrouped.as_ref().unwrap_or(self), &mut edges);
        edges.sort();
        self.check(&edges.doubts).map(|()| edges)
    }

    fn check(&self, doubts: &Doubts) -> Result<(), ReadError> {
        doubts.gaps.first().filter(|_| !self.allows_gaps).cloned().map_or(Ok(()), Err)
    }
}

fn follow(
    relations: &Relations,
    stores: &StoresByKind,
    pointers: impl Iterator<Item = (usize, usize)>,
) -> Arc<[Followed]> {
    let write_counts = |indexed: &Indexed, position: usize| {
        indexed.selected_by.as_ref().filter(|_| indexed.referrer.pointers[position].by_selector)?;
        let (collection, store) = stores.holding(&indexed.referrer.resource)?.only_whole_store()?;
        // A sensitive object must not be kept anywhere but in its store.
        if collection.is_sensitive() { None } else { store.write_counts() }
    };
    let followed = |(referrer, position)| Followed {
        referrer,
        position,
        write_counts: write_counts(&relations.0[referrer], position),
    };
    pointers.map(followed).collect()
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("relations", &self.relations).finish_non_exhaustive()
    }
}
