//! SelfSubjectRulesReviews of discovered namespaces, shared by all entries.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use kubecache_lister::{
    ListLimiter, Source,
    internal::{NamespaceRules, RulesReviewer},
};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{Context, Purpose, Task};

/// Entries that start within this long of a review reuse it.
const SHARED_FOR: Duration = Duration::from_secs(20);
/// The pause before a namespace is reviewed again. With 300 namespaces the pacer adds two more minutes, so a
/// new grant is still noticed within five.
const BETWEEN_REVIEWS: Duration = Duration::from_secs(150);

/// When the rules were reviewed, and what they were.
pub(crate) type Reviewed = Option<(Instant, Arc<NamespaceRules>)>;

#[derive(Debug)]
pub(crate) struct Reviews {
    reviewer: RulesReviewer,
    by_namespace: Mutex<HashMap<String, Weak<NamespaceReviews>>>,
    /// Held while waiting for the pacer, so that only one review waits there. If the server turns out to
    /// refuse reviews, the rest then use up no turns.
    next_to_review: tokio::sync::Mutex<()>,
}

/// The reviews of one namespace. They stop when the last partition in that namespace drops this.
#[derive(Debug)]
pub(crate) struct NamespaceReviews {
    namespace: String,
    context: Arc<Context>,
    /// The latest review. It is repeated only while a forbidden partition is subscribed to this.
    pub(crate) latest: watch::Sender<Reviewed>,
    asking: tokio::sync::Mutex<()>,
    _repeating: Task,
}

impl Reviews {
    pub(super) fn new(source: Arc<dyn Source>, limiter: &ListLimiter) -> Self {
        let (by_namespace, next_to_review) = Default::default();
        Self { reviewer: RulesReviewer::new(source, limiter), by_namespace, next_to_review }
    }
}

impl NamespaceReviews {
    pub(crate) fn of(namespace: &str, context: &Arc<Context>) -> Arc<Self> {
        let mut by_namespace = context.reviews.by_namespace.lock();
        if let Some(existing) = by_namespace.get(namespace).and_then(Weak::upgrade) {
            return existing;
        }
        if by_namespace.len() == by_namespace.capacity() {
            by_namespace.retain(|_, reviews| reviews.strong_count() > 0);
        }
        let latest = watch::Sender::default();
        let reviews = Arc::new(Self {
            _repeating: context.tasks.spawn(repeat(namespace.into(), context.clone(), latest.clone())),
            namespace: namespace.into(),
            context: context.clone(),
            latest,
            asking: tokio::sync::Mutex::default(),
        });
        by_namespace.insert(namespace.into(), Arc::downgrade(&reviews));
        reviews
    }

    /// Returns the rules, from a review at most `SHARED_FOR` old. `None` if reviews are refused or fail.
    pub(crate) async fn current(&self) -> Option<Arc<NamespaceRules>> {
        self.newer_than(Instant::now().checked_sub(SHARED_FOR)).await
    }

    /// Reviews the rules now, for example after the credentials have changed. Concurrent callers share one
    /// review.
    pub(crate) async fn refresh(&self) {
        self.newer_than(Some(Instant::now())).await;
    }

    async fn newer_than(&self, oldest: Option<Instant>) -> Option<Arc<NamespaceRules>> {
        let _asking = self.asking.lock().await;
        let recent = self.latest.borrow().clone().filter(|(at, _)| Some(*at) >= oldest);
        match recent {
            Some((_, rules)) => Some(rules),
            None => review(&self.namespace, &self.context, &self.latest).await,
        }
    }
}

async fn review(
    namespace: &str,
    context: &Context,
    latest: &watch::Sender<Reviewed>,
) -> Option<Arc<NamespaceRules>> {
    let rules = Arc::new(Box::pin(context.reviews.reviewer.review(namespace)).await?);
    latest.send_replace(Some((Instant::now(), rules.clone())));
    Some(rules)
}

async fn repeat(namespace: String, context: Arc<Context>, latest: watch::Sender<Reviewed>) {
    loop {
        tokio::time::sleep(BETWEEN_REVIEWS).await;
        let is_next = context.reviews.next_to_review.lock().await;
        if latest.receiver_count() > 0 && context.reviews.reviewer.is_available() {
            context.pacer.turn(Purpose::Review).await;
            drop(is_next);
            review(&namespace, &context, &latest).await;
        }
    }
}
