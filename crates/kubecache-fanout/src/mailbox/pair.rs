use kubecache_diagnostics::DropReason::Coalesced;
use kubecache_store::{Change, Object, Operation};

use super::OnDrop;

/// All that waits under one name: the end of the object that the subscriber knows, and then whatever has
/// that name now. At least one of the two is there.
pub(super) struct Pair {
    departure: Option<Change>,
    arrival: Option<Change>,
    /// Whether the arrival is one write on the server, and cannot stand for several.
    pub(super) is_one_write: bool,
}

impl Pair {
    pub(super) fn new(change: Change, is_one_write: bool) -> Self {
        match change.operation() {
            Operation::Delete => Self { departure: Some(change), arrival: None, is_one_write },
            _ => Self { departure: None, arrival: Some(change), is_one_write },
        }
    }

    pub(super) fn object(&self) -> Option<&Object> {
        self.departure.as_ref().or(self.arrival.as_ref()).map(Change::object)
    }

    pub(super) fn pop(&mut self) -> Option<Change> {
        self.departure.take().or_else(|| self.arrival.take())
    }

    /// Takes in the next change under its name. It may be left empty.
    pub(super) fn merge(&mut self, later: Change, is_one_write: bool, on_drop: OnDrop<'_>) {
        if later.is_resync() {
            return;
        }
        let Some(earlier) = self.arrival.take().filter(|earlier| !earlier.is_resync()) else {
            let next = Self::new(later, is_one_write);
            *self = Self { departure: self.departure.take().or(next.departure), ..next };
            return;
        };
        on_drop(&earlier, Coalesced);
        self.is_one_write = false;
        let latest = later.object().clone();
        match (earlier.previous().cloned(), later.reason()) {
            (None, None) => self.arrival = Some(Change::add(latest, earlier.is_initial())),
            (None, Some(_)) => on_drop(&later, Coalesced),
            (Some(known), None) => self.arrival = Some(Change::update(known, latest)),
            (Some(known), Some(reason)) => self.departure = Some(Change::delete(known, latest, reason)),
        }
    }
}
