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

impl HeaderIndexes {
    /// Returns the index that `key` belongs in, and replaces the contents of `text` with the encoded key.
    pub(super) fn index_of(&mut self, key: HeaderKey<'_>, text: &mut String) -> &mut Postings {
        let (postings, components): (_, &[&str]) = match key {
            HeaderKey::Namespace(name) => (&mut self.namespaces, &[name]),
            HeaderKey::Owner(uid) => (&mut self.owners, &[uid]),
            HeaderKey::Label(key, value) => (&mut self.labels, &[key, value]),
            HeaderKey::LabelKey(key) => (&mut self.label_keys, &[key]),
        };
        encode(text, components);
        postings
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
            edit(self.index_of(key, &mut text), &text);
        }
    }
}
