mod total;

use std::ops::Deref;

use serde_json::Value;
use total::Total;

use crate::{Coverage, Health, Object, ObjectKey, ReadError, Revision};

/// The result of a read: the objects that were found, sorted by namespace and then name, and a record of what
/// could not be read. It dereferences to a slice of the objects, and serializes as an array.
///
/// A listing can be partial, for example if one namespace is forbidden or still loading. Before you conclude
/// that an object does not exist, call [`exact`](Self::exact) or inspect the [`gaps`](Self::gaps).
pub struct Listing<K = Value> {
    pub(crate) objects: Vec<Object<K>>,
    pub(crate) total: Total,
    /// Whether more matches follow the last object, so that there is another page.
    pub(crate) has_more: bool,
    pub(crate) revision: Option<Revision>,
    pub(crate) gaps: Vec<ReadError>,
    pub(crate) stale: Option<Health>,
    pub(crate) coverage: Coverage,
}

impl Listing {
    pub(crate) fn empty(coverage: Coverage) -> Self {
        Self {
            objects: Vec::new(),
            total: Total::default(),
            has_more: false,
            revision: None,
            gaps: Vec::new(),
            stale: None,
            coverage,
        }
    }

    /// Appends the listing of a partition whose objects sort after those already here.
    pub(crate) fn append(&mut self, mut later: Self) {
        if self.objects.is_empty() {
            self.objects = later.objects;
        } else {
            self.objects.append(&mut later.objects);
        }
        self.total.extend(later.total);
        self.has_more |= later.has_more;
        self.gaps.append(&mut later.gaps);
        self.stale = self.stale.take().into_iter().chain(later.stale).min_by_key(Health::since);
        self.coverage.extend(later.coverage);
    }
}

impl<K> Listing<K> {
    /// The number of objects that matched at the moment of the read, on this page and all others.
    ///
    /// For one page of a query with several conditions, the matches are not counted until the first call.
    /// Until then the listing holds a snapshot of the store, which keeps old objects in memory as a frozen
    /// view does. So if you need the page for long, keep its objects rather than the listing.
    pub fn total(&self) -> usize {
        self.total.get()
    }

    /// The revision at which the listing was read: it reflects every change up to that one, and none after.
    /// `None` if the store is not one of a cache's own, such as a fresh or a fake one.
    pub fn revision(&self) -> Option<Revision> {
        self.revision
    }

    /// What to pass as `after` for the next page, if there is one.
    pub fn next_page(&self) -> Option<ObjectKey> {
        self.objects.last().filter(|_| self.has_more).map(Object::key)
    }

    /// What is missing from the listing: each partition that cannot be read, and each object that an index or
    /// a field selector failed on.
    pub fn gaps(&self) -> &[ReadError] {
        &self.gaps
    }

    /// If some of the objects may be out of date, says since when and why.
    pub fn stale(&self) -> Option<&Health> {
        self.stale.as_ref()
    }

    /// The namespaces and selectors that the listing covers.
    pub fn coverage(&self) -> &Coverage {
        &self.coverage
    }

    /// Returns the listing only if every partition could be read. Objects that an index or a field selector
    /// failed on remain as gaps, so that one bad object does not hide the rest.
    ///
    /// # Errors
    /// The error of the partition in the worst state.
    pub fn complete(self) -> Result<Self, ReadError> {
        worst_partition_gap(&self.gaps).map_or(Ok(self), Err)
    }

    /// Returns the listing only if it has no gaps at all. An object within its [coverage](Self::coverage)
    /// that it lacks then does not exist.
    ///
    /// # Errors
    /// The same as [`complete`](Self::complete), or else the error of the first object that an index or a
    /// field selector failed on.
    pub fn exact(self) -> Result<Self, ReadError> {
        let listing = self.complete()?;
        listing.gaps.first().cloned().map_or(Ok(listing), Err)
    }

    /// The same listing, with objects that decode to `T`.
    pub fn cast<T>(self) -> Listing<T> {
        let Self { objects, total, has_more, revision, gaps, stale, coverage } = self;
        Listing {
            objects: objects.into_iter().map(Object::cast).collect(),
            total,
            has_more,
            revision,
            gaps,
            stale,
            coverage,
        }
    }
}

/// The worst of the gaps that are not about a single object.
pub fn worst_partition_gap(gaps: &[ReadError]) -> Option<ReadError> {
    gaps.iter().rev().filter(|gap| gap.object().is_none()).max_by_key(|gap| gap.state()).cloned()
}

impl<K> Deref for Listing<K> {
    type Target = [Object<K>];

    fn deref(&self) -> &[Object<K>] {
        &self.objects
    }
}

impl<K> IntoIterator for Listing<K> {
    type Item = Object<K>;
    type IntoIter = std::vec::IntoIter<Object<K>>;

    fn into_iter(self) -> Self::IntoIter {
        self.objects.into_iter()
    }
}

impl<'a, K> IntoIterator for &'a Listing<K> {
    type Item = &'a Object<K>;
    type IntoIter = std::slice::Iter<'a, Object<K>>;

    fn into_iter(self) -> Self::IntoIter {
        self.objects.iter()
    }
}

impl<K> serde::Serialize for Listing<K> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self)
    }
}

impl<K> std::fmt::Debug for Listing<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Listing")
            .field("objects", &self.objects)
            .field("total", &self.total())
            .field("gaps", &self.gaps)
            .finish_non_exhaustive()
    }
}
