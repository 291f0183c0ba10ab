use std::borrow::Cow;

use crate::WireError;

/// The limit on an object's size is not enough to bound memory: an empty owner reference takes three bytes on
/// the wire, but a hundred in a `Header`. This many real items do not fit into the 1.5 MiB that etcd stores,
/// so no real object is refused.
const MAX_METADATA_ITEMS: usize = 1 << 18;

pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
pub(crate) const INITIAL_EVENTS_END: &str = "k8s.io/initial-events-end";

/// Appends a label, an owner or a metadata field to `items`, or fails if that would exceed the limit.
#[inline]
pub(crate) fn push_within_limit<T>(items: &mut Vec<T>, item: T) -> Result<(), WireError> {
    if items.len() == MAX_METADATA_ITEMS {
        return Err(WireError::MetadataTooLarge);
    }
    items.push(item);
    Ok(())
}

/// The metadata that is read from every object as it arrives. Absent strings are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header<'a> {
    /// `metadata.name`
    pub name: Cow<'a, str>,
    /// `metadata.namespace`
    pub namespace: Cow<'a, str>,
    /// `metadata.uid`
    pub uid: Cow<'a, str>,
    /// `metadata.resourceVersion`
    pub resource_version: Cow<'a, str>,
    /// `metadata.generation`, or 0.
    pub generation: i64,
    /// `metadata.creationTimestamp`, in Unix seconds.
    pub created: Option<i64>,
    /// `metadata.deletionTimestamp`, in Unix seconds.
    pub deleted: Option<i64>,
    /// `metadata.labels`, sorted by key.
    pub labels: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    /// `metadata.ownerReferences`
    pub owners: Vec<Owner<'a>>,
    /// Whether this is the bookmark that ends a streaming list.
    pub ends_initial_events: bool,
}

impl Header<'_> {
    /// Sorts the labels by key. If a key occurs twice, the later value wins, as it does when decoding.
    pub(crate) fn sort_labels(&mut self) {
        if !self.labels.is_sorted_by(|a, b| a.0 < b.0) {
            self.labels.reverse();
            self.labels.sort_by(|a, b| a.0.cmp(&b.0));
            self.labels.dedup_by(|a, b| a.0 == b.0);
        }
    }
}

/// One of an object's `ownerReferences`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Owner<'a> {
    /// The owner's `apiVersion`.
    pub api_version: Cow<'a, str>,
    /// The owner's kind.
    pub kind: Cow<'a, str>,
    /// The owner's name.
    pub name: Cow<'a, str>,
    /// The owner's uid.
    pub uid: Cow<'a, str>,
    /// Whether this owner is the managing controller.
    pub controller: bool,
}

/// Which bulky metadata to drop. The default drops both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trim {
    /// Keep `metadata.managedFields`.
    pub keep_managed_fields: bool,
    /// Keep the annotation `kubectl.kubernetes.io/last-applied-configuration`.
    pub keep_last_applied: bool,
}

impl Trim {
    /// Drops nothing.
    pub const NOTHING: Self = Self { keep_managed_fields: true, keep_last_applied: true };
}
