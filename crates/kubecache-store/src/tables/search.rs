//! Answers a query by starting from its most selective condition, and testing the rest on what that finds.

use std::{borrow::Cow, collections::BTreeSet, hash::BuildHasher, ops::Range};

use fixedbitset::FixedBitSet;

use super::{
    Conditions, Postings, SlotList, Tables, Wanted, candidates::Candidates, conditions::Tester,
    slot_list::Window,
};
use crate::{IndexKey, Object, ObjectKey, Operator, selector::Requirement};

/// If a condition matches more index keys than this, its candidates are not collected until they are needed,
/// because collecting them visits every key.
const FEW_KEYS: usize = 8;

/// A query that has been planned against one version of the tables.
pub(crate) struct Search<'a> {
    tables: &'a Tables,
    conditions: Conditions<'a>,
    /// `None` for all.
    namespaces: Option<&'a BTreeSet<String>>,
    /// The objects to walk through: the candidates of the most selective condition among those that match few
    /// keys.
    candidates: Candidates<'a>,
    /// The candidates of the other conditions, where they are exactly the objects that meet their condition.
    others: Vec<Candidates<'a>>,
    /// Whether every object in `candidates` is known to meet the condition that they come from.
    meets_one: bool,
    /// Of the conditions that match more than `FEW_KEYS` keys, the one that matches the fewest.
    wide: Option<KeySpan<'a>>,
}

/// The keys of one index that a condition accepts.
enum KeySpan<'a> {
    /// A range of keys. With a requirement, which is `>` or `<`, only the keys whose label value meets it.
    Range(&'a Postings, Range<usize>, Option<&'a Requirement>),
    Keys(&'a Postings, &'a [IndexKey]),
    /// The values of an `in`.
    Values(&'a Postings, &'a Requirement),
}

impl<'a> KeySpan<'a> {
    fn keys(&self) -> usize {
        match self {
            Self::Range(_, positions, _) => positions.len(),
            Self::Keys(_, keys) => keys.len(),
            Self::Values(_, requirement) => requirement.values.len(),
        }
    }

    fn candidates(&self) -> Candidates<'a> {
        match *self {
            Self::Range(postings, ref positions, requirement) => {
                let is_accepted = |key: &IndexKey| {
                    requirement.is_none_or(|requirement| {
                        key.components().nth(1).is_some_and(|value| requirement.names(&value))
                    })
                };
                let accepted = postings.range(positions.clone()).filter(|(key, _)| is_accepted(key));
                // The lists for one label's values are disjoint, because an object has only one value for it.
                // In another index, an object may have many keys.
                Candidates::any_of(
                    accepted.map(|(_, list)| list),
                    requirement.is_some() || positions.is_empty(),
                )
            }
            Self::Keys(postings, keys) => Candidates::any_of(
                keys.iter().filter_map(|key| postings.get(key)).map(|(_, list)| list),
                false,
            ),
            Self::Values(postings, requirement) => {
                Candidates::any_of(lists_of_values(postings, requirement), true)
            }
        }
    }
}

fn lists_of_values<'a>(
    labels: &'a Postings,
    requirement: &'a Requirement,
) -> impl Iterator<Item = &'a SlotList> {
    let found = requirement.values.iter().filter_map(|value| labels.get(&[&requirement.key, value].into()));
    found.map(|(_, list)| list)
}

impl Tables {
    pub(crate) fn search<'a>(
        &'a self,
        conditions: Conditions<'a>,
        namespaces: Option<&'a BTreeSet<String>>,
    ) -> Search<'a> {
        let mut search = Search {
            tables: self,
            conditions,
            namespaces,
            candidates: Candidates::One(Cow::Borrowed(&self.order)),
            wide: None,
            others: Vec::new(),
            meets_one: false,
        };
        for uid in conditions.uids {
            search.consider(Candidates::One(Cow::Owned(self.with_uid(uid))), true);
        }
        for (index, wanted) in conditions.lookups {
            let postings = self.postings(*index);
            search.consider_span(match wanted {
                Wanted::Leading(leading) => KeySpan::Range(postings, postings.starting_with(leading), None),
                Wanted::AnyOf(keys) => KeySpan::Keys(postings, keys),
            });
        }
        for requirement in &conditions.labels.requirements {
            search.consider_requirement(requirement);
        }
        search
    }

    fn with_uid(&self, uid: &str) -> SlotList {
        let mut list = SlotList::default();
        for slot in
            self.by_uid.all(self.hasher.hash_one(uid)).filter(|&slot| self.objects.at(slot).uid() == uid)
        {
            list.insert(self.objects.seek(slot));
        }
        list
    }
}

impl<'a> Search<'a> {
    /// Makes these the candidates to walk through, unless the best so far are fewer. `meet_their_condition`
    /// is false if some of them may fail the condition that they come from.
    fn consider(&mut self, candidates: Candidates<'a>, meet_their_condition: bool) {
        let mut loser = (candidates, meet_their_condition);
        if loser.0.size(self.tables) <= self.candidates.size(self.tables) {
            std::mem::swap(&mut self.candidates, &mut loser.0);
            std::mem::swap(&mut self.meets_one, &mut loser.1);
        }
        if let (candidates, true) = loser {
            self.others.push(candidates);
        }
    }

    /// Whether every candidate is known to match the query, so that none needs testing.
    fn is_exact(&self) -> bool {
        usize::from(self.meets_one) == self.conditions.len()
    }

    /// Returns the set of slots that meet all the other conditions, if building it is cheaper than testing
    /// every candidate.
    fn others_as_set(&self) -> Option<FixedBitSet> {
        /// Testing an object causes a CPU cache miss, and costs about as much as setting this many bits.
        const BITS_PER_TEST: usize = 24;
        let are_all_listed = self.others.len() + usize::from(self.meets_one) == self.conditions.len();
        let cost: usize = self.others.iter().map(|other| other.cost_of_set(self.tables)).sum();
        let tests = || {
            self.windows(None).map(|window| self.candidates.count(self.tables, window)).sum::<Option<usize>>()
        };
        if !are_all_listed
            || cost > BITS_PER_TEST * self.candidates.size(self.tables)
            || cost > BITS_PER_TEST * tests()?
        {
            return None;
        }
        self.others.iter().map(|other| other.to_set(self.tables)).reduce(|mut all, next| {
            all.intersect_with(&next);
            all
        })
    }

    /// Calls `visit` for every hit after `after`, by namespace and name.
    pub(crate) fn for_all_hits(&mut self, after: Option<&'a ObjectKey>, mut visit: impl FnMut(&'a Object)) {
        let Some(set) = self.others_as_set() else {
            return self.for_each_hit(after, |object| {
                visit(object);
                true
            });
        };
        let tables = self.tables;
        for window in self.windows(after) {
            let hits = self.candidates.iter(tables, window).filter(|&slot| set.contains(slot as usize));
            hits.for_each(|slot| visit(tables.objects.at(slot)));
        }
    }

    fn consider_span(&mut self, span: KeySpan<'a>) {
        if span.keys() <= FEW_KEYS {
            self.consider(span.candidates(), true);
        } else if self.wide.as_ref().is_none_or(|wide| span.keys() < wide.keys()) {
            self.wide = Some(span);
        }
    }

    fn consider_requirement(&mut self, requirement: &'a Requirement) {
        let header = &self.tables.header;
        let key = || IndexKey::from(requirement.key.as_str());
        let with_key = || header.label_keys.get(&key()).map(|(_, list)| list);
        let all_but = |excluded: Option<&'a SlotList>| {
            excluded.map_or(Candidates::One(Cow::Borrowed(&self.tables.order)), Candidates::AllBut)
        };
        match requirement.operator {
            Operator::In => self.consider_span(KeySpan::Values(&header.labels, requirement)),
            Operator::NotIn => {
                let largest = lists_of_values(&header.labels, requirement).max_by_key(|list| list.len());
                self.consider(all_but(largest), requirement.values.len() == 1);
            }
            Operator::Exists => self.consider(Candidates::any_of(with_key().into_iter(), true), true),
            Operator::DoesNotExist => self.consider(all_but(with_key()), true),
            Operator::GreaterThan | Operator::LessThan => {
                let values = header.labels.starting_with(&key());
                self.consider_span(KeySpan::Range(&header.labels, values, Some(requirement)));
            }
        }
    }

    fn windows(&self, after: Option<&'a ObjectKey>) -> impl Iterator<Item = Window<'a>> + use<'a> {
        let after = after.map(|key| (key.namespace(), key.name()));
        let everywhere = self.namespaces.is_none().then_some(None);
        let named = self.namespaces.into_iter().flatten().map(|namespace| Some(namespace.as_str()));
        everywhere.into_iter().chain(named).map(move |namespace| Window { namespace, after })
    }

    /// Counts the matches, or returns `None` if that would require visiting them.
    pub(crate) fn cheap_total(&self) -> Option<usize> {
        if self.candidates.size(self.tables) == 0 {
            return Some(0);
        }
        if !self.is_exact() {
            return None;
        }
        self.windows(None).map(|window| self.candidates.count(self.tables, window)).sum()
    }

    /// Calls `visit` for the hits after `after`, by namespace and name, while it returns true.
    pub(crate) fn for_each_hit(
        &mut self,
        after: Option<&'a ObjectKey>,
        mut visit: impl FnMut(&'a Object) -> bool,
    ) {
        let tables = self.tables;
        let mut tester = (!self.is_exact()).then(|| Tester::new(tables, self.conditions));
        // Collecting the candidates of the `wide` condition costs one step per key. So first test that many
        // of the current candidates, which costs no more and often fills the page. Only then consider
        // switching.
        let mut until_switch = self.wide.as_ref().map_or(usize::MAX, KeySpan::keys);
        for mut window in self.windows(after) {
            loop {
                let mut switch_after = None;
                for slot in self.candidates.iter(tables, window) {
                    let object = tables.objects.at(slot);
                    if tester.as_mut().is_none_or(|tester| tester.matches(slot, object)) && !visit(object) {
                        return;
                    }
                    until_switch -= 1;
                    if until_switch == 0 {
                        switch_after = Some(object.sort_key());
                        break;
                    }
                }
                let Some(wide) = self.wide.take_if(|_| switch_after.is_some()) else { break };
                self.consider(wide.candidates(), true);
                window.after = switch_after;
                until_switch = usize::MAX;
            }
        }
    }
}
