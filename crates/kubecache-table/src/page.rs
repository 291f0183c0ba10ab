//! The results of table queries.

pub(crate) mod json;

use std::ops::Deref;

use kubecache_store::{Coverage, Health, ReadError, Revision};

use crate::{Cell, Column, Columns, Row, engine::CoverageAndStaleness};

/// The result of [`TableQuery::list`](crate::TableQuery::list): a window of the matching rows, and what is
/// missing from them. It dereferences to a slice of the rows.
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
    /// Returns the columns, in the order of each row's cells. There are none if nothing could be read.
    pub fn columns(&self) -> &[Column] {
        self.columns.as_deref().unwrap_or_default()
    }

    /// Returns the reason why some of the server's columns may be missing. See [`Columns::why_incomplete`].
    pub fn why_columns_are_incomplete(&self) -> Option<&str> {
        self.columns.as_ref()?.why_incomplete()
    }

    /// Returns the number of matching rows, including those outside this window.
    pub fn total(&self) -> usize {
        self.total
    }

    /// Returns the revision up to which the page shows every change.
    pub fn revision(&self) -> Option<Revision> {
        self.revision
    }

    /// Returns an error for each partition that cannot be read, and for each object whose row could not be
    /// computed.
    pub fn gaps(&self) -> &[ReadError] {
        &self.gaps
    }

    /// Returns since when and why some rows may be out of date. `None` if all are current.
    pub fn stale(&self) -> Option<&Health> {
        self.extent.stale.as_ref()
    }

    /// Returns the namespaces and selectors that the page covers.
    pub fn coverage(&self) -> &Coverage {
        &self.extent.coverage
    }

    /// Whether both pages look the same, so that a screen need not be redrawn.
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

/// The result of [`TableQuery::count_by`](crate::TableQuery::count_by): the number of rows with each value of
/// a column, the most frequent first. It dereferences to a slice of values with their counts.
#[derive(Clone)]
pub struct Counts {
    pub(crate) counts: Vec<(Cell<'static>, usize)>,
    pub(crate) gaps: Vec<ReadError>,
    pub(crate) extent: CoverageAndStaleness,
}

impl Counts {
    /// Returns an error for each partition that cannot be read, and for each object whose row could not be
    /// computed.
    pub fn gaps(&self) -> &[ReadError] {
        &self.gaps
    }

    /// Returns since when and why the counts may be out of date. `None` if they are current.
    pub fn stale(&self) -> Option<&Health> {
        self.extent.stale.as_ref()
    }

    /// Returns the namespaces and selectors that the counts cover.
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

/// Omits the values, because a column may hold data from a Secret.
impl std::fmt::Debug for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Counts")
            .field("values", &self.len())
            .field("gaps", &self.gaps)
            .finish_non_exhaustive()
    }
}
