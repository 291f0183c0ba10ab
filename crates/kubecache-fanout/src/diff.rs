//! Field-by-field diffs of updates, computed only on request.

mod compare;
mod summary;

use std::{collections::BTreeMap, fmt, sync::Arc};

use kubecache_store::{Change, Object, Operation};
use serde::Serialize;
use serde_json::Value;

use crate::filters::is_event;

const MASK: &str = "(masked)";

/// One field that differs. It serializes as `{"path", "old", "new"}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FieldChange {
    /// The field's path, such as `spec.containers[name=web].image` or `metadata.labels['a.b/c']`. It can be
    /// parsed as a field path.
    pub path: String,
    /// The value before, or null if there was none.
    pub old: Value,
    /// The value now, or null if there is none.
    pub new: Value,
}

impl FieldChange {
    /// Creates a field change, for use in a custom comparison given to [`Differ::with_kind`].
    pub fn new(path: impl Into<String>, old: impl Into<Value>, new: impl Into<Value>) -> Self {
        Self { path: path.into(), old: old.into(), new: new.into() }
    }

    fn mask(&mut self) {
        [&mut self.old, &mut self.new]
            .into_iter()
            .filter(|value| !value.is_null())
            .for_each(|value| *value = MASK.into());
    }
}

/// The fields that an update changed. It serializes as an array of them, and prints as a one-line summary.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Diff(Vec<FieldChange>);

impl Diff {
    /// The fields that changed. This is empty if only ignored fields changed.
    pub fn fields(&self) -> &[FieldChange] {
        &self.0
    }
}

type Compare = dyn Fn(&Object, &Object) -> Vec<FieldChange> + Send + Sync;

/// Compares the two sides of an update, for any kind.
///
/// List items are matched by their `name` or `type`. resourceVersion, managedFields and heartbeat times are
/// ignored. For Secrets and other sensitive objects, all values except labels are masked.
#[derive(Clone, Default)]
pub struct Differ {
    by_kind: BTreeMap<String, Arc<Compare>>,
}

impl Differ {
    /// Creates a differ that uses the default comparison for every kind.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses `compare` for objects whose Kind is `kind`. It is called with the old object and then the new
    /// one. For a sensitive object, every value that it returns is masked.
    #[must_use]
    pub fn with_kind<K>(
        mut self,
        kind: &str,
        compare: impl Fn(&Object<K>, &Object<K>) -> Vec<FieldChange> + Send + Sync + 'static,
    ) -> Self {
        self.by_kind
            .insert(kind.into(), Arc::new(move |old, new| compare(&old.clone().cast(), &new.clone().cast())));
        self
    }

    /// Returns the fields that an update changed.
    ///
    /// Returns `None` for adds, deletes and Events, if either version cannot be decoded, or if a custom
    /// comparison panics.
    pub fn diff<K>(&self, change: &Change<K>) -> Option<Diff> {
        let (old, new) = (change.previous()?.untyped(), change.object().untyped());
        if change.operation() != Operation::Update || is_event(&new) {
            return None;
        }
        let (collection, own) = (new.collection(), self.by_kind.get(new.kind()));
        let mut fields = match own {
            Some(compare) => collection.guard("diff", || compare(&old, &new))?,
            None => {
                compare::objects(old.held_json().ok()?, new.held_json().ok()?, !collection.is_sensitive())
            }
        };
        let is_label = |field: &FieldChange| {
            own.is_none()
                && field
                    .path
                    .strip_prefix("metadata.labels")
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        fields
            .iter_mut()
            .filter(|field| collection.is_sensitive() && !is_label(field))
            .for_each(FieldChange::mask);
        Some(Diff(fields))
    }
}

impl fmt::Debug for Differ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Differ").field("own_kinds", &self.by_kind.keys()).finish()
    }
}
