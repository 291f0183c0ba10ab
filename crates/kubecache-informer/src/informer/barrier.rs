//! A barrier waits until the store has everything that the server had when the barrier began.

use std::{cmp::Ordering, collections::HashMap, sync::Arc, time::Duration};

use kubecache_diagnostics::{Cause, PartitionStatus, State};
use kubecache_lister::{
    compare_versions,
    internal::{CatchUpRequest, catch_ups, has_reached},
};
use kubecache_store::{StoreReader, internal::NO_NAMESPACE};
use kubecache_sync::{WaitError, internal::explained};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::EntryInformer;

/// How long to wait before asking a reflector to catch up. A busy watch gets there by itself in this time,
/// and then need not be restarted.
const BEFORE_ASKING: Duration = Duration::from_millis(50);
const BETWEEN_PROBES: Duration = Duration::from_secs(1);

/// What proves that a partition has caught up. A list that starts after the barrier is always proof as well.
pub(super) enum Goal {
    Version(String),
    NewList,
}

impl EntryInformer {
    /// Returns once the store shows everything that the server had when this was called, in one namespace or in all
    /// that are watched.
    ///
    /// # Errors
    /// At `deadline`, or as soon as one of the partitions concerned is forbidden, not served or stopped.
    pub async fn pass_barrier(&self, namespace: Option<&str>, deadline: Instant) -> Result<(), WaitError> {
        let mut last_failure = None;
        let passed = async {
            let goal = self.probe(namespace, &mut last_failure).await?;
            self.reach(namespace, &goal).await
        };
        timeout_at(deadline, passed).await.unwrap_or_else(|_| Err(self.timed_out(namespace, last_failure)))
    }

    /// Asks the server for its current resourceVersion, retrying until it answers. One request is enough,
    /// because all namespaces share one sequence of versions.
    pub(super) async fn probe(
        &self,
        namespace: Option<&str>,
        last_failure: &mut Option<Cause>,
    ) -> Result<Goal, WaitError> {
        loop {
            let partitions = self.partitions_for(namespace)?;
            if is_of_no_namespace(&partitions[0]) {
                return Ok(Goal::NewList);
            }
            if let Some(lister) = self.lister() {
                match lister.probe(partitions[0].namespace.as_deref()).await {
                    Ok(version) => {
                        *last_failure = None;
                        // Only a new list helps if the version is useless. Some aggregated APIs give every
                        // list the version "0", and a server that is behind the store has had its etcd
                        // restored.
                        let is_ahead =
                            |held: &String| compare_versions(held, &version).is_some_and(Ordering::is_gt);
                        let is_useless = matches!(version.as_str(), "" | "0")
                            || partitions.iter().filter_map(|it| it.resource_version.as_ref()).any(is_ahead);
                        return Ok(if is_useless { Goal::NewList } else { Goal::Version(version) });
                    }
                    Err(cause) => *last_failure = Some(cause),
                }
            }
            sleep(BETWEEN_PROBES).await;
        }
    }

    pub(super) fn timed_out(&self, namespace: Option<&str>, last_failure: Option<Cause>) -> WaitError {
        let partitions = match self.partitions_for(namespace) {
            Ok(partitions) => partitions,
            Err(error) => return error,
        };
        let worst = PartitionStatus::worst(&partitions).unwrap_or(&partitions[0]);
        let because = last_failure.as_ref().or(worst.health.cause()).map(|cause| format!(" ({cause})"));
        let problem = format!(
            "timed out waiting for {} to catch up with the server{}; try again, and do not act on what it holds",
            self.spec.key,
            because.unwrap_or_default()
        );
        explained(WaitError::of_partition(&self.spec.key, worst), problem)
    }

    pub(super) async fn reach(&self, namespace: Option<&str>, goal: &Goal) -> Result<(), WaitError> {
        let lister = self.lister().ok_or_else(|| WaitError::not_watched(&self.spec.key, namespace))?;
        let (catch_ups, ask_at) = (catch_ups(&lister), Instant::now() + BEFORE_ASKING);
        let (mut writes, mut answers) = (self.writes(), catch_ups.changes());
        let mut asked = HashMap::<Option<String>, Arc<CatchUpRequest>>::new();
        loop {
            let mut behind = self.partitions_for(namespace)?;
            behind.retain(|partition| {
                let is_there = matches!(goal, Goal::Version(version) if shows_version(partition, version));
                !is_there
                    && !is_of_no_namespace(partition)
                    && !asked.get(&partition.namespace).is_some_and(|request| request.is_listed())
            });
            if behind.is_empty() {
                return Ok(());
            }
            let is_time_to_ask = Instant::now() >= ask_at;
            for partition in behind.into_iter().filter(|_| is_time_to_ask) {
                asked.entry(partition.namespace).or_insert_with_key(|namespace| {
                    // The server has just answered, so cut short any backoff from an outage.
                    if partition.health.state() != State::Ready {
                        lister.retry_now();
                    }
                    catch_ups.ask(
                        namespace.as_deref(),
                        if let Goal::Version(version) = goal { version } else { "" },
                    )
                });
            }
            tokio::select! {
                biased;
                () = sleep_until(ask_at), if !is_time_to_ask => {}
                _ = writes.changed() => {}
                _ = answers.changed() => {}
            }
        }
    }

    /// The partition that covers `namespace`, or with `None`, all that are not excluded. The result is never
    /// empty.
    fn partitions_for(&self, namespace: Option<&str>) -> Result<Vec<PartitionStatus>, WaitError> {
        let partitions: Vec<_> = match namespace {
            Some(namespace) => self.partition_for(namespace).into_iter().collect(),
            None => self.store.partitions().into_iter().filter(|partition| !partition.excluded).collect(),
        };
        match partitions.iter().find(|partition| has_nothing_to_show(partition)) {
            Some(failed) => Err(WaitError::of_partition(&self.spec.key, failed)),
            None if partitions.is_empty() => Err(WaitError::not_watched(&self.spec.key, namespace)),
            None => Ok(partitions),
        }
    }

    /// The partition that covers `namespace`, or `None` if that is not watched.
    pub fn partition_for(&self, namespace: &str) -> Option<PartitionStatus> {
        self.store.peek(|view| view.partition_for(namespace))
    }
}

pub(super) fn shows_version(partition: &PartitionStatus, version: &str) -> bool {
    partition.health.state().is_synced()
        && partition.resource_version.as_deref().is_some_and(|reached| has_reached(reached, version))
}

/// Whether the partition is in a state in which waiting for it is pointless.
pub(super) fn has_nothing_to_show(partition: &PartitionStatus) -> bool {
    matches!(partition.health.state(), State::Forbidden | State::NotServed | State::Stopped)
}

/// Whether this is the placeholder for a selector that matches no namespace. It has nothing to catch up with.
fn is_of_no_namespace(partition: &PartitionStatus) -> bool {
    partition.namespace.as_deref() == Some(NO_NAMESPACE)
}
