//! Reading disjoint partitions as one store, whatever their type.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    Collection, Coverage, Filter, IndexKey, Listing, Membership, PartitionStatus, ReadError, ReadErrorKind,
    StoreReader, persistent::SortedList,
};

#[derive(Debug)]
pub(crate) struct Members<R: ?Sized> {
    pub(crate) collection: Arc<Collection>,
    /// Answers for every namespace that has no member of its own.
    rest: Option<Member<R>>,
    by_namespace: SortedList<Arc<str>, Member<R>>,
    /// Namespaces that were left out because of the limit on partitions.
    pub(crate) skipped: Arc<BTreeSet<String>>,
}

#[derive(Debug)]
pub(crate) struct Member<R: ?Sized> {
    pub(crate) reader: Arc<R>,
    pub(crate) membership: Membership,
}

impl<R: StoreReader + ?Sized> Members<R> {
    pub(crate) fn new(collection: Arc<Collection>) -> Self {
        Self { collection, rest: None, by_namespace: SortedList::default(), skipped: Arc::default() }
    }

    /// Returns `Ok` with the position of `namespace`, or `Err` with the position at which to insert it.
    #[inline]
    fn search(&self, namespace: &str) -> Result<usize, usize> {
        let position = self.by_namespace.partition_point(|other| **other < *namespace);
        let is_there = self.by_namespace.get(position).is_some_and(|(found, _)| **found == *namespace);
        if is_there { Ok(position) } else { Err(position) }
    }

    /// Returns the member for exactly this namespace, without falling back to `rest`. `None` asks for the
    /// member for all namespaces.
    #[inline]
    pub(crate) fn get(&self, namespace: Option<&str>) -> Option<&Member<R>> {
        match namespace {
            // A fast path: most entries have only the member for all namespaces, and every `get` comes
            // through here.
            Some(_) if self.by_namespace.is_empty() => None,
            Some(namespace) => self.by_namespace.get(self.search(namespace).ok()?).map(|(_, member)| member),
            None => self.rest.as_ref(),
        }
    }

    pub(crate) fn get_mut(&mut self, namespace: Option<&str>) -> Option<&mut Member<R>> {
        match namespace {
            Some(namespace) => self.by_namespace.get_mut(self.search(namespace).ok()?),
            None => self.rest.as_mut(),
        }
    }

    pub(crate) fn insert(&mut self, namespace: Option<&str>, member: Member<R>) {
        match (self.get_mut(namespace), namespace) {
            (Some(existing), _) => *existing = member,
            (None, None) => self.rest = Some(member),
            (None, Some(namespace)) => {
                let (Ok(position) | Err(position)) = self.search(namespace);
                self.by_namespace.insert(position, namespace.into(), member);
            }
        }
    }

    /// The member of all namespaces first, and then the others by name.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Option<&str>, &Member<R>)> {
        let by_namespace = self.by_namespace.iter().map(|(namespace, member)| (Some(&**namespace), member));
        self.rest.iter().map(|rest| (None, rest)).chain(by_namespace)
    }

    /// Calls `visit` for each reader that dropping these members would drop.
    pub(crate) fn for_each_unshared(&self, mut visit: impl FnMut(&R)) {
        let mut visit = |member: &Member<R>| {
            if Arc::strong_count(&member.reader) == 1 {
                visit(&member.reader);
            }
        };
        self.by_namespace.for_each_unshared(&mut visit);
        if let Some(rest) = &self.rest {
            visit(rest);
        }
    }

    /// The member that answers for `namespace`.
    #[inline]
    pub(crate) fn member_for(&self, namespace: &str) -> Result<&Member<R>, ReadError> {
        self.get(Some(namespace))
            .or(self.rest.as_ref())
            .ok_or_else(|| ReadError::namespace_not_watched(&self.collection, namespace))
    }

    pub(crate) fn partitions(&self) -> Vec<PartitionStatus> {
        let mut partitions = Vec::new();
        for (_, member) in self.iter() {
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

    pub(crate) fn select(&self, filter: &Filter) -> Result<Listing, ReadError> {
        match (&self.rest, &filter.namespaces) {
            (Some(only), _) if self.by_namespace.is_empty() => only.reader.select(filter),
            (_, Some(namespaces)) => self.select_in(namespaces, filter),
            (_, None) => self.select_everywhere(filter),
        }
    }

    fn select_in(&self, namespaces: &BTreeSet<String>, filter: &Filter) -> Result<Listing, ReadError> {
        let mut listing = Listing::empty(self.empty_coverage());
        let mut part = Filter { namespaces: None, ..filter.clone() };
        for namespace in namespaces {
            part.namespaces = Some([namespace.clone()].into());
            ask_for_rest_of_page(&mut part, filter, &listing);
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
        for (_, member) in self.iter() {
            ask_for_rest_of_page(&mut part, filter, &listing);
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

    pub(crate) fn index_values(&self, index: &str) -> Result<Vec<IndexKey>, ReadError> {
        let (mut values, mut left_out) = (None::<BTreeSet<_>>, None);
        for (_, member) in self.iter() {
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

    pub(crate) fn coverage(&self) -> Coverage {
        let mut coverage = self.empty_coverage();
        for (_, member) in self.iter() {
            coverage.extend(member.reader.coverage());
        }
        coverage
    }

    fn empty_coverage(&self) -> Coverage {
        Coverage { skipped: BTreeSet::clone(&self.skipped), ..Coverage::new(&self.collection, &[]) }
    }

    fn nothing_watched(&self) -> ReadError {
        let problem = "no namespace is watched; add one";
        ReadError::new(ReadErrorKind::NamespaceNotWatched, self.collection.key(), problem)
    }
}

/// Sets the limit of `part`, the filter for the next member, to the room that `so_far` leaves on the page
/// that `whole` asks for.
fn ask_for_rest_of_page(part: &mut Filter, whole: &Filter, so_far: &Listing) {
    part.limit = whole.limit.map(|limit| limit.saturating_sub(so_far.len()));
    part.asks_for_more = !so_far.has_more && (whole.asks_for_more || !so_far.is_empty());
}

impl<R: ?Sized> Clone for Members<R> {
    fn clone(&self) -> Self {
        Self {
            collection: self.collection.clone(),
            rest: self.rest.clone(),
            by_namespace: self.by_namespace.clone(),
            skipped: self.skipped.clone(),
        }
    }
}

impl<R: ?Sized> Clone for Member<R> {
    fn clone(&self) -> Self {
        Self { reader: self.reader.clone(), membership: self.membership }
    }
}
