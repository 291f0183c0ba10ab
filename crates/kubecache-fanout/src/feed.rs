//! The events of one inbox in revision order, before the subscriber's own predicates and filters have run.

mod revision_order;

use std::sync::Arc;

use kubecache_store::Revision;
use revision_order::RevisionOrder;
pub(crate) use revision_order::{Next, just_before};

use crate::{Hub, Topic, cursor::ViewDifferences, inbox::Inbox};

/// Dropping it unsubscribes, which takes the lock of the hub's registry.
pub(crate) struct Feed {
    hub: Hub,
    pub(crate) inbox: Arc<Inbox>,
    order: RevisionOrder,
}

impl Feed {
    pub(crate) fn new(hub: Hub, inbox: Inbox) -> Self {
        Self { hub, inbox: Arc::new(inbox), order: RevisionOrder::default() }
    }

    /// Does a bounded amount of work.
    pub(crate) fn next(&mut self, until: Option<Revision>) -> Next {
        self.order.next(&self.hub, &self.inbox, until)
    }

    /// A revision up to which every event has been delivered. `None` until the cursors' openings have been
    /// read.
    pub(crate) fn handed_out_through(&mut self) -> Option<Revision> {
        self.order.handed_out_through(&self.hub, &self.inbox)
    }

    pub(crate) fn begin_resync(&mut self) {
        for cursor in self.inbox.cursors() {
            cursor.begin_resync();
            self.order.look_at(cursor);
        }
    }

    /// Starts a replay of each subscribed topic from its store's current contents.
    pub(crate) fn replays(&self) -> Vec<(Topic, ViewDifferences)> {
        let replay = |topic: &Topic| {
            Some(ViewDifferences::replay(topic.store()?.freeze(), self.inbox.filter.as_filter()))
        };
        self.inbox
            .cursors()
            .iter()
            .filter_map(|cursor| Some((cursor.topic.clone(), replay(&cursor.topic)?)))
            .collect()
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.hub.registry().lock().inboxes.retain(|other| !Arc::ptr_eq(other, &self.inbox));
        for cursor in self.inbox.close() {
            cursor.topic.detach(&cursor);
            let mut drops = cursor.topic.drops();
            cursor.finish(&mut drops);
            cursor.topic.report(drops);
        }
        // Break the reference cycle between the inbox and its cursors.
        self.inbox.take_news(&mut Default::default());
    }
}
