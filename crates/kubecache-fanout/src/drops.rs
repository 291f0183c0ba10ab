//! Changes that do not reach a subscriber.

use kubecache_diagnostics::DropReason;
use kubecache_store::{Change, Object, Operation};

/// A change that did not reach one subscriber.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dropped {
    /// The changed object, from which you can get the entry, kind, namespace and name.
    pub object: Object,
    /// Whether the dropped change was an add, an update or a delete.
    pub operation: Operation,
    /// Why it was dropped.
    pub reason: DropReason,
}

/// Collects drops under a lock, to be [reported](crate::Topic::report) once it is released.
#[derive(Clone)]
pub(crate) struct Drops {
    pub(crate) counts: [u64; DropReason::ALL.len()],
    /// The individual drops, which are kept only if the hub has a drop hook.
    pub(crate) each: Option<Vec<Dropped>>,
}

impl Drops {
    pub(crate) fn new(keeps_each: bool) -> Self {
        Self { counts: Default::default(), each: keeps_each.then(Vec::new) }
    }

    pub(crate) fn add(&mut self, change: &Change, reason: DropReason) {
        self.counts[reason as usize] += 1;
        if let Some(each) = &mut self.each {
            each.push(Dropped { object: change.object().clone(), operation: change.operation(), reason });
        }
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        for (count, more) in self.counts.iter_mut().zip(other.counts) {
            *count += more;
        }
        if let Some(each) = &mut self.each {
            each.extend(other.each.iter().flatten().cloned());
        }
    }
}
