//! Callbacks that run as changes are written.

mod dispatcher;

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

pub(crate) use dispatcher::Dispatcher;
use kubecache_diagnostics::DropReason;
use kubecache_store::{Change, Commit, internal::stamped_change};

use crate::{
    Hub, SelfWrites, Topic,
    filters::{DequeueFilter, EnqueueFilter},
    self_write::Echo,
};

/// Keeps an [`observe`](crate::Subscribe::observe) callback registered. Dropping it stops the callback, so
/// hold on to it or call [`detach`](Self::detach).
#[must_use = "dropping an observer removes it; `detach` keeps it"]
pub struct Observer(Option<Registration>);

enum Registration {
    Inline(Hub, Arc<ObserverHandle>),
    #[cfg(feature = "restricted")]
    OnTask(tokio::task::AbortHandle),
}

pub(crate) struct ObserverHandle {
    pub(crate) enqueue_filter: EnqueueFilter,
    pub(crate) dequeue_filter: DequeueFilter,
    pub(crate) self_writes: Option<SelfWrites>,
    pub(crate) see: Box<dyn Fn(Change) + Send + Sync>,
    /// Commits that are already queued in a dispatcher still refer to a removed observer. This makes them
    /// skip it.
    pub(crate) has_ended: AtomicBool,
}

impl Observer {
    pub(crate) fn new(hub: Hub, observing: ObserverHandle) -> Self {
        let observing = Arc::new(observing);
        let mut registry = hub.registry().lock();
        if !registry.is_closed {
            for topic in registry.topics_for(&observing.enqueue_filter) {
                topic.add_observer(&observing);
            }
            registry.observers.push(observing.clone());
        }
        drop(registry);
        Self(Some(Registration::Inline(hub, observing)))
    }

    #[cfg(feature = "restricted")]
    pub(crate) fn on_task(task: tokio::task::AbortHandle) -> Self {
        Self(Some(Registration::OnTask(task)))
    }

    /// Leaves the callback in place until shutdown.
    pub fn detach(mut self) {
        self.0 = None;
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        let (hub, observing) = match &self.0 {
            Some(Registration::Inline(hub, observing)) => (hub, observing),
            #[cfg(feature = "restricted")]
            Some(Registration::OnTask(task)) => return task.abort(),
            None => return,
        };
        observing.end();
        let mut registry = hub.registry().lock();
        registry.observers.retain(|other| !Arc::ptr_eq(other, observing));
        for topic in registry.topics_for(&observing.enqueue_filter) {
            topic.remove_observer(observing);
        }
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer").finish_non_exhaustive()
    }
}

impl ObserverHandle {
    pub(crate) fn end(&self) {
        self.has_ended.store(true, Ordering::Relaxed);
    }

    /// Filters the commit's changes and calls the observer. That is user code, so the caller must hold no
    /// lock.
    fn see(&self, topic: &Topic, commit: &Commit) {
        let is_echo = |change: &Change| {
            !commit.from_list
                && self.self_writes.as_ref().is_some_and(|writes| writes.judge(change) == Echo::Yes)
        };
        let mut drops = topic.drops();
        for position in (0..commit.changes.len()).take_while(|_| !self.has_ended.load(Ordering::Relaxed)) {
            let change = self.enqueue_filter.narrow(stamped_change(commit, position), &mut drops);
            let Some(change) = change.and_then(|change| self.dequeue_filter.narrow(change)) else { continue };
            let reason = self.dequeue_filter.reason_to_drop(&change, false);
            match reason.or_else(|| is_echo(&change).then_some(DropReason::SelfWrite)) {
                Some(reason) => drops.add(&change, reason),
                None => {
                    _ = commit.changes[position]
                        .object()
                        .collection()
                        .guard("observer", || (self.see)(change))
                }
            }
        }
        topic.report(drops);
    }
}
