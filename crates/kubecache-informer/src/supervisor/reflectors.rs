//! One reflector for each partition, each in a task of its own so that they can use several cores.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use kubecache_diagnostics::{Cause, CauseKind, Health, State};
use kubecache_lister::{
    Lister,
    internal::{resuming, run_until_forbidden_boxed, timed},
};
use kubecache_store::{
    Activity, Partition, StoreReader, StoreWriter,
    internal::{PartitionId, has_unfilled_indexes, is_to_be_filled, partition_id},
};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use super::candidate::CandidateNamespace;
use crate::{context::Task, informer::EntryInformer};

/// Sent when the cluster-wide reflector has stopped on a 403, leaving its partition unchanged.
pub(super) struct Refused {
    pub(super) partition: PartitionId,
    pub(super) cause: Cause,
}

pub(super) struct Reflectors {
    informer: Arc<EntryInformer>,
    running: Mutex<BTreeMap<PartitionId, Task>>,
    refusals: UnboundedSender<Refused>,
}

impl Reflectors {
    pub(super) fn new(informer: Arc<EntryInformer>, refusals: UnboundedSender<Refused>) -> Self {
        Self { informer, running: Mutex::default(), refusals }
    }

    pub(super) async fn follow_plan(&self) {
        let mut arrangements = self.informer.latest.subscribe();
        loop {
            self.start_and_stop();
            // The wait cannot fail, because the informer holds the sender.
            let _ = arrangements.changed().await;
        }
    }

    /// Starts the partition's reflector again, if the entry still has that partition.
    pub(super) fn restart(&self, partition: PartitionId) {
        self.running.lock().remove(&partition);
        self.start_and_stop();
    }

    fn start_and_stop(&self) {
        let latest = self.informer.latest.borrow().clone();
        // These namespaces came from a state file, and may no longer match the selector. They must not become
        // ready until that is confirmed.
        if latest.has_saved_namespaces && latest.matching_namespaces.is_some() {
            return;
        }
        let resolved = self.informer.resolved.read();
        let Some((collection, lister)) =
            resolved.as_ref().map(|found| (found.collection.clone(), found.lister.clone()))
        else {
            return;
        };
        drop(resolved);
        let mut running = self.running.lock();
        let mut previous = std::mem::take(&mut *running);
        for partition in self.informer.writers() {
            let id = partition_id(&partition);
            if let Some(task) = previous.remove(&id) {
                running.insert(id, task);
            } else if Arc::ptr_eq(&partition.collection(), &collection) && is_to_be_filled(&partition) {
                let reflect = reflect(
                    self.informer.clone(),
                    lister.clone(),
                    Arc::new(partition),
                    self.refusals.clone(),
                );
                running.insert(id, self.informer.context.tasks.spawn(reflect));
            }
        }
    }
}

async fn reflect(
    informer: Arc<EntryInformer>,
    lister: Lister,
    partition: Arc<Partition>,
    refusals: UnboundedSender<Refused>,
) {
    // Inherited objects may predate an index, and so be missing from it.
    if has_unfilled_indexes(&partition) {
        let partition = partition.clone();
        informer.context.tasks.spawn_blocking(move || partition.fill_indexes()).await;
    }
    let candidate = CandidateNamespace::of(&partition, &informer);
    if let Some(candidate) = &candidate {
        // Ignore a panic in the source here. The list that follows will report it.
        let _ = AssertUnwindSafe(Box::pin(candidate.review(&partition))).catch_unwind().await;
    }
    let mut backoff = informer.backoff();
    loop {
        let may_fall_back = || partition.namespace().is_none() && informer.latest.borrow().may_fall_back();
        // Box the future at once, or this task would reserve room for a second copy of it.
        let reflector = {
            let timer = informer.listener.timer.clone().map(|timer| timer as _);
            let mut reflector = timed(lister.reflector(partition.namespace(), partition.clone()), timer);
            let status = partition.status();
            if let Some(restoration) = informer.restoration.get()
                && status.saved_at.is_some()
                && status.health.state().is_synced()
            {
                reflector = resuming(reflector, &status, restoration.needs_list.subscribe());
            }
            let reflector = candidate
                .iter()
                .fold(reflector, |reflector, candidate| candidate.pace(reflector, &partition));
            run_until_forbidden_boxed(reflector, may_fall_back)
        };
        if let Ok(cause) = AssertUnwindSafe(reflector).catch_unwind().await {
            // The supervisor outlives this task.
            let _ = refusals.send(Refused { partition: partition_id(&partition), cause });
            return;
        }
        // The source can be user code, and so may panic. The partition must not stay ready while nothing
        // updates it.
        let cause = Cause::new(CauseKind::Interrupted, "the source or the reflector panicked");
        partition.note(Activity::Failure(cause.clone()));
        if !partition.status().health.state().is_failed() {
            partition.set_health(Health::new(State::Loading, Some(cause.clone())));
        }
        informer.pause(backoff.after(&cause)).await;
    }
}
