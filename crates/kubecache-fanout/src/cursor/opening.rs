//! The first events of a subscription, which describe the store at the moment when the subscriber joined.

use std::collections::VecDeque;

use super::{DeliveryOrder, ViewDifferences};
use crate::StateChange;

pub(crate) struct InitialChanges {
    /// A replay, or what has changed since the subscriber's own view.
    pub(crate) differences: Option<ViewDifferences>,
    pub(crate) states: VecDeque<StateChange>,
    pub(super) place_of_states: DeliveryOrder,
}

impl InitialChanges {
    /// Creates an opening with no events.
    pub(crate) fn new(place_of_states: DeliveryOrder) -> Self {
        Self { differences: None, states: VecDeque::new(), place_of_states }
    }

    pub(super) fn count_replay(&mut self) {
        if let Some(differences) = &mut self.differences {
            differences.count();
        }
    }

    /// The adds that the replay has yet to deliver. This is zero until `count_replay` has been called.
    pub(super) fn changes_left(&self) -> usize {
        self.differences.as_ref().map_or(0, ViewDifferences::adds_left)
    }
}
