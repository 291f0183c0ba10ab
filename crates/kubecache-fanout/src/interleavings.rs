//! Tests concurrent joining, writing and falling off the log, under the thread interleavings that shuttle
//! explores.
//!
//! The log holds two items here, and the locks and atomics are shuttle's.

use std::{collections::BTreeMap, sync::Arc};

use futures::StreamExt;
use kubecache_store::{
    Change, Collection, DeleteReason, Filter, Listener, Membership, Object, Operation, Partition, Resource,
    Revision, State, StoreReader, StoreWriter,
    internal::{EntryStore, PartitionSet},
};
use serde_json::json;
use shuttle::{
    Config, Runner,
    scheduler::{PctScheduler, RandomScheduler},
    thread,
};

use crate::{Hub, Notice, Subscription, Topic, TopicOptions, sync::Mutex};

fn explore(test: fn()) {
    let config = || {
        let mut config = Config::new();
        config.failure_persistence = shuttle::FailurePersistence::Print;
        config.stack_size = 1 << 20;
        config
    };
    Runner::new(RandomScheduler::new_from_seed(11, 400), config()).run(test);
    Runner::new(PctScheduler::new_from_seed(11, 3, 400), config()).run(test);
}

/// An entry with the partitions `a` and `b`, each of which holds the object `old`.
struct Entry {
    store: Arc<EntryStore>,
    topic: Topic,
}

impl Entry {
    fn new(hub: &Hub, key: &str) -> Self {
        let collection = Arc::new(Collection::new(key, Resource::namespaced("v1", "Pod", key)));
        let store = Arc::new(EntryStore::new(collection, &[], Some(hub.revisions().clone())));
        let watched = ["a", "b"].map(|namespace| (Some(namespace.into()), Membership::Required)).into();
        store.start_with(&PartitionSet { watched, ..PartitionSet::default() });
        let entry = Self { store, topic: hub.topic(key, TopicOptions::default()) };
        hub.open(&entry.topic, entry.store.clone());
        for partition in entry.partitions() {
            let mut list = partition.stage();
            list.insert(object(&partition, "old", 0));
            partition.replace(list, "0", State::Ready.into());
        }
        entry
    }

    fn partitions(&self) -> Vec<Partition> {
        self.store.writers(Some(&(Arc::new(self.topic.clone()) as Arc<dyn Listener>)))
    }

    /// Spawns a writer for each partition. Afterwards `a` holds only `kept`, and `b` is forbidden.
    fn write(&self) -> Vec<thread::JoinHandle<()>> {
        let write = |partition: Partition| {
            partition.apply(object(&partition, "kept", 1));
            partition.apply(object(&partition, "old", 2));
            partition.apply(object(&partition, "kept", 3));
            match partition.namespace() {
                Some("a") => partition.delete(object(&partition, "old", 4)),
                _ => partition.set_health(State::Forbidden.into()),
            }
        };
        self.partitions().into_iter().map(|partition| thread::spawn(move || write(partition))).collect()
    }
}

fn object(partition: &Partition, name: &str, version: u32) -> Object {
    let metadata = json!({"namespace": partition.namespace(), "name": name, "uid": name, "resourceVersion": version.to_string()});
    Object::from_json_in(partition.collection(), &json!({"metadata": metadata})).unwrap()
}

/// The objects as a subscriber knows them. It asserts that each change follows from the previous one, and
/// that revisions increase.
#[derive(Default)]
struct Mirror {
    versions: BTreeMap<String, String>,
    last: Option<Revision>,
}

impl Mirror {
    fn of(view: &dyn StoreReader) -> Self {
        let objects = view.select(&Filter::default()).unwrap().into_iter();
        let versions = objects.map(|object| (Self::key(&object), object.resource_version().into())).collect();
        Self { versions, last: view.revision() }
    }

    fn key(object: &Object) -> String {
        format!("{}/{}", object.entry(), object.key())
    }

    fn follow(&mut self, change: &Change) {
        if let Some(revision) = change.revision() {
            assert!(self.last.replace(revision) < Some(revision), "out of order: {change:?}");
        }
        let before = match change.operation() {
            Operation::Delete => self.versions.remove(&Self::key(change.object())),
            _ => self.versions.insert(Self::key(change.object()), change.object().resource_version().into()),
        };
        assert_eq!(before.as_deref(), change.previous().map(Object::resource_version), "{change:?}");
        if let Some(reason) = change.reason() {
            assert_eq!(reason == DeleteReason::Unwatched, change.object().namespace() == "b", "{change:?}");
        }
    }

    /// A lost wake-up would leave this waiting for ever, which shuttle reports as a deadlock.
    fn read_until_written(&mut self, subscription: &mut Subscription, entries: &[&str]) {
        let expected: BTreeMap<_, _> =
            entries.iter().map(|key| (format!("{key}/a/kept"), "3".to_owned())).collect();
        while self.versions != expected {
            match shuttle::future::block_on(subscription.next()).unwrap() {
                Notice::Change(change) => self.follow(&change),
                Notice::Synced(synced) => assert_eq!(synced.count, self.versions.len()),
                other => panic!("{other:?}"),
            }
        }
    }
}

fn join_all(threads: impl IntoIterator<Item = thread::JoinHandle<()>>) {
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
fn subscribers_that_join_read_and_stall_during_writes_to_two_kinds_get_all_in_order() {
    explore(|| {
        let hub = Hub::new();
        let (pods, jobs) = (Entry::new(&hub, "pods"), Entry::new(&hub, "jobs"));
        let mut stuck = [(); 2].map(|()| hub.subscribe().replay().start());
        let readers =
            [hub.subscribe().replay(), hub.subscribe().replay().every_change(100)].map(|subscribe| {
                thread::spawn(move || {
                    Mirror::default().read_until_written(&mut subscribe.start(), &["jobs", "pods"])
                })
            });
        let writers = [pods.write(), jobs.write()];
        pods.topic.backlog();
        join_all(writers.into_iter().flatten().chain(readers));
        for subscription in &mut stuck {
            Mirror::default().read_until_written(subscription, &["jobs", "pods"]);
            assert_eq!(subscription.drain().filter_map(Notice::into_change).count(), 0);
        }
        assert_eq!(pods.topic.backlog() + jobs.topic.backlog(), 0);
    });
}

#[test]
fn a_subscriber_goes_on_from_a_view_that_was_frozen_during_writes() {
    explore(|| {
        let hub = Hub::new();
        let pods = Entry::new(&hub, "pods");
        let writers = pods.write();
        thread::yield_now();
        let view = pods.store.freeze();
        thread::yield_now();
        if let Ok(mut subscription) = hub.subscribe().start_after(view.revision().unwrap()) {
            Mirror::of(&*view).read_until_written(&mut subscription, &["pods"]);
        }
        Mirror::of(&*view).read_until_written(&mut hub.subscribe().since(&view).start(), &["pods"]);
        join_all(writers);
    });
}

#[test]
fn an_observer_hears_the_writes_of_two_threads_in_order() {
    explore(|| {
        let hub = Hub::new();
        let pods = Entry::new(&hub, "pods");
        let mirror = Arc::new(Mutex::new((Mirror::of(&*pods.store), Vec::new())));
        let heard = mirror.clone();
        // A panic in an observer is caught, so the changes are checked afterwards.
        let _observer = hub.subscribe().observe(move |change| heard.lock().1.push(change.clone()));
        join_all(pods.write());
        let (mirror, changes) = &mut *mirror.lock();
        changes.iter().for_each(|change| mirror.follow(change));
        assert_eq!((changes.len(), &mirror.versions), (9, &Mirror::of(&*pods.store).versions));
    });
}
