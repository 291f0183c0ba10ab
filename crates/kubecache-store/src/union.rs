mod members;

use std::{collections::BTreeSet, sync::Arc};

pub(crate) use members::{Member, Members};

use crate::{
    Collection, Coverage, Filter, IndexKey, Listing, Object, PartitionStatus, ReadError, State, StoreReader,
};

/// Reads disjoint partitions of one collection as one store. It copies nothing, and cannot write.
#[derive(Clone, Debug)]
pub struct Union(Members<dyn StoreReader>);

/// How much a [`Union`] depends on one of its partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Membership {
    /// If it cannot be read, a listing of the whole union has a gap.
    Required,
    /// While it is forbidden, it is left out and causes no gap, unless every member is left out.
    Candidate,
    /// A candidate that was discovered later. It is also left out while it is loading, so that discovering a
    /// namespace does not take a ready store back to loading.
    LateCandidate,
}

impl Membership {
    pub(crate) fn leaves_out(self, state: Option<State>) -> bool {
        match state {
            Some(State::Forbidden) => self != Self::Required,
            Some(State::Loading | State::Overdue) => self == Self::LateCandidate,
            _ => false,
        }
    }
}

impl Union {
    /// Creates a union with no members, in which no namespace is watched.
    pub fn new(collection: Arc<Collection>) -> Self {
        Self(Members::new(collection))
    }

    /// Adds the partition for one namespace, or for all namespaces. If there are both kinds, the one for all
    /// namespaces must be unreadable, so that no object is held twice. Its state then explains why the other
    /// namespaces cannot be read.
    #[must_use]
    pub fn with(
        mut self,
        namespace: Option<&str>,
        reader: Arc<dyn StoreReader>,
        membership: Membership,
    ) -> Self {
        self.0.insert(namespace, Member { reader, membership });
        self
    }

    /// Records the namespaces that were left out because of a limit, so that the [`Coverage`] can report
    /// them.
    #[must_use]
    pub fn with_skipped(mut self, namespaces: BTreeSet<String>) -> Self {
        self.0.skipped = Arc::new(namespaces);
        self
    }
}

impl StoreReader for Union {
    fn collection(&self) -> Arc<Collection> {
        self.0.collection.clone()
    }

    fn partitions(&self) -> Vec<PartitionStatus> {
        self.0.partitions()
    }

    fn get(&self, namespace: &str, name: &str) -> Result<Option<Object>, ReadError> {
        self.0.member_for(namespace)?.reader.get(namespace, name)
    }

    fn select(&self, filter: &Filter) -> Result<Listing, ReadError> {
        self.0.select(filter)
    }

    fn index_values(&self, index: &str) -> Result<Vec<IndexKey>, ReadError> {
        self.0.index_values(index)
    }

    fn freeze(&self) -> Arc<dyn StoreReader> {
        let mut frozen = self.clone();
        for (namespace, member) in self.0.iter() {
            frozen.0.insert(namespace, Member { reader: member.reader.freeze(), ..*member });
        }
        Arc::new(frozen)
    }

    fn coverage(&self) -> Coverage {
        self.0.coverage()
    }
}
