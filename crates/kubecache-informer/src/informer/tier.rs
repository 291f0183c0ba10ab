//! Saying that an entry waits for its tier, so that it is not taken for one that is slow.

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
    /// Goes to `next`, unless it has started, and has its partitions say so.
    pub(super) fn advance(&self, next: impl FnOnce(Stage) -> Stage) {
        // Held throughout, so that no partition is said to wait after its reflector has begun.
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
            // A state file may have told more of a partition.
            for partition in self.writers().iter().filter(|it| !it.status().health.state().is_settled()) {
                partition.set_health(Health::new(State::Loading, cause.clone()));
            }
        }
    }
}
