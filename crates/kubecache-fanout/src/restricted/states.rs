//! The states that a restricted subscriber has been told of one entry.

use std::{collections::BTreeMap, sync::Arc};

use kubecache_store::{Collection, PartitionStatus, State};

use super::GateContext;
use crate::{StateChange, Topic, cursor::Event, feed::Next};

/// They come from the feeds, and from the viewer's rights. Each is passed on only if it is news.
pub(super) struct ToldStates {
    topic: Topic,
    /// The entry's, when it was last seen running.
    pub(super) collection: Option<Arc<Collection>>,
    by_namespace: BTreeMap<Option<String>, State>,
}

impl ToldStates {
    pub(super) fn new(topic: Topic) -> Self {
        Self { topic, collection: None, by_namespace: BTreeMap::new() }
    }

    pub(super) fn tell(&mut self, partitions: &[PartitionStatus], context: &mut GateContext) {
        let Some(collection) =
            self.collection.as_ref().filter(|_| context.options.enqueue_filter.wants_states)
        else {
            return;
        };
        for partition in partitions {
            let state = partition.health.state();
            let before = match state {
                State::Stopped => Some(self.by_namespace.remove(&partition.namespace).unwrap_or(state)),
                _ => self.by_namespace.insert(partition.namespace.clone(), state),
            };
            if before != Some(state) {
                let event = Event::State(Box::new(StateChange::new(collection.clone(), partition)));
                context.ready.push_back(Next::Event(self.topic.clone(), event));
            }
        }
    }

    /// Tells as stopped what has no state of its own any more, as a partition that goes is told.
    pub(super) fn stop_unless(
        &mut self,
        is_current: impl Fn(&Option<String>) -> bool,
        context: &mut GateContext,
    ) {
        let outdated = self.by_namespace.keys().filter(|namespace| !is_current(namespace));
        let stopped: Vec<_> =
            outdated.map(|namespace| PartitionStatus::new(namespace.as_deref(), State::Stopped)).collect();
        self.tell(&stopped, context);
    }
}
