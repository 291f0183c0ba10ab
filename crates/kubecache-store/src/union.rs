use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    Collection, Coverage, Filter, IndexKey, Listing, Object, PartitionStatus, ReadError, State, StoreReader,
};

/// Reads disjoint partitions of one collection as one store. It copies nothing, and cannot write.
#[derive(Clone, Debug)]
pub struct Union {
    collection: Arc<Collection>,
    /// Answers for every namespace that has no member of its own.
    rest: Option<Member>,
    by_namespace: BTreeMap<String, Member>,
    skipped: BTreeSet<String>,
}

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
    fn leaves_out(self, state: Option<State>) -> bool {
        match state {
            Some(State::Forbidden) => self != Self::Required,
            Some(State::Loading | State::Overdue) => self == Self::LateCandidate,
            _ => false,
        }
    }
}

#[derive(Clone, Debug)]
struct Member {
    reader: Arc<dyn StoreReader>,
    membership: Membership,
}

impl Union {
    /// A union of nothing, in which no namespace is watched.
    pub fn new(collection: Arc<Collection>) -> Self {
        Self { collection, rest: None, by_namespace: BTreeMap::new(), skipped: BTreeSet::new() }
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
        let member = Member { reader, membership };
        match namespace {
            Some(namespace) => drop(self.by_namespace.insert(namespace.into(), member)),
            None => self.rest = Some(member),
        }
        self
    }

    /// Names namespaces that would be members but for a limit, for the [`Coverage`].
    #[must_use]
    pub fn with_skipped(mut self, namespaces: BTreeSet<String>) -> Self {
        self.skipped = namespaces;
        self
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        self.rest.iter().chain(self.by_namespace.values())
    }

    fn member_for(&self, namespace: &str) -> Result<&Member, ReadError> {
        self.by_namespace
            .get(namespace)
            .or(self.rest.as_ref())
            .ok_or_else(|| ReadError::namespace_not_watched(&self.collection, namespace))
    }

    fn empty_coverage(&self) -> Coverage {
        Coverage { skipped: self.skipped.clone(), ..Coverage::new(&self.collection, &[]) }
    }

    fn select_in(&self, namespaces: &BTreeSet<String>, filter: &Filter) -> Result<Listing, ReadError> {
        let mut listing = Listing::empty(self.empty_coverage());
        let mut part = Filter { namespaces: None, ..filter.clone() };
        for namespace in namespaces {
            part.namespaces = Some([namespace.clone()].into());
            part.limit = filter.limit.map(|limit| limit.saturating_sub(listing.len()));
            match self.member_for(namespace) {
                Ok(member) => listing.append(member.reader.select(&part)?),
                Err(gap) => listing.gaps.push(gap),
            }
        }
        listing.gaps.dedup();
        Ok(listing)
    }

    fn select_everywhere(&self, filter: &Filter) -> Result<Listing, ReadError> {
        let mut listing = Listing::empty(self.empty_coverage());
        let mut part = filter.clone();
        let (mut left_out, mut any_counts) = (Vec::new(), false);
        for member in self.members() {
            part.limit = filter.limit.map(|limit| limit.saturating_sub(listing.len()));
            let mut found = member.reader.select(&part)?;
            if found.gaps.iter().any(|gap| member.membership.leaves_out(gap.state())) {
                left_out.append(&mut found.gaps);
            } else {
                any_counts = true;
            }
            listing.append(found);
        }
        if !any_counts {
            listing.gaps = if left_out.is_empty() { vec![self.nothing_watched()] } else { left_out };
        }
        Ok(listing)
    }

    fn nothing_watched(&self) -> ReadError {
        ReadError::new(
            crate::ReadErrorKind::NamespaceNotWatched,
            self.collection.key(),
            "no namespace is watched; add one",
        )
    }
}

impl StoreReader for Union {
    fn collection(&self) -> Arc<Collection> {
        self.collection.clone()
    }

    fn partitions(&self) -> Vec<PartitionStatus> {
        let mut partitions = Vec::new();
        for member in self.members() {
            partitions.extend(member.reader.partitions().into_iter().map(|mut status| {
                status.excluded = member.membership.leaves_out(Some(status.health.state()));
                status
            }));
        }
        if partitions.iter().all(|status| status.excluded) {
            partitions.iter_mut().for_each(|status| status.excluded = false);
        }
        partitions
    }

    fn get(&self, namespace: &str, name: &str) -> Result<Option<Object>, ReadError> {
        self.member_for(namespace)?.reader.get(namespace, name)
    }

    fn select(&self, filter: &Filter) -> Result<Listing, ReadError> {
        match (&self.rest, &filter.namespaces) {
            (Some(only), _) if self.by_namespace.is_empty() => only.reader.select(filter),
            (_, Some(namespaces)) => self.select_in(namespaces, filter),
            (_, None) => self.select_everywhere(filter),
        }
    }

    fn index_values(&self, index: &str) -> Result<Vec<IndexKey>, ReadError> {
        let (mut values, mut left_out) = (None::<BTreeSet<_>>, None);
        for member in self.members() {
            match member.reader.index_values(index) {
                Ok(found) => values.get_or_insert_default().extend(found),
                Err(error) if member.membership.leaves_out(error.state()) => {
                    left_out = left_out.or(Some(error))
                }
                Err(error) => return Err(error),
            }
        }
        values.map(Vec::from_iter).ok_or_else(|| left_out.unwrap_or_else(|| self.nothing_watched()))
    }

    fn freeze(&self) -> Arc<dyn StoreReader> {
        let mut frozen = self.clone();
        for member in frozen.rest.iter_mut().chain(frozen.by_namespace.values_mut()) {
            member.reader = member.reader.freeze();
        }
        Arc::new(frozen)
    }

    fn coverage(&self) -> Coverage {
        let mut coverage = self.empty_coverage();
        self.members().for_each(|member| coverage.extend(member.reader.coverage()));
        coverage
    }
}
