//! Relations that the user defines.

use std::{fmt, sync::Arc};

use kubecache_store::{CallbackError, FieldPath, Object, PathError, Resource, Selector};
use serde_json::Value;

use crate::{
    label_selector,
    referrer::{Aim, Needs, Pointer, Reference, Referrer},
};

/// Describes how the objects of one kind refer to those of another. The kinds' versions do not matter.
/// Several relations may share a name, including that of a built-in one.
///
/// If an object's references cannot be read, for example because the field has the wrong shape, queries that
/// could involve that object fail with an error that names it. If the graph [allows
/// gaps](crate::Graph::allow_gaps), they report it as a gap instead.
#[derive(Clone)]
#[must_use]
pub struct Relation(pub(crate) Referrer);

/// What an object points at, for [`Relation::from_fn`].
#[derive(Clone, Debug)]
pub struct Target(Aim);

impl Target {
    /// The object of this name, in the same namespace unless its kind is cluster-scoped. An empty name means
    /// none.
    pub fn named(name: impl Into<String>) -> Self {
        Self(Aim::Name { namespace: None, name: name.into().into() })
    }

    /// The object with this name in this namespace. An empty namespace means that of the referring object. To
    /// name another one, the relation must be declared [`Relation::across_namespaces`].
    pub fn in_namespace(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self(Aim::Name {
            namespace: Some(namespace.into()).filter(|it| !it.is_empty()),
            name: name.into().into(),
        })
    }

    /// The objects whose labels match. If both kinds are namespaced, only those in the same namespace.
    pub fn selected_by(selector: Selector) -> Self {
        Self(Aim::Selector(selector))
    }
}

impl Relation {
    /// Objects of `from` name objects of `to` at `path`, such as `spec.secretName` or
    /// `spec.backends[*].name`.
    ///
    /// The path may also lead to a reference with a `name` and perhaps a `namespace`.
    ///
    /// # Errors
    /// If `path` is not a valid field path.
    pub fn by_name(name: &str, from: Resource, path: &str, to: Resource) -> Result<Self, PathError> {
        Self::at_path(from, path, Pointer::by_name(name, to), |value, targets| {
            for one in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                let name = one
                    .as_str()
                    .or(one["name"].as_str())
                    .ok_or("the path leads neither to a name nor to a reference")?;
                targets.push(Target::in_namespace(one["namespace"].as_str().unwrap_or_default(), name));
            }
            Ok(())
        })
    }

    /// Objects of `from` select objects of `to` with a `LabelSelector` at `path`, or with a selector as text.
    /// An empty selector selects everything, and a missing one nothing.
    ///
    /// # Errors
    /// If `path` is not a valid field path.
    pub fn by_selector(name: &str, from: Resource, path: &str, to: Resource) -> Result<Self, PathError> {
        Self::at_path(from, path, Pointer::by_selector(name, to), |value, targets| {
            targets.extend(label_selector::of_label_selector(value)?.map(Target::selected_by));
            Ok(())
        })
    }

    /// Like [`by_selector`](Self::by_selector), for a plain map of labels as in a Service. An empty map
    /// selects nothing.
    ///
    /// # Errors
    /// If `path` is not a valid field path.
    pub fn by_label_map(name: &str, from: Resource, path: &str, to: Resource) -> Result<Self, PathError> {
        Self::at_path(from, path, Pointer::by_selector(name, to), |value, targets| {
            targets.extend(label_selector::of_map(value)?.map(Target::selected_by));
            Ok(())
        })
    }

    /// Objects of `from` refer to the objects of `to` that `targets` returns. Like an index's closure, it
    /// must not block, and its result must depend only on the object.
    pub fn from_fn<K, I: IntoIterator<Item = Target>>(
        name: &str,
        from: Resource,
        to: Resource,
        targets: impl Fn(&Object<K>) -> Result<I, CallbackError> + Send + Sync + 'static,
    ) -> Self {
        let pointer = Pointer { by_selector: true, ..Pointer::by_name(name, to) };
        Self::new(from, pointer, Needs::Unknown, move |object| {
            Ok(targets(&object.clone().cast())?.into_iter().collect())
        })
    }

    /// Lets an object name one in another namespace, which is otherwise an error. The incoming edges of an
    /// object can then be complete only if `from` is watched in all namespaces.
    pub fn across_namespaces(mut self) -> Self {
        self.0.pointers[0].crosses_namespaces = true;
        self
    }

    fn at_path(
        from: Resource,
        path: &str,
        pointer: Pointer,
        read: fn(&Value, &mut Vec<Target>) -> Result<(), CallbackError>,
    ) -> Result<Self, PathError> {
        let path: FieldPath = path.parse()?;
        Ok(Self::new(from, pointer, Needs::Path(path.clone()), move |object| {
            let mut targets = Vec::new();
            object.select(&path)?.iter().try_for_each(|value| read(value, &mut targets))?;
            Ok(targets)
        }))
    }

    fn new(
        resource: Resource,
        pointer: Pointer,
        needs: Needs,
        targets: impl Fn(&Object) -> Result<Vec<Target>, CallbackError> + Send + Sync + 'static,
    ) -> Self {
        let extract = move |object: &Object| {
            let is_something =
                |target: &Target| !matches!(&target.0, Aim::Name { name, .. } if name.is_empty());
            Ok(targets(object)?
                .into_iter()
                .filter(is_something)
                .map(|Target(aim)| Reference { pointer: 0, aim })
                .collect())
        };
        Self(Referrer { resource, pointers: vec![pointer], needs, extract: Arc::new(extract) })
    }
}

impl fmt::Debug for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relation")
            .field("name", &self.0.pointers[0].relation)
            .field("from", &self.0.resource)
            .finish_non_exhaustive()
    }
}
