//! Passes each write to an entry on to its subscribers, its waiters and its orchestrator.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use kubecache_fanout::Topic;
use kubecache_lister::internal::RequestTimer;
use kubecache_store::{Commit, Listener};
use kubecache_sync::internal::Reporter;
use tokio::sync::watch;

use crate::{deleted::DeletedObjects, informer::Bodies};

/// Is told how long an entry's requests and writes take.
pub trait EntryTimer: RequestTimer {
    /// A change or a list has been stored and passed on to subscribers.
    fn write_processed(&self, took: Duration);
}

pub(crate) struct CommitListener {
    pub(crate) topic: Topic,
    /// Notified of every write, including bookmarks.
    pub(crate) writes: watch::Sender<()>,
    /// Notified when a partition is added, is removed or changes state.
    pub(crate) states: watch::Sender<()>,
    /// The cached full objects, if this is a metadata-only entry.
    pub(crate) bodies: Option<Bodies>,
    /// Set once deleted objects are to be kept.
    pub(crate) deleted: OnceLock<Arc<DeletedObjects>>,
    /// Set once the entry has been added to an orchestrator.
    pub(crate) reporter: OnceLock<Reporter>,
    /// Set if the cache has metrics.
    pub(crate) timer: Option<Arc<dyn EntryTimer>>,
}

impl CommitListener {
    pub(crate) fn new(topic: Topic, bodies: Option<Bodies>, timer: Option<Arc<dyn EntryTimer>>) -> Self {
        let (writes, states, deleted, reporter) = Default::default();
        Self { topic, writes, states, bodies, deleted, reporter, timer }
    }

    /// Commits a write that adds or removes partitions.
    pub(crate) fn commit_rearrangement(&self, write: impl FnOnce() -> Commit) {
        self.topic.commit_alone(|| self.forget_bodies(self.keep_deleted(write)));
        self.state_changed();
    }

    fn keep_deleted(&self, write: impl FnOnce() -> Commit) -> Commit {
        match self.deleted.get() {
            Some(deleted) => deleted.record(write),
            None => write(),
        }
    }

    fn forget_bodies(&self, commit: Commit) -> Commit {
        if let Some(bodies) = &self.bodies {
            bodies.forget(&commit.changes);
        }
        commit
    }

    pub(crate) fn state_changed(&self) {
        self.writes.send_replace(());
        self.states.send_replace(());
        if let Some(reporter) = self.reporter.get() {
            reporter.state_changed();
        }
    }
}

impl Listener for CommitListener {
    fn commit(&self, write: &mut dyn FnMut() -> Commit) {
        let timing = self.timer.as_ref().map(|timer| (timer, Instant::now()));
        let (mut has_changes, mut has_states, mut is_list) = (false, false, false);
        self.topic.commit(&mut || {
            let commit = self.keep_deleted(&mut *write);
            has_changes = !commit.changes.is_empty();
            has_states = !commit.states.is_empty();
            is_list = commit.from_list;
            self.forget_bodies(commit)
        });
        if let Some((timer, began)) = timing.filter(|_| has_changes) {
            timer.write_processed(began.elapsed());
        }
        if has_states {
            return self.state_changed();
        }
        // Unlike `send_replace`, `send` costs next to nothing when there is no receiver.
        let _ = self.writes.send(());
        if let Some(reporter) = self.reporter.get().filter(|_| is_list || !has_changes) {
            reporter.progressed();
        }
    }
}
