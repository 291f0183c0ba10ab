//! Collects many objects and the edges between them, for a walk or for a whole namespace.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use kubecache_store::{Filter, Health, Object, ReadError};
use serde::Serialize;

use crate::{Direction, Edges, End, EndState, Graph, edge::Doubts, referrer::Referrer};

/// A set of objects and the edges between them. It serializes as
/// `{"nodes": […], "links": […], "gaps": […], "stale": …}`, which includes the objects' names but none of
/// their content.
///
/// If the graph allows gaps, objects and edges may be missing. Show the [`gaps`](Self::gaps) along with the
/// rest.
#[derive(Clone, Debug, Serialize)]
pub struct Subgraph {
    nodes: Vec<End>,
    links: Vec<Link>,
    #[serde(flatten)]
    pub(crate) doubts: Doubts,
}

/// An edge of a [`Subgraph`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Link {
    /// The index in [`Subgraph::nodes`] of the object that names or selects the other.
    pub from: usize,
    /// The index of the object that is named or selected.
    pub to: usize,
    /// The relation's name.
    pub relation: String,
}

impl Subgraph {
    /// The objects, without duplicates. For a walk they are in breadth-first order, so the first is the
    /// starting object.
    pub fn nodes(&self) -> &[End] {
        &self.nodes
    }

    /// The edges, without duplicates.
    pub fn links(&self) -> &[Link] {
        &self.links
    }

    /// The reasons why objects or edges may be missing. See [`Edges::gaps`].
    pub fn gaps(&self) -> &[ReadError] {
        &self.doubts.gaps
    }

    /// If a store that was read is stale, returns since when and why. See [`Edges::stale`].
    pub fn stale(&self) -> Option<&Health> {
        self.doubts.stale.as_deref()
    }
}

#[derive(Default)]
struct Builder {
    nodes: Vec<End>,
    /// Each node's index, keyed by its group, kind, namespace, name, uid and state. So a deleted object and a
    /// new one with the same name are separate nodes.
    positions: HashMap<([String; 5], EndState), usize>,
    /// The messages of the gaps so far, to skip duplicates. The same few kinds are reported for every object.
    gap_texts: HashSet<String>,
    links: BTreeSet<(usize, usize, Arc<str>)>,
    doubts: Doubts,
}

impl Builder {
    fn position_of(&mut self, end: End) -> usize {
        let (group, kind, namespace, name) = end.identity();
        *self
            .positions
            .entry((
                [group, kind, namespace, name, end.object().map_or("", Object::uid)].map(Into::into),
                end.state(),
            ))
            .or_insert_with(|| {
                self.nodes.push(end);
                self.nodes.len() - 1
            })
    }

    /// Adds the edges that `find` reports for the node at `position`. Does nothing if that node's object is
    /// missing or unknown.
    fn expand(&mut self, position: usize, find: impl FnOnce(&Object, &mut Edges)) {
        let (Some(object), mut edges) = (self.nodes[position].object(), Edges::default()) else { return };
        find(object, &mut edges);
        edges.sort();
        self.doubts.note_stale(edges.stale());
        self.doubts
            .gaps
            .extend(edges.doubts.gaps.into_iter().filter(|gap| self.gap_texts.insert(gap.to_string())));
        for edge in edges.edges {
            let other = self.position_of(edge.end);
            let (from, to) =
                if edge.direction == Direction::Out { (position, other) } else { (other, position) };
            self.links.insert((from, to, edge.relation));
        }
    }

    fn finish(mut self) -> Subgraph {
        self.doubts.remove_repeats();
        let links = self.links.into_iter().map(|(from, to, relation)| Link {
            from,
            to,
            relation: relation.to_string(),
        });
        Subgraph { nodes: self.nodes, links: links.collect(), doubts: self.doubts }
    }
}

pub(crate) fn walk(graph: &Graph, start: Object, depth: usize) -> Subgraph {
    let mut builder = Builder::default();
    let mut frontier = builder.position_of(End::found(start))..1;
    for _ in 0..depth {
        if frontier.is_empty() {
            break;
        }
        for position in frontier.clone() {
            builder.expand(position, |object, edges| graph.add_both(object, edges));
        }
        frontier = frontier.end..builder.nodes.len();
    }
    builder.finish()
}

pub(crate) fn of_namespace(graph: &Graph, namespace: &str) -> Subgraph {
    let mut builder = Builder::default();
    for stores in graph.stores.iter().filter(|stores| stores.resource.is_namespaced()) {
        for object in stores.search(Some(namespace), Filter::default(), &mut builder.doubts) {
            builder.position_of(End::found(object));
        }
    }
    for indexed in graph.referrers() {
        let kind = &indexed.referrer.resource;
        if kind.is_namespaced() && graph.stores.holding(kind).is_none() {
            builder.doubts.gaps.push(ReadError::kind_not_watched(&kind.to_string()));
        }
    }
    // Every edge within the namespace is an outgoing edge of one of its objects. So incoming edges have to be
    // looked up only if they can come from outside the namespace.
    let comes_from_outside = |referrer: &Referrer, pointer| referrer.names_namespace(pointer);
    for position in 0..builder.nodes.len() {
        builder.expand(position, |object, edges| {
            graph.add_outgoing(object, edges);
            graph.add_incoming(object, comes_from_outside, edges);
        });
    }
    builder.finish()
}
