use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use kubecache_diagnostics::DropReason;
use kubecache_fanout::{Hub, Notice};
use kubecache_store::State;
use parking_lot::Mutex;

use crate::{Rig, heard, pass, waiting};

#[test]
fn replay_ends_in_a_marker_once_the_store_has_settled_and_initial_adds_can_be_left_out() {
    let rig = Rig::loading(Hub::new(), "v1", "Pod");
    let (mut early, mut skipping) =
        (rig.hub.subscribe().replay().states().start(), rig.hub.subscribe().skip_initial().start());
    assert_eq!(heard(&mut early), ["loading"]);
    rig.store.sync([rig.pod("a", "web")]).unwrap();
    assert_eq!(heard(&mut early), ["add a@1", "ready", "synced 1 with 0 gaps"]);
    rig.put("b", "web");
    assert_eq!(heard(&mut skipping), ["add b@2"]);

    rig.store.set_health(State::Forbidden);
    assert_eq!(heard(&mut rig.hub.subscribe().replay().start()), ["synced 0 with 1 gaps"]);
}

#[test]
fn a_full_queue_says_how_much_it_lost_and_tells_the_hook() {
    let drops = Arc::new(Mutex::new(Vec::new()));
    let seen = drops.clone();
    let hub = Hub::with_drop_hook(move |dropped| {
        seen.lock().push((dropped.object.name().to_owned(), dropped.reason))
    });
    let rig = Rig::loading(hub, "v1", "Pod");
    rig.store.sync([]).unwrap();
    let mut every = rig.hub.subscribe().every_change(2).start();
    (0..5).for_each(|_| rig.put("a", "web"));
    assert_eq!(heard(&mut every), ["add a@1", "update a@2", "Missed(3)"]);
    assert_eq!(*drops.lock(), vec![("a".to_owned(), DropReason::Overflow); 3]);
    assert_eq!(rig.topic.dropped(), [(DropReason::Overflow, 3)].into());
}

#[test]
fn unique_delivers_brief_and_late_objects_once_even_if_they_leave_and_return() {
    let rig = Rig::new();
    rig.put("old", "web");
    let mut unique = rig.hub.subscribe().labels("app=web".parse().unwrap()).unique().start();
    rig.put("brief", "web");
    rig.store.delete("ns", "brief");
    ["db", "web", "db", "web"].iter().for_each(|app| rig.put("late", app));
    rig.put("old", "web");
    assert_eq!(heard(&mut unique), ["add old@1", "synced 1 with 0 gaps", "add brief@2", "add late@4"]);
}

#[test]
fn an_observer_finds_the_store_updated_and_its_panic_stops_nothing() {
    let rig = Rig::new();
    let (reader, seen) = (rig.store.reader(), Arc::new(Mutex::new(Vec::new())));
    let _bad = rig.hub.subscribe().observe(|_| panic!("an observer's own fault"));
    let log = seen.clone();
    let good = rig.hub.subscribe().observe(move |change| {
        log.lock().push(reader.get("ns", "a").unwrap().unwrap().is_same(change.object()))
    });
    let mut picky = rig
        .hub
        .subscribe()
        .matching(|pod| pod.resource_version() != "1" || panic!("a filter's own fault"))
        .start();
    rig.put("a", "web");
    assert_eq!(heard(&mut picky), [""; 0]);
    drop(good);
    rig.put("a", "db");
    assert_eq!(heard(&mut picky), ["add a@2"]);
    assert_eq!(*seen.lock(), [true]);
}

#[tokio::test(start_paused = true)]
async fn resync_delivers_marked_updates_each_period() {
    let rig = Rig::new();
    rig.put("a", "web");
    let mut changes = rig.hub.subscribe().resync(Duration::from_secs(10)).start();
    pass(9999).await;
    assert!(waiting(&mut changes).is_empty());
    pass(1).await;
    assert!(matches!(&waiting(&mut changes)[..], [Notice::Change(change)] if change.is_resync()));
}

#[tokio::test]
async fn a_subscription_ends_after_all_that_came_before_the_close() {
    let rig = Rig::new();
    let changes = rig.hub.subscribe().start();
    rig.put("a", "web");
    rig.hub.close();
    assert_eq!(changes.count().await, 1);
    assert_eq!(rig.hub.subscribe().start().count().await, 0);
}
