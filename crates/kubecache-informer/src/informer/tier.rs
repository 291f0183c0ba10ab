//! Marks an entry as waiting for its tier, so that it is not mistaken for a slow one.

use kubecache_diagnostics::{Cause, CauseKind, Health, State};
use kubecache_store::StoreWriter;

use super::EntryInformer;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    New,
    WaitingForTier,
    Started,
}

impl EntryInformer {
    /// Moves to the stage that `next` returns, and updates the partitions' causes. Does nothing once the
    /// entry has started.
    pub(super) fn advance(&self, next: impl FnOnce(Stage) -> Stage) {
        // Held throughout, so that no partition is marked as waiting after its reflector has started.
        let mut stage = self.stage.lock();
        if *stage == Stage::Started {
            return;
        }
        let before = *stage;
        *stage = next(before);
        if [before, *stage].contains(&Stage::WaitingForTier) {
            let message = format!("the {} tier starts after the critical kinds", self.spec.tier);
            let cause =
                (*stage == Stage::WaitingForTier).then(|| Cause::new(CauseKind::WaitingForTier, message));
            // Leave settled partitions alone: they were restored from a state file.
            for partition in self.writers().iter().filter(|it| !it.status().health.state().is_settled()) {
                partition.set_health(Health::new(State::Loading, cause.clone()));
            }
        }
    }
}
