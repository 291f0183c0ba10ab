//! How a subscription starts when it is to a restricted view.

use std::sync::Arc;

use futures::StreamExt;
use kubecache_store::{Change, internal::Authorizer};
use tokio::runtime::Handle;

use super::{DEFAULT_QUEUE, Options, Subscribe, join::finish_joining};
use crate::{
    Observer, Topic,
    feed::Feed,
    filters::EnqueueFilter,
    inbox::Inbox,
    reader::{Events, Reader},
    restricted::Gate,
    topic::Start,
};

#[derive(Clone)]
pub(super) struct Viewer {
    authorizer: Arc<dyn Authorizer>,
    /// The runtime on which the viewer's observers run.
    runtime: Handle,
}

/// Narrows a subscription to what `authorizer` lets its viewer list and watch. Its observers run on `runtime`.
pub fn for_viewer(subscribe: Subscribe, authorizer: Arc<dyn Authorizer>, runtime: Handle) -> Subscribe {
    subscribe.with(|options| options.viewer = Some(Viewer { authorizer, runtime }))
}

impl Viewer {
    pub(super) fn join(&self, options: &Options) -> Reader {
        Reader::new(
            options,
            Events::Restricted(Box::new(Gate::new(options.clone(), self.authorizer.clone()))),
        )
    }

    pub(super) fn observe<K: 'static>(
        &self,
        subscribe: Subscribe<K>,
        see: impl Fn(&Change<K>) + Send + 'static,
    ) -> Observer {
        let live_changes = subscribe.coalesce_after(DEFAULT_QUEUE).with(|options| {
            (options.replays, options.is_unique, options.resync) = (false, false, None);
            options.since.clear();
        });
        let mut subscription = live_changes.start();
        let task = self.runtime.spawn(async move {
            while let Some(notice) = subscription.next().await {
                if let Some(change) = notice.into_change() {
                    change.object().collection().guard("observer", || see(&change));
                }
            }
        });
        Observer::on_task(task.abort_handle())
    }
}

impl Options {
    /// Creates a feed of one topic for a restricted subscription, from the first of `starts` that the topic
    /// can serve.
    pub(crate) fn join_topic(&self, topic: &Topic, filter: EnqueueFilter, starts: &[Start<'_>]) -> Feed {
        let feed = Feed::new(self.hub.clone(), Inbox::new(filter, self.when_full(), true, false));
        let mut registry = self.hub.registry().lock();
        starts.iter().find_map(|start| topic.attach(&feed.inbox, *start));
        finish_joining(&mut registry, &feed.inbox);
        drop(registry);
        feed
    }
}
