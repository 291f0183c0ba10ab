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
    /// A listing of the whole fails without it.
    Required,
    /// It is left out while it is forbidden, unless everything is.
    Candidate,
    /// A candidate that turned up later. It is left out while it loads too, so that finding a namespace
    /// does not take a ready store back to loading.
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
    /// A union of nothing, in which no namespace is watched.
    pub fn new(collection: Arc<Collection>) -> Self {
        Self(Members::new(collection))
    }

    /// Adds the partition of one namespace, or of all. Beside partitions of single namespaces, one of all
    /// must be unreadable: it then tells why the other namespaces are not known.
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

    /// Names namespaces that would be members but for a limit, for the [`Coverage`].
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
