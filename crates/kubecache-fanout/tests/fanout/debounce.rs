use std::time::Duration;

use kubecache_fanout::{BatchNotice, Batches, Hub};

use crate::{Rig, pass, waiting};

fn fired(batches: &mut Batches) -> Vec<String> {
    let describe = |notice| match notice {
        BatchNotice::Changed(batch) => {
            format!(
                "{} +{} ~{} -{} in {}",
                batch.entry,
                batch.created,
                batch.modified,
                batch.deleted,
                batch.keys.len()
            )
        }
        BatchNotice::Synced { entry, count, .. } => format!("{entry} synced {count}"),
        other => format!("{other:?}"),
    };
    waiting(batches).into_iter().map(describe).collect()
}

#[tokio::test(start_paused = true)]
async fn the_first_change_fires_at_once_and_those_in_its_window_make_one_trailing_batch() {
    let rig = Rig::new();
    let mut batches = rig.hub.subscribe().batches();
    assert_eq!(fired(&mut batches), ["pods synced 0"]);
    rig.put("a", "web");
    assert_eq!(fired(&mut batches), ["pods +1 ~0 -0 in 1"]);

    rig.put("a", "db");
    rig.put("b", "web");
    rig.store.delete("ns", "a");
    pass(99).await;
    assert_eq!(fired(&mut batches), [""; 0]);
    pass(1).await;
    assert_eq!(fired(&mut batches), ["pods +1 ~1 -1 in 2"]);

    pass(101).await;
    assert_eq!(fired(&mut batches), [""; 0]);
    rig.put("b", "db");
    assert_eq!(fired(&mut batches), ["pods +0 ~1 -0 in 1"]);
}

#[tokio::test(start_paused = true)]
async fn a_window_of_zero_fires_for_each_change() {
    let rig = Rig::new();
    let mut batches = rig.hub.subscribe().debounce(Duration::ZERO).batches();
    (0..3).for_each(|_| rig.put("a", "web"));
    assert_eq!(
        fired(&mut batches),
        ["pods synced 0", "pods +1 ~0 -0 in 1", "pods +0 ~1 -0 in 1", "pods +0 ~1 -0 in 1"]
    );
}

#[tokio::test(start_paused = true)]
async fn each_entry_has_its_own_window_and_says_once_that_it_has_synced() {
    let hub = Hub::new();
    let (pods, jobs) = (Rig::loading(hub.clone(), "v1", "Pod"), Rig::loading(hub.clone(), "batch/v1", "Job"));
    let mut batches = hub.subscribe().batches();
    pods.store.sync([pods.pod("a", "web"), pods.pod("b", "web")]).unwrap();
    assert_eq!(fired(&mut batches), ["pods +2 ~0 -0 in 2", "pods synced 2"]);
    jobs.store.sync([jobs.pod("a", "web")]).unwrap();
    assert_eq!(fired(&mut batches), ["jobs +1 ~0 -0 in 1", "jobs synced 1"]);
    pass(500).await;
    pods.store.sync([]).unwrap();
    assert_eq!(fired(&mut batches), ["pods +0 ~0 -2 in 2"]);
}
