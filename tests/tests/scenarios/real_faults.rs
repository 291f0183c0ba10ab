//! A real server that is killed, compacted or replaced.

use std::time::Duration;

use kubecache::{Cache, Scope, State, Store};
use kubecache_tests::{Admin, Mirror, config_map, namespace, versions_held, versions_served};
use tokio::task::block_in_place;
use xtask::{cluster::Cluster, tools::Tools};

use crate::support::*;

pub(crate) async fn own_cluster(name: &str, flags: &[&str]) -> anyhow::Result<Cluster> {
    let dir = xtask::target().join(format!("clusters/{name}-{}", std::process::id()));
    let flags: Vec<String> = flags.iter().map(|&flag| flag.into()).collect();
    tokio::task::spawn_blocking(move || {
        Cluster::start(
            &Tools::from_environment()?,
            &dir,
            &flags.iter().map(String::as_str).collect::<Vec<_>>(),
        )
    })
    .await?
}

pub(crate) async fn until_equal(admin: &Admin, place: &str, store: &Store, mirror: &mut Mirror) {
    eventually("store and subscriber equal the server", async || {
        let served =
            admin.list(&format!("/api/v1/namespaces/{place}/configmaps")).await.map(versions_served).ok();
        store.state() == State::Ready
            && versions_held(store).ok() == served
            && Some(mirror.read(usize::MAX).unwrap()) == served.as_ref()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real API server"]
async fn the_cache_converges_after_a_crash_during_writes_a_compaction_and_a_replaced_etcd() -> Outcome {
    let mut cluster = own_cluster("faults", &[]).await?;
    let admin = Admin::of(cluster.access()).await?;
    admin.create(&namespace("a")).await?;
    let (cache, store) =
        synced(Cache::builder(admin.0.clone()).entry(maps()).scope(Scope::namespaces(["a"]))).await;
    let (mut mirror, writing) = (Mirror::of(&store), admin.clone());
    let writer = tokio::spawn(async move {
        for number in 0.. {
            // Writes fail while the server is down.
            let _ = writing.create(&config_map("a", &format!("m{number}"), "web")).await;
            let _ = writing.delete(&config_map("a", &format!("m{}", number - 20), "web")).await;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    });
    eventually("writes arrive", async || {
        store.get("a", "m100").is_ok_and(|found| found.is_some())
            || store.count().is_ok_and(|count| count > 20)
    })
    .await;

    cluster.kill_api_server();
    eventually("it is stale", async || store.state() == State::Stale).await;
    assert!(store.list()?.stale().is_some());
    let reached = cache.status().entries[0].partitions[0].resource_version.clone().unwrap();
    cluster.compact_etcd(&reached)?;
    block_in_place(|| cluster.start_api_server())?;
    for number in 0..300 {
        admin
            .patch(
                &namespace("a"),
                serde_json::json!({"metadata": {"labels": {"round": number.to_string()}}}),
            )
            .await?;
    }
    writer.abort();
    until_equal(&admin, "a", &store, &mut mirror).await;

    block_in_place(|| cluster.replace_etcd())?;
    admin.create(&namespace("a")).await?;
    admin.create(&config_map("a", "afterwards", "web")).await?;
    until_equal(&admin, "a", &store, &mut mirror).await;
    assert_eq!(keys(&store), ["a/afterwards"]);
    Ok(())
}
