//! Answers filters from the indexes, touching no object that is not in the answer.

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;

use super::{Postings, Slot, Tables};
use crate::{Filter, Index, IndexKey, Listing, Object, Operator, selector::Requirement};

#[derive(Clone, Copy)]
pub(crate) enum IndexId {
    Namespace,
    Owner,
    Label,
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

    /// Runs the user's code, so no lock may be held.
    pub(crate) fn keys_of(self, definitions: &[Index], object: &Object) -> Option<Vec<IndexKey>> {
        match self {
            Self::Namespace => Some(vec![object.namespace().into()]),
            Self::Owner => Some(object.owners().map(|owner| owner.uid().into()).collect()),
            Self::Label => Some(object.labels().iter().map(|(key, value)| [key, value].into()).collect()),
            Self::Named(position) => definitions[position].keys(object),
        }
    }
}

/// What is looked up in one index.
pub(crate) enum Wanted {
    Leading(IndexKey),
    AnyOf(Vec<IndexKey>),
}

impl Tables {
    fn postings(&self, index: IndexId) -> &Postings {
        match index {
            IndexId::Namespace => &self.namespaces,
            IndexId::Owner => &self.owners,
            IndexId::Label => &self.labels,
            IndexId::Named(position) => &self.named[position].postings,
        }
    }

    pub(crate) fn values(&self, index: IndexId) -> Vec<IndexKey> {
        self.postings(index).starting_with(&IndexKey::default()).map(|(key, _)| key.clone()).collect()
    }

    pub(crate) fn is_building(&self, index: IndexId) -> bool {
        matches!(index, IndexId::Named(position) if self.named[position].pending().next().is_some())
    }

    /// The objects that an index failed on.
    pub(crate) fn failed(&self, index: IndexId) -> impl Iterator<Item = &Object> {
        let named = if let IndexId::Named(position) = index { Some(&self.named[position]) } else { None };
        named.into_iter().flat_map(|named| &named.failed).map(|&slot| self.at(slot))
    }

    /// The slots of one namespace, by name.
    pub(crate) fn in_namespace(&self, namespace: &str) -> &[Slot] {
        let from = &self.order[self.position((namespace, ""))..];
        &from[..from.partition_point(|&slot| self.at(slot).namespace() == namespace)]
    }

    /// Fills in the objects and counts of `listing`. `namespaces` and `lookups` stand for the filter's.
    pub(crate) fn search(
        &self,
        filter: &Filter,
        namespaces: Option<&BTreeSet<String>>,
        lookups: &[(IndexId, Wanted)],
        listing: &mut Listing,
    ) {
        let mut runs = match namespaces {
            Some(namespaces) => namespaces.iter().map(|namespace| self.in_namespace(namespace)).collect(),
            None => vec![self.order()],
        };
        let matching;
        if let Some(hits) = self.hits(filter, lookups) {
            matching = self.in_order(&hits, &runs, namespaces);
            runs = vec![&matching];
        }
        for mut run in runs {
            listing.total += run.len();
            if let Some(after) = &filter.after {
                run = &run[run.partition_point(|&slot| {
                    self.at(slot).sort_key() <= (after.namespace(), after.name())
                })..];
            }
            let room = filter.limit.map_or(usize::MAX, |limit| limit - listing.objects.len());
            let (page, later) = run.split_at(room.min(run.len()));
            listing.objects.extend(page.iter().map(|&slot| self.at(slot).clone()));
            listing.remaining += later.len();
        }
    }

    /// The slots that meet every condition, or `None` if there is none to meet.
    fn hits(&self, filter: &Filter, lookups: &[(IndexId, Wanted)]) -> Option<FixedBitSet> {
        let looked_up = lookups.iter().map(|(index, wanted)| match wanted {
            Wanted::Leading(leading) => {
                self.set_of(self.postings(*index).starting_with(leading).map(|(_, slots)| slots))
            }
            Wanted::AnyOf(keys) => self.set_of(keys.iter().map(|key| self.postings(*index).exact(key))),
        });
        looked_up
            .chain(filter.labels.requirements.iter().map(|requirement| self.meeting(requirement)))
            .reduce(|mut all, next| {
                all.intersect_with(&next);
                all
            })
    }

    fn meeting(&self, requirement: &Requirement) -> FixedBitSet {
        let key = requirement.key.as_str();
        let mut named = match requirement.operator {
            Operator::In | Operator::NotIn => {
                self.set_of(requirement.values.iter().map(|value| self.labels.exact(&[key, value].into())))
            }
            _ => {
                let is_named = |label: &IndexKey| {
                    label.components().nth(1).is_some_and(|value| requirement.names(&value))
                };
                self.set_of(
                    self.labels
                        .starting_with(&key.into())
                        .filter(|(label, _)| is_named(label))
                        .map(|(_, slots)| slots),
                )
            }
        };
        if requirement.is_negative() {
            named.toggle_range(..);
            self.free.iter().for_each(|&slot| named.remove(slot as usize));
        }
        named
    }

    fn set_of<'a>(&self, postings: impl Iterator<Item = &'a [Slot]>) -> FixedBitSet {
        let mut set = FixedBitSet::with_capacity(self.slots.len());
        postings.flatten().for_each(|&slot| set.insert(slot as usize));
        set
    }

    fn in_order(
        &self,
        hits: &FixedBitSet,
        runs: &[&[Slot]],
        namespaces: Option<&BTreeSet<String>>,
    ) -> Vec<Slot> {
        // Comparing names costs about as much for each hit as testing this many bits.
        const SORT_COST: usize = 200;
        if hits.count_ones(..) * SORT_COST >= runs.iter().map(|run| run.len()).sum() {
            return runs
                .iter()
                .copied()
                .flatten()
                .copied()
                .filter(|&slot| hits.contains(slot as usize))
                .collect();
        }
        let is_inside =
            |&slot: &Slot| namespaces.is_none_or(|namespaces| namespaces.contains(self.at(slot).namespace()));
        let mut slots: Vec<_> = hits.ones().map(|slot| slot as Slot).filter(is_inside).collect();
        slots.sort_by_key(|&slot| self.at(slot).sort_key());
        slots
    }
}
