//! Tests how reads report what they cannot answer.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use kubecache_store::{
    DecodeMemory, Filter, Index, Membership, Object, Partition, ReadErrorKind, State, StoreReader,
    StoreWriter, Union,
};
use serde_json::{Value, json};

use crate::{land, object, pods};

fn pod(namespace: &str, name: &str) -> Value {
    json!({"metadata": {"namespace": namespace, "name": name, "labels": {"app": name}}, "spec": {"ports": [80, 443]}})
}

fn names(store: &dyn StoreReader, filter: Filter) -> Vec<String> {
    store.select(&filter).unwrap().iter().map(|pod| pod.name().into()).collect()
}

#[test]
fn loading_forbidden_unwatched_and_empty_are_different_answers() {
    let [ready, loading, forbidden] =
        ["ready", "loading", "forbidden"].map(|name| Arc::new(Partition::new(pods(), Some(name))));
    land(&ready, [&pod("ready", "web")]);
    forbidden.set_health(State::Forbidden.into());
    let union = [ready, loading, forbidden].into_iter().fold(Union::new(pods()), |union, part| {
        union.with(part.clone().namespace(), part, Membership::Required)
    });

    let answer = |namespace| {
        union
            .get(namespace, "none")
            .map(|found| found.is_some())
            .map_err(|error| (error.kind(), error.http_hint()))
    };
    assert_eq!(answer("ready"), Ok(false));
    assert_eq!(answer("loading"), Err((ReadErrorKind::Loading, 503)));
    assert_eq!(answer("forbidden"), Err((ReadErrorKind::Forbidden, 403)));
    assert_eq!(answer("other"), Err((ReadErrorKind::NamespaceNotWatched, 404)));
    let partial = union.select(&Filter::default()).unwrap();
    assert_eq!((partial.len(), partial.gaps().len()), (1, 2));
    assert_eq!(partial.complete().unwrap_err().namespace(), Some("forbidden"));
}

#[test]
fn an_index_added_late_is_building_until_it_is_filled() {
    let store = Partition::new(pods(), None);
    land(&store, [&pod("a", "web")]);
    let by_port = Filter::default().index("port", "443");
    assert_eq!(store.select(&by_port).unwrap_err().kind(), ReadErrorKind::UnknownIndex);
    store.add_index(Index::from_paths("port", ["spec.ports"]).unwrap()).unwrap();
    assert_eq!(store.select(&by_port).unwrap().complete().unwrap_err().kind(), ReadErrorKind::IndexBuilding);
    store.fill_indexes();
    assert_eq!(names(&store, by_port), ["web"]);
    assert_eq!(store.index_values("port").unwrap(), ["443".into(), "80".into()]);
    assert_eq!(names(&store, Filter::default().sharing("port", &object(&pod("b", "other")))), ["web"]);
}

#[test]
fn an_index_closure_that_panics_leaves_a_named_gap_and_may_read_its_own_store() {
    let store = Arc::new(Partition::new(pods(), None));
    let own = Arc::downgrade(&store);
    let keys = move |pod: &Object| {
        let _ = own.upgrade().map(|store| store.status());
        assert_ne!(pod.name(), "bad");
        Ok(["key"])
    };
    store.add_index(Index::from_fn("all", keys)).unwrap();
    land(&store, [&pod("a", "bad"), &pod("a", "good")]);
    let listing = store.select(&Filter::default().index("all", "key")).unwrap().complete().unwrap();
    assert_eq!((listing.len(), listing.gaps()[0].object()), (1, Some(&"a/bad".into())));
    assert_eq!(names(&*store, Filter::default()), ["bad", "good"]);
}

#[test]
fn decoded_objects_are_remembered_only_within_the_budget() {
    let decodes_once = |budget| {
        let collection = Arc::unwrap_or_clone(pods()).with_memory(DecodeMemory::new(budget));
        let pod = Object::from_json_in(collection.into(), &pod("a", "web")).unwrap();
        Arc::ptr_eq(&pod.decode().unwrap(), &pod.decode().unwrap())
    };
    assert!(decodes_once(1 << 20) && decodes_once(usize::MAX));
    assert!(!decodes_once(0));
}

#[test]
fn readers_that_scan_without_pause_do_not_starve_the_writer() {
    let (store, is_done) = (Partition::new(pods(), None), AtomicBool::new(false));
    land(&store, &Vec::from_iter((0..500).map(|number| pod("a", &format!("p{number}")))));
    std::thread::scope(|threads| {
        for _ in 0..3 {
            threads.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    assert_eq!(store.select(&Filter::default()).unwrap().len(), 500);
                }
            });
        }
        (0..300).for_each(|number| store.apply(object(&pod("a", &format!("p{number}")))));
        is_done.store(true, Ordering::Relaxed);
    });
}
