//! One viewer's SubjectAccessReviews, which are sent on demand and cached briefly.
//!
//! | Age of the cached decision | What a read gets | Whether a new review starts |
//! |---|---|---|
//! | Under one review period | The decision | No |
//! | Under two periods | The decision | Yes |
//! | Older, or there is none | "Pending" | Yes |

mod memory;
mod request;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use k8s_openapi::api::authentication::v1::UserInfo;
use kube_client::Client;
use kubecache_store::internal::{Decision, Place};
use memory::Memory;
use parking_lot::Mutex;
use request::{Question, Reviewer};
use tokio::{
    runtime::Handle,
    sync::{Semaphore, watch},
    time::Instant,
};

use crate::{Resource, Verb, scope::check_namespace};

const BETWEEN_READS: Duration = Duration::from_millis(100);
const MOST_AT_ONCE: usize = 8;
const MOST_AT_ONCE_FOR_ALL_VIEWERS: usize = 32;

/// Limits the number of access reviews in flight, across all restricted views of a cache.
#[derive(Clone)]
pub(crate) struct ReviewPermits(Arc<Semaphore>);

impl Default for ReviewPermits {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MOST_AT_ONCE_FOR_ALL_VIEWERS)))
    }
}

pub(super) struct Reviews {
    reviewer: Arc<Reviewer>,
    permits: ReviewPermits,
    runtime: Handle,
    pub(super) memory: Mutex<Memory>,
    /// Notifies waiting readers. It fires when a decision changes that is cluster-wide or for a namespace
    /// that a read has named, when the queues run empty, and once a second while they do not.
    changes: watch::Sender<()>,
}

impl Reviews {
    pub(super) fn new(
        client: Client,
        user: UserInfo,
        period: Duration,
        permits: ReviewPermits,
        runtime: Handle,
    ) -> Arc<Self> {
        let (reviewer, memory) = (Arc::new(Reviewer::new(client, user)), Mutex::new(Memory::new(period)));
        Arc::new(Self { reviewer, permits, runtime, memory, changes: watch::Sender::default() })
    }

    pub(super) fn decision(self: &Arc<Self>, verb: Verb, resource: &Resource, place: Place<'_>) -> Decision {
        if place.namespace().is_some_and(|namespace| check_namespace(namespace).is_err()) {
            return Decision::Denied(verb);
        }
        let mut memory = self.memory.lock();
        let decision = memory.ask(verb, resource, place);
        if memory.workers < MOST_AT_ONCE.min(memory.unanswered) {
            memory.workers += 1;
            drop(memory);
            self.runtime.spawn(work(Arc::downgrade(self)));
        }
        decision
    }

    /// Calls `read` repeatedly, until a call finds no review pending.
    pub(super) async fn once_reviewed<T>(&self, mut read: impl FnMut() -> T) -> T {
        loop {
            let (mut changes, before) = (self.changes.subscribe(), self.memory.lock().pending_answers);
            let answer = read();
            if self.memory.lock().pending_answers == before {
                return answer;
            }
            drop(answer);
            // One read may have started thousands of reviews, so let many finish before reading again.
            let began = Instant::now();
            while changes.changed().await.is_ok()
                && self.memory.lock().is_anything_queued()
                && began.elapsed() < BETWEEN_READS
            {}
        }
    }

    pub(super) fn changed(&self) -> impl Future<Output = ()> + use<> {
        let mut changes = self.changes.subscribe();
        // This cannot fail, because the waiter holds the viewer, which owns the sender.
        async move { drop(changes.changed().await) }
    }

    fn next_question(&self) -> Option<Question> {
        let mut memory = self.memory.lock();
        let question = memory.next_question();
        memory.workers -= usize::from(question.is_none());
        question
    }
}

/// Sends queued reviews until the queues are empty or the viewer has been dropped.
async fn work(reviews: Weak<Reviews>) -> Option<()> {
    let (reviewer, permits) =
        reviews.upgrade().map(|reviews| (reviews.reviewer.clone(), reviews.permits.clone()))?;
    loop {
        let _permit = permits.0.acquire().await.ok()?;
        let question = reviews.upgrade()?.next_question()?;
        let decision = Box::pin(reviewer.review(&question)).await;
        let reviews = reviews.upgrade()?;
        let mut memory = reviews.memory.lock();
        if memory.record(&question, decision) || !memory.is_anything_queued() || memory.is_notification_due()
        {
            reviews.changes.send_replace(());
        }
    }
}
