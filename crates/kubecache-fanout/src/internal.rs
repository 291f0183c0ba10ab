//! Items that other kubecache crates need, but users do not. They may change in any release.

use std::{collections::BTreeMap, sync::Arc};

use kubecache_diagnostics::DropReason;
use kubecache_store::internal::RevisionCounter;

#[cfg(feature = "restricted")]
pub use crate::subscribe::viewer::for_viewer;
use crate::{Hub, Notice, Subscribe, Subscription, Topic};

/// The counter that issues the hub's revisions. A store that shares it can report the revision of each read.
pub fn revision_counter(hub: &Hub) -> RevisionCounter {
    hub.revisions().clone()
}

/// Like [`Subscription::drain`], yielding to other tasks during long work.
pub async fn for_each_waiting<K>(subscription: &mut Subscription<K>, visit: impl FnMut(Notice<K>)) {
    subscription.for_each_waiting(visit).await;
}

/// Returns [`Topic::backlog`] and [`Topic::dropped`] together, visiting the subscribers only once.
pub fn backlog_and_dropped(topic: &Topic) -> (usize, BTreeMap<DropReason, u64>) {
    topic.backlog_and_dropped()
}

/// Makes [`Subscribe::entries`] translate each name into an entry's key with `key_of`.
pub fn with_key_of(
    subscribe: Subscribe,
    key_of: impl Fn(String) -> String + Send + Sync + 'static,
) -> Subscribe {
    subscribe.with_key_of(Arc::new(key_of))
}
