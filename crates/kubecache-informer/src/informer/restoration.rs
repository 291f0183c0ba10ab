//! Fills an entry from a state file before its first request, and replaces that data with a real list when a
//! caller is going to act on it.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use futures::{FutureExt, future::BoxFuture};
use kubecache_diagnostics::{Cause, PartitionStatus, Resource, State, Verb};
use kubecache_store::{Collection, Membership, Partition, Selector, StoreReader, internal::is_to_be_filled};
use kubecache_sync::{WaitError, internal::explained};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{EntryInformer, barrier::Awaited};
use crate::{
    context::Task,
    plan::{NamespaceFallback, NamespaceSearch},
    supervisor::switch_to,
};

pub(crate) struct Restoration {
    stage: Mutex<Stage>,
    /// The restore future holds the sender, so this closes whether that finishes, panics or is cancelled.
    has_ended: watch::Receiver<()>,
    pub(crate) needs_list: watch::Sender<bool>,
    /// Set from when the file is accepted until real lists have replaced everything loaded from it.
    is_in_use: AtomicBool,
}

enum Stage {
    Waiting(BoxFuture<'static, ()>),
    Begun { _task: Task },
    Stopped,
}

/// Which partitions an entry had when it was saved.
#[derive(Debug)]
pub struct SavedLayout {
    /// The resource that the entry held.
    pub resource: Resource,
    /// The label selector that chose its namespaces, if it had one.
    pub namespace_selector: Option<String>,
    /// Whether its cluster-wide list was forbidden, so that it had fallen back to single namespaces.
    pub was_refused: bool,
    /// Its namespaces, each with whether it was included in the entry's listings.
    pub namespaces: BTreeMap<String, bool>,
    /// The namespaces that were not watched, because of the limit on partitions.
    pub skipped: Vec<String>,
}

impl EntryInformer {
    /// Runs `restore` as soon as the cache starts, whatever the entry's tier. The entry sends no request
    /// until that has ended. Call this before adding the entry to an orchestrator.
    pub fn restore_with(&self, restore: impl Future<Output = ()> + Send + 'static) {
        let (running, has_ended) = watch::channel(());
        let stage = Mutex::new(Stage::Waiting(restore.map(move |()| drop(running)).boxed()));
        let (needs_list, is_in_use) = Default::default();
        self.restoration.get_or_init(|| Box::new(Restoration { stage, has_ended, needs_list, is_in_use }));
        self.context.state_file.enrol(&self.this);
    }

    pub(super) fn begin_restoring(&self) {
        let Some(mut stage) = self.restoration.get().map(|restoration| restoration.stage.lock()) else {
            return;
        };
        *stage = match std::mem::replace(&mut *stage, Stage::Stopped) {
            Stage::Waiting(restore) => Stage::Begun { _task: self.context.tasks.spawn(restore) },
            other => other,
        };
    }

    pub(super) fn stop_restoring(&self) {
        if let Some(restoration) = self.restoration.get() {
            *restoration.stage.lock() = Stage::Stopped;
        }
    }

    pub(crate) async fn until_restored(&self) {
        if let Some(restoration) = self.restoration.get() {
            // Nothing is ever sent, so this returns when the sender is dropped.
            let _ = restoration.has_ended.clone().changed().await;
        }
    }

    /// The collection that the entry's store would use for `resource`.
    pub fn collection_for(&self, resource: Resource) -> std::sync::Arc<Collection> {
        self.spec.collection(&self.context, resource)
    }

    /// The label selector that chooses the entry's namespaces, if it has one and its kind is namespaced.
    pub fn namespace_selector(&self) -> Option<Selector> {
        self.latest.borrow().namespace_selector().cloned()
    }

    /// Takes the resource and namespaces from the saved layout instead of asking the server, as far as they
    /// fit the current scope. Returns the partitions to fill.
    pub fn arrange_as_saved(&self, saved: &SavedLayout) -> Vec<Partition> {
        self.restoration.get().inspect(|restoration| restoration.is_in_use.store(true, SeqCst));
        if !self.is_resolved() {
            switch_to(self, saved.resource.clone());
        }
        self.rearrange(|arrangement| {
            let names = saved.namespaces.keys().chain(&saved.skipped).cloned().collect();
            let selector = arrangement.namespace_selector().map(ToString::to_string);
            if saved.was_refused && arrangement.may_fall_back() {
                let refusal =
                    Cause::from_status(403, "as it did when the state file was saved").with_verb(Verb::List);
                arrangement.partitions.refusal = Some(refusal.clone());
                arrangement.fallback =
                    Some(NamespaceFallback { refusal, search: NamespaceSearch::Found(names) });
            } else if selector.is_some() && selector == saved.namespace_selector {
                arrangement.matching_namespaces = Some(names);
                arrangement.partitions.awaits_namespaces = false;
            } else {
                return;
            }
            arrangement.has_saved_namespaces = true;
            // The plan keeps these memberships, so the entry does not wait for namespaces that were forbidden.
            let member = |(name, &had_part): (&String, &bool)| {
                (Some(name.clone()), if had_part { Membership::Candidate } else { Membership::LateCandidate })
            };
            arrangement.partitions.watched = saved.namespaces.iter().map(member).collect();
        });
        self.writers().into_iter().filter(is_to_be_filled).collect()
    }

    /// Makes every partition whose objects came from a state file do a real list, now or once it has been
    /// loaded. Returns whether there may be any such partition.
    pub fn distrust_state_file(&self) -> bool {
        let may_be_in_use = |restoration: &&Restoration| {
            restoration.has_ended.has_changed().is_ok() || restoration.is_in_use.load(SeqCst)
        };
        let restoration = self.restoration.get().map(Box::as_ref).filter(may_be_in_use);
        restoration
            .inspect(|it| _ = it.needs_list.send_if_modified(|needs| !std::mem::replace(needs, true)))
            .is_some()
    }

    pub(crate) async fn until_list_is_needed(&self) {
        match self.restoration.get() {
            // The wait cannot fail, because `self` holds the sender.
            Some(restoration) => {
                drop(restoration.needs_list.subscribe().wait_for(|&is_needed| is_needed).await)
            }
            None => std::future::pending().await,
        }
    }

    /// Waits until real lists have replaced all data from a state file, in one namespace or in all.
    ///
    /// # Errors
    /// At `deadline`, or if the cache is offline.
    pub async fn until_listed(&self, namespace: Option<&str>, deadline: Instant) -> Result<(), WaitError> {
        if self.context.is_offline() {
            let problem = format!(
                "{} comes from a state file alone, and must not be acted on; use a cache that has a server",
                self.spec.key
            );
            return Err(explained(WaitError::not_watched(&self.spec.key, namespace), problem));
        }
        let Some(restoration) = self.restoration.get().filter(|_| self.distrust_state_file()) else {
            return Ok(());
        };
        let listed = async {
            self.until_restored().await;
            let mut writes = self.writes();
            while restoration.is_in_use.load(SeqCst) && !self.is_listed(None) {
                if namespace.is_some() && self.is_listed(namespace) {
                    return;
                }
                // The wait cannot fail, because `self` holds the sender.
                let _ = writes.changed().await;
            }
            restoration.is_in_use.store(false, SeqCst);
        };
        timeout_at(deadline, listed).await.map_err(|_| self.timed_out(Awaited::AllOf(namespace), None))
    }

    /// Whether no partition still needs a real list. A loading one does, since it may have replaced one that
    /// was readable.
    fn is_listed(&self, namespace: Option<&str>) -> bool {
        let is_due = |partition: &PartitionStatus| {
            partition.saved_at.is_some()
                || (partition.health.state() == State::Loading && !partition.excluded)
        };
        !self.latest.borrow().has_saved_namespaces
            && match namespace {
                Some(namespace) => !self.partition_for(namespace).as_ref().is_some_and(is_due),
                None => !self.store.partitions().iter().any(is_due),
            }
    }
}
