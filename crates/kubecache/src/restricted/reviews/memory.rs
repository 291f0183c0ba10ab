//! One viewer's cached access decisions, and the reviews that are waiting to be sent.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::Duration,
};

use kubecache_store::internal::{Decision, Place};
use tokio::time::Instant;

use super::request::Question;
use crate::{Resource, Verb};

/// Bounds a queue, because a viewer can name any number of namespaces. A question that does not fit stays
/// pending, and is queued when it is asked again.
const MOST_QUEUED: usize = 4096;
const IN_USE: usize = 0;
const NAMED: usize = 1;
const TRIED: usize = 2;
const RETRY_FAILURE_AFTER: Duration = Duration::from_secs(2);

pub(in crate::restricted) struct Memory {
    period: Duration,
    /// By resource, verb and namespace, where the empty name stands for cluster-wide.
    decisions: HashMap<Resource, HashMap<Verb, BTreeMap<Box<str>, Remembered>>>,
    /// By verb and entry, the last time at which every namespace had a decision.
    all_tried_at: HashMap<(Verb, String), Instant>,
    swept_at: Instant,
    /// In order of priority: rights that are in use, namespaces that the viewer has named, and namespaces
    /// that are only being tried for a read that named none.
    queues: [VecDeque<Question>; 3],
    last_notified: Instant,
    /// The number of questions that are queued or being reviewed.
    pub(super) unanswered: usize,
    pub(super) workers: usize,
    /// How often a question has been answered with "pending".
    pub(super) pending_answers: u64,
}

struct Remembered {
    decision: Decision,
    at: Instant,
    /// When the viewer last named this namespace, to within one period. Being [tried](Place::Tried) does not
    /// count.
    named_at: Option<Instant>,
    is_being_reviewed: bool,
    /// Whether the review in flight was sent before `forget` was called, in which case its result is
    /// discarded.
    is_review_outdated: bool,
}

impl Remembered {
    fn pending() -> Self {
        Self {
            decision: Decision::Pending,
            at: Instant::now(),
            named_at: None,
            is_being_reviewed: false,
            is_review_outdated: false,
        }
    }

    fn is_forgotten(&self, period: Duration) -> bool {
        self.at.elapsed() >= 2 * period
    }

    /// Records that this right was asked for, and returns whether a review should start.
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

impl Memory {
    pub(super) fn new(period: Duration) -> Self {
        let (decisions, all_tried_at, queues) = Default::default();
        Self {
            period,
            decisions,
            all_tried_at,
            swept_at: Instant::now(),
            queues,
            last_notified: Instant::now(),
            unanswered: 0,
            workers: 0,
            pending_answers: 0,
        }
    }

    /// Returns the cached decision, and queues a review if one is due.
    pub(super) fn ask(&mut self, verb: Verb, resource: &Resource, place: Place<'_>) -> Decision {
        self.sweep_if_due();
        let namespace = place.namespace().unwrap_or_default();
        let mut new = None;
        let known =
            self.decisions.get_mut(resource).and_then(|by_verb| by_verb.get_mut(&verb)?.get_mut(namespace));
        let known = known.unwrap_or_else(|| new.insert(Remembered::pending()));
        let was_allowed = known.decision == Decision::Allowed;
        let (is_due, decision) = (known.ask(place, self.period), known.decision.clone());
        if decision == Decision::Pending {
            self.pending_answers += 1;
            // An expired permission must not be mistaken for a new namespace, which listings leave out while
            // its review is pending.
            if was_allowed {
                self.all_tried_at.clear();
            }
        }
        let queue = match place {
            _ if was_allowed => IN_USE,
            Place::ClusterWide => IN_USE,
            Place::Named(_) => NAMED,
            Place::Tried(_) => TRIED,
        };
        if is_due && (queue == IN_USE || self.queues[queue].len() < MOST_QUEUED) {
            known.is_being_reviewed = true;
            let question = Question { verb, resource: resource.clone(), namespace: namespace.into() };
            if let Some(new) = new {
                self.by_namespace(&question).insert(namespace.into(), new);
            }
            self.unanswered += 1;
            self.queues[queue].push_back(question);
        }
        decision
    }

    pub(super) fn is_anything_queued(&self) -> bool {
        self.queues.iter().any(|queue| !queue.is_empty())
    }

    pub(super) fn next_question(&mut self) -> Option<Question> {
        let question = self.queues.iter_mut().find_map(VecDeque::pop_front);
        if question.is_none() {
            self.queues.iter_mut().for_each(VecDeque::shrink_to_fit);
        }
        question
    }

    /// Returns true at most once a second. Waiting readers must check again even if other readers keep the
    /// queues from running empty.
    pub(super) fn is_notification_due(&mut self) -> bool {
        let is_time = self.last_notified.elapsed() >= Duration::from_secs(1);
        if is_time {
            self.last_notified = Instant::now();
        }
        is_time
    }

    /// Stores the result of a review. Returns whether a read that named this namespace would now get a
    /// different answer.
    pub(super) fn record(&mut self, question: &Question, decision: Decision) -> bool {
        self.unanswered -= 1;
        let (by_namespace, is_cluster_wide) = (self.by_namespace(question), question.namespace.is_empty());
        // While the cluster-wide right holds, nobody asks about single namespaces. Drop their decisions,
        // which would be outdated by the time that right is lost.
        if is_cluster_wide && decision == Decision::Allowed {
            by_namespace.retain(|_, known| known.is_being_reviewed);
        }
        let known = by_namespace.entry(question.namespace.clone()).or_insert_with(Remembered::pending);
        (known.at, known.is_being_reviewed) = (Instant::now(), false);
        if std::mem::take(&mut known.is_review_outdated) {
            return true;
        }
        // Keep the denial. Replacing a cluster-wide denial with a failure would also block the namespaces in
        // which the viewer is allowed.
        if matches!((&known.decision, &decision), (Decision::Denied(_), Decision::Failed(_))) {
            return false;
        }
        std::mem::replace(&mut known.decision, decision) != known.decision
            && (is_cluster_wide || known.named_at.is_some())
    }

    /// The namespaces in which the viewer is remembered to be allowed to list `resource`.
    pub(in crate::restricted) fn allowed_namespaces(&self, resource: &Resource) -> Vec<String> {
        let decisions = self.decisions.get(resource).and_then(|by_verb| by_verb.get(&Verb::List));
        let allowed =
            decisions.into_iter().flatten().filter(|(_, known)| known.decision == Decision::Allowed);
        allowed.map(|(namespace, _)| namespace.to_string()).collect()
    }

    pub(in crate::restricted) fn has_tried_all_namespaces(&self, verb: Verb, entry: &str) -> bool {
        self.all_tried_at.get(&(verb, entry.into())).is_some_and(|at| at.elapsed() < self.period)
    }

    pub(in crate::restricted) fn note_all_namespaces_tried(&mut self, verb: Verb, entry: &str) {
        self.all_tried_at.insert((verb, entry.into()), Instant::now());
    }

    pub(in crate::restricted) fn forget(&mut self) {
        self.all_tried_at.clear();
        for known in self.decisions.values_mut().flat_map(HashMap::values_mut).flat_map(BTreeMap::values_mut)
        {
            (known.decision, known.is_review_outdated) = (Decision::Pending, known.is_being_reviewed);
        }
    }

    fn by_namespace(&mut self, question: &Question) -> &mut BTreeMap<Box<str>, Remembered> {
        self.decisions.entry(question.resource.clone()).or_default().entry(question.verb).or_default()
    }

    fn sweep_if_due(&mut self) {
        let period = self.period;
        if self.swept_at.elapsed() < period {
            return;
        }
        self.swept_at = Instant::now();
        self.all_tried_at.retain(|_, at| at.elapsed() < period);
        self.decisions.retain(|_, by_verb| {
            by_verb.retain(|_, by_namespace| {
                by_namespace.retain(|_, known| known.is_being_reviewed || !known.is_forgotten(period));
                !by_namespace.is_empty()
            });
            !by_verb.is_empty()
        });
    }
}
