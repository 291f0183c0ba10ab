//! Tells everyone who waits on an entry of each write to it.

use kubecache_fanout::Topic;
use kubecache_store::{Commit, Listener};
use kubecache_sync::Notifier;
use tokio::sync::watch;

use super::bodies::Bodies;
use crate::{context::Context, entry::Spec};

pub(crate) struct Announcer {
    pub(crate) topic: Topic,
    /// Any write, bookmarks included.
    pub(crate) writes: watch::Sender<()>,
    pub(super) states: watch::Sender<()>,
    /// For a metadata-only entry.
    pub(super) bodies: Option<Bodies>,
    notifier: Notifier,
    #[cfg(feature = "prometheus")]
    pub(crate) latency: Option<crate::metrics::Latency>,
}

impl Announcer {
    pub(super) fn new(topic: Topic, spec: &Spec, context: &Context) -> Self {
        Self {
            topic,
            writes: watch::Sender::default(),
            states: watch::Sender::default(),
            bodies: spec.content.is_metadata_only.then(|| Bodies::new(spec.body_budget)),
            notifier: context.notifier.clone(),
            #[cfg(feature = "prometheus")]
            latency: context.name.is_some().then(crate::metrics::latency),
        }
    }

    pub(super) fn forget_bodies(&self, commit: &Commit) {
        self.bodies.iter().for_each(|bodies| bodies.forget(&commit.changes));
    }

    pub(super) fn state_changed(&self) {
        self.writes.send_replace(());
        self.states.send_replace(());
        self.notifier.state_changed();
    }

    pub(super) fn stopped(&self) {
        self.bodies.iter().for_each(Bodies::clear);
        self.state_changed();
    }
}

impl Listener for Announcer {
    fn commit(&self, write: &mut dyn FnMut() -> Commit) {
        #[cfg(feature = "prometheus")]
        let timer = self.latency.as_ref().map(|latency| (latency, std::time::Instant::now()));
        let (mut has_changes, mut has_states) = (false, false);
        self.topic.commit(&mut || {
            let commit = write();
            (has_changes, has_states) = (!commit.changes.is_empty(), !commit.states.is_empty());
            self.forget_bodies(&commit);
            commit
        });
        #[cfg(feature = "prometheus")]
        if let Some((latency, began)) = timer.filter(|_| has_changes) {
            latency.observe(began.elapsed().as_secs_f64());
        }
        if has_states {
            return self.state_changed();
        }
        // With no receiver this costs next to nothing.
        let _ = self.writes.send(());
        if !has_changes {
            self.notifier.progressed();
        }
    }
}
