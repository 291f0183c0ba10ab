//! Tracks which partition states of one entry a restricted subscriber has received.

use std::{collections::BTreeMap, sync::Arc};

use kubecache_store::{Collection, PartitionStatus, State};

use super::GateContext;
use crate::{StateChange, Topic, cursor::Event, feed::Next};

/// States come both from the feeds and from the viewer's rights. Each is delivered only if it differs from
/// the last one for its namespace.
pub(super) struct ToldStates {
    topic: Topic,
    /// The entry's collection, as of the last check that found the entry running.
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

    /// Reports `Stopped` for each namespace that no longer has a state of its own, just as for a removed
    /// partition.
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
