//! Decides which namespaces one read may include, and how to report those that it may not.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use kubecache_diagnostics::{Cause, CauseKind, Verb};

use super::{Authorizer, Decision, KnownNamespaces, Place};
use crate::{
    Coverage, Filter, Health, Index, PartitionStatus, ReadError, State, StoreReader, internal::NO_NAMESPACE,
};

/// A viewer's rights for one read of one snapshot of a store.
#[derive(Debug)]
pub struct Permission {
    pub(super) view: Arc<dyn StoreReader>,
    is_cluster_wide: bool,
    /// The namespaces to read, or `None` for all of them.
    namespaces: Option<BTreeSet<String>>,
    /// What may not be read, and why. To avoid revealing namespaces, it names only those that the viewer
    /// asked for or has rights in.
    refusals: Vec<PartitionStatus>,
    is_being_reviewed: bool,
}

impl Permission {
    /// Works out the viewer's rights. `view` must be frozen: an entry that was given by name can switch to
    /// another resource, and the rights must be for the resource that is then read.
    pub fn new(
        view: Arc<dyn StoreReader>,
        authorizer: &dyn Authorizer,
        verb: Verb,
        asked: Option<&BTreeSet<String>>,
    ) -> Self {
        let (collection, state) = (view.collection(), view.summary().state);
        let resource = collection.resource();
        let asked = asked.filter(|_| resource.is_namespaced());
        let namespaces = Some(BTreeSet::new());
        let mut this =
            Self { view, is_cluster_wide: false, namespaces, refusals: Vec::new(), is_being_reviewed: false };

        // Until discovery has resolved a kind, the resource is only a placeholder made from its name, so
        // there is no right to check.
        let is_stand_in = resource.api_version().is_empty() || resource.kind() == resource.plural();
        if state == State::Stopped || (is_stand_in && !state.is_synced()) {
            let partitions = this.view.partitions();
            this.refuse(
                None,
                PartitionStatus::worst(&partitions).map(|worst| censored_health(&worst.health)),
            );
            return this;
        }
        match (authorizer.decide(verb, resource, Place::ClusterWide), asked) {
            (Decision::Allowed, _) => (this.is_cluster_wide, this.namespaces) = (true, asked.cloned()),
            (_, Some(asked)) => {
                for namespace in asked {
                    this.try_namespace(authorizer, verb, namespace);
                }
            }
            (denied @ Decision::Denied(_), None) if resource.is_namespaced() => {
                this.try_all_namespaces(authorizer, verb, denied);
            }
            (other, _) => this.refuse(None, other.refusal(resource)),
        }
        this
    }

    fn refuse(&mut self, namespace: Option<&str>, health: Option<Health>) {
        let health = health.unwrap_or_default();
        self.is_being_reviewed |= health.cause().map(Cause::kind) == Some(CauseKind::WaitingForReview);
        self.refusals.push(PartitionStatus::new(namespace, health));
    }

    fn try_namespace(&mut self, authorizer: &dyn Authorizer, verb: Verb, namespace: &str) {
        let collection = self.view.collection();
        let place = Place::named(namespace);
        match authorizer.decide(verb, collection.resource(), place).refusal(collection.resource()) {
            None => _ = self.namespaces.get_or_insert_default().insert(namespace.into()),
            refusal => self.refuse(place.namespace(), refusal),
        }
    }

    /// Handles a read that names no namespace. It gets the allowed namespaces, and learns nothing about the
    /// others.
    fn try_all_namespaces(&mut self, authorizer: &dyn Authorizer, verb: Verb, mut denial: Decision) {
        let (collection, partitions) = (self.view.collection(), self.view.partitions());
        let (key, resource, by_namespace) =
            (collection.key(), collection.resource(), by_namespace(&partitions));
        let known = authorizer.namespaces(resource);
        let (may_be_more, (candidates, unreadable)) =
            (known.are_loading, self.candidates(known, &by_namespace));
        let (mut allowed, mut is_pending, mut failure) = (BTreeSet::new(), false, None);
        // Namespaces that the viewer may read, but the cache itself may not.
        let mut left_out = Vec::new();
        for namespace in candidates {
            match (
                authorizer.decide(verb, resource, Place::Tried(&namespace)),
                by_namespace.get(&Some(&namespace)),
            ) {
                (Decision::Allowed, Some(own)) if own.excluded => {
                    left_out.push(PartitionStatus::new(Some(&namespace), censored_health(&own.health)))
                }
                (Decision::Allowed, _) => _ = allowed.insert(namespace),
                (Decision::Pending, _) => is_pending = true,
                (Decision::Denied(Verb::List), _) => {}
                // The viewer may list there, so report this other verb as the one that is missing.
                (denied @ Decision::Denied(_), _) => denial = denied,
                (failed @ Decision::Failed(_), _) => failure = Some(failed),
            }
        }
        let allows_some = !allowed.is_empty();
        (self.namespaces, self.is_being_reviewed) = (Some(allowed), is_pending);

        if unreadable.is_some() {
            self.refuse(None, unreadable);
        } else if may_be_more && !allows_some {
            self.refuse(None, Some(State::Loading.into()));
        } else if is_pending && !authorizer.has_tried_all_namespaces(verb, key) {
            self.refuse(None, Decision::Pending.refusal(resource));
        } else {
            // A review that is still pending here is for a new namespace, which is left out until it is
            // allowed. If it made the read report loading, every viewer would learn that a namespace had
            // appeared.
            authorizer.note_all_namespaces_tried(verb, key);
            let has_rights = allows_some || !left_out.is_empty();
            let place = if has_rights {
                "cluster-wide"
            } else {
                "cluster-wide, or in any namespace that the cache knows of"
            };
            self.refuse(None, failure.as_ref().unwrap_or(&denial).refusal_of(&format!("{resource} {place}")));
            self.refusals[0].excluded = has_rights && failure.is_none();
            left_out.iter_mut().for_each(|partition| partition.excluded = allows_some);
            self.refusals.append(&mut left_out);
        }
    }

    /// Returns the watched namespaces in which the viewer may have rights. If that set may be incomplete,
    /// also returns the health of the partition that keeps the rest from being known.
    fn candidates(
        &self,
        known: KnownNamespaces,
        by_namespace: &ByNamespace<'_>,
    ) -> (BTreeSet<String>, Option<Health>) {
        let collection = self.view.collection();
        let (mut names, mut unreadable) = (known.names, None);
        if !known.are_all {
            names.extend(by_namespace.keys().flatten().map(|&name| name.to_owned()));
            match by_namespace.get(&None).filter(|rest| !rest.excluded) {
                Some(rest) if rest.health.state().is_synced() => {
                    let keys = self.view.index_values(Index::NAMESPACE).unwrap_or_default();
                    names.extend(keys.iter().flat_map(|key| key.components().map(String::from)));
                }
                rest => unreadable = rest.map(|rest| censored_health(&rest.health)),
            }
        }
        names.retain(|name| {
            let is_watched = match by_namespace.get(&Some(name)) {
                Some(own) => !own.excluded || own.health.state() == State::Forbidden,
                None => by_namespace.get(&None).is_some_and(|rest| !rest.excluded),
            };
            is_watched && name != NO_NAMESPACE && !collection.is_in_another_shard(name)
        });
        (names, unreadable)
    }

    /// Whether the viewer has the right in every namespace.
    pub fn is_cluster_wide(&self) -> bool {
        self.is_cluster_wide
    }

    /// The namespaces to read, or `None` for all of them. Check [`allows_nothing`](Self::allows_nothing)
    /// first.
    pub fn namespaces(&self) -> Option<&BTreeSet<String>> {
        self.namespaces.as_ref()
    }

    /// Whether the store must not be read at all. Passing it the empty set of namespaces is not enough,
    /// because the store of a cluster-scoped kind ignores namespaces and would return everything.
    pub fn allows_nothing(&self) -> bool {
        self.namespaces.as_ref().is_some_and(BTreeSet::is_empty)
    }

    /// Whether more may be allowed soon, once a review or a list has finished.
    pub fn is_undecided(&self) -> bool {
        self.is_being_reviewed || self.refusals.iter().any(|refusal| !refusal.health.state().is_settled())
    }

    /// Whether a review of the viewer's rights is still pending.
    pub fn is_being_reviewed(&self) -> bool {
        self.is_being_reviewed
    }

    /// What may not be read, and why.
    pub fn refusals(&self) -> &[PartitionStatus] {
        &self.refusals
    }

    pub(super) fn gaps(&self) -> Vec<ReadError> {
        let (collection, counted) = (self.view.collection(), self.refusals.iter().filter(|it| !it.excluded));
        counted.filter_map(|refusal| ReadError::of_partition(&collection, refusal)).collect()
    }

    /// Returns the partitions as the viewer sees them: the refusals, and one for each namespace that is
    /// allowed and watched, however the store is really partitioned. A viewer who may read all namespaces,
    /// and named none, sees the real partitions.
    pub fn partitions(&self) -> Vec<PartitionStatus> {
        let held = self.view.partitions();
        let censored = |namespace: Option<&str>, held: &PartitionStatus| {
            let mut status = PartitionStatus::new(namespace, censored_health(&held.health));
            status.synced_at = held.synced_at;
            status
        };
        let Some(namespaces) = &self.namespaces else {
            let whole = |held: &PartitionStatus| {
                let mut status = censored(held.namespace.as_deref(), held);
                (status.excluded, status.progress) = (held.excluded, held.progress);
                (status.items, status.bytes) = (held.items, held.bytes);
                status
            };
            return held.iter().map(whole).collect();
        };
        let (collection, by_namespace) = (self.view.collection(), by_namespace(&held));
        let mut partitions = self.refusals.clone();
        for namespace in namespaces.iter().filter(|namespace| !collection.is_in_another_shard(namespace)) {
            if let Some(held) = by_namespace.get(&Some(namespace)).or(by_namespace.get(&None)) {
                let mut status = censored(Some(namespace), held);
                let counted = self.view.select(&Filter::default().namespaces([namespace]).limit(0));
                status.items = counted.map_or(0, |listing| listing.total());
                partitions.push(status);
            }
        }
        partitions
    }

    /// Removes what the viewer must not see from the gaps, coverage and staleness of a read, and adds the
    /// refusals to them.
    pub fn censor(&self, gaps: &mut Vec<ReadError>, coverage: &mut Coverage, stale: &mut Option<Health>) {
        let found = std::mem::replace(gaps, self.gaps());
        for gap in found.into_iter().map(|gap| self.censored_gap(gap)) {
            if gap.object().is_some() || !gaps.contains(&gap) {
                gaps.push(gap);
            }
        }
        if !self.is_cluster_wide {
            coverage.skipped.clear();
        }
        let denied = self.refusals.iter().filter(|refusal| refusal.health.state() == State::Forbidden);
        coverage.denied.extend(denied.filter_map(|refusal| refusal.namespace.clone()));
        *stale = stale.as_ref().map(censored_health);
    }

    /// Censors the gap of a partition, which would otherwise quote the server's message and show how many
    /// objects have been loaded in all namespaces.
    pub(super) fn censored_gap(&self, gap: ReadError) -> ReadError {
        let Some(state) = gap.state().filter(|_| gap.cause().is_some() || gap.progress().is_some()) else {
            return gap;
        };
        let health = censored_health(&Health::new(state, gap.cause().cloned()));
        let mut partition = PartitionStatus::new(gap.namespace(), health);
        partition.progress = gap.progress().filter(|_| self.is_cluster_wide).unwrap_or_default();
        ReadError::of_partition(&self.view.collection(), &partition).unwrap_or(gap)
    }
}

type ByNamespace<'a> = HashMap<Option<&'a str>, &'a PartitionStatus>;

fn by_namespace(partitions: &[PartitionStatus]) -> ByNamespace<'_> {
    partitions.iter().map(|partition| (partition.namespace.as_deref(), partition)).collect()
}

/// `health` with a [censored cause](censored_cause).
pub fn censored_health(health: &Health) -> Health {
    let mut shown = health.clone();
    shown.update(Health::new(health.state(), health.cause().map(censored_cause)));
    shown
}

/// Keeps only the kind of `cause`. Its message could name any object, or the user that the cache runs as.
pub fn censored_cause(cause: &Cause) -> Cause {
    match cause.kind() {
        CauseKind::WaitingForTier => Cause::new(cause.kind(), "its tier has not started"),
        CauseKind::FromStateFile => cause.clone(),
        kind => Cause::new(kind, "the cache's own request has failed, and only the program can tell why"),
    }
}
