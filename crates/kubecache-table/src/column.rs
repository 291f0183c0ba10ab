//! One column: its name, its type, and where its cells come from.

use std::{borrow::Cow, fmt, sync::Arc, time::SystemTime};

use kubecache_store::{CallbackError, FieldPath, Object, PathError};
use serde::Serialize;
use serde_json::Value;

use crate::{
    Cell, ParsedQuantity,
    built_in::PodSummary,
    cell::jsonpath_text,
    cell::{parse_age, parse_time},
};

/// The type of a column's cells. It determines how a value at a path is parsed, and how the text in a filter
/// is parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ColumnType {
    /// Any value, as text.
    Text,
    /// A whole number.
    Integer,
    /// Any number.
    Number,
    /// `true` or `false`.
    Boolean,
    /// A Kubernetes quantity, such as `900Mi`.
    Quantity,
    /// A timestamp, shown as the time since then. In a condition, a duration such as `90m` or `2d`.
    Age,
    /// A timestamp, shown as it is.
    Time,
}

impl ColumnType {
    /// Parses `text` as a cell of this type. `None` if it is not valid for the type.
    #[doc(hidden)]
    pub fn parse(self, text: &str) -> Option<Cell<'static>> {
        match self {
            Self::Text => Some(text.to_owned().into()),
            Self::Integer | Self::Number => match text.parse() {
                Ok(integer) => Some(Cell::Integer(integer)),
                Err(_) => text.parse().ok().filter(|number: &f64| number.is_finite()).map(Cell::Number),
            },
            Self::Boolean => text.to_lowercase().parse().ok().map(Cell::Boolean),
            Self::Quantity => ParsedQuantity::parse(text.to_owned()).map(Cell::Quantity),
            Self::Age => parse_time(text).map(Cell::Age).or_else(|| parse_age(text).map(Cell::Duration)),
            Self::Time => parse_time(text).map(Cell::Time),
        }
    }
}

type MakeCell = dyn Fn(&Object) -> Result<Cell<'static>, CallbackError> + Send + Sync;

#[derive(Clone)]
pub(crate) enum Source {
    Name,
    /// Computed from the object's header, without decoding.
    Header(fn(&Object) -> Cell<'static>),
    /// From the whole object, which is decoded once for all of a row's cells.
    Json(fn(&Value) -> Cell<'_>),
    Pod(fn(&PodSummary) -> Cell<'_>),
    /// One of a CRD's `additionalPrinterColumns`.
    Printer(FieldPath),
    Path(FieldPath),
    Closure(Arc<MakeCell>),
}

/// The definition of one column of a table. Create one to add it to the columns that a kind already has.
///
/// ```
/// use kubecache_table::{Column, ColumnType, Columns, Table};
/// # use kubecache_store::{FakeStore, Resource};
/// # let pods = FakeStore::new(Resource::namespaced("v1", "Pod", "pods"));
/// # let metadata = serde_json::json!({"namespace": "shop", "name": "web-0"});
/// # pods.sync([serde_json::json!({"metadata": metadata, "spec": {"priority": 1000}})])?;
///
/// let priority = Column::from_path("Priority", ColumnType::Integer, "spec.priority")?;
/// let columns = Columns::of(&pods.reader().collection()).with([priority]);
/// let page = Table::from_reader(pods.reader(), columns).rows().list()?;
/// assert_eq!(page[0].cell("Priority"), Some(1000.into()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A path that matches nothing gives empty cells, not an error. If a built-in kind can never have the path,
/// the table logs a warning.
#[derive(Clone)]
pub struct Column {
    name: Cow<'static, str>,
    column_type: ColumnType,
    is_wide: bool,
    /// What an empty cell prints as. With `None`, the server's Table has a null there.
    pub(crate) placeholder: Option<&'static str>,
    /// Whether the server's Table has text here, although the cells are numbers.
    pub(crate) is_served_as_text: bool,
    pub(crate) source: Source,
}

impl Column {
    pub(crate) fn new(name: impl Into<Cow<'static, str>>, column_type: ColumnType, source: Source) -> Self {
        let name = name.into();
        Self { name, column_type, is_wide: false, placeholder: Some(""), is_served_as_text: false, source }
    }

    /// Creates a column that shows the value at a [`FieldPath`]. If the path matches several values, they are
    /// joined with commas as text. A value that is not of `column_type` is shown as text too. If the path
    /// matches nothing, the cell is empty.
    ///
    /// # Errors
    /// If `path` is not a valid field path.
    pub fn from_path(name: &str, column_type: ColumnType, path: &str) -> Result<Self, PathError> {
        Ok(Self::new(name.to_owned(), column_type, Source::Path(path.parse()?)).or("<none>"))
    }

    /// Creates a column whose cells a closure computes. The closure must not block, and must depend only on
    /// the object. If it fails or panics, the object has no row and is reported as a gap.
    pub fn from_fn<K, C: Into<Cell<'static>>>(
        name: &str,
        column_type: ColumnType,
        cell: impl Fn(&Object<K>) -> Result<C, CallbackError> + Send + Sync + 'static,
    ) -> Self {
        let source = Source::Closure(Arc::new(move |object| cell(&object.clone().cast()).map(Into::into)));
        Self::new(name.to_owned(), column_type, source).or("<none>")
    }

    /// Marks the column as wide, like those that kubectl shows only with `-o wide`.
    #[must_use]
    pub fn wide(mut self) -> Self {
        self.is_wide = true;
        self
    }

    pub(crate) fn or(mut self, placeholder: &'static str) -> Self {
        self.placeholder = Some(placeholder);
        self
    }

    pub(crate) fn served_as_text(mut self) -> Self {
        self.is_served_as_text = true;
        self
    }

    /// Returns the column's name as the server spells it, such as `Nominated Node`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the type of the column's cells.
    pub fn column_type(&self) -> ColumnType {
        self.column_type
    }

    /// Whether kubectl shows it only under `-o wide`.
    pub fn is_wide(&self) -> bool {
        self.is_wide
    }

    /// Formats one of this column's cells, with ages measured up to `now`. Unlike [`Cell::text_at`], this
    /// gives the column's placeholder, such as `<none>`, for an empty cell.
    pub fn text_at<'c>(&self, cell: &'c Cell<'_>, now: SystemTime) -> Cow<'c, str> {
        match cell {
            Cell::Empty => self.placeholder.unwrap_or_default().into(),
            _ => cell.text_at(now),
        }
    }

    pub(crate) fn cell_of_values(&self, values: &[Value]) -> Cell<'static> {
        let text = values.iter().map(jsonpath_text).collect::<Vec<_>>().join(",");
        match values {
            [] => Cell::Empty,
            [_] => self.column_type.parse(&text).unwrap_or_else(|| text.into()),
            _ => text.into(),
        }
    }
}

/// Columns are equal if they have the same name, type and wide flag, and the same path or the same closure.
/// Two calls to [`Column::from_fn`] never give equal columns, so clone the column instead.
impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        let has_same_source = match (&self.source, &other.source) {
            (Source::Path(ours), Source::Path(theirs)) | (Source::Printer(ours), Source::Printer(theirs)) => {
                ours == theirs
            }
            (Source::Closure(ours), Source::Closure(theirs)) => Arc::ptr_eq(ours, theirs),
            (ours, theirs) => std::mem::discriminant(ours) == std::mem::discriminant(theirs),
        };
        has_same_source
            && (&self.name, self.column_type, self.is_wide) == (&other.name, other.column_type, other.is_wide)
    }
}

impl fmt::Debug for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Column").field(&self.name).field(&self.column_type).finish()
    }
}
