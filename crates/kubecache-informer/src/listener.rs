//! Passes each write to an entry on to its subscribers, its waiters and its orchestrator.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use kubecache_fanout::Topic;
use kubecache_store::{Commit, Listener};
use kubecache_sync::internal::Reporter;
use tokio::sync::watch;

use crate::{deleted::DeletedObjects, informer::Bodies};

/// A callback that gets the time taken to store a change or a list and pass it on.
pub type LatencyHook = Box<dyn Fn(Duration) + Send + Sync>;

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
    latency: Option<LatencyHook>,
}

impl CommitListener {
    pub(crate) fn new(topic: Topic, bodies: Option<Bodies>, latency: Option<LatencyHook>) -> Self {
        let (writes, states, deleted, reporter) = Default::default();
        Self { topic, writes, states, bodies, deleted, reporter, latency }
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
        let timer = self.latency.as_ref().map(|latency| (latency, Instant::now()));
        let (mut has_changes, mut has_states, mut is_list) = (false, false, false);
        self.topic.commit(&mut || {
            let commit = self.keep_deleted(&mut *write);
            has_changes = !commit.changes.is_empty();
            has_states = !commit.states.is_empty();
            is_list = commit.from_list;
            self.forget_bodies(commit)
        });
        if let Some((latency, began)) = timer.filter(|_| has_changes) {
            latency(began.elapsed());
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
