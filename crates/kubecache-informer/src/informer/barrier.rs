//! Waits until the store has all that the server had at some moment.

use std::{collections::HashMap, sync::Arc, time::Duration};

use kubecache_diagnostics::{PartitionStatus, State};
use kubecache_lister::internal::{CatchUpRequest, catch_ups, has_reached};
use kubecache_store::StoreReader;
use kubecache_sync::{WaitError, internal::explained};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::EntryInformer;

/// A busy watch gets there by itself within this long, and then need not be disturbed.
const BEFORE_ASKING: Duration = Duration::from_millis(50);
const BETWEEN_PROBES: Duration = Duration::from_secs(1);

impl EntryInformer {
    /// Returns once the store shows everything that the server had when this was called, in one namespace or in all
    /// that are watched.
    ///
    /// # Errors
    /// At `deadline`, or as soon as a partition that it is about is forbidden, not served or stopped.
    pub async fn pass_barrier(&self, namespace: Option<&str>, deadline: Instant) -> Result<(), WaitError> {
        let mut last_failure = None;
        let passed = async {
            loop {
                let partition = self.partitions_for(namespace)?.swap_remove(0);
                if let Some(lister) = self.lister() {
                    // All namespaces share one sequence of versions, so any partition can ask.
                    match lister.probe(partition.namespace.as_deref()).await {
                        Ok(version) => {
                            last_failure = None;
                            return self.reach(namespace, &version).await;
                        }
                        Err(cause) => last_failure = Some(cause),
                    }
                }
                sleep(BETWEEN_PROBES).await;
            }
        };
        if let Ok(passed) = timeout_at(deadline, passed).await {
            return passed;
        }
        let partitions = self.partitions_for(namespace)?;
        let worst = PartitionStatus::worst(&partitions).unwrap_or(&partitions[0]);
        let because = last_failure.as_ref().or(worst.health.cause()).map(|cause| format!(" ({cause})"));
        let problem = format!(
            "timed out waiting for {} to catch up with the server{}; try again, and do not act on what it holds",
            self.spec.key,
            because.unwrap_or_default()
        );
        Err(explained(WaitError::of_partition(&self.spec.key, worst), problem))
    }

    async fn reach(&self, namespace: Option<&str>, version: &str) -> Result<(), WaitError> {
        let lister = self.lister().ok_or_else(|| WaitError::not_watched(&self.spec.key, namespace))?;
        let (catch_ups, ask_at) = (catch_ups(&lister), Instant::now() + BEFORE_ASKING);
        let (mut writes, mut answers) = (self.writes(), catch_ups.changes());
        let mut asked = HashMap::<Option<String>, Arc<CatchUpRequest>>::new();
        loop {
            let mut behind = self.partitions_for(namespace)?;
            behind.retain(|partition| {
                // Some aggregated APIs give every list the version "0".
                let is_there = version != "0" && !version.is_empty() && shows_version(partition, version);
                !is_there && !asked.get(&partition.namespace).is_some_and(|request| request.is_listed())
            });
            if behind.is_empty() {
                return Ok(());
            }
            let is_time_to_ask = Instant::now() >= ask_at;
            for partition in behind.into_iter().filter(|_| is_time_to_ask) {
                asked.entry(partition.namespace).or_insert_with_key(|namespace| {
                    // The server has just answered, so a pause after an outage can end.
                    if partition.health.state() != State::Ready {
                        lister.retry_now();
                    }
                    catch_ups.ask(namespace.as_deref(), if version == "0" { "" } else { version })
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

    /// The partition that answers for `namespace`, or all that listings cover. There is at least one.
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

    /// The partition that answers for `namespace`, if that is watched.
    pub fn partition_for(&self, namespace: &str) -> Option<PartitionStatus> {
        self.store.peek(|view| view.partition_for(namespace))
    }
}

pub(super) fn shows_version(partition: &PartitionStatus, version: &str) -> bool {
    partition.health.state().is_synced()
        && partition.resource_version.as_deref().is_some_and(|reached| has_reached(reached, version))
}

/// Waiting for such a partition would be in vain.
pub(super) fn has_nothing_to_show(partition: &PartitionStatus) -> bool {
    matches!(partition.health.state(), State::Forbidden | State::NotServed | State::Stopped)
}
