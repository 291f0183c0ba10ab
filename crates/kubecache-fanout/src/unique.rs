//! Remembers which objects a unique subscription has delivered.

use std::{collections::VecDeque, sync::Arc};

use foldhash::{HashMap, HashSet};
use kubecache_store::{Change, Object, Operation};

use crate::interest::Sieve;

/// A watch shows leaving its selector as a deletion, so the uids of the departed must be kept for a while.
const DEPARTED_KEPT: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Seen {
    /// With the number of its departure, if it has gone.
    uids: HashMap<Arc<str>, Option<u64>>,
    departed: VecDeque<(Arc<str>, u64)>,
    departures: u64,
}

impl Seen {
    /// An add, if this change shows its object to match for the first time.
    pub(crate) fn first_sight(&mut self, change: &Change, sieve: &Sieve) -> Option<Change> {
        let object = change.object();
        let uid = identity(object);
        let is_new = !self.uids.contains_key(&*uid);
        if is_new && !sieve.matches(object) {
            return None;
        }
        self.uids.insert(uid.clone(), None);
        if change.operation() == Operation::Delete {
            self.depart(uid);
        }
        is_new.then(|| Change::add(object.clone(), change.is_initial()))
    }

    /// All others have departed unannounced.
    pub(crate) fn keep_only<'o>(&mut self, present: impl Iterator<Item = &'o Object>) {
        let present: HashSet<_> = present.map(identity).collect();
        let gone = self.uids.iter().filter(|&(uid, departure)| departure.is_none() && !present.contains(uid));
        gone.map(|(uid, _)| uid.clone()).collect::<Vec<_>>().into_iter().for_each(|uid| self.depart(uid));
    }

    fn depart(&mut self, uid: Arc<str>) {
        self.departures += 1;
        self.uids.insert(uid.clone(), Some(self.departures));
        self.departed.push_back((uid, self.departures));
        if self.departed.len() > DEPARTED_KEPT
            && let Some((oldest, departure)) = self.departed.pop_front()
            && self.uids.get(&oldest) == Some(&Some(departure))
        {
            self.uids.remove(&oldest);
        }
    }
}

/// Some aggregated APIs give their objects no uid.
fn identity(object: &Object) -> Arc<str> {
    if object.uid().is_empty() {
        format!("{}/{}", object.entry(), object.key()).into()
    } else {
        object.uid().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_departures_are_remembered() {
        let mut seen = Seen::default();
        seen.uids.insert("alive".into(), None);
        (0..2 * DEPARTED_KEPT).for_each(|number| seen.depart(number.to_string().into()));
        assert_eq!(seen.uids.len(), DEPARTED_KEPT + 1);
        assert!(seen.uids.contains_key("alive") && !seen.uids.contains_key("0"));
    }
}
