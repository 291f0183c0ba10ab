//! Decides whether the stores are current enough to reconcile in a namespace.
//!
//! Every partition that the reconciler may read must be `ready`, but that is not enough. A resumed watch is
//! `ready` before its backlog has arrived, and a new leader's stores may lack the previous leader's last
//! writes. So each time a partition becomes ready, it must first pass a *barrier*: a wait until the store has
//! everything that the server had when the wait began. A barrier also waits for a real list to replace
//! objects from a state file. Only a first list without errors, and without leader election, needs none.
//!
//! A passed barrier is recorded with the time at which the partition became ready. If the partition fails and
//! recovers between two checks, that time changes, so the gate still closes.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use kubecache_store::{PartitionStatus, State};
use tokio::task::JoinSet;

use crate::internal::Input;

const BETWEEN_BARRIERS: Duration = Duration::from_secs(1);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(30);
/// A first list and the change to `ready` get separate timestamps. Within this tolerance they count as the
/// same event.
const SAME_MOMENT: Duration = Duration::from_secs(1);

/// An input's position, and the namespace of one of its partitions.
type PartitionKey = (usize, Option<String>);

#[derive(Clone, Copy, PartialEq)]
enum Trust {
    NeedsBarrier,
    InBarrier,
    /// The partition has passed a barrier since it became ready at this time.
    Trusted(SystemTime),
}

pub(crate) struct Gate {
    /// The first is the store of the reconciled kind.
    inputs: Arc<[Arc<dyn Input>]>,
    /// Whether even a partition that has never failed needs a barrier.
    follows_a_leader: bool,
    trust: HashMap<PartitionKey, Trust>,
    barriers: JoinSet<(PartitionKey, Trust)>,
}

impl Gate {
    pub(crate) fn new(inputs: Arc<[Arc<dyn Input>]>, follows_a_leader: bool) -> Self {
        Self { inputs, follows_a_leader, trust: HashMap::new(), barriers: JoinSet::new() }
    }

    /// Whether keys in `namespace` may be reconciled now. This also starts every barrier that is needed, so
    /// that they run in parallel.
    pub(crate) fn is_open(&mut self, namespace: &str) -> bool {
        let mut is_open = true;
        for position in 0..self.inputs.len() {
            for partition in partitions_for(&*self.inputs[position], namespace) {
                is_open &= self.is_trusted(position, partition);
            }
        }
        is_open
    }

    fn is_trusted(&mut self, position: usize, partition: PartitionStatus) -> bool {
        let input = &self.inputs[position];
        match partition.health.state() {
            State::Ready => {}
            // A reconciled kind that is not served has no objects, but the deletions of its former objects
            // must still be handled.
            State::NotServed => return position == 0 || input.is_optional(),
            _ => return false,
        }
        let since = partition.health.since();
        let (key, trusted) = ((position, partition.namespace), Trust::Trusted(since));
        let is_ready_since_first_list =
            partition.synced_at.is_some_and(|first_list| since <= first_list + SAME_MOMENT);
        let is_untroubled = is_ready_since_first_list
            && partition.errors == 0
            && partition.saved_at.is_none()
            && !self.follows_a_leader;
        let trust = self.trust.entry(key.clone()).or_insert(if is_untroubled {
            trusted
        } else {
            Trust::NeedsBarrier
        });
        if *trust != trusted && *trust != Trust::InBarrier {
            *trust = Trust::InBarrier;
            let input = input.clone();
            self.barriers.spawn(async move {
                let trust = pass_barrier(&*input, key.1.as_deref(), partition.errors).await;
                (key, trust)
            });
        }
        *trust == trusted
    }

    /// Waits for a barrier to end, and records its result. This is cancel safe.
    pub(crate) async fn barrier_ended(&mut self) {
        match self.barriers.join_next().await {
            Some(Ok((key, trust))) => _ = self.trust.insert(key, trust),
            _ => std::future::pending().await,
        }
    }
}

/// The partitions that a reconcile in `namespace` may read. That is all of them if the input does not watch
/// that namespace, or the reconciled kind is cluster-scoped.
fn partitions_for(input: &dyn Input, namespace: &str) -> Vec<PartitionStatus> {
    match input.partition_for(namespace).filter(|_| !namespace.is_empty()) {
        Some(partition) => vec![partition],
        None => input.reader().partitions().into_iter().filter(|partition| !partition.excluded).collect(),
    }
}

/// The time at which each partition that matters in `namespace` entered its current state. While these times
/// stay the same, so does the gate's answer.
pub(crate) fn state_change_times(inputs: &[Arc<dyn Input>], namespace: &str) -> Vec<SystemTime> {
    inputs
        .iter()
        .flat_map(|input| partitions_for(&**input, namespace))
        .map(|partition| partition.health.since())
        .collect()
}

async fn pass_barrier(input: &dyn Input, namespace: Option<&str>, errors_before: u64) -> Trust {
    // The barrier has no deadline. Restarting it would wait for a later resourceVersion, which might take
    // another long relist.
    let mut barrier = input.caught_up(namespace);
    let passed = loop {
        match tokio::time::timeout(BETWEEN_WARNINGS, &mut barrier).await {
            Ok(passed) => break passed,
            Err(_) => tracing::warn!(
                key = input.reader().collection().key(),
                namespace,
                "waiting for the store to catch up"
            ),
        }
    };
    if let Err(error) = passed {
        tracing::warn!(%error, "not reconciling until the store has caught up");
        tokio::time::sleep(BETWEEN_BARRIERS).await;
        return Trust::NeedsBarrier;
    }
    // If a request failed in the meantime, another barrier is needed. Being stale during a long relist does
    // not count, because the barrier itself may have caused that relist.
    match input.partition_for(namespace.unwrap_or_default()) {
        Some(now) if now.errors == errors_before && now.health.state() == State::Ready => {
            Trust::Trusted(now.health.since())
        }
        _ => Trust::NeedsBarrier,
    }
}
