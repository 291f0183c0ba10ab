//! A question to a table.

mod answer;
mod condition;
mod follow;
mod search;

use std::{collections::BTreeSet, fmt, sync::Arc, time::Duration};

pub use condition::Comparison;
pub use follow::Follow;
use kubecache_store::{ReadError, Selector, SelectorError, internal::worst_partition_gap};

use crate::{Cell, Columns, Counts, Page, engine::Engine};

/// A question to a [`Table`](crate::Table). Conditions add up.
///
/// A column is named in any case. `Namespace` is one too, although rows have no cell for it.
#[derive(Clone)]
#[must_use = "end a query with `list`, `count`, `count_by` or `follow`"]
pub struct TableQuery {
    engine: Arc<Engine<Columns>>,
    namespaces: Option<BTreeSet<String>>,
    labels: Result<Selector, SelectorError>,
    conditions: Vec<(String, Comparison, Cell<'static>)>,
    /// In lower case.
    words: Vec<String>,
    /// Each column, and whether the largest comes first.
    sort: Vec<(String, bool)>,
    offset: usize,
    limit: usize,
    allows_gaps: bool,
    interval: Duration,
}

impl TableQuery {
    pub(crate) fn new(engine: Arc<Engine<Columns>>) -> Self {
        Self {
            engine,
            namespaces: None,
            labels: Ok(Selector::default()),
            conditions: Vec::new(),
            words: Vec::new(),
            sort: Vec::new(),
            offset: 0,
            limit: usize::MAX,
            allows_gaps: false,
            interval: Duration::from_millis(200),
        }
    }

    /// Only this namespace, and any given before.
    pub fn namespace(self, namespace: &str) -> Self {
        self.namespaces([namespace])
    }

    /// Only these namespaces, and any given before. An empty set finds nothing. Cluster-scoped kinds ignore this.
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.namespaces.get_or_insert_default().extend(namespaces.into_iter().map(Into::into));
        self
    }

    /// Only objects whose labels match, given as text or as a [`Selector`].
    pub fn labels(mut self, selector: impl fmt::Display) -> Self {
        self.labels = self.labels.and_then(|labels| Ok(labels.and(selector.to_string().parse()?)));
        self
    }

    /// Only rows whose cell in `column` compares so with `value`. Text is read as the column's type, so `"1Gi"` will do for
    /// a quantity and `"2d"` for an age. An empty cell is equal to `""` and to its placeholder, and neither less nor
    /// greater than anything.
    pub fn filter<'v>(mut self, column: &str, comparison: Comparison, value: impl Into<Cell<'v>>) -> Self {
        self.conditions.push((column.into(), comparison, value.into().into_owned()));
        self
    }

    /// Only rows that have every word of `text`, in any case, in their namespace or in a cell of text. Wide columns count.
    pub fn search(mut self, text: &str) -> Self {
        self.words.extend(text.split_whitespace().map(str::to_lowercase));
        self
    }

    /// Sorts by this column, among the rows that the columns given before leave equal. Rows that are still equal go by
    /// namespace and name, whichever way the columns go.
    pub fn sort_by(mut self, column: &str) -> Self {
        self.sort.push((column.into(), false));
        self
    }

    /// [`sort_by`](Self::sort_by), with the largest first.
    pub fn sort_by_desc(mut self, column: &str) -> Self {
        self.sort.push((column.into(), true));
        self
    }

    /// Starts the window after so many rows.
    pub fn offset(mut self, offset: usize) -> Self {
        self.offset = offset;
        self
    }

    /// Ends the window after so many rows.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = limit;
        self
    }

    /// Has [`list`](Self::list), [`count_by`](Self::count_by) and [`follow`](Self::follow) give what can be read now, instead
    /// of failing for a namespace that cannot. Show the answer's gaps, or it will pass for the whole.
    pub fn allow_gaps(mut self) -> Self {
        self.allows_gaps = true;
        self
    }

    /// The least time between two pages of [`follow`](Self::follow). Default: 200 ms.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval;
        self
    }

    /// The window. An object whose row could not be made is left out, and named among the [gaps](Page::gaps).
    ///
    /// # Errors
    /// If the query is wrong, or a namespace that it is about cannot be read now.
    pub fn list(&self) -> Result<Page, ReadError> {
        answer::page(self)
    }

    /// How many rows match, in the window and outside it.
    ///
    /// # Errors
    /// If the query is wrong, or there is any gap, since a number cannot tell of one.
    pub fn count(&self) -> Result<usize, ReadError> {
        let page = Self { sort: Vec::new(), limit: 0, allows_gaps: false, ..self.clone() }.list()?;
        page.gaps.first().cloned().map_or(Ok(page.total), Err)
    }

    /// How many of the rows that match have each value of `column`. The order and the window play no part.
    ///
    /// # Errors
    /// As [`list`](Self::list).
    pub fn count_by(&self, column: &str) -> Result<Counts, ReadError> {
        answer::counts(self, column)
    }

    /// Yields what [`list`](Self::list) gives, at once, and again whenever that has changed.
    pub fn follow(self) -> Follow {
        Follow::new(self)
    }

    fn check_gaps(&self, gaps: &[ReadError]) -> Result<(), ReadError> {
        worst_partition_gap(gaps).filter(|_| !self.allows_gaps).map_or(Ok(()), Err)
    }
}

/// It shows no value or word that is looked for, since that may be a Secret's.
impl fmt::Debug for TableQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableQuery")
            .field("table", &self.engine)
            .field("sort", &self.sort)
            .finish_non_exhaustive()
    }
}
