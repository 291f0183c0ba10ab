//! The result of a query about one object: its edges, and the objects at their other ends.

use std::{fmt, ops::Deref, sync::Arc};

use kubecache_store::internal::{gaps_as_json, stale_as_json};
use kubecache_store::{Health, Object, ReadError};
use serde::{Serialize, Serializer, ser::SerializeStruct};

/// Which way an edge goes, seen from the object that was asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// This object names or selects the other.
    Out,
    /// The other names or selects this one.
    In,
}

/// Whether the object at an [`End`] exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EndState {
    /// It exists.
    Found,
    /// It is known not to exist. If the reference has a uid, an object with the same name but another uid
    /// does not count.
    Missing,
    /// It may or may not exist, for example because its kind is not watched or cannot be read in that
    /// namespace. [`End::why_unknown`] gives the reason.
    Unknown,
}

/// The object at the other end of an edge. It may be known only by name, so check its [`state`](Self::state).
/// Only [`EndState::Missing`] means that the reference is dangling.
#[derive(Clone, Debug)]
pub struct End(pub(crate) Known);

#[derive(Clone, Debug)]
pub(crate) enum Known {
    Found(Object),
    /// The error says why the object is unknown. Without one, the object is known to be missing.
    ByName(Box<FullName>, Option<ReadError>),
}

#[derive(Clone, Debug)]
pub(crate) struct FullName {
    pub(crate) group: String,
    pub(crate) kind: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl End {
    pub(crate) fn found(object: Object) -> Self {
        Self(Known::Found(object))
    }

    /// Its API group, which is empty for the core group.
    pub fn group(&self) -> &str {
        self.identity().0
    }

    /// Its kind, such as `Secret`.
    pub fn kind(&self) -> &str {
        self.identity().1
    }

    /// Its namespace, which is empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        self.identity().2
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.identity().3
    }

    /// Whether it is found, missing or unknown.
    pub fn state(&self) -> EndState {
        match self.0 {
            Known::Found(_) => EndState::Found,
            Known::ByName(_, None) => EndState::Missing,
            Known::ByName(_, Some(_)) => EndState::Unknown,
        }
    }

    /// The object, if it is found.
    pub fn object(&self) -> Option<&Object> {
        if let Known::Found(object) = &self.0 { Some(object) } else { None }
    }

    /// Why the object could not be looked up, if its state is [`EndState::Unknown`].
    pub fn why_unknown(&self) -> Option<&ReadError> {
        if let Known::ByName(_, why) = &self.0 { why.as_ref() } else { None }
    }

    pub(crate) fn identity(&self) -> (&str, &str, &str, &str) {
        match &self.0 {
            Known::Found(it) => (it.collection().resource().group(), it.kind(), it.namespace(), it.name()),
            Known::ByName(it, _) => (&it.group, &it.kind, &it.namespace, &it.name),
        }
    }

    /// Adds the fields that an edge and a node of a subgraph have in common.
    fn serialize_into<S: SerializeStruct>(&self, mut fields: S) -> Result<S::Ok, S::Error> {
        fields.serialize_field("group", self.group())?;
        fields.serialize_field("kind", self.kind())?;
        fields.serialize_field("namespace", self.namespace())?;
        fields.serialize_field("name", self.name())?;
        fields.serialize_field("state", &self.state())?;
        fields.serialize_field("whyUnknown", &self.why_unknown().map(ToString::to_string))?;
        fields.end()
    }
}

/// Serializes only the group, kind, namespace, name, state and `whyUnknown`, and never the object's content.
impl Serialize for End {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.serialize_into(serializer.serialize_struct("End", 6)?)
    }
}

/// One relation between the object that was asked about and another.
#[derive(Clone, Debug)]
pub struct Edge {
    pub(crate) relation: Arc<str>,
    pub(crate) direction: Direction,
    pub(crate) end: End,
}

impl Edge {
    /// The relation's name, such as `secret`.
    pub fn relation(&self) -> &str {
        &self.relation
    }

    /// Which way it goes.
    pub fn direction(&self) -> Direction {
        self.direction
    }

    /// The other object.
    pub fn end(&self) -> &End {
        &self.end
    }
}

impl Serialize for Edge {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Edge", 8)?;
        fields.serialize_field("relation", self.relation())?;
        fields.serialize_field("direction", &self.direction)?;
        self.end.serialize_into(fields)
    }
}

/// The edges of one object, without duplicates. Outgoing edges come first, and each direction is sorted by
/// relation, group, kind, namespace and name. It dereferences to a slice of edges, and serializes as
/// `{"edges": […], "gaps": […], "stale": …}`.
///
/// If the graph allows gaps, some edges may be missing. Use [`is_known_empty`](Self::is_known_empty), and not
/// `is_empty`, to decide that an object is unused.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Edges {
    pub(crate) edges: Vec<Edge>,
    #[serde(flatten)]
    pub(crate) doubts: Doubts,
}

/// The reasons why an answer may be incomplete or out of date.
#[derive(Clone, Debug, Default)]
pub(crate) struct Doubts {
    pub(crate) gaps: Vec<ReadError>,
    /// Boxed, because it is rare and would otherwise be most of an answer's size.
    pub(crate) stale: Option<Box<Health>>,
}

impl Serialize for Doubts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Doubts", 2)?;
        fields.serialize_field("gaps", &gaps_as_json(&self.gaps))?;
        fields.serialize_field("stale", &stale_as_json(self.stale.as_deref()))?;
        fields.end()
    }
}

impl Doubts {
    pub(crate) fn note_stale(&mut self, stale: Option<&Health>) {
        if let Some(stale) =
            stale.filter(|new| self.stale.as_ref().is_none_or(|old| new.since() < old.since()))
        {
            self.stale = Some(Box::new(stale.clone()));
        }
    }

    /// Removes duplicate gaps. A kind that cannot be read is often reported once for each of its relations.
    pub(crate) fn remove_repeats(&mut self) {
        if self.gaps.len() > 1 {
            let mut seen = std::collections::HashSet::new();
            self.gaps.retain(|gap| seen.insert(gap.to_string()));
        }
    }
}

impl Edges {
    pub(crate) fn push(&mut self, relation: &Arc<str>, direction: Direction, end: End) {
        // Most answers have one edge, but the first `push` would allocate room for four.
        self.edges.reserve_exact(usize::from(self.edges.is_empty()));
        self.edges.push(Edge { relation: relation.clone(), direction, end });
    }

    pub(crate) fn sort(&mut self) {
        fn key(edge: &Edge) -> impl Ord {
            (edge.direction, edge.relation(), edge.end.identity(), edge.end.state())
        }
        if self.edges.len() > 1 {
            self.edges.sort_by(|left, right| key(left).cmp(&key(right)));
            self.edges.dedup_by(|left, right| key(left) == key(right));
        }
        self.doubts.remove_repeats();
    }

    /// The reasons why edges may be missing. There is one for each kind that could have an edge but is not
    /// watched or cannot be read, and one for each object whose references cannot be read. This is empty
    /// unless the graph [allows gaps](crate::Graph::allow_gaps).
    pub fn gaps(&self) -> &[ReadError] {
        &self.doubts.gaps
    }

    /// Whether there are no edges and no gaps. If gaps are allowed, `is_empty` means only that no edge was
    /// found.
    pub fn is_known_empty(&self) -> bool {
        self.edges.is_empty() && self.doubts.gaps.is_empty()
    }

    /// If a store that was read is stale, returns since when and why. Of several, this is the one that has
    /// been stale longest.
    pub fn stale(&self) -> Option<&Health> {
        self.doubts.stale.as_deref()
    }
}

impl Deref for Edges {
    type Target = [Edge];

    fn deref(&self) -> &[Edge] {
        &self.edges
    }
}

impl<'a> IntoIterator for &'a Edges {
    type Item = &'a Edge;
    type IntoIter = std::slice::Iter<'a, Edge>;

    fn into_iter(self) -> Self::IntoIter {
        self.edges.iter()
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for EndState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
