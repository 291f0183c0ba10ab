mod total;

use std::ops::Deref;

use serde_json::Value;
use total::Total;

use crate::{Coverage, Health, Object, ObjectKey, ReadError, Revision};

/// The objects that a read found, by namespace and then name, and what it could not see. It dereferences
/// to a slice of them, and serializes as an array.
pub struct Listing<K = Value> {
    pub(crate) objects: Vec<Object<K>>,
    pub(crate) total: Total,
    /// Whether a match follows the last object.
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

    /// Adds the listing of a partition that sorts after those so far.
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
    /// How many objects match, on this page and all others, at the moment of the read.
    ///
    /// For one page of a query with several conditions, the first call counts them. Until then such a page
    /// holds a snapshot of the store, as a frozen view does; keep its objects instead of it.
    pub fn total(&self) -> usize {
        self.total.get()
    }

    /// The revision at which it was read: it shows every change up to that one, and none after. `None` if the
    /// store is not a cache's own, as with a fresh or fake one.
    pub fn revision(&self) -> Option<Revision> {
        self.revision
    }

    /// What to pass as `after` for the next page, if there is one.
    pub fn next_page(&self) -> Option<ObjectKey> {
        self.objects.last().filter(|_| self.has_more).map(Object::key)
    }

    /// What is missing: each partition that cannot be read, and each object that an index or a field selector failed on.
    pub fn gaps(&self) -> &[ReadError] {
        &self.gaps
    }

    /// Since when and why some of it may be out of date.
    pub fn stale(&self) -> Option<&Health> {
        self.stale.as_ref()
    }

    /// The namespaces and selectors that it speaks for.
    pub fn coverage(&self) -> &Coverage {
        &self.coverage
    }

    /// Insists that every partition was read. Objects that an index failed on remain as gaps, so that one
    /// bad object does not hide the rest.
    ///
    /// # Errors
    /// That of the partition in the worst state.
    pub fn complete(self) -> Result<Self, ReadError> {
        worst_partition_gap(&self.gaps).map_or(Ok(self), Err)
    }

    /// Insists that there is no gap at all, so that what it lacks does not exist within its
    /// [coverage](Self::coverage).
    ///
    /// # Errors
    /// As [`complete`](Self::complete), or that of the first object that an index failed on.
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
