//! A barrier waits until the store has everything that the server had when the barrier began.

use std::{
    cmp::Ordering,
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use kubecache_diagnostics::{Cause, PartitionStatus, State};
use kubecache_lister::{
    compare_versions,
    internal::{CatchUpRequest, catch_ups, has_reached},
};
use kubecache_store::{
    StoreReader,
    internal::{NO_NAMESPACE, PartitionId},
};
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

/// The namespaces whose partitions a wait is for. The partitions are looked up again at every step, because
/// they can be split, merged or replaced meanwhile.
#[derive(Clone, Copy)]
pub(super) enum Awaited<'a> {
    /// One namespace, or with `None`, every partition that is not excluded. The wait fails if one of them is
    /// forbidden, not served, stopped or not watched.
    AllOf(Option<&'a str>),
    /// These namespaces, but leaving out those that would make `AllOf` fail.
    AvailableOf(&'a [&'a str]),
}

impl EntryInformer {
    /// Returns once the store shows everything that the server had when this was called, in one namespace or in all
    /// that are watched.
    ///
    /// # Errors
    /// At `deadline`, or as soon as one of the partitions concerned is forbidden, not served or stopped.
    pub async fn pass_barrier(&self, namespace: Option<&str>, deadline: Instant) -> Result<(), WaitError> {
        let (awaited, mut last_failure) = (Awaited::AllOf(namespace), None);
        let passed = async {
            let goal = self.probe(awaited, &mut last_failure).await?;
            self.reach(awaited, &goal).await
        };
        timeout_at(deadline, passed).await.unwrap_or_else(|_| Err(self.timed_out(awaited, last_failure)))
    }

    /// Asks the server for its current resourceVersion, retrying until it answers. One request is enough,
    /// because all namespaces share one sequence of versions.
    pub(super) async fn probe(
        &self,
        awaited: Awaited<'_>,
        last_failure: &mut Option<Cause>,
    ) -> Result<Goal, WaitError> {
        loop {
            let partitions = self.awaited_partitions(awaited)?;
            // If there is nothing to wait for, any goal will do.
            if partitions.first().is_none_or(is_of_no_namespace) {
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

    pub(super) fn timed_out(&self, awaited: Awaited<'_>, last_failure: Option<Cause>) -> WaitError {
        let partitions = match self.awaited_partitions(awaited) {
            Ok(partitions) => partitions,
            Err(error) => return error,
        };
        let Some(worst) = PartitionStatus::worst(&partitions).or(partitions.first()) else {
            return WaitError::not_watched(&self.spec.key, None);
        };
        let because = last_failure.as_ref().or(worst.health.cause()).map(|cause| format!(" ({cause})"));
        let problem = format!(
            "timed out waiting for {} to catch up with the server{}; try again, and do not act on what it holds",
            self.spec.key,
            because.unwrap_or_default()
        );
        explained(WaitError::of_partition(&self.spec.key, worst), problem)
    }

    pub(super) async fn reach(&self, awaited: Awaited<'_>, goal: &Goal) -> Result<(), WaitError> {
        // An entry that moves to another API version gets a new lister, which has to be asked again.
        while !self.reach_with_current_lister(awaited, goal).await? {}
        Ok(())
    }

    /// Returns `false` if the entry's lister is replaced first.
    async fn reach_with_current_lister(&self, awaited: Awaited<'_>, goal: &Goal) -> Result<bool, WaitError> {
        let lister = self.lister().ok_or_else(|| WaitError::not_watched(&self.spec.key, None))?;
        let (requests, ask_at) = (catch_ups(&lister), Instant::now() + BEFORE_ASKING);
        let (mut writes, mut answers) = (self.writes(), requests.changes());
        let mut asked = HashMap::<PartitionId, Arc<CatchUpRequest>>::new();
        let id_of = |partition: &PartitionStatus| {
            self.store.peek(|view| view.writable_partition(partition.namespace.as_deref()))
        };
        loop {
            // A partition that is being replaced discards its list, but the request still counts as answered.
            // So a list is proof only if its partition is still writable after it, and `listed` must be read
            // before `id_of` is called.
            let listed: HashSet<_> =
                asked.iter().filter(|(_, request)| request.is_listed()).map(|(id, _)| *id).collect();
            let mut behind = self.awaited_partitions(awaited)?;
            behind.retain(|partition| {
                let is_there = matches!(goal, Goal::Version(version) if shows_version(partition, version));
                !is_there
                    && !is_of_no_namespace(partition)
                    && !id_of(partition).is_some_and(|id| listed.contains(&id))
            });
            if behind.is_empty() {
                return Ok(true);
            }
            if self.lister().is_some_and(|current| !Arc::ptr_eq(&catch_ups(&current), &requests)) {
                return Ok(false);
            }
            let is_time_to_ask = Instant::now() >= ask_at;
            for partition in behind.iter().filter(|_| is_time_to_ask) {
                let Some(id) = id_of(partition) else { continue };
                asked.entry(id).or_insert_with(|| {
                    // The server has just answered, so cut short any backoff from an outage.
                    if partition.health.state() != State::Ready {
                        lister.retry_now();
                    }
                    requests.ask(
                        partition.namespace.as_deref(),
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

    fn awaited_partitions(&self, awaited: Awaited<'_>) -> Result<Vec<PartitionStatus>, WaitError> {
        match awaited {
            Awaited::AllOf(namespace) => self.partitions_for(namespace),
            Awaited::AvailableOf(namespaces) => {
                let (view, mut seen) = (self.store.view(), HashSet::new());
                let covering = namespaces.iter().filter_map(|namespace| view.partition_for(namespace));
                let covering = covering.filter(|partition| seen.insert(partition.namespace.clone()));
                Ok(covering.filter(|partition| !has_nothing_to_show(partition)).collect())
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
