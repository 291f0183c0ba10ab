//! Many objects and the edges between them.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use kubecache_store::{Filter, Health, Object, ReadError};
use serde::Serialize;

use crate::{Direction, Edges, End, EndState, Graph, edge::Doubts, referrer::Referrer};

/// A part of the graph. It serializes as `{"nodes": […], "links": […], "gaps": […], "stale": …}`,
/// which holds the names of objects and none of their content.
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
    /// The position among the nodes of the object that names or selects.
    pub from: usize,
    /// That of the other.
    pub to: usize,
    /// The relation's name.
    pub relation: String,
}

impl Subgraph {
    /// Each object once. Those of a walk are in the order in which it came to them, so the first is where it began.
    pub fn nodes(&self) -> &[End] {
        &self.nodes
    }

    /// Each edge once.
    pub fn links(&self) -> &[Link] {
        &self.links
    }

    /// As [`Edges::gaps`].
    pub fn gaps(&self) -> &[ReadError] {
        &self.doubts.gaps
    }

    /// Since when and why some of it may be out of date.
    pub fn stale(&self) -> Option<&Health> {
        self.doubts.stale.as_ref()
    }
}

#[derive(Default)]
struct Builder {
    nodes: Vec<End>,
    /// By group, kind, namespace, name and uid. An object that is gone and its living namesake are two nodes.
    positions: HashMap<([String; 5], EndState), usize>,
    /// The same few kinds are gaps of every object.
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

    /// Adds the edges that `find` gives for the node at `position`, if that is found.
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
    for (indexed, ..) in graph.pointers() {
        let kind = &indexed.referrer.resource;
        if kind.is_namespaced() && graph.stores.holding(kind).is_none() {
            builder.doubts.gaps.push(ReadError::kind_not_watched(&kind.to_string()));
        }
    }
    // An edge within the namespace goes out of one of its objects, so only those from outside need a search.
    let comes_from_outside = |referrer: &Referrer, pointer| referrer.names_namespace(pointer);
    for position in 0..builder.nodes.len() {
        builder.expand(position, |object, edges| {
            graph.add_outgoing(object, edges);
            graph.add_incoming(object, comes_from_outside, edges);
        });
    }
    builder.finish()
}
