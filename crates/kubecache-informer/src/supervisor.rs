//! An entry's supervising task. It does four things concurrently:
//!
//! - [`resource`]: looks the resource up, and follows it as its kind comes, goes or changes version;
//! - [`rights`]: falls back to single namespaces after a refusal, and widens again once it may;
//! - [`labels`]: follows which namespaces have the labels that the scope asks for;
//! - [`reflectors`]: keeps one reflector running for each partition that the plan has.
//!
//! The first three only change the inputs of the plan. Ending this task ends the reflectors.

mod candidate;
mod labels;
mod reflectors;
mod resource;
mod rights;

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

use kubecache_diagnostics::{Cause, CauseKind, Health, State};
use kubecache_lister::Backoff;
use kubecache_store::{Activity, Partition, StoreWriter, internal::MOST_FREED_IN_PLACE};
use reflectors::Reflectors;
pub(crate) use resource::switch_to;
use tokio::sync::mpsc;

use crate::informer::{Arrangement, EntryInformer};

pub(crate) async fn supervise(informer: Arc<EntryInformer>) {
    informer.until_restored().await;
    if !informer.spec.start_delay.is_zero() {
        tokio::time::sleep(informer.spec.start_delay).await;
    }
    let (refusals, refused) = mpsc::unbounded_channel();
    let reflectors = Reflectors::new(informer.clone(), refusals);
    tokio::join!(
        reflectors.follow_plan(),
        resource::follow(&informer),
        labels::follow(&informer),
        rights::follow(&informer, &reflectors, refused),
    );
}

/// Records a failure that did not come from a reflector, and puts the partition into `state`.
pub(crate) fn record_failure(partition: &Partition, state: State, cause: Cause) {
    partition.note(Activity::Failure(cause.clone()));
    partition.set_health(Health::new(state, Some(cause)));
}

/// The state for a failure that is a definite refusal. `None` for any other, such as an outage.
pub(crate) fn state_if_refused(cause: &Cause) -> Option<State> {
    match cause.kind() {
        CauseKind::Forbidden => Some(State::Forbidden),
        CauseKind::NotServed | CauseKind::Ambiguous => Some(State::NotServed),
        _ => None,
    }
}

impl EntryInformer {
    /// Runs `work`, which may visit every object. If the store is large, it runs on a blocking thread.
    async fn run_over_objects(self: &Arc<Self>, work: impl FnOnce(&Self) + Send + 'static) {
        if self.store().view().objects() <= MOST_FREED_IN_PLACE / 4 {
            return work(self);
        }
        let this = self.clone();
        self.context.tasks.spawn_blocking(move || work(&this)).await;
    }

    async fn rearrange_without_blocking(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Arrangement) + Send + 'static,
    ) {
        self.run_over_objects(|this| this.rearrange(change)).await;
    }

    fn backoff(&self) -> Backoff {
        let identity = (self.context.list_options.seed, &self.spec.key);
        Backoff::new(BuildHasherDefault::<DefaultHasher>::new().hash_one(identity))
    }

    async fn pause(&self, pause: Duration) {
        let _ = tokio::time::timeout(pause, self.retry.notified()).await;
    }
}
