//! Fan-out, on a store that the tests write.

mod convergence;
mod debounce;
mod delivery;
mod log;
mod quieting;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, Stream, StreamExt};
use kubecache_fanout::{Hub, Notice, Subscription, Topic, TopicOptions};
use kubecache_store::{Collection, Partition, Resource};
use kubecache_testkit::FakeStore;
use serde_json::{Value, json};

struct Rig {
    hub: Hub,
    topic: Topic,
    store: FakeStore,
    version: AtomicU64,
}

impl Rig {
    fn loading(hub: Hub, api_version: &str, kind: &str) -> Self {
        let key = format!("{}s", kind.to_lowercase());
        let topic = hub.topic(&key, TopicOptions::default());
        let collection = Collection::new(&key, Resource::namespaced(api_version, kind, &key));
        let store = FakeStore::from(Partition::new(collection, None).with_listener(Arc::new(topic.clone())));
        hub.open(&topic, store.reader());
        Self { hub, topic, store, version: 0.into() }
    }

    fn of(api_version: &str, kind: &str) -> Self {
        let rig = Self::loading(Hub::new(), api_version, kind);
        rig.store.sync([]).unwrap();
        rig
    }

    fn new() -> Self {
        Self::of("v1", "Pod")
    }

    /// The next version of the object, with `app` as its label.
    fn pod(&self, name: &str, app: &str) -> Value {
        let version = (self.version.fetch_add(1, Ordering::Relaxed) + 1).to_string();
        json!({"metadata": {"namespace": "ns", "name": name, "uid": name, "resourceVersion": version, "labels": {"app": app}}})
    }

    fn put(&self, name: &str, app: &str) {
        self.store.apply(&self.pod(name, app)).unwrap();
    }
}

fn waiting<S: Stream + Unpin>(stream: &mut S) -> Vec<S::Item> {
    std::iter::from_fn(|| tokio::task::unconstrained(stream.next()).now_or_never().flatten()).collect()
}

/// Takes the waiting notices, formatted like `add web@1`.
fn heard(subscription: &mut Subscription) -> Vec<String> {
    let describe = |notice| match notice {
        Notice::Change(change) => format!(
            "{} {}@{}",
            change.operation(),
            change.object().name(),
            change.object().resource_version()
        ),
        Notice::Synced(synced) => format!("synced {} with {} gaps", synced.count, synced.gaps.len()),
        Notice::State(state) => state.health().state().to_string(),
        other => format!("{other:?}"),
    };
    waiting(subscription).into_iter().map(describe).collect()
}

async fn pass(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}
