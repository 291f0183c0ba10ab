//! An object's namespace, labels and owners. Objects for which these are equal, such as the pods of one
//! ReplicaSet, share a single copy.

use std::{fmt, sync::Arc};

use kubecache_codec::Header;

use crate::{Collection, packer::Listed};

const PARTS_PER_OWNER: usize = 5;
const CONTROLLER: &str = "c";

pub(crate) struct SharedMeta {
    pub(crate) collection: Arc<Collection>,
    pub(crate) text: SharedMetaText,
    pub(crate) _listed: Listed<Self>,
}

/// Strings concatenated into one: the namespace, then each label's key and value, then each owner's fields.
/// `ends` holds the offset at which each string ends.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct SharedMetaText {
    text: String,
    ends: Vec<u32>,
    labels: usize,
}

impl SharedMetaText {
    /// Replaces the contents with those of `header`, reusing the allocations.
    pub(crate) fn set(&mut self, header: &Header<'_>) {
        self.text.clear();
        self.ends.clear();
        self.labels = header.labels.len();
        let labels = header.labels.iter().flat_map(|(key, value)| [&**key, value]);
        let owners = header.owners.iter().flat_map(|owner| -> [&str; PARTS_PER_OWNER] {
            [
                &owner.uid,
                &owner.api_version,
                &owner.kind,
                &owner.name,
                if owner.controller { CONTROLLER } else { "" },
            ]
        });
        for part in [&*header.namespace].into_iter().chain(labels).chain(owners) {
            self.text.push_str(part);
            self.ends.push(self.text.len() as u32);
        }
    }

    #[inline]
    fn part(&self, position: usize) -> &str {
        let start = position.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.text[start as usize..self.ends[position] as usize]
    }
}

impl SharedMeta {
    pub(super) fn size(&self) -> usize {
        size_of::<Self>() + self.text.text.capacity() + size_of::<u32>() * self.text.ends.capacity()
    }

    pub(super) fn labels(&self) -> Labels<'_> {
        Labels(&self.text)
    }

    pub(super) fn owners(&self) -> impl ExactSizeIterator<Item = OwnerRef<'_>> {
        let text = &self.text;
        (1 + 2 * text.labels..text.ends.len())
            .step_by(PARTS_PER_OWNER)
            .map(move |first| OwnerRef { text, first })
    }
}

/// An object's labels, sorted by key.
#[derive(Clone, Copy)]
pub struct Labels<'a>(&'a SharedMetaText);

impl<'a> Labels<'a> {
    /// The value of one label.
    pub fn get(self, key: &str) -> Option<&'a str> {
        self.iter().find(|label| label.0 == key).map(|label| label.1)
    }

    /// Each key with its value.
    pub fn iter(self) -> impl ExactSizeIterator<Item = (&'a str, &'a str)> {
        (0..self.0.labels).map(move |n| (self.0.part(1 + 2 * n), self.0.part(2 + 2 * n)))
    }

    /// How many there are.
    pub fn len(self) -> usize {
        self.0.labels
    }

    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }
}

impl fmt::Debug for Labels<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl serde::Serialize for Labels<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

/// One of an object's `ownerReferences`.
#[derive(Clone, Copy)]
pub struct OwnerRef<'a> {
    text: &'a SharedMetaText,
    first: usize,
}

impl<'a> OwnerRef<'a> {
    /// The owner's uid.
    pub fn uid(&self) -> &'a str {
        self.text.part(self.first)
    }

    /// The owner's `apiVersion`.
    pub fn api_version(&self) -> &'a str {
        self.text.part(self.first + 1)
    }

    /// The owner's kind.
    pub fn kind(&self) -> &'a str {
        self.text.part(self.first + 2)
    }

    /// The owner's name.
    pub fn name(&self) -> &'a str {
        self.text.part(self.first + 3)
    }

    /// Whether this owner is the managing controller.
    pub fn is_controller(&self) -> bool {
        self.text.part(self.first + 4) == CONTROLLER
    }
}

impl fmt::Debug for OwnerRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnerRef")
            .field("kind", &self.kind())
            .field("name", &self.name())
            .field("uid", &self.uid())
            .finish()
    }
}
