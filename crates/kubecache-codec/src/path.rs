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

/// Names fields of an object, as kubectl's JSONPath does.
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
/// | `status.conditions[?(@.type=="Ready")]`, `spec.volumes[?(@.secret)]` | a filter, with `==`, `!=`, `<`, `<=`, `>`, `>=` or no operator |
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
    /// `[-1]` is 1.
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
    /// `None` asks only whether `left` finds anything.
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
    /// A symbol comes before any other that it starts with.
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
    /// Whether it can be followed while an object is being read, with no look at what comes later or lies deeper.
    fn is_simple(&self) -> bool {
        matches!(self, Self::Key(_) | Self::Index(_) | Self::Every)
    }
}

/// Text that is not a [`FieldPath`].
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
    /// Reads a path of `-o jsonpath` or of a printer column exactly as kubectl does. That differs from `parse` in two
    /// ways: `['a.b']` means the field `b` inside `a`, and `.` alone means the whole object.
    ///
    /// # Errors
    /// If it is no path.
    #[doc(hidden)]
    pub fn parse_like_kubectl(text: &str) -> Result<Self, PathError> {
        Self::parse(text, Dialect::Kubectl)
    }

    fn parse(text: &str, dialect: Dialect) -> Result<Self, PathError> {
        let steps = parse::steps(text, dialect)
            .map_err(|problem| PathError { text: text.chars().take(100).collect(), problem })?;
        Ok(Self { steps })
    }

    /// The keys that the path starts with, up to its first element step or wildcard.
    pub fn leading_keys(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().map_while(|step| if let Step::Key(key) = step { Some(key.as_str()) } else { None })
    }

    /// Whether it can name more than one value.
    pub fn has_wildcard(&self) -> bool {
        let names_one = |step: &Step| {
            matches!(step, Step::Key(_) | Step::Index(_) | Step::FromEnd(_) | Step::Named { .. })
        };
        !self.steps.iter().all(names_one)
    }

    /// How many steps it has.
    pub fn depth(&self) -> usize {
        self.steps.len()
    }

    /// The values at this path, leaving out nulls. Where the object has another shape than the path expects, nothing
    /// is found, and a slice is cut to fit its list.
    pub fn find<'v>(&self, object: &'v Value) -> Vec<&'v Value> {
        find::present(&self.steps, object)
    }

    /// The values at this path, nulls included. A missing key finds nothing.
    ///
    /// # Errors
    /// Where kubectl fails: an index past the end of its list, a filter or an index on what is no list, or a
    /// comparison of different types.
    #[doc(hidden)]
    pub fn find_like_kubectl<'v>(&self, object: &'v Value) -> Result<Vec<&'v Value>, PathMismatch> {
        find::strictly(&self.steps, object)
    }

    /// Removes whatever is at this path. Labels or annotations that this leaves empty go too, as the server
    /// would leave them out.
    pub fn remove(&self, object: &mut Value) {
        edit::remove(&self.steps, object);
    }

    /// Whether all that it names lies within what `other` names.
    #[doc(hidden)]
    pub fn is_within(&self, other: &Self) -> bool {
        // A filter reads other fields than those that the path goes on to, so all of each element must be there.
        let is_covered = |(position, (own, wider)): (usize, (&Step, &Step))| {
            let needs_only_the_rest = own.is_simple() || matches!(own, Step::FromEnd(_) | Step::Slice { .. });
            own == wider || (*wider == Step::Every && (needs_only_the_rest || position + 1 == other.depth()))
        };
        self.depth() >= other.depth() && self.steps.iter().zip(&other.steps).enumerate().all(is_covered)
    }
}
