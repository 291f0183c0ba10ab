//! One entry at run time: its partitions, and the tasks that fill them.

mod announcer;
mod bodies;
mod fresh;
mod layout;
mod read;
mod tasks;

use std::sync::{Arc, Weak};

pub(crate) use announcer::Announcer;
use kubecache_diagnostics::{EntryStatus, State};
use kubecache_lister::compare_versions;
use kubecache_store::{Commit, Partition, StoreReader};
use kubecache_sync::Informer;
use layout::Layout;
use parking_lot::RwLock;
use tokio::sync::Notify;

use crate::{Index, Resource, SetupError, SetupErrorKind, context::Context, entry::Spec, scope::Reach};

pub(crate) struct Watched {
    /// As first given. Its scope and indexes have their later life in the layout.
    pub(crate) spec: Spec,
    pub(crate) context: Arc<Context>,
    pub(crate) announcer: Arc<Announcer>,
    /// Changed only inside [`rearrange`](Self::rearrange), where no other write goes on.
    layout: RwLock<Layout>,
    /// Cuts short the pauses of discovery and probing.
    retry: Notify,
    this: Weak<Self>,
}

pub(crate) fn is_cluster_wide(key: &str) -> SetupError {
    let problem =
        "it is cluster-wide, so it has no list of namespaces; give it a scope of namespaces instead";
    SetupError::of_entry(SetupErrorKind::InvalidScope, key, problem)
}

/// Whether `version` is `wanted` or later. Versions that are no numbers can only be equal.
pub(crate) fn has_reached(version: &str, wanted: &str) -> bool {
    version == wanted || compare_versions(version, wanted).is_some_and(|order| order.is_ge())
}

impl Watched {
    pub(crate) fn new(spec: Spec, context: Arc<Context>) -> Arc<Self> {
        let topic = context.hub.topic(&spec.key, spec.topic.clone());
        let watched = Arc::new_cyclic(|this| Self {
            announcer: Arc::new(Announcer::new(topic.clone(), &spec, &context)),
            layout: RwLock::new(Layout::new(&spec, &context)),
            retry: Notify::new(),
            this: this.clone(),
            spec,
            context,
        });
        drop(watched.layout.write().arrange(&watched));
        watched.context.hub.open(&topic, watched.clone());
        watched
    }

    /// Changes the layout, has the partitions follow, and publishes the result, all as one step.
    fn rearrange<T>(&self, change: impl FnOnce(&mut Layout) -> T) -> T {
        let (mut result, mut retired) = (None, Vec::new());
        self.announcer.topic.commit_alone(|| {
            let mut layout = self.layout.write();
            result = Some(change(&mut layout));
            let commit;
            (commit, retired) = layout.arrange(self);
            self.announcer.forget_bodies(&commit);
            commit
        });
        self.announcer.state_changed();
        drop(retired);
        result.expect("`commit_alone` runs its closure")
    }

    pub(crate) fn resource(&self) -> Resource {
        self.layout.read().collection.resource().clone()
    }

    /// Whether discovery has found its resource, or had no need to.
    pub(crate) fn is_resolved(&self) -> bool {
        self.layout.read().lister.is_some()
    }

    pub(crate) fn change_reach(
        &self,
        change: impl FnOnce(Reach) -> Result<Reach, SetupError>,
    ) -> Result<(), SetupError> {
        let is_new = self.rearrange(|layout| {
            let reach = self.context.settings.check_reach(&self.spec.key, change(layout.reach.clone())?)?;
            Ok(std::mem::replace(&mut layout.reach, reach) != layout.reach)
        })?;
        if is_new {
            // A forbidden cluster-wide partition may now be free to narrow.
            self.retry_now();
        }
        Ok(())
    }

    pub(crate) fn check_indexes(&self, indexes: &[Index]) -> Result<(), SetupError> {
        self.check_indexes_beside(&self.layout.read().indexes, indexes)
    }

    fn check_indexes_beside(&self, existing: &[Index], new: &[Index]) -> Result<(), SetupError> {
        let check = |index: &Index| {
            index.check_name(existing).map_err(|error| error.to_string())?;
            self.spec.content.check_held(index.paths())
        };
        new.iter()
            .filter(|index| !existing.contains(index))
            .try_for_each(check)
            .map_err(|problem| SetupError::of_entry(SetupErrorKind::InvalidEntry, &self.spec.key, problem))
    }

    /// Adding an index that is there already does nothing.
    pub(crate) fn add_index(&self, index: Index) -> Result<(), SetupError> {
        self.rearrange(|layout| {
            self.check_indexes_beside(&layout.indexes, std::slice::from_ref(&index))?;
            if !layout.indexes.contains(&index) {
                layout.partitions().for_each(|partition| drop(partition.add_index(index.clone())));
                layout.indexes.push(index);
            }
            Ok(())
        })?;
        let partitions = self.partitions_now();
        self.context.tasks.detach(async move {
            let fill = move || partitions.iter().for_each(|partition| partition.fill_indexes());
            tokio::task::spawn_blocking(fill).await
        });
        Ok(())
    }

    fn partitions_now(&self) -> Vec<Arc<Partition>> {
        self.layout.read().partitions().cloned().collect()
    }

    pub(crate) fn relist(&self) {
        self.layout.read().lister.iter().for_each(|lister| lister.relist());
        self.retry.notify_waiters();
    }

    pub(crate) fn retry_now(&self) {
        self.layout.read().lister.iter().for_each(|lister| lister.retry_now());
        self.retry.notify_waiters();
    }

    /// Ends its tasks and drops its objects, telling no subscriber.
    pub(crate) fn stop(&self) {
        let retired = self.layout.write().stop();
        self.announcer.stopped();
        drop(retired);
    }

    /// Stops it, and tells subscribers that its objects are no longer watched.
    pub(crate) fn remove(&self) {
        let mut retired = Vec::new();
        self.announcer.topic.commit_alone(|| -> Commit {
            retired = self.layout.write().stop();
            Partition::hand_over(&retired, &[])
        });
        self.context.hub.close_topic(&self.announcer.topic);
        self.announcer.stopped();
    }

    /// Whether it publishes client-go's informer metrics for its resource.
    #[cfg(feature = "prometheus")]
    pub(crate) fn publishes(&self) -> bool {
        self.layout.read().registration.as_ref().is_some_and(|registration| registration.publishes())
    }

    pub(crate) fn state(&self) -> State {
        self.status().state()
    }
}

impl Informer for Watched {
    fn start(&self) {
        let mut layout = self.layout.write();
        if let Some(this) = self.this.upgrade().filter(|_| !layout.is_stopped) {
            layout.steward = Some(self.context.tasks.spawn(this.steward()));
        }
    }

    fn status(&self) -> EntryStatus {
        let layout = self.layout.read();
        let (resource, topic) = (layout.collection.resource().clone(), &self.announcer.topic);
        let mut status =
            EntryStatus::new(&self.spec.key, resource, self.spec.tier, layout.union.partitions());
        status.optional = self.spec.optional;
        status.encoding = layout.lister.as_ref().map(|lister| lister.encoding()).unwrap_or_default();
        status.forbidden_seen |= layout.past.forbidden_seen;
        status.relists += layout.past.relists;
        status.errors += layout.past.errors;
        (status.backlog, status.dropped) = (topic.backlog(), topic.dropped());
        status.panics = layout.collection.panics();
        status
    }

    fn mark_overdue(&self) {
        self.partitions_now().iter().for_each(|partition| partition.mark_overdue());
    }
}

impl std::fmt::Debug for Watched {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Watched").field(&self.spec.key).finish()
    }
}
