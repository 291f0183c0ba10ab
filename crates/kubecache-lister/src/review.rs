//! SelfSubjectRulesReviews, which tell with one request what a user may list in a namespace.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use kubecache_diagnostics::{Cause, CauseKind, Verb};
use kubecache_store::Collection;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use crate::{
    ListLimiter, Source,
    limiter::{Lane, Urgency},
    reply::{Reply, within},
};

/// A review is only an optimization, so it is not worth a long wait.
const TIMEOUT: Duration = Duration::from_secs(5);
/// How many times a review is attempted if the server is busy or returns a 5xx.
const MOST_ATTEMPTS: u32 = 3;
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(1);
/// If a review fails and no other has succeeded meanwhile, none is sent for this long, because the others
/// would be refused or hang in the same way.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// Sends rules reviews. They share the limiter with lists.
#[derive(Debug)]
pub struct RulesReviewer {
    source: Arc<dyn Source>,
    lane: Lane,
    failed_at: Mutex<Option<Instant>>,
    successes: AtomicU64,
}

/// The result of a rules review. Some authorizers report the wrong rules, so only a real list proves what the
/// user may do.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceRules {
    resource_rules: Option<Vec<Rule>>,
    #[serde(default)]
    incomplete: bool,
    #[serde(default)]
    evaluation_error: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    verbs: Option<Vec<String>>,
    api_groups: Option<Vec<String>>,
    resources: Option<Vec<String>>,
    resource_names: Option<Vec<String>>,
}

impl RulesReviewer {
    /// Creates a reviewer, without sending anything.
    pub fn new(source: Arc<dyn Source>, limiter: &ListLimiter) -> Self {
        Self { source, lane: limiter.lane(0), failed_at: Mutex::default(), successes: AtomicU64::default() }
    }

    /// Whether reviews are being sent. They are paused for a minute after a failure, unless another succeeded
    /// meanwhile.
    pub fn is_available(&self) -> bool {
        self.failed_at.lock().is_none_or(|at| at.elapsed() >= PAUSE_AFTER_FAILURE)
    }

    /// Reviews the user's rules in `namespace`. Returns `None` if the review is refused or fails, or reviews
    /// are paused.
    pub async fn review(&self, namespace: &str) -> Option<NamespaceRules> {
        let turn = self.lane.enter(Urgency::FirstOfDiscovered).await;
        if !self.is_available() {
            return None;
        }
        let successes_before = self.successes.load(Ordering::Relaxed);
        match turn.run(Box::pin(self.send_patiently(namespace)), &AtomicBool::default(), || {}).await {
            Ok(rules) => {
                self.successes.fetch_add(1, Ordering::Relaxed);
                Some(rules)
            }
            Err(cause) => {
                tracing::debug!(namespace, cause = %cause.with_verb(Verb::RulesReview), "going on without a review");
                if self.successes.load(Ordering::Relaxed) == successes_before {
                    *self.failed_at.lock() = Some(Instant::now());
                }
                None
            }
        }
    }

    /// Retries if the server is busy. Giving up would cost it far more: a real list of every kind in every
    /// namespace.
    async fn send_patiently(&self, namespace: &str) -> Result<NamespaceRules, Cause> {
        for _ in 1..MOST_ATTEMPTS {
            match within(Some(TIMEOUT), self.send(namespace)).await.flatten() {
                Err(cause) if matches!(cause.kind(), CauseKind::Throttled | CauseKind::Server) => {
                    tokio::time::sleep(
                        cause.retry_after().unwrap_or_default().clamp(BETWEEN_ATTEMPTS, TIMEOUT),
                    )
                    .await;
                }
                done => return done,
            }
        }
        within(Some(TIMEOUT), self.send(namespace)).await.flatten()
    }

    async fn send(&self, namespace: &str) -> Result<NamespaceRules, Cause> {
        #[derive(Deserialize)]
        struct Review {
            status: NamespaceRules,
        }
        let body = Reply::of(self.source.review_rules(namespace).await?, TIMEOUT).await?.read_all().await?;
        let mut rules = serde_json::from_slice::<Review>(&body)
            .map_err(|_| Cause::new(CauseKind::Malformed, "the reply is no SelfSubjectRulesReview"))?
            .status;
        // Drop the rules that do not matter, because reviews are kept for hundreds of namespaces.
        if let Some(rules) = &mut rules.resource_rules {
            rules.retain(|rule| {
                covers(rule.verbs.as_deref(), "list") || covers(rule.verbs.as_deref(), "watch")
            });
            rules.shrink_to_fit();
        }
        Ok(rules)
    }
}

fn covers(granted: Option<&[String]>, wanted: &str) -> bool {
    granted.unwrap_or_default().iter().any(|granted| granted == wanted || granted == "*")
}

impl NamespaceRules {
    /// Whether a rule lets the user list or watch `collection`.
    pub fn allow(&self, collection: &Collection) -> bool {
        let resource = collection.resource();
        let names = collection.fields().names_only().and(collection.local_fields().names_only());
        self.resource_rules.iter().flatten().any(|rule| {
            let only_names = rule.resource_names.as_deref().filter(|names| !names.is_empty());
            covers(rule.api_groups.as_deref(), resource.group())
                && covers(rule.resources.as_deref(), resource.plural())
                && (only_names.is_none() || names.terms().any(|(_, _, name)| covers(only_names, name)))
        })
    }

    /// Whether no rule allows `collection`, and the authorizer says that its list of rules is complete.
    pub fn deny(&self, collection: &Collection) -> bool {
        !self.incomplete && self.evaluation_error.is_empty() && !self.allow(collection)
    }
}
