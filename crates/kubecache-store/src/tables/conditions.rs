//! The conditions of a query, and how one object is tested against them.

use std::collections::BTreeSet;

use std::sync::Arc;

use super::{Postings, Tables};
use crate::{
    Index, IndexKey, Labels, Object, Selector, object::SharedMeta, persistent::Slot, selector::Requirement,
    selector::reverse::matching_keys,
};

#[derive(Clone, Copy)]
pub(crate) enum IndexId {
    Namespace,
    Owner,
    Label,
    /// One of the user's indexes, by its position.
    Named(usize),
}

impl IndexId {
    pub(crate) fn find(definitions: &[Index], name: &str) -> Option<Self> {
        match name {
            Index::NAMESPACE => Some(Self::Namespace),
            Index::OWNER => Some(Self::Owner),
            Index::LABEL => Some(Self::Label),
            _ => definitions.iter().position(|index| index.name() == name).map(Self::Named),
        }
    }

    pub(crate) fn components(self, definitions: &[Index]) -> Option<usize> {
        match self {
            Self::Namespace | Self::Owner => Some(1),
            Self::Label => Some(2),
            Self::Named(position) => definitions[position].components(),
        }
    }

    /// Returns an object's keys in this index. For one of the user's indexes this runs the user's code, so
    /// the caller must hold no lock.
    pub(crate) fn keys_of(self, definitions: &[Index], object: &Object) -> Option<Vec<IndexKey>> {
        match self {
            Self::Namespace if object.namespace().is_empty() => Some(Vec::new()),
            Self::Namespace => Some(vec![object.namespace().into()]),
            Self::Owner => Some(object.owners().map(|owner| owner.uid().into()).collect()),
            Self::Label => Some(object.labels().iter().map(|(key, value)| [key, value].into()).collect()),
            Self::Named(position) => definitions[position].keys(object),
        }
    }
}

/// What is looked up in one index.
#[derive(Clone)]
pub(crate) enum Wanted {
    Leading(IndexKey),
    /// Any of these keys, which must be sorted.
    AnyOf(Vec<IndexKey>),
}

impl Wanted {
    fn accepts(&self, key: &IndexKey) -> bool {
        match self {
            Self::Leading(leading) => key.text().starts_with(leading.text()),
            Self::AnyOf(keys) => keys.binary_search(key).is_ok(),
        }
    }
}

/// The conditions of a filter on labels, indexes and uids, with the names of indexes resolved. Namespaces,
/// fields and paging are handled separately.
#[derive(Clone, Copy)]
pub(crate) struct Conditions<'a> {
    pub(crate) labels: &'a Selector,
    pub(crate) lookups: &'a [(IndexId, Wanted)],
    pub(crate) uids: &'a [String],
}

impl Conditions<'_> {
    pub(super) fn len(self) -> usize {
        self.labels.requirements.len() + self.lookups.len() + self.uids.len()
    }
}

/// Tests one object after another for all conditions.
pub(super) struct Tester<'a> {
    tables: &'a Tables,
    conditions: Conditions<'a>,
    /// Sorted by key and deduplicated. The cost of a test then depends on how many labels the object has, and
    /// hardly on the length of the selector.
    requirements: Vec<&'a Requirement>,
    /// How many of the requirements need their label to be present.
    positive: usize,
    /// The labels that were tested last, and the result. Objects with the same labels are usually adjacent,
    /// so the result can often be reused.
    last_labels: Option<(&'a Arc<SharedMeta>, bool)>,
}

impl<'a> Tester<'a> {
    pub(super) fn new(tables: &'a Tables, conditions: Conditions<'a>) -> Self {
        let mut requirements: Vec<_> = conditions.labels.requirements.iter().collect();
        requirements
            .sort_by_key(|requirement| (&requirement.key, requirement.operator as u8, &requirement.values));
        requirements.dedup();
        let positive = requirements.iter().filter(|requirement| !requirement.is_negative()).count();
        Self { tables, conditions, requirements, positive, last_labels: None }
    }

    pub(super) fn matches(&mut self, slot: Slot, object: &'a Object) -> bool {
        let Conditions { lookups, uids, .. } = self.conditions;
        uids.iter().all(|uid| object.uid() == uid)
            && self.matches_labels_of(object)
            && lookups.iter().all(|(index, wanted)| self.has_key(slot, object, *index, wanted))
    }

    fn matches_labels_of(&mut self, object: &'a Object) -> bool {
        if self.requirements.is_empty() {
            return true;
        }
        let shared = &object.record.shared;
        let verdict = match self.last_labels {
            Some((last, verdict)) if Arc::ptr_eq(last, shared) => verdict,
            _ => self.matches_labels(object.labels()),
        };
        self.last_labels = Some((shared, verdict));
        verdict
    }

    fn matches_labels(&self, labels: Labels<'_>) -> bool {
        let mut met = 0;
        for (key, value) in labels.iter() {
            let first = self.requirements.partition_point(|requirement| requirement.key.as_str() < key);
            for requirement in
                self.requirements[first..].iter().take_while(|requirement| requirement.key == key)
            {
                if requirement.names(value) == requirement.is_negative() {
                    return false;
                }
                met += usize::from(!requirement.is_negative());
            }
        }
        met == self.positive
    }

    fn has_key(&self, slot: Slot, object: &Object, index: IndexId, wanted: &Wanted) -> bool {
        match index {
            IndexId::Named(position) => {
                self.tables.named[position].keys(slot).iter().any(|key| wanted.accepts(key))
            }
            built_in => built_in.keys_of(&[], object).iter().flatten().any(|key| wanted.accepts(key)),
        }
    }
}

impl Tables {
    pub(super) fn postings(&self, index: IndexId) -> &Postings {
        match index {
            IndexId::Namespace => &self.header.namespaces,
            IndexId::Owner => &self.header.owners,
            IndexId::Label => &self.header.labels,
            IndexId::Named(position) => &self.named[position].postings,
        }
    }

    /// Every key of an index, sorted.
    pub(crate) fn values(&self, index: IndexId) -> Vec<IndexKey> {
        self.postings(index).keys().cloned().collect()
    }

    /// Returns the keys that start with `leading` and encode a selector that matches `object`.
    pub(crate) fn selectors_matching(
        &self,
        index: IndexId,
        leading: &IndexKey,
        object: &Object,
    ) -> Vec<IndexKey> {
        let postings = self.postings(index);
        let found = matching_keys(leading, object.labels(), &|text| postings.entries_from(text));
        found.into_iter().map(|(key, _)| key.clone()).collect()
    }

    /// Returns the objects that have the keys that `selectors_matching` finds, in no useful order. An object
    /// with several of those keys appears several times.
    pub(crate) fn objects_selecting(
        &self,
        index: IndexId,
        leading: &IndexKey,
        object: &Object,
    ) -> Vec<Object> {
        let postings = self.postings(index);
        let found = matching_keys(leading, object.labels(), &|text| postings.entries_from(text));
        let slots = found.into_iter().flat_map(|(_, slots)| slots.range(0..slots.len()));
        slots.map(|slot| self.objects.at(slot).clone()).collect()
    }

    /// Returns the keys that the objects of one namespace have in `index`. If the index has failed on one of
    /// those objects, returns that object as the error.
    pub(crate) fn values_in(&self, index: IndexId, namespace: &str) -> Result<BTreeSet<IndexKey>, &Object> {
        let mut values = BTreeSet::new();
        for (slot, object) in self.in_namespace(namespace) {
            match index {
                IndexId::Named(position) if self.named[position].failed.get(slot).is_some() => {
                    return Err(object);
                }
                IndexId::Named(position) => values.extend(self.named[position].keys(slot).iter().cloned()),
                built_in => values.extend(built_in.keys_of(&[], object).into_iter().flatten()),
            }
        }
        Ok(values)
    }

    /// The objects that the user's index at this position failed on.
    pub(crate) fn failed(&self, position: usize) -> impl Iterator<Item = &Object> {
        self.named[position].failed.iter_from(0).map(|(slot, ())| self.objects.at(slot))
    }
}
