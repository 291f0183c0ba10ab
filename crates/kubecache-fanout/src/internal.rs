//! What the other kubecache crates need, and users do not. It may change in any release.

use std::{collections::BTreeMap, sync::Arc};

use kubecache_diagnostics::DropReason;
use kubecache_store::internal::{Authorizer, RevisionCounter};

use crate::{Hub, Notice, Subscribe, Subscription, Topic, subscribe::Viewer};

/// The counter that the hub's revisions come from. A store that draws from it can tell the revision of a read.
pub fn revision_counter(hub: &Hub) -> RevisionCounter {
    hub.revisions().clone()
}

/// Like [`Subscription::drain`], yielding to other tasks during long work.
pub async fn for_each_waiting<K>(subscription: &mut Subscription<K>, visit: impl FnMut(Notice<K>)) {
    subscription.for_each_waiting(visit).await;
}

/// [`Topic::backlog`] and [`Topic::dropped`], for one visit to the subscribers.
pub fn backlog_and_dropped(topic: &Topic) -> (usize, BTreeMap<DropReason, u64>) {
    topic.backlog_and_dropped()
}

/// Has [`Subscribe::entries`] pass each name through `key_of`.
pub fn with_key_of(
    subscribe: Subscribe,
    key_of: impl Fn(String) -> String + Send + Sync + 'static,
) -> Subscribe {
    subscribe.with_key_of(Arc::new(key_of))
}

/// Narrows a subscription to what `authorizer` lets its viewer list and watch. Its observers run on `runtime`.
pub fn for_viewer(
    subscribe: Subscribe,
    authorizer: Arc<dyn Authorizer>,
    runtime: tokio::runtime::Handle,
) -> Subscribe {
    subscribe.for_viewer(Viewer { authorizer, runtime })
}
