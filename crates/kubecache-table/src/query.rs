//! The builder for table queries.

mod answer;
mod condition;
mod follow;
mod search;

use std::{collections::BTreeSet, fmt, sync::Arc, time::Duration};

pub use condition::Comparison;
pub use follow::Follow;
use kubecache_store::{ReadError, Selector, SelectorError, internal::worst_partition_gap};

use crate::{Cell, Columns, Counts, Page, engine::Engine};

/// A query of a [`Table`](crate::Table) that filters, sorts and pages its rows. A row must meet all the
/// conditions.
///
/// ```
/// use kubecache_table::Comparison;
/// # use kubecache_store::{FakeStore, Resource};
/// # use kubecache_table::{Columns, Table};
/// # let pods = FakeStore::new(Resource::namespaced("v1", "Pod", "pods"));
/// # pods.sync([("db-0", "n1"), ("web-9", "n1"), ("web-10", "n2")].map(|(name, node)| serde_json::json!({
/// #     "metadata": {"namespace": "shop", "name": name}, "spec": {"nodeName": node},
/// # })))?;
/// # let table = Table::from_reader(pods.reader(), Columns::of(&pods.reader().collection()));
///
/// // The table has the pods db-0 and web-9 on node n1, and web-10 on n2.
/// let page = table.rows().search("web").sort_by_desc("Name").limit(1).list()?;
/// assert_eq!((page[0].object().name(), page.total()), ("web-10", 2));
///
/// assert_eq!(table.rows().filter("Node", Comparison::Equal, "n1").count()?, 2);
/// assert_eq!(table.rows().count_by("Node")?[0], ("n1".into(), 2));
/// assert!(table.rows().sort_by("Nod").list().is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Column names ignore case. You can also use `Namespace` as a column, although rows have no cell for it. An
/// unknown column is reported when the query runs, with a list of the known ones.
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

    /// Searches this namespace, in addition to any given before.
    pub fn namespace(self, namespace: &str) -> Self {
        self.namespaces([namespace])
    }

    /// Searches only these namespaces, in addition to any given before. An empty set finds nothing.
    /// Cluster-scoped kinds ignore this.
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.namespaces.get_or_insert_default().extend(namespaces.into_iter().map(Into::into));
        self
    }

    /// Keeps only the objects that match a label selector, given as text or as a [`Selector`].
    pub fn labels(mut self, selector: impl fmt::Display) -> Self {
        self.labels = self.labels.and_then(|labels| Ok(labels.and(selector.to_string().parse()?)));
        self
    }

    /// Keeps only the rows whose cell in `column` satisfies `comparison` with `value`. Text is parsed as the
    /// column's type, so you can pass `"1Gi"` for a quantity and `"2d"` for an age. An empty cell equals `""`
    /// and the column's placeholder, and is neither less nor greater than anything.
    pub fn filter<'v>(mut self, column: &str, comparison: Comparison, value: impl Into<Cell<'v>>) -> Self {
        self.conditions.push((column.into(), comparison, value.into().into_owned()));
        self
    }

    /// Keeps only the rows that contain every word of `text`, ignoring case, in their namespace or in a text
    /// cell. Wide columns are searched too.
    pub fn search(mut self, text: &str) -> Self {
        self.words.extend(text.split_whitespace().map(str::to_lowercase));
        self
    }

    /// Sorts by this column in ascending order. Each further call adds a column that breaks ties. Remaining
    /// ties are always in ascending order of namespace and name.
    pub fn sort_by(mut self, column: &str) -> Self {
        self.sort.push((column.into(), false));
        self
    }

    /// Like [`sort_by`](Self::sort_by), but in descending order.
    pub fn sort_by_desc(mut self, column: &str) -> Self {
        self.sort.push((column.into(), true));
        self
    }

    /// Skips the first `offset` matching rows.
    pub fn offset(mut self, offset: usize) -> Self {
        self.offset = offset;
        self
    }

    /// Returns at most `limit` rows.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = limit;
        self
    }

    /// Makes [`list`](Self::list), [`count_by`](Self::count_by) and [`follow`](Self::follow) return what can
    /// be read now, instead of failing if a namespace cannot be read. Show the result's gaps to the user, or
    /// they will take it for complete.
    pub fn allow_gaps(mut self) -> Self {
        self.allows_gaps = true;
        self
    }

    /// Sets the minimum time between two pages of [`follow`](Self::follow). Default: 200 ms.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval;
        self
    }

    /// Runs the query. An object whose row could not be computed is left out, and named among the
    /// [gaps](Page::gaps).
    ///
    /// # Errors
    /// If the query is invalid, or one of its namespaces cannot be read now.
    pub fn list(&self) -> Result<Page, ReadError> {
        answer::page(self)
    }

    /// Returns the number of matching rows, ignoring the offset and the limit.
    ///
    /// # Errors
    /// If the query is invalid, or there is any gap, because a plain number cannot report one.
    pub fn count(&self) -> Result<usize, ReadError> {
        let page = Self { sort: Vec::new(), limit: 0, allows_gaps: false, ..self.clone() }.list()?;
        page.gaps.first().cloned().map_or(Ok(page.total), Err)
    }

    /// Counts the matching rows for each value of `column`. Sorting, the offset and the limit are ignored.
    ///
    /// # Errors
    /// As [`list`](Self::list).
    pub fn count_by(&self, column: &str) -> Result<Counts, ReadError> {
        answer::counts(self, column)
    }

    /// Returns a stream that yields the result of [`list`](Self::list) at once, and again whenever it
    /// changes.
    pub fn follow(self) -> Follow {
        Follow::new(self)
    }

    fn check_gaps(&self, gaps: &[ReadError]) -> Result<(), ReadError> {
        worst_partition_gap(gaps).filter(|_| !self.allows_gaps).map_or(Ok(()), Err)
    }
}

/// Omits filter values and search words, because they may be data from a Secret.
impl fmt::Debug for TableQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableQuery")
            .field("table", &self.engine)
            .field("sort", &self.sort)
            .finish_non_exhaustive()
    }
}
