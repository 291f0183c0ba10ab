//! Applies changes of an entry's resource, scope, rights and indexes to its store.

use std::{collections::BTreeSet, sync::Arc};

use kubecache_diagnostics::Registration;
use kubecache_lister::Lister;
use kubecache_store::{Collection, Index, IndexError, Partition, Selector, internal::PartitionSet};
use parking_lot::MutexGuard;

use super::EntryInformer;
use crate::{
    context::Context,
    plan::{CandidateRules, NamespaceFallback, may_fall_back, plan, plan_labelled},
    scope::ResolvedScope,
    spec::EntrySpec,
};

/// The inputs of [`plan`], and its last result.
#[derive(Clone, Debug)]
pub(crate) struct Arrangement {
    pub(crate) collection: Arc<Collection>,
    pub(crate) scope: ResolvedScope,
    /// Set while the cluster-wide list is refused, and single namespaces are watched instead.
    pub(crate) fallback: Option<NamespaceFallback>,
    /// For a scope by label, the matching namespaces, once they are known.
    pub(crate) matching_namespaces: Option<BTreeSet<String>>,
    /// Whether `fallback` or `matching_namespaces` came from a state file, and the server has not confirmed
    /// it.
    pub(crate) has_saved_namespaces: bool,
    pub(crate) partitions: PartitionSet,
    pub(crate) is_stopped: bool,
}

/// What an entry has once its resource is known.
pub(crate) struct ResolvedResource {
    pub(crate) collection: Arc<Collection>,
    pub(crate) lister: Lister,
    /// The entry's claim to publish the resource's metrics.
    pub(crate) registration: Option<Registration>,
}

impl Arrangement {
    /// Creates an arrangement with no partitions. Call `plan_again` to compute them.
    pub(super) fn new(collection: Arc<Collection>, scope: ResolvedScope) -> Self {
        Self {
            collection,
            scope,
            fallback: None,
            matching_namespaces: None,
            has_saved_namespaces: false,
            partitions: PartitionSet::default(),
            is_stopped: false,
        }
    }

    pub(crate) fn may_fall_back(&self) -> bool {
        may_fall_back(&self.scope, self.collection.resource())
    }

    /// The label selector that chooses the entry's namespaces, if it has one and its kind is namespaced.
    pub(crate) fn namespace_selector(&self) -> Option<&Selector> {
        match &self.scope {
            ResolvedScope::Labelled(selector) if self.collection.resource().is_namespaced() => Some(selector),
            _ => None,
        }
    }

    pub(super) fn plan_again(&mut self, rules: &CandidateRules) {
        if !self.may_fall_back() {
            self.fallback = None;
        }
        self.has_saved_namespaces &= self.matching_namespaces.is_some() || self.fallback.is_some();
        self.partitions = match self.namespace_selector() {
            Some(_) => plan_labelled(self.matching_namespaces.as_ref(), rules, &self.partitions),
            None => {
                plan(&self.scope, self.collection.resource(), self.fallback.as_ref(), rules, &self.partitions)
            }
        };
    }
}

impl ResolvedResource {
    pub(crate) fn new(spec: &EntrySpec, context: &Context, collection: Arc<Collection>) -> Self {
        let registration = context.name.as_ref().map(|name| name.register(collection.resource()));
        Self { lister: spec.lister(context, collection.clone()), collection, registration }
    }
}

impl EntryInformer {
    /// Changes the entry's scope. Namespaces that stay keep their watches, and new partitions inherit the
    /// objects of those that they replace.
    ///
    /// # Errors
    /// If `change` fails, its error is returned and the scope stays as it was.
    pub fn change_scope<E>(
        &self,
        change: impl FnOnce(ResolvedScope) -> Result<ResolvedScope, E>,
    ) -> Result<(), E> {
        let mut arrangement = self.arrangement.lock();
        let scope = change(arrangement.scope.clone())?;
        if scope != arrangement.scope {
            (arrangement.scope, arrangement.matching_namespaces) = (scope, None);
            self.follow(arrangement);
            // If the entry is waiting for its tier, mark the new partitions as waiting too.
            self.advance(|stage| stage);
            // The new scope may let a forbidden cluster-wide partition fall back to single namespaces.
            self.retry_now();
        }
        Ok(())
    }

    /// Changes the arrangement and updates the store to match. This copies the objects of replaced
    /// partitions, so it can be slow.
    pub(crate) fn rearrange(&self, change: impl FnOnce(&mut Arrangement)) {
        let mut arrangement = self.arrangement.lock();
        if !arrangement.is_stopped {
            change(&mut arrangement);
            self.follow(arrangement);
        }
    }

    fn follow(&self, mut arrangement: MutexGuard<'_, Arrangement>) {
        if arrangement.is_stopped {
            return;
        }
        arrangement.plan_again(&self.context.candidates);
        let prepared = self.store.prepare(&arrangement.collection, &arrangement.partitions);
        let latest = Arc::new(arrangement.clone());
        let mut old_view = None;
        self.listener.commit_rearrangement(|| {
            let (commit, replaced) = self.store.apply(prepared);
            old_view = Some(replaced);
            self.latest.send_replace(latest);
            // Unlock now, because observers are called next and may change the entry themselves.
            drop(arrangement);
            commit
        });
    }

    /// Adds an index, and fills it in the background. Adding one that is there already does nothing.
    ///
    /// # Errors
    /// If a different index has the same name.
    pub fn add_index(&self, index: Index) -> Result<(), IndexError> {
        // Hold the lock, or partitions that are being prepared would miss the index.
        let arrangement = self.arrangement.lock();
        if self.store.view().indexes().contains(&index) {
            return Ok(());
        }
        self.store.add_index(index)?;
        drop(arrangement);
        self.check_paths();
        let partitions = self.writers();
        drop(self.context.tasks.spawn_blocking(move || partitions.iter().for_each(Partition::fill_indexes)));
        Ok(())
    }

    /// Ends the entry's tasks and drops its objects, without notifying subscribers.
    pub fn stop(&self) {
        let arrangement = self.end_tasks();
        let _old_view = self.store.stop();
        drop(arrangement);
        self.deleted().into_iter().for_each(|deleted| deleted.clear());
        self.forget_all_bodies();
        self.listener.state_changed();
    }

    /// Stops the entry, and sends subscribers an `unwatched` delete for each of its objects.
    pub fn remove(&self) {
        let arrangement = self.end_tasks();
        let unwatched = self.store.prepare_to_stop();
        let mut old_view = None;
        self.forget_all_bodies();
        self.listener.commit_rearrangement(|| {
            let (commit, replaced) = self.store.stop_and_unwatch(unwatched);
            old_view = Some(replaced);
            drop(arrangement);
            commit
        });
        self.context.hub.close_topic(&self.listener.topic);
    }

    fn end_tasks(&self) -> MutexGuard<'_, Arrangement> {
        let mut arrangement = self.arrangement.lock();
        (arrangement.is_stopped, arrangement.has_saved_namespaces) = (true, false);
        self.latest.send_replace(Arc::new(arrangement.clone()));
        *self.supervisor.lock() = None;
        *self.expiry.lock() = None;
        self.stop_restoring();
        if let Some(resolved) = &mut *self.resolved.write() {
            resolved.registration = None;
        }
        arrangement
    }

    fn forget_all_bodies(&self) {
        if let Some(bodies) = &self.listener.bodies {
            bodies.clear();
        }
    }
}
