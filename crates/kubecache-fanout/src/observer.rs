//! Callbacks that run as changes are written.

use std::{fmt, sync::Arc};

use kubecache_diagnostics::DropReason;
use kubecache_store::{Change, Commit};

use crate::{
    Hub, SelfWrites, Topic,
    interest::{Interest, Sieve},
    self_write::Echo,
};

/// Keeps an [`observe`](crate::Subscribe::observe) callback in place until it is dropped.
#[must_use = "dropping an observer removes it; `detach` keeps it"]
pub struct Observer(Option<(Hub, Arc<Observing>)>);

pub(crate) struct Observing {
    pub(crate) interest: Interest,
    pub(crate) sieve: Sieve,
    pub(crate) self_writes: Option<SelfWrites>,
    pub(crate) see: Box<dyn Fn(Change) + Send + Sync>,
}

impl Observer {
    pub(crate) fn new(hub: Hub, observing: Observing) -> Self {
        let observing = Arc::new(observing);
        {
            let mut registry = hub.registry().write();
            if !registry.is_closed {
                Arc::make_mut(&mut registry.observers).push(observing.clone());
            }
        }
        Self(Some((hub, observing)))
    }

    /// Leaves the callback in place until shutdown.
    pub fn detach(mut self) {
        self.0 = None;
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        if let Some((hub, observing)) = &self.0 {
            Arc::make_mut(&mut hub.registry().write().observers)
                .retain(|other| !Arc::ptr_eq(other, observing));
        }
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer").finish_non_exhaustive()
    }
}

impl Observing {
    /// Runs the user's code, so no lock may be held.
    pub(crate) fn see(&self, hub: &Hub, topic: &Topic, commit: &Commit) {
        let mut on_drop = |change: &Change, reason| hub.report(&topic.count_drop(change, reason));
        let is_echo = |change: &Change| {
            !commit.from_list
                && self.self_writes.as_ref().is_some_and(|writes| writes.judge(change) == Echo::Yes)
        };
        for change in commit.changes.iter().filter(|_| self.interest.wants(topic)) {
            let Some(narrowed) =
                self.interest.narrow(change, &mut on_drop).and_then(|change| self.sieve.narrow(change))
            else {
                continue;
            };
            match self
                .sieve
                .reason_to_drop(&narrowed, false)
                .or_else(|| is_echo(&narrowed).then_some(DropReason::SelfWrite))
            {
                Some(reason) => on_drop(&narrowed, reason),
                None => drop(change.object().collection().guard("observer", || (self.see)(narrowed))),
            }
        }
    }
}
