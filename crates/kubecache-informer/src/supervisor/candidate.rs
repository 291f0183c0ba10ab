//! Decides when to try listing in a namespace that was discovered, and not named by the user.
//!
//! There may be hundreds of these, times dozens of kinds, and the user has rights in few. So one rules review
//! per namespace replaces the first lists that would be forbidden, and retries share one rate limit across
//! the cache.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use kubecache_diagnostics::{Cause, CauseKind, Health, State, Verb};
use kubecache_lister::{
    Reflector,
    internal::{Candidate, for_candidate},
};
use kubecache_store::{Collection, Partition, StoreReader, StoreWriter};

use crate::{
    context::{NamespaceReviews, Purpose},
    informer::{Arrangement, EntryInformer},
    scope::ResolvedScope,
};

pub(super) struct CandidateNamespace {
    namespace: String,
    collection: Arc<Collection>,
    informer: Arc<EntryInformer>,
    reviews: Arc<NamespaceReviews>,
}

impl CandidateNamespace {
    /// `None` unless the partition is there because the cluster-wide list was refused.
    pub(super) fn of(partition: &Partition, informer: &Arc<EntryInformer>) -> Option<Arc<Self>> {
        let namespace = partition.namespace().filter(|_| informer.latest.borrow().fallback.is_some())?;
        Some(Arc::new(Self {
            namespace: namespace.into(),
            collection: partition.collection(),
            informer: informer.clone(),
            reviews: NamespaceReviews::of(namespace, &informer.context),
        }))
    }

    /// Marks the partition forbidden if a rules review denies the list. A partition that has inherited
    /// objects skips the review, and tries a real list.
    pub(super) async fn review(&self, partition: &Partition) {
        if !self.is_discovered() || partition.status().health.state().is_synced() {
            return;
        }
        let is_denied = tokio::select! {
            biased;
            rules = self.reviews.current() => rules.is_some_and(|rules| rules.deny(&self.collection)),
            () = self.until_named() => false,
        };
        if is_denied {
            let cause =
                Cause::new(CauseKind::Forbidden, "a rules review finds no rule that allows listing it")
                    .with_verb(Verb::RulesReview);
            partition.set_health(Health::new(State::Forbidden, Some(cause)));
        }
    }

    pub(super) fn pace(self: &Arc<Self>, reflector: Reflector, partition: &Partition) -> Reflector {
        for_candidate(reflector, self.clone(), partition.status().health.state() == State::Forbidden)
    }

    fn is_discovered_in(&self, arrangement: &Arrangement) -> bool {
        matches!(&arrangement.scope, ResolvedScope::Widest(given) if !given.contains(&self.namespace))
            && self.namespace != self.informer.context.candidates.own_namespace
    }

    async fn until_named(&self) {
        // The wait cannot fail, because the informer holds the sender.
        let _ = self.informer.latest.subscribe().wait_for(|latest| !self.is_discovered_in(latest)).await;
    }
}

#[async_trait]
impl Candidate for CandidateNamespace {
    fn is_discovered(&self) -> bool {
        self.is_discovered_in(&self.informer.latest.borrow())
    }

    async fn until_retry(&self, pause: Duration) {
        let pacer = &self.informer.context.pacer;
        let routine = async {
            tokio::time::sleep(pause).await;
            pacer.turn(Purpose::RoutineList).await;
        };
        // Subscribe only now, so that reviews from before the last refusal are ignored.
        let mut reviewed = self.reviews.latest.subscribe();
        let promising = async {
            while reviewed.changed().await.is_ok() {
                if reviewed.borrow().as_ref().is_some_and(|(_, rules)| rules.allow(&self.collection)) {
                    break;
                }
            }
            pacer.turn(Purpose::PromisingList).await;
        };
        // A request to retry triggers a new review, whose result reaches `promising`.
        let review_when_asked = async {
            loop {
                self.informer.retry.notified().await;
                Box::pin(self.reviews.refresh()).await;
            }
        };
        tokio::select! {
            biased;
            never = review_when_asked => never,
            () = self.until_named() => {}
            () = promising => {}
            () = routine => {}
        }
    }
}
