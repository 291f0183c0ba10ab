//! Connects a subscriber to its topics.

use std::sync::Arc;

use kubecache_diagnostics::printable;
use kubecache_store::Revision;

use super::{DEFAULT_QUEUE, Options};
use crate::{
    Topic, TopicOptions,
    cursor::WhenFull,
    feed::Feed,
    hub::Registry,
    inbox::Inbox,
    reader::{Events, Reader},
    topic::Start,
};

/// Why a subscription cannot start from a revision.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RevisionError {
    /// Some of the changes after it are no longer on the log.
    #[error(
        "the log of {} no longer reaches back to revision {revision}; read again and start from there, or use `since` with a frozen view",
        entry.as_deref().map_or("an entry that was removed".into(), printable)
    )]
    #[non_exhaustive]
    Expired {
        /// The key of the entry whose log is too short, or `None` if the entry has been removed.
        entry: Option<String>,
        /// The revision that was asked for.
        revision: Revision,
    },
    /// The revision is not from this cache; it may be from before a restart. A restricted view returns this
    /// for every revision.
    #[error(
        "revision {revision} is not one of this cache's; read again and start from there, on a live store"
    )]
    #[non_exhaustive]
    Unknown {
        /// The revision that was asked for.
        revision: Revision,
    },
}

impl Options {
    pub(super) fn join(self) -> Reader {
        #[cfg(feature = "restricted")]
        if let Some(viewer) = &self.viewer {
            return viewer.join(&self);
        }
        let feed = Feed::new(self.hub.clone(), self.inbox());
        let mut registry = self.hub.registry().lock();
        for topic in registry.topics_for(&feed.inbox.filter) {
            let start = match self.since.get(topic.key()) {
                Some(view) => Start::Since(view),
                None if self.replays => Start::Replay,
                None => Start::Now,
            };
            // Only a start from a revision can fail.
            let _ = topic.attach(&feed.inbox, start);
        }
        for (key, view) in
            self.since.iter().filter(|(key, _)| !registry.has_topic(key) && !registry.is_closed)
        {
            Topic::new(&self.hub, 0, key, TopicOptions::default()).unwatch(&feed.inbox, view);
        }
        finish_joining(&mut registry, &feed.inbox);
        drop(registry);
        Reader::new(&self, Events::All(feed))
    }

    pub(super) fn join_after(self, revision: Revision) -> Result<Reader, RevisionError> {
        #[cfg(feature = "restricted")]
        if self.viewer.is_some() {
            return Err(RevisionError::Unknown { revision });
        }
        if !self.hub.knows(revision) {
            return Err(RevisionError::Unknown { revision });
        }
        // Declare the feed before the guard, so that it is dropped after it: dropping a feed locks the
        // registry.
        let feed = Feed::new(self.hub.clone(), self.inbox());
        let mut registry = self.hub.registry().lock();
        let filter = &feed.inbox.filter;
        let topics = registry.topics_for(filter);
        let may_miss_a_topic = filter.keys.as_ref().is_none_or(|keys| keys.len() > topics.len());
        if may_miss_a_topic && revision < registry.last_closing {
            return Err(RevisionError::Expired { entry: None, revision });
        }
        for topic in topics {
            let expired = || RevisionError::Expired { entry: Some(topic.key().into()), revision };
            topic.attach(&feed.inbox, Start::After(revision)).ok_or_else(expired)?;
        }
        finish_joining(&mut registry, &feed.inbox);
        drop(registry);
        Ok(Reader::new(&self, Events::All(feed)))
    }

    fn inbox(&self) -> Inbox {
        Inbox::new(self.enqueue_filter.clone(), self.when_full(), self.replays, self.makes_batches)
    }

    pub(super) fn when_full(&self) -> WhenFull {
        match self.when_full {
            _ if self.makes_batches => WhenFull::Coalesce(DEFAULT_QUEUE),
            None | Some(WhenFull::Coalesce(_)) if self.is_unique => WhenFull::Drop(DEFAULT_QUEUE),
            None => WhenFull::Coalesce(0),
            Some(chosen) => chosen,
        }
    }
}

pub(super) fn finish_joining(registry: &mut Registry, inbox: &Arc<Inbox>) {
    if registry.is_closed {
        inbox.close();
        return;
    }
    if inbox.finish_joining() {
        registry.inboxes.push(inbox.clone());
    }
}
