//! The answers of a table.

pub(crate) mod json;

use std::ops::Deref;

use kubecache_store::{Coverage, Health, ReadError, Revision};

use crate::{Cell, Column, Columns, Row, engine::CoverageAndStaleness};

/// A window of a table's rows, and what it could not see. It dereferences to a slice of them.
#[derive(Clone, Debug)]
pub struct Page {
    pub(crate) columns: Option<Columns>,
    pub(crate) rows: Vec<Row>,
    pub(crate) total: usize,
    pub(crate) revision: Option<Revision>,
    pub(crate) gaps: Vec<ReadError>,
    pub(crate) extent: CoverageAndStaleness,
}

impl Page {
    /// One for each cell of a row. There are none if nothing could be read.
    pub fn columns(&self) -> &[Column] {
        self.columns.as_deref().unwrap_or_default()
    }

    /// Why the server may have columns that it lacks. See [`Columns::why_incomplete`].
    pub fn why_columns_are_incomplete(&self) -> Option<&str> {
        self.columns.as_ref()?.why_incomplete()
    }

    /// How many rows match, in this window and outside it.
    pub fn total(&self) -> usize {
        self.total
    }

    /// The revision up to which it shows every change.
    pub fn revision(&self) -> Option<Revision> {
        self.revision
    }

    /// What is missing: each partition that cannot be read, and each object whose row could not be made.
    pub fn gaps(&self) -> &[ReadError] {
        &self.gaps
    }

    /// Since when and why some of it may be out of date.
    pub fn stale(&self) -> Option<&Health> {
        self.extent.stale.as_ref()
    }

    /// The namespaces and selectors that it speaks for.
    pub fn coverage(&self) -> &Coverage {
        &self.extent.coverage
    }

    /// Whether a screen that shows one need not be drawn again for the other.
    pub(crate) fn renders_the_same_as(&self, other: &Self) -> bool {
        let stale_since = |page: &Self| page.stale().map(Health::since);
        (&self.columns, self.total, &self.gaps, self.coverage(), stale_since(self), self.len())
            == (&other.columns, other.total, &other.gaps, other.coverage(), stale_since(other), other.len())
            && self.rows.iter().zip(&other.rows).all(|(ours, theirs)| ours.renders_the_same_as(theirs))
    }
}

impl Deref for Page {
    type Target = [Row];

    fn deref(&self) -> &[Row] {
        &self.rows
    }
}

impl<'a> IntoIterator for &'a Page {
    type Item = &'a Row;
    type IntoIter = std::slice::Iter<'a, Row>;

    fn into_iter(self) -> Self::IntoIter {
        self.rows.iter()
    }
}

/// How many rows have each value of a column, the most first, and what could not be counted. It dereferences to a
/// slice of values with their counts.
pub struct Counts {
    pub(crate) counts: Vec<(Cell<'static>, usize)>,
    pub(crate) gaps: Vec<ReadError>,
    pub(crate) extent: CoverageAndStaleness,
}

impl Counts {
    /// What is missing: each partition that cannot be read, and each object whose row could not be made.
    pub fn gaps(&self) -> &[ReadError] {
        &self.gaps
    }

    /// Since when and why some of it may be out of date.
    pub fn stale(&self) -> Option<&Health> {
        self.extent.stale.as_ref()
    }

    /// The namespaces and selectors that it speaks for.
    pub fn coverage(&self) -> &Coverage {
        &self.extent.coverage
    }
}

impl Deref for Counts {
    type Target = [(Cell<'static>, usize)];

    fn deref(&self) -> &Self::Target {
        &self.counts
    }
}

/// It shows no value, since a column may hold a Secret's.
impl std::fmt::Debug for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Counts")
            .field("values", &self.len())
            .field("gaps", &self.gaps)
            .finish_non_exhaustive()
    }
}
