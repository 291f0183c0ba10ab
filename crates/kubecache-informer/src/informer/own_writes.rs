//! Read-your-writes: tracks the program's own writes that the store may not show yet, and waits until it
//! does.

use std::{collections::BTreeMap, time::Duration};

use kubecache_diagnostics::{Cause, State};
use kubecache_lister::internal::has_reached;
use kubecache_store::{ObjectKey, internal::get_held};
use kubecache_sync::WaitError;
use tokio::time::{Instant, sleep_until};

use super::{
    EntryInformer,
    barrier::{Awaited, Goal, has_nothing_to_show, shows_version},
};

/// How long to wait for a write's watch event before using a barrier. It takes longer only if the watch is
/// dead or far behind.
const EVENT_PATIENCE: Duration = Duration::from_secs(2);
/// Above this many objects, writes are tracked per namespace instead. That bounds the memory of a program
/// that never reads consistently, or whose watch is down.
const MOST_REMEMBERED: usize = 4096;

/// The conditions under which the store is known to reflect a write. All that are set must hold.
#[derive(Clone, Debug, Default)]
pub struct Expectation {
    /// The partition has reached this resourceVersion.
    pub version: Option<String>,
    /// The store holds no object with this uid under the written name.
    pub removed_uid: Option<String>,
    /// The write may cause no watch event, so do not wait for one.
    pub may_go_unheard: bool,
    /// Only a barrier that begins after this moment proves that the store has the write.
    pub barrier_after: Option<Instant>,
}

impl Expectation {
    /// For a write whose outcome is unknown, but which cannot take effect after `moment`.
    pub fn settled_by(moment: Instant) -> Self {
        Self { barrier_after: Some(moment), ..Self::default() }
    }

    fn and(self, later: Self) -> Self {
        // Replies may come out of order.
        let version = match (self.version, later.version) {
            (Some(one), Some(other)) => Some(later_of(one, other)),
            (one, other) => one.or(other),
        };
        Self {
            version,
            removed_uid: later.removed_uid.or(self.removed_uid),
            may_go_unheard: self.may_go_unheard || later.may_go_unheard,
            barrier_after: self.barrier_after.max(later.barrier_after),
        }
    }
}

fn later_of(one: String, other: String) -> String {
    if has_reached(&one, &other) { one } else { other }
}

/// A copy of one record in [`OwnWrites`]: its key, sequence number and expectation.
type Pending = (ObjectKey, u64, Expectation);

/// By namespace and name. An empty name stands for any object in the namespace.
#[derive(Debug, Default)]
pub(super) struct OwnWrites {
    /// Each record has a sequence number, so that a reader does not remove a newer write than it waited for.
    pending: BTreeMap<ObjectKey, (u64, Expectation)>,
    recorded: u64,
    /// The size at which to prune next: twice what the last pruning left, so that the amortized cost per
    /// write is constant.
    prune_at: usize,
}

impl OwnWrites {
    fn insert(&mut self, key: ObjectKey, expectation: Expectation) {
        self.recorded += 1;
        let earlier = self.pending.remove(&key).unwrap_or_default().1;
        self.pending.insert(key, (self.recorded, earlier.and(expectation)));
    }

    /// The pending writes in one namespace, or in all if it is `None`.
    fn within(&self, namespace: Option<&str>) -> impl Iterator<Item = (&ObjectKey, &(u64, Expectation))> {
        let from_there = self.pending.range(ObjectKey::new(namespace.unwrap_or_default(), "")..);
        from_there.take_while(move |(key, _)| namespace.is_none_or(|name| key.namespace() == name))
    }
}

impl EntryInformer {
    /// Records a write to `key`. If the object's name is not known, leave the name empty.
    pub fn expect_write(&self, key: ObjectKey, expectation: Expectation) {
        let mut writes = self.own_writes.lock();
        writes.insert(key, expectation);
        if writes.pending.len() < writes.prune_at {
            return;
        }
        let now = Instant::now();
        writes.pending.retain(|key, (_, expected)| match self.can_show(key) {
            true => !self.shows(key, expected),
            // The partition cannot be read now. Its next list will include the write, unless that is still in
            // flight.
            false => expected.barrier_after > Some(now),
        });
        if writes.pending.len() > MOST_REMEMBERED {
            for (key, (_, expected)) in std::mem::take(&mut writes.pending) {
                let moment = expected.barrier_after.map_or(now, |moment| moment.max(now));
                writes.insert(ObjectKey::new(key.namespace(), ""), Expectation::settled_by(moment));
            }
        }
        writes.prune_at = (2 * writes.pending.len()).max(64);
    }

    /// The time after which no write with an unknown outcome can still take effect, in one namespace or in
    /// all.
    pub fn writes_are_over_at(&self, namespace: Option<&str>) -> Option<Instant> {
        self.own_writes.lock().within(namespace).filter_map(|(_, (_, expected))| expected.barrier_after).max()
    }

    /// Waits until the store reflects the writes recorded before this call. Pass `namespace`, or both
    /// `namespace` and `name`, to wait for only some of them. It does not wait for a namespace that is
    /// forbidden or not watched, because a read reports that by itself.
    ///
    /// # Errors
    /// If a barrier is needed, and cannot be passed within `timeout`.
    pub async fn until_own_writes_show(
        &self,
        namespace: Option<&str>,
        name: Option<&str>,
        timeout: Duration,
    ) -> Result<(), WaitError> {
        let (mut changes, patience) = (self.writes(), Instant::now() + EVENT_PATIENCE);
        let mut awaited = self.pending_writes(namespace, name);
        loop {
            awaited.retain(|(key, _, _)| self.can_show(key));
            self.forget(awaited.extract_if(.., |(key, _, expected)| self.shows(key, expected)).collect());
            if awaited.is_empty() {
                return Ok(());
            }
            let needs_barrier =
                awaited.iter().any(|(.., it)| it.may_go_unheard || it.barrier_after.is_some());
            if needs_barrier
                || !self.is_ready(&awaited[0].0)
                || tokio::time::timeout_at(patience, changes.changed()).await.is_err()
            {
                break;
            }
        }
        if let Some(moment) = awaited.iter().filter_map(|(.., expected)| expected.barrier_after).max() {
            sleep_until(moment).await;
        }
        let mut namespaces: Vec<_> = awaited.iter().map(|(key, ..)| key.namespace()).collect();
        namespaces.dedup();
        let mut last_failure = None;
        let caught_up = async {
            let goal = self.goal_for(&awaited, &namespaces, &mut last_failure).await?;
            self.reach(Awaited::AvailableOf(&namespaces), &goal).await
        };
        tokio::time::timeout(timeout, caught_up)
            .await
            .map_err(|_| self.timed_out(Awaited::AvailableOf(&namespaces), last_failure))??;
        // The wait has proved nothing about the namespaces that it left out.
        awaited.retain(|(key, _, _)| self.can_show(key));
        self.forget(awaited);
        Ok(())
    }

    /// Chooses what the store must reach. The server is probed only if the writes' own versions are not
    /// enough, because reaching its later version may take a relist.
    async fn goal_for(
        &self,
        awaited: &[Pending],
        namespaces: &[&str],
        last_failure: &mut Option<Cause>,
    ) -> Result<Goal, WaitError> {
        let version_if_enough = |(key, _, expected): &Pending| {
            let is_enough =
                expected.barrier_after.is_none() && expected.removed_uid.is_none() && self.is_ready(key);
            expected.version.clone().filter(|_| is_enough)
        };
        let versions: Option<Vec<_>> = awaited.iter().map(version_if_enough).collect();
        if let Some(latest) = versions.into_iter().flatten().reduce(later_of) {
            return Ok(Goal::Version(latest));
        }
        let goal = self.probe(Awaited::AvailableOf(namespaces), last_failure).await?;
        // Save the probed version. If this read times out, as during a long relist, the next one can wait for
        // the same version instead of a later one.
        if let Goal::Version(version) = &goal {
            let pending = &mut self.own_writes.lock().pending;
            for (key, number, _) in awaited {
                if let Some((_, expected)) = pending.get_mut(key).filter(|(latest, _)| latest == number) {
                    *expected = Expectation {
                        version: Some(version.clone()),
                        may_go_unheard: true,
                        ..Expectation::default()
                    };
                }
            }
        }
        Ok(goal)
    }

    fn pending_writes(&self, namespace: Option<&str>, name: Option<&str>) -> Vec<Pending> {
        let writes = self.own_writes.lock();
        let copy = |(key, (number, expected)): (&ObjectKey, &(u64, Expectation))| {
            (key.clone(), *number, expected.clone())
        };
        match (namespace, name) {
            (Some(namespace), Some(name)) => {
                let keys = ["", name].map(|name| ObjectKey::new(namespace, name));
                keys.iter().filter_map(|key| writes.pending.get_key_value(key)).map(copy).collect()
            }
            _ => writes.within(namespace).map(copy).collect(),
        }
    }

    fn forget(&self, shown: Vec<Pending>) {
        let pending = &mut self.own_writes.lock().pending;
        for (key, number, _) in shown {
            if pending.get(&key).is_some_and(|(latest, _)| *latest == number) {
                pending.remove(&key);
            }
        }
    }

    /// Whether the key's partition could ever show the write. If not, there is no need to wait: the read
    /// itself will fail, or report that the namespace is not covered.
    fn can_show(&self, key: &ObjectKey) -> bool {
        self.partition_for(key.namespace()).is_some_and(|partition| !has_nothing_to_show(&partition))
    }

    /// Whether the key's partition is ready. A stale one's version proves nothing, since etcd may have been
    /// restored.
    fn is_ready(&self, key: &ObjectKey) -> bool {
        self.partition_for(key.namespace()).is_some_and(|partition| partition.health.state() == State::Ready)
    }

    fn shows(&self, key: &ObjectKey, expected: &Expectation) -> bool {
        // Read the version before the object, so that the object is at least as new as the version.
        let has_version = expected.version.as_deref().is_none_or(|version| {
            self.partition_for(key.namespace()).is_some_and(|partition| shows_version(&partition, version))
        });
        let is_removed = |uid: &str| {
            get_held(&*self.store, key.namespace(), key.name())
                .is_ok_and(|held| held.is_none_or(|held| held.uid() != uid))
        };
        expected.barrier_after.is_none()
            && self.is_ready(key)
            && has_version
            && expected.removed_uid.as_deref().is_none_or(is_removed)
    }
}
