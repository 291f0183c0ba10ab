//! Definitions of secondary indexes.

mod key;

use std::{collections::BTreeSet, fmt, sync::Arc};

pub use key::IndexKey;
pub(crate) use key::{encode, push_component};
use kubecache_codec::{FieldPath, PathError};
use kubecache_diagnostics::printable;
use serde_json::Value;

use crate::{CallbackError, Object};

/// The most keys that one object may have in one index.
const MAX_KEYS: usize = 4096;

type Extract = dyn Fn(&Object) -> Result<Vec<IndexKey>, CallbackError> + Send + Sync;

/// A named, non-unique secondary index.
///
/// A key has one or more components, and can be looked up by any number of its leading ones. An object may
/// have up to 4,096 keys in one index.
///
/// If an object has more keys than that, or computing them fails or panics, the object stays in the store but
/// is not indexed. Every query of the index that could include it then reports it in
/// [`Listing::gaps`](crate::Listing::gaps), and the log says why.
#[derive(Clone)]
pub struct Index {
    name: Arc<str>,
    /// Empty if the keys come from a closure.
    paths: Arc<[FieldPath]>,
    /// If set, each path yields complete keys of its own. Otherwise each path yields one component of a
    /// composite key.
    is_any_path: bool,
    extract: Arc<Extract>,
}

/// An index that cannot be defined or added.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IndexError {
    /// One of the paths is not a valid field path.
    #[error(transparent)]
    BadPath(#[from] PathError),
    /// No paths were given.
    #[error("the index `{}` has no field paths; give it at least one", printable(.0))]
    NoPaths(String),
    /// The store already has an index with that name.
    #[error("there is already an index called `{}`; choose another name", printable(.0))]
    NameTaken(String),
}

impl Index {
    /// The built-in index whose key is the namespace.
    pub const NAMESPACE: &str = "namespace";
    /// The built-in index whose keys are the uids of an object's owners.
    pub const OWNER: &str = "owner";
    /// The built-in index whose keys are each label's key and value.
    pub const LABEL: &str = "label";

    /// Creates an index with a composite key, which has one component for each [`FieldPath`].
    ///
    /// If a path finds several values, or an array, the object gets one key for each value. If a path finds
    /// nothing, the key ends there, and the object can still be found by the earlier components.
    ///
    /// # Errors
    /// If there is no path, or one is invalid.
    pub fn from_paths(name: &str, paths: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, IndexError> {
        Self::over(name, paths, false)
    }

    /// Creates an index whose keys have a single component. Every value that any of the paths finds is a key.
    ///
    /// # Errors
    /// If there is no path, or one is invalid.
    pub fn from_any_path(name: &str, paths: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, IndexError> {
        Self::over(name, paths, true)
    }

    fn over(
        name: &str,
        paths: impl IntoIterator<Item: AsRef<str>>,
        is_any_path: bool,
    ) -> Result<Self, IndexError> {
        let paths: Arc<[FieldPath]> =
            paths.into_iter().map(|path| path.as_ref().parse()).collect::<Result<_, _>>()?;
        if paths.is_empty() {
            return Err(IndexError::NoPaths(name.into()));
        }
        let keys = if is_any_path { keys_at_any } else { keys_at };
        Ok(Self {
            name: name.into(),
            paths: paths.clone(),
            is_any_path,
            extract: Arc::new(move |object| keys(&paths, object)),
        })
    }

    /// Creates an index whose keys come from a closure. The closure must not block. Its result must depend
    /// only on the object, because the keys are not computed again until the object changes.
    pub fn from_fn<K, I>(
        name: &str,
        keys: impl Fn(&Object<K>) -> Result<I, CallbackError> + Send + Sync + 'static,
    ) -> Self
    where
        I: IntoIterator<Item: Into<IndexKey>>,
    {
        let extract = move |object: &Object| {
            Ok(keys(&object.clone().cast())?.into_iter().take(MAX_KEYS + 1).map(Into::into).collect())
        };
        Self { name: name.into(), paths: Arc::default(), is_any_path: false, extract: Arc::new(extract) }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The paths that it reads. An index from a closure has none.
    pub fn paths(&self) -> &[FieldPath] {
        &self.paths
    }

    /// Checks that neither `existing` nor a built-in index already uses this index's name.
    ///
    /// # Errors
    /// If its name is taken.
    pub fn check_name(&self, existing: &[Self]) -> Result<(), IndexError> {
        let mut names = existing.iter().map(Self::name).chain([Self::NAMESPACE, Self::OWNER, Self::LABEL]);
        if names.any(|name| name == self.name()) {
            Err(IndexError::NameTaken(self.name().into()))
        } else {
            Ok(())
        }
    }

    pub(crate) fn components(&self) -> Option<usize> {
        Some(if self.is_any_path { 1 } else { self.paths.len() }).filter(|&count| count > 0)
    }

    /// Returns an object's keys, sorted and deduplicated, or `None` if computing them fails. This runs the
    /// user's code.
    pub(crate) fn keys(&self, object: &Object) -> Option<Vec<IndexKey>> {
        let problem = match object.collection().guard("index", || (self.extract)(object))? {
            Ok(mut keys) if keys.len() <= MAX_KEYS => {
                keys.sort();
                keys.dedup();
                return Some(keys);
            }
            Ok(_) => format!("it has more than {MAX_KEYS} keys"),
            Err(error) => object.collection().redact(error),
        };
        let (key, namespace, name) = (object.entry(), object.namespace(), object.name());
        tracing::warn!(key, index = self.name(), namespace, name, problem, "an object cannot be indexed");
        None
    }
}

/// Two indexes are equal if they have the same name, and either the same paths or the same closure instance.
impl PartialEq for Index {
    fn eq(&self, other: &Self) -> bool {
        let has_same_paths =
            !self.paths.is_empty() && self.paths == other.paths && self.is_any_path == other.is_any_path;
        self.name == other.name && (has_same_paths || Arc::ptr_eq(&self.extract, &other.extract))
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Index").field(&self.name).finish()
    }
}

fn keys_at(paths: &[FieldPath], object: &Object) -> Result<Vec<IndexKey>, CallbackError> {
    let mut keys = vec![IndexKey::default()];
    for path in paths {
        let mut values = scalar_texts(object.select(path)?);
        values.sort();
        values.dedup();
        if values.is_empty() {
            break;
        }
        keys = keys
            .iter()
            .flat_map(|key| values.iter().map(|value| key.and(value)))
            .take(MAX_KEYS + 1)
            .collect();
    }
    keys.retain(|key| *key != IndexKey::default());
    Ok(keys)
}

fn keys_at_any(paths: &[FieldPath], object: &Object) -> Result<Vec<IndexKey>, CallbackError> {
    let mut values = BTreeSet::new();
    for path in paths {
        values.extend(scalar_texts(object.select(path)?));
    }
    Ok(values.into_iter().take(MAX_KEYS + 1).map(IndexKey::from).collect())
}

/// Converts values to the text by which they are compared. A string stays as it is, an array gives one text
/// per element, null gives none, and anything else is written as JSON.
pub(crate) fn scalar_texts(values: Vec<Value>) -> Vec<String> {
    let texts = |value| match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text],
        Value::Array(elements) => scalar_texts(elements),
        other => vec![other.to_string()],
    };
    values.into_iter().flat_map(texts).collect()
}
