//! Subscribers that have fallen off the log, and the order in which they get changes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt};
use kubecache_diagnostics::DropReason;
use kubecache_fanout::{Hub, Notice, RevisionError, SelfWrites};
use kubecache_store::{Change, DeleteReason, Revision, State};
use parking_lot::Mutex;

use crate::{Rig, heard, pass};

/// More than a log holds.
const MANY: usize = 1100;

fn changes(subscription: &mut kubecache_fanout::Subscription) -> Vec<Change> {
    subscription.drain().filter_map(Notice::into_change).collect()
}

#[test]
fn falling_off_the_log_keeps_each_reason_each_last_state_and_the_count_of_drops() {
    let rig = Rig::new();
    ["deleted", "vanished", "unwatched"].iter().for_each(|name| rig.put(name, "web"));
    let mut stuck = [(); 3].map(|()| rig.hub.subscribe().start());
    rig.put("deleted", "last");
    rig.store.delete("ns", "deleted");
    rig.store.sync([rig.pod("unwatched", "web")]).unwrap();
    rig.store.set_health(State::Forbidden);
    rig.store.sync([]).unwrap();
    (0..MANY).for_each(|_| rig.put("busy", "web"));

    for subscription in &mut stuck {
        let describe = |change: &Change| (change.object().name().to_owned(), change.reason());
        let changes = changes(subscription);
        assert_eq!(
            changes.iter().map(describe).collect::<Vec<_>>(),
            [
                ("deleted".into(), Some(DeleteReason::Deleted)),
                ("unwatched".into(), Some(DeleteReason::Unwatched)),
                ("vanished".into(), Some(DeleteReason::Vanished)),
                ("busy".into(), None),
            ]
        );
        assert_eq!(changes[0].object().labels().get("app"), Some("last"));
    }
    // Each skipped one update of `deleted`, one of `unwatched`, and all but one version of `busy`.
    assert_eq!(rig.topic.dropped(), [(DropReason::Coalesced, 3 * (2 + MANY as u64 - 1))].into());
}

#[test]
fn subscribers_that_are_stuck_together_keep_their_own_filters_and_places() {
    let rig = Rig::loading(Hub::new(), "v1", "Pod");
    let [mut first, mut second] = [(); 2].map(|()| rig.hub.subscribe().start());
    let mut only_db = rig.hub.subscribe().labels("app=db".parse().unwrap()).start();
    let mut not_initial = rig.hub.subscribe().skip_initial().start();
    rig.store.sync([rig.pod("a", "web"), rig.pod("b", "db")]).unwrap();
    (0..MANY).for_each(|_| rig.put("a", "web"));
    assert_eq!(first.drain().take(1).count(), 1);
    rig.put("a", "web");

    assert_eq!(heard(&mut first), ["add b@2", "update a@1103"]);
    assert_eq!(heard(&mut second), ["add a@1103", "add b@2"]);
    assert_eq!(heard(&mut only_db), ["add b@2"]);
    assert_eq!(heard(&mut not_initial), ["update a@1103"]);
}

#[test]
fn an_unread_replay_coalesces_with_what_follows_it() {
    let rig = Rig::new();
    ["changed", "deleted", "same"].iter().for_each(|name| rig.put(name, "web"));
    let mut replay = rig.hub.subscribe().replay().start();
    assert_eq!(rig.topic.backlog(), 3);
    rig.put("changed", "db");
    rig.store.delete("ns", "deleted");
    rig.put("new", "web");
    assert_eq!(heard(&mut replay), ["add changed@4", "add same@3", "synced 2 with 0 gaps", "add new@5"]);
}

#[test]
fn the_marker_of_an_unread_replay_stays_where_the_last_kind_settled() {
    let hub = Hub::new();
    let (pods, jobs) = (Rig::loading(hub.clone(), "v1", "Pod"), Rig::loading(hub.clone(), "batch/v1", "Job"));
    let mut replay = hub.subscribe().replay().start();
    pods.store.sync([pods.pod("a", "web")]).unwrap();
    jobs.store.set_health(State::Forbidden);
    pods.put("b", "web");
    jobs.store.sync([]).unwrap();
    assert_eq!(heard(&mut replay), ["add a@1", "synced 1 with 1 gaps", "add b@2"]);
}

#[test]
fn changes_to_several_kinds_come_in_the_order_of_their_revisions_and_share_a_capacity() {
    let hub = Hub::new();
    let rigs =
        [("v1", "Pod"), ("batch/v1", "Job")].map(|(version, kind)| Rig::loading(hub.clone(), version, kind));
    rigs.iter().for_each(|rig| rig.store.sync([]).unwrap());
    let (mut all, mut few) = (hub.subscribe().start(), hub.subscribe().every_change(3).start());
    for (position, name) in [(1, "a"), (0, "b"), (1, "c"), (0, "d"), (1, "a")] {
        rigs[position].put(name, "web");
    }
    let changes = changes(&mut all);
    assert_eq!(changes.iter().map(|change| change.object().name()).collect::<String>(), "abcd");
    assert!(changes.is_sorted_by(|a, b| a.revision() < b.revision() && a.seen_at().is_some()));
    assert_eq!(heard(&mut few), ["add a@1", "add b@1", "add c@2", "Missed(1)", "Missed(1)"]);
}

#[test]
fn a_subscription_starts_after_a_revision_while_the_log_reaches_back_to_it() {
    let rig = Rig::new();
    let mut all = rig.hub.subscribe().start();
    rig.store.sync(["a", "b", "c"].map(|name| rig.pod(name, "web"))).unwrap();
    let first = changes(&mut all)[0].revision().unwrap();
    let mut rest = rig.hub.subscribe().start_after(first).unwrap();

    (0..MANY).for_each(|_| rig.put("c", "web"));
    assert_eq!(heard(&mut rest), ["add b@2", "add c@1103"]);
    let expired = rig.hub.subscribe().start_after(first).unwrap_err();
    assert!(
        matches!(&expired, RevisionError::Expired { entry: Some(key), .. } if key == "pods"),
        "{expired}"
    );
    let future = Revision::from(u64::MAX);
    assert!(
        matches!(rig.hub.subscribe().start_after(future), Err(RevisionError::Unknown { revision, .. }) if revision == future)
    );
}

#[test]
fn the_log_holds_no_secret_and_nothing_of_a_closed_topic() {
    let hub = Hub::new();
    let (secrets, pods) = (Rig::loading(hub.clone(), "v1", "Secret"), Rig::loading(hub.clone(), "v1", "Pod"));
    let start = hub.subscribe().start().revision().unwrap();
    let from_the_start = |key: &str| hub.subscribe().entries([key]).start_after(start).map(drop);
    assert_eq!(from_the_start("secrets"), Ok(()));
    secrets.store.sync([secrets.pod("a", "web")]).unwrap();
    pods.store.sync([pods.pod("a", "web")]).unwrap();
    assert!(from_the_start("secrets").is_err());

    hub.close_topic(&secrets.topic);
    assert!(from_the_start("secrets").is_err() && hub.subscribe().start_after(start).is_err());
    assert_eq!(from_the_start("pods"), Ok(()));
}

#[test]
fn an_old_view_is_compared_with_the_store_and_an_unwatched_object_never_looks_deleted() {
    let rig = Rig::new();
    ["changed", "gone", "left", "reborn", "same"].iter().for_each(|name| rig.put(name, "web"));
    let view = rig.store.reader().freeze();
    let since = || {
        let changes =
            changes(&mut rig.hub.subscribe().labels("app=web".parse().unwrap()).since(&view).start());
        let what = |change: &Change| {
            change.reason().map_or(change.operation().to_string(), |reason| reason.to_string())
        };
        changes
            .iter()
            .map(|change| format!("{} {}", what(change), change.object().name()))
            .collect::<Vec<_>>()
    };
    let mut reborn = rig.pod("reborn", "web");
    reborn["metadata"]["uid"] = "other".into();
    rig.store.apply(&reborn).unwrap();
    [("changed", "web"), ("left", "db"), ("new", "web")].iter().for_each(|(name, app)| rig.put(name, app));
    rig.store.delete("ns", "gone");
    assert_eq!(
        since(),
        ["update changed", "vanished gone", "deleted left", "add new", "vanished reborn", "add reborn"]
    );

    rig.store.set_health(State::Forbidden);
    assert!(since().len() == 5 && since().iter().all(|change| change.starts_with("unwatched")));
}

#[tokio::test]
async fn drain_gives_all_that_waits_where_polling_would_look_empty() {
    let rig = Rig::new();
    let (mut polled, mut drained) = (rig.hub.subscribe().start(), rig.hub.subscribe().start());
    (0..300).for_each(|number| rig.put(&format!("p{number}"), "web"));
    assert!(std::iter::from_fn(|| polled.next().now_or_never().flatten()).count() < 300);
    // Each notice causes another change, which must wait for the next call.
    assert_eq!(
        drained.drain().enumerate().map(|(number, _)| rig.put(&format!("q{number}"), "web")).count(),
        300
    );
    assert_eq!(drained.drain().count(), 300);
}

#[tokio::test(start_paused = true)]
async fn a_resync_of_many_pages_never_goes_back_to_an_older_version() {
    let rig = Rig::new();
    (0..600).for_each(|number| rig.put(&format!("p{number:03}"), "web"));
    let mut subscription = rig.hub.subscribe().resync(Duration::from_secs(10)).start();
    pass(10_000).await;
    assert_eq!(subscription.drain().take(1).count(), 1);
    ["p001", "p599"].iter().for_each(|name| rig.put(name, "db"));
    let rest = changes(&mut subscription);
    for name in ["p001", "p599"] {
        let mut versions = rest.iter().map(Change::object).filter(|pod| pod.name() == name).peekable();
        assert!(versions.peek().is_some() && versions.all(|pod| pod.labels().get("app") == Some("db")));
    }
    assert_eq!(rest.iter().filter(|change| change.is_resync()).count(), 598);
}

#[test]
fn observers_hear_a_change_that_one_of_them_causes_after_the_one_that_caused_it() {
    let (rig, order) = (Arc::new(Rig::new()), Arc::new(Mutex::new(Vec::new())));
    let (writer, log, has_written) = (rig.clone(), order.clone(), AtomicBool::new(false));
    let _writing = rig.hub.subscribe().observe(move |_| {
        if !has_written.swap(true, Ordering::Relaxed) {
            writer.put("a", "db");
        }
    });
    let _listening =
        rig.hub.subscribe().observe(move |change| log.lock().push(change.operation().to_string()));
    rig.put("a", "web");
    assert_eq!(*order.lock(), ["add", "update"]);
}

#[test]
fn the_drop_hook_hears_of_coalescing_while_the_subscriber_is_still_stuck() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let rig =
        Rig::loading(Hub::with_drop_hook(move |_| _ = counter.fetch_add(1, Ordering::Relaxed)), "v1", "Pod");
    rig.store.sync([]).unwrap();
    let _stuck = [(); 2].map(|()| rig.hub.subscribe().start());
    (0..5).for_each(|_| rig.put("a", "web"));
    assert_eq!(calls.load(Ordering::Relaxed), 2 * 4);
}

#[tokio::test(start_paused = true)]
async fn a_change_that_overtakes_a_held_echo_tells_a_revision_from_which_resuming_misses_nothing() {
    let (rig, writes) = (Rig::new(), SelfWrites::new());
    rig.put("a", "web");
    let mut subscription = rig.hub.subscribe().skip_self_writes(&writes).start();
    let failing = writes.begin("a", "1");
    rig.put("a", "theirs");
    rig.put("b", "web");
    let overtaking = changes(&mut subscription)[0].revision().unwrap();
    assert_eq!(heard(&mut rig.hub.subscribe().start_after(overtaking).unwrap()), ["update a@2", "add b@3"]);
    drop(failing);
    assert!(changes(&mut subscription)[0].revision() > Some(overtaking));
}

#[test]
fn drops_from_a_list_that_is_larger_than_the_log_are_counted_though_nobody_reads() {
    let rig = Rig::loading(Hub::new(), "v1", "Pod");
    let _unread = (rig.hub.subscribe().skip_initial().start(), rig.hub.subscribe().every_change(5).start());
    for _ in 0..2 {
        rig.store.sync((0..2500).map(|number| rig.pod(&format!("p{number}"), "web"))).unwrap();
    }
    assert_eq!(rig.topic.dropped(), [(DropReason::Overflow, 2495), (DropReason::Initial, 2500)].into());
}

#[test]
fn a_stuck_subscriber_keeps_nothing_of_objects_that_came_and_went_with_their_topic() {
    let hub = Hub::new();
    let _stuck = hub.subscribe().start();
    let rig = Rig::loading(hub.clone(), "v1", "Pod");
    let collection = Arc::downgrade(&rig.store.reader().collection());
    rig.store.sync([rig.pod("a", "web")]).unwrap();
    rig.store.set_health(State::Stopped);
    hub.close_topic(&rig.topic);
    drop(rig);
    assert!(collection.upgrade().is_none());
}

#[test]
fn the_objects_of_a_view_whose_topic_has_gone_are_unwatched() {
    let rig = Rig::new();
    rig.put("a", "web");
    let view = rig.store.reader().freeze();
    rig.hub.close_topic(&rig.topic);
    let changes = changes(&mut rig.hub.subscribe().since(&view).start());
    assert_eq!(Vec::from_iter(changes.iter().map(Change::reason)), [Some(DeleteReason::Unwatched)]);
}

#[test]
fn closing_the_hub_ends_an_observer_in_the_middle_of_a_list() {
    let (rig, calls) = (Rig::new(), Arc::new(AtomicUsize::new(0)));
    let (hub, counter) = (rig.hub.clone(), calls.clone());
    let _observer = rig.hub.subscribe().observe(move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
        hub.close();
    });
    rig.store.sync(["a", "b"].map(|name| rig.pod(name, "web"))).unwrap();
    assert_eq!(calls.load(Ordering::Relaxed), 1);
}

#[test]
fn a_subscription_that_has_caught_up_can_be_resumed_however_much_has_coalesced_or_been_filtered_out() {
    let rig = Rig::new();
    rig.put("quiet", "db");
    for selector in ["app=web", "app=db"] {
        let subscribe = rig.hub.subscribe().labels(selector.parse().unwrap());
        let mut subscription = subscribe.clone().replay().start();
        assert_eq!(subscription.revision(), None);
        (0..MANY).for_each(|_| rig.put("busy", "web"));
        assert_eq!(changes(&mut subscription).len(), 1);
        rig.put("busy", "db");
        let mut resumed = subscribe.start_after(subscription.revision().unwrap()).unwrap();
        assert_eq!(changes(&mut resumed).len(), 1);
        rig.put("busy", "web");
    }
}

#[test]
fn a_revision_from_before_a_restart_is_refused() {
    let old = Rig::new().hub.subscribe().start().revision().unwrap();
    std::thread::sleep(Duration::from_millis(1));
    let restarted = Rig::new();
    (0..9).for_each(|_| restarted.put("a", "web"));
    assert!(
        matches!(restarted.hub.subscribe().start_after(old), Err(RevisionError::Unknown { revision, .. }) if revision == old)
    );
}
