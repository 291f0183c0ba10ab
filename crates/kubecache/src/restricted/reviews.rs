//! One viewer's SubjectAccessReviews: asked on demand, and remembered briefly.
//!
//! | Age of a decision | A read gets | And |
//! |---|---|---|
//! | Under one period | It | |
//! | Under two periods | It | A new review starts, and the decision holds until that ends |
//! | Older, or there is none | "Pending" | A new review starts |

mod request;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use k8s_openapi::api::authentication::v1::UserInfo;
use kube_client::Client;
use kubecache_store::internal::{Decision, Place};
use parking_lot::Mutex;
use request::{Question, Reviewer};
use tokio::{
    runtime::Handle,
    sync::{Semaphore, watch},
    time::Instant,
};

use crate::{Resource, Verb, scope::check_namespace};

const MOST_AT_ONCE: usize = 8;
/// A viewer can name any number of namespaces. Questions beyond this stay pending, and are queued when they are asked again.
const MOST_QUEUED: usize = 4096;
const RETRY_FAILURE_AFTER: Duration = Duration::from_secs(2);

pub(super) struct Reviews {
    reviewer: Arc<Reviewer>,
    period: Duration,
    /// Shared by all viewers of the cache.
    permits: Arc<Semaphore>,
    runtime: Handle,
    memory: Mutex<Memory>,
    /// Changes when a decision does, and when the queue has run empty.
    changes: watch::Sender<()>,
    /// How often a question has been answered with "pending".
    pending_answers: AtomicU64,
}

struct Memory {
    /// By resource, verb and namespace, where the empty name stands for cluster-wide.
    decisions: HashMap<Resource, HashMap<Verb, BTreeMap<Box<str>, Remembered>>>,
    queue: VecDeque<Question>,
    workers: usize,
    swept_at: Instant,
}

struct Remembered {
    decision: Decision,
    at: Instant,
    /// The same for the viewer's own questions, as if the namespace had never been [tried](Place::Tried) unasked.
    named_at: Option<Instant>,
    is_being_reviewed: bool,
}

impl Remembered {
    fn pending() -> Self {
        Self { decision: Decision::Pending, at: Instant::now(), named_at: None, is_being_reviewed: false }
    }

    fn is_forgotten(&self, period: Duration) -> bool {
        !self.is_being_reviewed && self.at.elapsed() >= 2 * period
    }

    /// Takes note of a question, and tells whether a review should start.
    fn ask(&mut self, place: Place<'_>, period: Duration) -> bool {
        let is_named_within = |age| self.named_at.is_some_and(|at| at.elapsed() < age);
        let (is_named, is_known_to_viewer) = (matches!(place, Place::Named(_)), is_named_within(2 * period));
        if is_named && !is_named_within(period) {
            self.named_at = Some(Instant::now());
        }
        if self.is_forgotten(period)
            || (is_named && !is_known_to_viewer && self.decision != Decision::Allowed)
        {
            self.decision = Decision::Pending;
        }
        let lasts = match self.decision {
            Decision::Pending => Duration::ZERO,
            Decision::Failed(_) => RETRY_FAILURE_AFTER,
            Decision::Allowed | Decision::Denied(_) => period,
        };
        !self.is_being_reviewed && self.at.elapsed() >= lasts
    }
}

impl Reviews {
    pub(super) fn new(
        client: Client,
        user: UserInfo,
        period: Duration,
        permits: Arc<Semaphore>,
        runtime: Handle,
    ) -> Arc<Self> {
        let memory = Memory {
            decisions: HashMap::new(),
            queue: VecDeque::new(),

            workers: 0,
            swept_at: Instant::now(),
        };
        let reviewer = Arc::new(Reviewer::new(client, user));
        Arc::new(Self {
            reviewer,
            period,
            permits,
            runtime,
            memory: Mutex::new(memory),
            changes: watch::Sender::default(),
            pending_answers: AtomicU64::new(0),
        })
    }

    pub(super) fn decision(self: &Arc<Self>, verb: Verb, resource: &Resource, place: Place<'_>) -> Decision {
        if place.namespace().is_some_and(|namespace| check_namespace(namespace).is_err()) {
            return Decision::Denied(verb);
        }
        let mut memory = self.memory.lock();
        memory.sweep_if_due(self.period);
        let (namespace, is_full) = (place.namespace().unwrap_or_default(), memory.queue.len() >= MOST_QUEUED);
        let mut unknown = None;
        let known =
            memory.find(verb, resource, namespace).unwrap_or_else(|| unknown.insert(Remembered::pending()));
        let is_due = known.ask(place, self.period);
        known.is_being_reviewed |= is_due && !is_full;
        let decision = known.decision.clone();
        if is_due && !is_full {
            if let Some(new) = unknown {
                memory
                    .decisions
                    .entry(resource.clone())
                    .or_default()
                    .entry(verb)
                    .or_default()
                    .insert(namespace.into(), new);
            }
            memory.queue.push_back(Question {
                verb,
                resource: resource.clone(),
                namespace: namespace.into(),
            });
            if memory.workers < MOST_AT_ONCE {
                memory.workers += 1;
                drop(memory);
                self.runtime.spawn(work(Arc::downgrade(self)));
            }
        }
        if decision == Decision::Pending {
            self.pending_answers.fetch_add(1, Ordering::SeqCst);
        }
        decision
    }

    /// Calls `read` until it has met no pending review.
    pub(super) async fn once_reviewed<T>(&self, mut read: impl FnMut() -> T) -> T {
        loop {
            let (mut changes, before) =
                (self.changes.subscribe(), self.pending_answers.load(Ordering::SeqCst));
            let answer = read();
            if self.pending_answers.load(Ordering::SeqCst) == before {
                return answer;
            }
            drop(answer);
            // One read may have started thousands of reviews, and is not repeated for each.
            while changes.changed().await.is_ok() && !self.memory.lock().queue.is_empty() {}
        }
    }

    /// The namespaces in which the viewer is remembered to be allowed to list `resource`.
    pub(super) fn allowed_namespaces(&self, resource: &Resource) -> Vec<String> {
        let memory = self.memory.lock();
        let decisions = memory.decisions.get(resource).and_then(|by_verb| by_verb.get(&Verb::List));
        let allowed =
            decisions.into_iter().flatten().filter(|(_, known)| known.decision == Decision::Allowed);
        allowed.map(|(namespace, _)| namespace.to_string()).collect()
    }

    pub(super) fn changed(&self) -> impl Future<Output = ()> + use<> {
        let mut changes = self.changes.subscribe();
        // Whoever waits holds the viewer, and so the sender.
        async move { drop(changes.changed().await) }
    }

    fn next_question(&self) -> Option<Question> {
        let mut memory = self.memory.lock();
        let question = memory.queue.pop_front();
        if question.is_none() {
            memory.workers -= 1;
            memory.queue.shrink_to_fit();
        }
        question
    }
}

/// Ends when the queue is empty, or the viewer has gone.
async fn work(reviews: Weak<Reviews>) -> Option<()> {
    let (reviewer, permits) =
        reviews.upgrade().map(|reviews| (reviews.reviewer.clone(), reviews.permits.clone()))?;
    loop {
        let _permit = permits.acquire().await.ok()?;
        let question = reviews.upgrade()?.next_question()?;
        let decision = Box::pin(reviewer.review(&question)).await;
        let reviews = reviews.upgrade()?;
        let mut memory = reviews.memory.lock();
        let has_changed = memory.record(&question, decision);
        if has_changed || memory.queue.is_empty() {
            reviews.changes.send_replace(());
        }
    }
}

impl Memory {
    fn find(&mut self, verb: Verb, resource: &Resource, namespace: &str) -> Option<&mut Remembered> {
        self.decisions.get_mut(resource)?.get_mut(&verb)?.get_mut(namespace)
    }

    /// Tells whether the decision has changed.
    fn record(&mut self, question: &Question, decision: Decision) -> bool {
        let by_namespace =
            self.decisions.entry(question.resource.clone()).or_default().entry(question.verb).or_default();
        // Nobody asks for single namespaces from now on, so their decisions would be outdated when the wide right is lost.
        if question.namespace.is_empty() && decision == Decision::Allowed {
            by_namespace.retain(|_, known| known.is_being_reviewed);
        }
        let known = by_namespace.entry(question.namespace.clone()).or_insert_with(Remembered::pending);
        (known.at, known.is_being_reviewed) = (Instant::now(), false);
        std::mem::replace(&mut known.decision, decision) != known.decision
    }

    fn sweep_if_due(&mut self, period: Duration) {
        if self.swept_at.elapsed() < period {
            return;
        }
        self.swept_at = Instant::now();
        self.decisions.retain(|_, by_verb| {
            by_verb.retain(|_, by_namespace| {
                by_namespace.retain(|_, known| !known.is_forgotten(period));
                !by_namespace.is_empty()
            });
            !by_verb.is_empty()
        });
    }
}
