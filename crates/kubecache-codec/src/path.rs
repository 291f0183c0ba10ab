//! Field paths, in kubectl's dialect of JSONPath.

mod display;
mod edit;
mod find;
mod parse;
mod select;
mod spelling;

use std::str::FromStr;

pub use edit::retain_paths;
pub use find::PathMismatch;
use kubecache_diagnostics::printable;
use parse::Dialect;
pub(crate) use select::Select;
use serde_json::Value;
pub use spelling::{text_if_missing, why_never_found};

/// A path to one or more fields of an object, written in kubectl's JSONPath.
///
/// Parsing checks only the syntax. A misspelt field is not an error and simply finds nothing, so try a new
/// path on an object that has the field.
///
/// | Spelling | Means |
/// |---|---|
/// | `spec.nodeName`, `.spec.nodeName`, `$.spec.nodeName`, `{.spec.nodeName}` | a field |
/// | `metadata.labels['a.b/c']`, `metadata.labels["a.b/c"]`, `metadata.labels.a\.b/c` | a key with dots |
/// | `spec.containers[0]`, `spec.containers[-1]` | one element, from the start or from the end |
/// | `spec.containers[name=web]` | the first element whose field has this text, as a diff prints it |
/// | `spec.containers[*].image`, `metadata.labels.*` | every element or value |
/// | `spec.containers[1:]`, `spec.containers[0:4:2]` | a slice |
/// | `spec.containers[0,2]`, `metadata['name','uid']` | a union |
/// | `status.conditions[?(@.type=="Ready")]` | a filter, with `==`, `!=`, `<`, `<=`, `>` or `>=` |
/// | `spec.volumes[?(@.secret)]` | a filter for the elements that have a field |
/// | `spec..image` | a field at any depth |
///
/// ```
/// # use kubecache_codec::FieldPath;
/// let path: FieldPath = r"{.metadata.labels.a\.b/c}".parse()?;
/// assert_eq!(path.to_string(), "metadata.labels['a.b/c']");
/// # Ok::<(), kubecache_codec::PathError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FieldPath {
    steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Step {
    Key(String),
    Index(usize),
    /// An index that counts from the end of the list: `[-1]` is `FromEnd(1)`.
    FromEnd(usize),
    Named {
        field: String,
        text: String,
    },
    Every,
    Slice {
        start: Option<i64>,
        end: Option<i64>,
        stride: usize,
    },
    Union(Vec<Step>),
    Filter(Box<Filter>),
    /// `..`: the value itself and every map and list below it.
    Descend,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Filter {
    left: Vec<Step>,
    /// With `None`, the filter only tests whether `left` finds anything.
    comparison: Option<(Comparison, Operand)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Operand {
    Literal(Value),
    Path(Vec<Step>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Comparison {
    Equal,
    NotEqual,
    LessOrEqual,
    GreaterOrEqual,
    Less,
    Greater,
}

impl Comparison {
    /// The parser takes the first symbol that matches, so `<=` must come before `<`, and `>=` before `>`.
    const SYMBOLS: [(&str, Self); 6] = [
        ("==", Self::Equal),
        ("!=", Self::NotEqual),
        ("<=", Self::LessOrEqual),
        (">=", Self::GreaterOrEqual),
        ("<", Self::Less),
        (">", Self::Greater),
    ];
}

impl Step {
    /// Whether this step can be followed in a single pass while an object is being parsed, without looking at
    /// later elements or at nested values.
    fn is_simple(&self) -> bool {
        matches!(self, Self::Key(_) | Self::Index(_) | Self::Every)
    }
}

/// The error for text that cannot be parsed as a [`FieldPath`]. Its message says what is wrong, and shows
/// examples of valid paths.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad field path `{}`: {problem}; write it like spec.containers[*].image or metadata.labels['a.b/c']", printable(.text))]
pub struct PathError {
    text: String,
    problem: &'static str,
}

impl FromStr for FieldPath {
    type Err = PathError;

    fn from_str(text: &str) -> Result<Self, PathError> {
        Self::parse(text, Dialect::Lenient)
    }
}

impl FieldPath {
    /// Parses the path of `-o jsonpath` or of a printer column exactly as kubectl does. This differs from
    /// `str::parse` in two ways: `['a.b']` means the field `b` inside `a`, and `.` alone means the whole
    /// object.
    ///
    /// # Errors
    /// If `text` is not a valid path.
    #[doc(hidden)]
    pub fn parse_like_kubectl(text: &str) -> Result<Self, PathError> {
        Self::parse(text, Dialect::Kubectl)
    }

    fn parse(text: &str, dialect: Dialect) -> Result<Self, PathError> {
        let steps = parse::steps(text, dialect)
            .map_err(|problem| PathError { text: text.chars().take(100).collect(), problem })?;
        Ok(Self { steps })
    }

    /// The keys that the path starts with, up to the first step that is not a plain key. For
    /// `spec.containers[0].image`, they are `spec` and `containers`.
    pub fn leading_keys(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().map_while(|step| if let Step::Key(key) = step { Some(key.as_str()) } else { None })
    }

    /// Whether the path can match more than one value, because it has a wildcard, slice, union, filter or
    /// `..`.
    pub fn has_wildcard(&self) -> bool {
        let names_one = |step: &Step| {
            matches!(step, Step::Key(_) | Step::Index(_) | Step::FromEnd(_) | Step::Named { .. })
        };
        !self.steps.iter().all(names_one)
    }

    /// The number of steps in the path.
    pub fn depth(&self) -> usize {
        self.steps.len()
    }

    /// Returns the values at this path, leaving out nulls. This never fails: a part of the object that has a
    /// different shape than the path expects yields nothing, and a slice is clamped to the length of its
    /// list.
    pub fn find<'v>(&self, object: &'v Value) -> Vec<&'v Value> {
        find::present(&self.steps, object)
    }

    /// Returns the values at this path, including nulls. A missing key yields nothing, and is not an error.
    ///
    /// # Errors
    /// In the cases where kubectl fails: an index is out of bounds, a filter or an index is applied to
    /// something that is not a list, or a filter compares several values or values of different types.
    #[doc(hidden)]
    pub fn find_like_kubectl<'v>(&self, object: &'v Value) -> Result<Vec<&'v Value>, PathMismatch> {
        find::strictly(&self.steps, object)
    }

    /// Removes the values at this path. If that leaves the labels or the annotations empty, the empty map is
    /// removed too, because the server would omit it.
    pub fn remove(&self, object: &mut Value) {
        edit::remove(&self.steps, object);
    }

    /// Whether this path can be evaluated on an object of which only the fields at `other` are kept.
    #[doc(hidden)]
    pub fn is_within(&self, other: &Self) -> bool {
        // A filter can read any field of an element, and not only those in the rest of the path. So a
        // wildcard covers a filter only if it is the last step of `other`, which then keeps whole elements.
        let is_covered = |(position, (own, wider)): (usize, (&Step, &Step))| {
            let needs_only_the_rest = own.is_simple() || matches!(own, Step::FromEnd(_) | Step::Slice { .. });
            own == wider || (*wider == Step::Every && (needs_only_the_rest || position + 1 == other.depth()))
        };
        self.depth() >= other.depth() && self.steps.iter().zip(&other.steps).enumerate().all(is_covered)
    }
}
