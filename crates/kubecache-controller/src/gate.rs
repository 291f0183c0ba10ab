//! Whether the stores are fit to act on in a namespace.
//!
//! A partition must be `ready`. But a watch that resumes is ready before its backlog has arrived, and a standby's stores
//! may lack its predecessor's last writes. So each stretch of being ready must first pass a barrier. A stretch is known
//! by the time at which it began, so a state that came and went unnoticed still shuts the gate. A barrier also waits for a
//! real list in place of what a state file has brought.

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
/// A first list and the state that it brings are stamped one after the other.
const SAME_MOMENT: Duration = Duration::from_secs(1);

/// An input's position, and the namespace of one of its partitions.
type PartitionKey = (usize, Option<String>);

#[derive(Clone, Copy, PartialEq)]
enum Trust {
    NeedsBarrier,
    InBarrier,
    /// For the stretch that began then.
    Trusted(SystemTime),
}

pub(crate) struct Gate {
    /// The first is the reconciled one.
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

    /// It also begins the barriers that are needed, all at once.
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
            // A reconciled kind that is not served has no objects, but its deletions must still be heard.
            State::NotServed => return position == 0 || input.is_optional(),
            _ => return false,
        }
        let since = partition.health.since();
        let (key, trusted) = ((position, partition.namespace), Trust::Trusted(since));
        let is_first_stretch =
            partition.synced_at.is_some_and(|first_list| since <= first_list + SAME_MOMENT);
        let is_untroubled = is_first_stretch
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

    /// Returns when a barrier has ended. It is safe to cancel.
    pub(crate) async fn barrier_ended(&mut self) {
        match self.barriers.join_next().await {
            Some(Ok((key, trust))) => _ = self.trust.insert(key, trust),
            _ => std::future::pending().await,
        }
    }
}

/// Those that a reconcile in `namespace` may read. Where the input does not watch that namespace, or the reconciled
/// kind has none, it may read any.
fn partitions_for(input: &dyn Input, namespace: &str) -> Vec<PartitionStatus> {
    match input.partition_for(namespace).filter(|_| !namespace.is_empty()) {
        Some(partition) => vec![partition],
        None => input.reader().partitions().into_iter().filter(|partition| !partition.excluded).collect(),
    }
}

/// When each partition that matters in `namespace` came into its state. While that stays the same, so does the gate.
pub(crate) fn stretches(inputs: &[Arc<dyn Input>], namespace: &str) -> Vec<SystemTime> {
    inputs
        .iter()
        .flat_map(|input| partitions_for(&**input, namespace))
        .map(|partition| partition.health.since())
        .collect()
}

async fn pass_barrier(input: &dyn Input, namespace: Option<&str>, errors_before: u64) -> Trust {
    // It has no deadline: starting again would need a later version, and so perhaps another long relist.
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
    // A failure meanwhile calls for another barrier. Being stale during a long relist, which the barrier itself may
    // have caused, does not.
    match input.partition_for(namespace.unwrap_or_default()) {
        Some(now) if now.errors == errors_before && now.health.state() == State::Ready => {
            Trust::Trusted(now.health.since())
        }
        _ => Trust::NeedsBarrier,
    }
}
