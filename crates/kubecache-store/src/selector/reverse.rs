//! Selectors as keys of an index, so that those which match an object are found without trying the others.
//!
//! A selector's key spells out the labels that it needs, sorted, and ends with whatever else it requires:
//!
//! ```text
//!   app=web,tier,!canary    ──▶   …, "app", "=web", "tier", "", "", "!canary"
//!   app in (db,web)         ──▶   …, "app", "=db", "", ""    and    …, "app", "=web", "", ""
//! ```
//!
//! Sorted keys form a tree. A search walks down only the branches whose labels the object has.

use smallvec::SmallVec;

use super::{Operator, Requirement, Selector};
use crate::{IndexKey, Labels, index::push_component};

/// Further requirements are tested on what the first have found.
const DEEPEST: usize = 8;
const MOST_KEYS: usize = 256;

/// The keys for `selector`, each after the `leading` components.
pub fn selector_keys(leading: &IndexKey, selector: &Selector) -> Vec<IndexKey> {
    let mut sorted: Vec<&Requirement> = selector.requirements.iter().collect();
    sorted.sort_by_key(|requirement| (&requirement.key, requirement.values.is_empty()));
    let (mut keys, mut path, mut rest) = (vec![leading.clone()], Vec::new(), Selector::default());
    for requirement in sorted {
        let steps: Vec<_> = match requirement.operator {
            Operator::In => requirement.values.iter().map(|value| format!("={value}")).collect(),
            Operator::Exists => vec![String::new()],
            _ => Vec::new(),
        };
        let fits = path.len() < DEEPEST && keys.len() * steps.len() <= MOST_KEYS;
        if steps.is_empty() || !fits || path.last() == Some(&&requirement.key) {
            rest.requirements.push(requirement.clone());
            continue;
        }
        path.push(&requirement.key);
        keys = keys
            .iter()
            .flat_map(|key| steps.iter().map(|step| key.and(&requirement.key).and(step)))
            .collect();
    }
    let rest = rest.to_string();
    keys.iter().map(|key| key.and("").and(&rest)).collect()
}

/// The keys after `leading` whose selectors match `labels`, sorted, each with its value. `keys_from` gives the index's keys
/// from a text on.
pub(crate) fn matching_keys<'k, V, Keys: Iterator<Item = &'k (IndexKey, V)>>(
    leading: &IndexKey,
    labels: Labels<'_>,
    keys_from: &impl Fn(&str) -> Keys,
) -> Found<'k, V> {
    let mut path = String::with_capacity(256);
    path.push_str(leading.text());
    let mut keys = keys_from(&path);
    let mut search = Search { labels, keys_from, next: keys.next(), keys, path, found: Found::new() };
    search.descend(0);
    search.found
}

type Found<'k, V> = SmallVec<[&'k (IndexKey, V); 4]>;

struct Search<'a, 'k, V, Keys, From> {
    labels: Labels<'a>,
    keys_from: &'a From,
    /// The first key that has not been ruled out, and those after it. The search only ever goes forward.
    next: Option<&'k (IndexKey, V)>,
    keys: Keys,
    /// The leading components of the branch that is being searched.
    path: String,
    found: Found<'k, V>,
}

impl<'k, V, Keys: Iterator<Item = &'k (IndexKey, V)>, From: Fn(&str) -> Keys> Search<'_, 'k, V, Keys, From> {
    /// What the next key has after `path`, if it is in that branch.
    fn next_in_branch(&self) -> Option<&'k str> {
        self.next?.0.text().strip_prefix(&self.path)
    }

    fn descend(&mut self, first_label: usize) {
        while let Some(rest) = self.next_in_branch().and_then(|below| below.strip_prefix('\0')) {
            let rest = rest.trim_end_matches('\0');
            if rest.is_empty() || rest.parse::<Selector>().is_ok_and(|rest| rest.matches(self.labels)) {
                self.found.extend(self.next);
            }
            self.next = self.keys.next();
        }
        let branch = self.path.len();
        for (position, (key, value)) in self.labels.iter().enumerate().skip(first_label) {
            let Some((next_label, _)) = self.next_in_branch().and_then(|below| below.split_once('\0')) else {
                return;
            };
            if key < next_label {
                continue;
            }
            for value in [None, Some(value)] {
                push_component(&mut self.path, key);
                self.path.extend(value.map(|_| '='));
                push_component(&mut self.path, value.unwrap_or_default());
                if self.next.is_some_and(|(next, _)| next.text() < self.path.as_str()) {
                    self.keys = (self.keys_from)(&self.path);
                    self.next = self.keys.next();
                }
                if self.next_in_branch().is_some() {
                    self.descend(position + 1);
                }
                self.path.truncate(branch);
            }
        }
    }
}
