//! The built-in indexes, whose keys are all in an object's header.

use smallvec::SmallVec;

use super::Postings;
use crate::{Object, index::encode};

#[derive(Clone, Default)]
pub(super) struct HeaderIndexes {
    pub(super) namespaces: Postings,
    pub(super) owners: Postings,
    pub(super) labels: Postings,
    /// For the requirements `key` and `!key`, which would otherwise have to visit every value of that label.
    pub(super) label_keys: Postings,
}

/// A key of one of the [`HeaderIndexes`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum HeaderKey<'a> {
    Namespace(&'a str),
    Owner(&'a str),
    Label(&'a str, &'a str),
    LabelKey(&'a str),
}

/// An object's keys, sorted.
pub(super) type HeaderKeys<'a> = SmallVec<[HeaderKey<'a>; 32]>;

pub(super) fn header_keys(object: &Object) -> HeaderKeys<'_> {
    let mut keys: HeaderKeys<'_> = object.owners().map(|owner| HeaderKey::Owner(owner.uid())).collect();
    // An object may name one owner twice, and must still be listed once.
    keys.sort_unstable();
    keys.dedup();
    if !object.namespace().is_empty() {
        keys.insert(0, HeaderKey::Namespace(object.namespace()));
    }
    keys.extend(object.labels().iter().map(|(key, value)| HeaderKey::Label(key, value)));
    keys.extend(object.labels().iter().map(|(key, _)| HeaderKey::LabelKey(key)));
    keys
}

/// One of the [`HeaderIndexes`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum HeaderIndex {
    Namespaces,
    Owners,
    Labels,
    LabelKeys,
}

impl HeaderKey<'_> {
    /// Replaces the contents of `text` with the encoded key, and returns the index that it belongs in.
    pub(super) fn encode_into(self, text: &mut String) -> HeaderIndex {
        let (index, components): (_, &[&str]) = match self {
            Self::Namespace(name) => (HeaderIndex::Namespaces, &[name]),
            Self::Owner(uid) => (HeaderIndex::Owners, &[uid]),
            Self::Label(key, value) => (HeaderIndex::Labels, &[key, value]),
            Self::LabelKey(key) => (HeaderIndex::LabelKeys, &[key]),
        };
        encode(text, components);
        index
    }
}

impl HeaderIndexes {
    pub(super) fn get_mut(&mut self, index: HeaderIndex) -> &mut Postings {
        match index {
            HeaderIndex::Namespaces => &mut self.namespaces,
            HeaderIndex::Owners => &mut self.owners,
            HeaderIndex::Labels => &mut self.labels,
            HeaderIndex::LabelKeys => &mut self.label_keys,
        }
    }

    /// Calls `edit` for each of `keys` that is not among `except`, with the index that it belongs in.
    pub(super) fn edit_each(
        &mut self,
        keys: &[HeaderKey<'_>],
        except: &[HeaderKey<'_>],
        mut edit: impl FnMut(&mut Postings, &str),
    ) {
        let mut text = String::with_capacity(128);
        for &key in keys.iter().filter(|key| except.binary_search(key).is_err()) {
            edit(self.get_mut(key.encode_into(&mut text)), &text);
        }
    }
}
