//! Field paths: the part of kubectl's JSONPath that names fields.

mod edit;
mod parse;
mod select;
mod spelling;

use std::{fmt, str::FromStr};

pub use edit::retain_paths;
use kubecache_diagnostics::printable;
pub(crate) use select::Select;
use serde_json::Value;
pub use spelling::why_never_found;

/// Names fields of an object.
///
/// | Spelling | Means |
/// |---|---|
/// | `spec.nodeName`, `.spec.nodeName`, `$.spec.nodeName`, `{.spec.nodeName}` | a field |
/// | `metadata.labels['a.b/c']`, `metadata.labels["a.b/c"]`, `metadata.labels.a\.b/c` | a key with dots |
/// | `spec.containers[0].image` | one element |
/// | `spec.containers[*].image`, `metadata.labels.*` | every element or value |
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
    Every,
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
        let steps = parse::steps(text)
            .map_err(|problem| PathError { text: text.chars().take(100).collect(), problem })?;
        Ok(Self { steps })
    }
}

impl FieldPath {
    /// The keys that the path starts with, up to its first element step or wildcard.
    pub fn leading_keys(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().map_while(|step| if let Step::Key(key) = step { Some(key.as_str()) } else { None })
    }

    /// Whether it can name more than one value.
    pub fn has_wildcard(&self) -> bool {
        self.steps.contains(&Step::Every)
    }

    /// How many steps it has.
    pub fn depth(&self) -> usize {
        self.steps.len()
    }

    /// The values at this path, leaving out nulls.
    pub fn find<'v>(&self, object: &'v Value) -> Vec<&'v Value> {
        let mut found = vec![object];
        for step in &self.steps {
            let parents = std::mem::take(&mut found);
            for parent in parents {
                match (step, parent) {
                    (Step::Key(key), _) => found.extend(parent.get(key)),
                    (Step::Index(index), _) => found.extend(parent.get(index)),
                    (Step::Every, Value::Array(items)) => found.extend(items),
                    (Step::Every, Value::Object(members)) => found.extend(members.values()),
                    (Step::Every, _) => {}
                }
            }
        }
        found.retain(|value| !value.is_null());
        found
    }

    /// Removes whatever is at this path. Labels or annotations that this leaves empty go too, as the server
    /// would leave them out.
    pub fn remove(&self, object: &mut Value) {
        edit::remove(&self.steps, object);
    }

    /// Whether all that it names lies within what `other` names.
    pub fn is_within(&self, other: &Self) -> bool {
        let is_covered = |(own, other): (&Step, &Step)| own == other || *other == Step::Every;
        self.depth() >= other.depth() && self.steps.iter().zip(&other.steps).all(is_covered)
    }
}

/// One spelling, which parses back to the same path.
impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain =
            |key: &str| !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "-_/".contains(c));
        for (position, step) in self.steps.iter().enumerate() {
            match step {
                Step::Key(key) if is_plain(key) => {
                    write!(f, "{}{key}", if position == 0 { "" } else { "." })?
                }
                Step::Key(key) => write!(f, "['{}']", key.replace('\\', r"\\").replace('\'', r"\'"))?,
                Step::Index(index) => write!(f, "[{index}]")?,
                Step::Every => f.write_str("[*]")?,
            }
        }
        Ok(())
    }
}
