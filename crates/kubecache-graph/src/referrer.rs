//! A *referrer* is a kind whose objects refer to others. This describes its references, and how they are
//! stored as index keys.

use std::sync::Arc;

use compact_str::CompactString;
use kubecache_store::{
    CallbackError, Collection, FieldPath, IndexKey, Object, Resource, Selector,
    internal::{holds_path, selector_keys},
};

type Extract = dyn Fn(&Object) -> Result<Vec<Reference>, CallbackError> + Send + Sync;

/// A kind, and the ways in which it refers to other objects. `extract` reads all of them in one pass over an
/// object.
#[derive(Clone)]
pub(crate) struct Referrer {
    pub(crate) resource: Resource,
    pub(crate) pointers: Vec<Pointer>,
    pub(crate) needs: Needs,
    pub(crate) extract: Arc<Extract>,
}

/// What a store must hold of an object for its references to be read.
#[derive(Clone)]
pub(crate) enum Needs {
    Body,
    Path(FieldPath),
    /// The references come from the user's closure, which may read anything.
    Unknown,
}

/// One way in which a referrer points at other objects.
#[derive(Clone)]
pub(crate) struct Pointer {
    pub(crate) relation: Arc<str>,
    pub(crate) to: TargetKind,
    pub(crate) by_name: bool,
    pub(crate) by_selector: bool,
    /// Whether a namespaced object can name one in another namespace.
    pub(crate) crosses_namespaces: bool,
}

#[derive(Clone)]
pub(crate) enum TargetKind {
    Fixed(Resource),
    /// Each reference states the kind of its target. The function says which kinds are likely targets.
    Stated(fn(&Resource) -> bool),
}

/// One reference from an object, to another object or to all that a selector matches.
#[derive(Clone, Debug)]
pub(crate) struct Reference {
    /// The index of its pointer in the referrer's `pointers`.
    pub(crate) pointer: usize,
    pub(crate) aim: Aim,
}

#[derive(Clone, Debug)]
pub(crate) enum Aim {
    /// A reference by name. Without a namespace, the target is in that of the referring object.
    Name {
        namespace: Option<String>,
        name: CompactString,
    },
    Stated(Box<StatedTarget>),
    Selector(Selector),
}

/// The target of an Event or an autoscaler.
#[derive(Clone, Debug)]
pub(crate) struct StatedTarget {
    pub(crate) group: String,
    pub(crate) kind: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// Empty if any object of that name is meant.
    pub(crate) uid: String,
}

pub(crate) fn is_same_kind(left: &Resource, right: &Resource) -> bool {
    left.kind() == right.kind()
        && (left.api_version() == right.api_version() || left.group() == right.group())
}

/// Whether this is a placeholder for a kind that was given by name, and that discovery has not resolved yet.
pub(crate) fn is_stand_in(resource: &Resource) -> bool {
    resource.version().is_empty() || resource.kind() == resource.plural()
}

/// Whether a reference with this uid matches `object`. An empty uid matches any object.
pub(crate) fn answers_to_uid(object: &Object, uid: &str) -> bool {
    // The kubelet's Events about a static pod have the uid of its manifest, and not that of its mirror pod.
    let mirrored = || object.field("metadata.annotations['kubernetes.io/config.mirror']").ok().flatten();
    uid.is_empty()
        || object.uid() == uid
        || (object.kind() == "Pod" && mirrored().is_some_and(|mirrored| mirrored == uid))
}

/// Returns the group of an `apiVersion`, such as `apps` for `apps/v1`.
pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

impl Reference {
    /// Creates a reference by name. Returns `None` for an empty name, which Kubernetes uses for "none".
    pub(crate) fn named(
        pointer: usize,
        namespace: Option<&str>,
        name: impl Into<CompactString>,
    ) -> Option<Self> {
        let name = name.into();
        let namespace = namespace.filter(|namespace| !namespace.is_empty()).map(Into::into);
        (!name.is_empty()).then(|| Self { pointer, aim: Aim::Name { namespace, name } })
    }
}

impl Pointer {
    pub(crate) fn by_name(relation: &str, to: Resource) -> Self {
        Self {
            relation: relation.into(),
            to: TargetKind::Fixed(to),
            by_name: true,
            by_selector: false,
            crosses_namespaces: false,
        }
    }

    pub(crate) fn by_selector(relation: &str, to: Resource) -> Self {
        Self { by_name: false, by_selector: true, ..Self::by_name(relation, to) }
    }

    pub(crate) fn across_namespaces(self) -> Self {
        Self { crosses_namespaces: true, ..self }
    }

    /// Whether objects of this kind are likely targets. Only then is it a gap if the referrers cannot be
    /// read.
    pub(crate) fn is_meant_for(&self, kind: &Resource) -> bool {
        match &self.to {
            TargetKind::Fixed(to) => is_same_kind(to, kind),
            TargetKind::Stated(is_expected) => is_expected(kind),
        }
    }

    pub(crate) fn has_namespaced_target(&self) -> bool {
        !matches!(&self.to, TargetKind::Fixed(to) if !to.is_namespaced())
    }
}

/// The first component of an index key: a letter for the pointer's index, in upper case if a selector follows
/// and in lower case if a name does.
fn tag(pointer: usize, is_selector: bool) -> &'static str {
    &(if is_selector { "ABCDEFGH" } else { "abcdefgh" })[pointer..=pointer]
}

impl Referrer {
    pub(crate) fn can_be_read_in(&self, collection: &Collection) -> bool {
        match &self.needs {
            Needs::Body => !collection.is_metadata_only(),
            Needs::Path(path) => holds_path(collection, path),
            Needs::Unknown => true,
        }
    }

    /// Reads an object's references, and checks their namespaces. This may run the user's code.
    pub(crate) fn references(&self, object: &Object) -> Result<Vec<Reference>, CallbackError> {
        let references = (self.extract)(object)?;
        for Reference { pointer, aim } in &references {
            let Aim::Name { namespace, name } = aim else { continue };
            match namespace.as_deref() {
                _ if !self.pointers[*pointer].has_namespaced_target() => {}
                None if !self.resource.is_namespaced() => {
                    return Err(format!(
                        "`{name}` has no namespace, and nor has this object; use `Target::in_namespace`"
                    )
                    .into());
                }
                Some(other) if other != object.namespace() && !self.names_namespace(*pointer) => {
                    return Err(format!(
                        "`{name}` is in another namespace; declare the relation `across_namespaces`"
                    )
                    .into());
                }
                _ => {}
            }
        }
        Ok(references)
    }

    /// Whether this pointer's index keys include the target's namespace. If not, the target is in the
    /// referrer's own namespace, or is cluster-scoped.
    pub(crate) fn names_namespace(&self, pointer: usize) -> bool {
        let pointer = &self.pointers[pointer];
        pointer.has_namespaced_target() && (pointer.crosses_namespaces || !self.resource.is_namespaced())
    }

    /// Whether this pointer's selectors match only objects in the namespace of the referring object.
    pub(crate) fn selects_in_own_namespace(&self, pointer: usize) -> bool {
        self.resource.is_namespaced() && self.pointers[pointer].has_namespaced_target()
    }

    pub(crate) fn name_key(&self, pointer: usize, namespace: &str, name: &str) -> IndexKey {
        [tag(pointer, false), name]
            .into_iter()
            .chain(self.names_namespace(pointer).then_some(namespace))
            .collect()
    }

    pub(crate) fn stated_key(pointer: usize, kind: &str, name: &str) -> IndexKey {
        [tag(pointer, false), name, kind].into()
    }

    /// The prefix of the index keys of all selectors that could match an object in `namespace`.
    pub(crate) fn selector_prefix(&self, pointer: usize, namespace: &str) -> IndexKey {
        [tag(pointer, true), if self.selects_in_own_namespace(pointer) { namespace } else { "" }].into()
    }

    pub(crate) fn index_keys(&self, object: &Object) -> Result<Vec<IndexKey>, CallbackError> {
        let references = self.references(object)?;
        let mut keys = Vec::with_capacity(references.len());
        for Reference { pointer, aim } in references {
            match aim {
                Aim::Name { namespace, name } => {
                    keys.push(self.name_key(
                        pointer,
                        namespace.as_deref().unwrap_or(object.namespace()),
                        &name,
                    ));
                }
                Aim::Stated(target) => keys.push(Self::stated_key(pointer, &target.kind, &target.name)),
                Aim::Selector(selector) => {
                    // Part of the selector may be stored in the key as text, so check that it is short enough
                    // to be parsed again.
                    selector.to_string().parse::<Selector>()?;
                    keys.extend(selector_keys(&self.selector_prefix(pointer, object.namespace()), &selector));
                }
            }
        }
        // Deduplicate here, because a pod may name one Secret in thousands of variables, and an index limits
        // the number of keys per object.
        keys.sort_unstable();
        keys.dedup();
        Ok(keys)
    }
}
