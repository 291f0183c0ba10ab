//! What a subscriber is told of the moment at which it joined.

use std::collections::VecDeque;

use super::{DeliveryOrder, ViewDifferences};
use crate::StateChange;

pub(crate) struct Opening {
    /// A replay, or what has changed since the subscriber's own view.
    pub(crate) differences: Option<ViewDifferences>,
    pub(crate) states: VecDeque<StateChange>,
    pub(super) place_of_states: DeliveryOrder,
}

impl Opening {
    /// An opening with nothing to tell.
    pub(crate) fn new(place_of_states: DeliveryOrder) -> Self {
        Self { differences: None, states: VecDeque::new(), place_of_states }
    }

    pub(super) fn count_replay(&mut self) {
        if let Some(differences) = &mut self.differences {
            differences.count();
        }
    }

    /// As far as they have been counted.
    pub(super) fn changes_left(&self) -> usize {
        self.differences.as_ref().map_or(0, ViewDifferences::adds_left)
    }
}
