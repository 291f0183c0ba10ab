//! Revisions, with which a cache numbers its changes.

use std::{
    fmt,
    num::NonZeroU64,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::SystemTime,
};

/// A position in the history of one cache. Every change to any of its entries gets the next revision.
///
/// It is not a resourceVersion, so do not send it to the API server. It also means nothing to another cache
/// or process, so after a restart, read the store again instead of resuming from a saved revision.
///
/// It converts to and from a number below 2⁵³, so that a JavaScript front end can hand it back unchanged.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Revision(u64);

impl From<u64> for Revision {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl From<Revision> for u64 {
    fn from(revision: Revision) -> Self {
        revision.0
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Issues the revisions of one cache. Clones share the same counter.
#[derive(Clone, Debug)]
pub struct RevisionCounter(Arc<AtomicU64>);

/// The counter starts at the current time, in microseconds since 1970. A revision that a client kept from
/// before a restart is then lower than all new ones, so it is rejected instead of being mistaken for one of
/// them.
impl Default for RevisionCounter {
    fn default() -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self(Arc::new(AtomicU64::new(now.as_micros() as u64)))
    }
}

impl RevisionCounter {
    /// The last revision that was issued.
    pub fn latest(&self) -> Revision {
        Revision(self.0.load(Ordering::SeqCst))
    }

    /// Reserves the next `count` revisions, and returns the first of them.
    pub(crate) fn take(&self, count: u64) -> NonZeroU64 {
        NonZeroU64::MIN.saturating_add(self.0.fetch_add(count, Ordering::SeqCst))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
