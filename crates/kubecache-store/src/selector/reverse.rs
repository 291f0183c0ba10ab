//! Encodes label selectors as index keys, so that the selectors that match an object can be found without
//! testing all the others.
//!
//! A selector's key lists the labels that an object must have, sorted. Each takes two components: the label's
//! key, and `=value`, or an empty string for any value. Then come an empty separator and the text of the
//! remaining requirements:
//!
//! ```text
//!   app=web,tier,!canary    ──▶   …, "app", "=web", "tier", "", "", "!canary"
//!   app in (db,web)         ──▶   …, "app", "=db", "", ""    and    …, "app", "=web", "", ""
//! ```
//!
//! Keys with the same leading components are adjacent when sorted, so they form a tree. A search descends
//! only into the branches whose labels the object has.

use smallvec::SmallVec;

use super::{Operator, Requirement, Selector};
use crate::{IndexKey, Labels, index::push_component};

/// The most labels that one key lists. Further requirements go into its last component, and are tested only
/// if the listed labels match.
const DEEPEST: usize = 8;
const MOST_KEYS: usize = 256;

/// Returns the index keys for `selector`. Each starts with the `leading` components.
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

/// Returns the keys that start with `leading` and whose selectors match `labels`, in order and with their
/// values. `keys_from` must iterate over the index's keys, starting at the given text.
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
    /// The first key that has not been ruled out; `keys` yields those after it. The search only moves
    /// forward.
    next: Option<&'k (IndexKey, V)>,
    keys: Keys,
    /// The leading components of the branch that is being searched.
    path: String,
    found: Found<'k, V>,
}

impl<'k, V, Keys: Iterator<Item = &'k (IndexKey, V)>, From: Fn(&str) -> Keys> Search<'_, 'k, V, Keys, From> {
    /// If the next key starts with `path`, returns the rest of it.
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
