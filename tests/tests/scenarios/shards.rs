//! Readers that each hold a share of the objects.

use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, api::DeleteParams};
use kubecache::{
    Cache, Entry, ReadErrorKind, Scope, Shard, ShardBy, Store, Verb,
    controller::{Controller, Requeue},
};
use kubecache_tests::{Admin, config_map, namespace};
use serde_json::json;

use crate::{real_faults::own_cluster, support::*};

async fn four(builder: impl Fn() -> kubecache::CacheBuilder, by: ShardBy) -> Vec<(Cache, Store)> {
    futures::future::join_all((0..4).map(|index| synced(builder().shard(Shard::new(index, 4, by).unwrap()))))
        .await
}

#[tokio::test(start_paused = true)]
async fn what_may_be_in_another_shard_is_not_watched_and_never_absent() -> Outcome {
    let api = api_with(&[]);
    let mut child = config_map("a", "child", "web");
    let owner = api.apply(config_map("a", "owner", "web"))?;
    let uid = owner["metadata"]["uid"].as_str().unwrap();
    child["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid}]);
    api.load([child, namespace("a")])?;
    let elsewhere = Some(ReadErrorKind::ShardNotWatched);
    for by in [ShardBy::Uid, ShardBy::Namespace] {
        api.take_requests();
        let shards = four(|| builder(&api).entry(Entry::named("ns")), by).await;
        let lists = api.requests().into_iter().filter(|it| it.kind == "configmaps" && it.verb != Verb::Get);
        assert!(
            lists
                .map(|it| it.uri.contains("shardSelector=shardRange"))
                .all(|is_sent| is_sent == (by == ShardBy::Uid))
        );
        let mut holders = 0;
        for (cache, store) in &shards {
            let shard = store.coverage().shard.unwrap();
            let is_whole_here = by == ShardBy::Namespace && shard.may_hold_in("a");
            let kind_of = |error: kubecache::ReadError| error.kind();
            let unless_whole = elsewhere.filter(|_| !is_whole_here);
            assert_eq!(store.get("a", "absent").err().map(kind_of), unless_whole);
            let rows = store.derive(|_| Ok(())).await?;
            assert_eq!(rows.get("a", "absent").err().map(kind_of), unless_whole);
            assert_eq!(store.coverage().covers("a"), shard.may_hold_in("a"));
            assert!(!cache.owned_by(uid).gaps().is_empty());
            match store.by_uid(uid) {
                Ok(found) => {
                    holders += 1;
                    assert_eq!(
                        cache.children_of(&found.unwrap()).map(|all| all.len()).map_err(kind_of),
                        unless_whole.map_or(Ok(1), Err)
                    );
                }
                Err(error) => assert_eq!(Some(error.kind()), elsewhere),
            }
        }
        let namespaces: usize =
            shards.iter().map(|(cache, _)| cache.store_named("ns").unwrap().count().unwrap()).sum();
        assert_eq!((holders, namespaces), (1, if by == ShardBy::Uid { 1 } else { 4 }));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_write_to_another_shard_holds_up_no_consistent_read_and_a_controller_refuses_a_shard() -> Outcome {
    let api = api_with(&[]);
    for (cache, store) in four(|| builder(&api), ShardBy::Uid).await {
        let writer = Api::<ConfigMap>::namespaced(cache.cached_client()?, "a");
        let written = writer
            .create(&Default::default(), &serde_json::from_value(config_map("a", "new", "web"))?)
            .await?;
        store.caught_up_with(&written).await?;
        writer.delete("new", &DeleteParams::default()).await?;
        assert_eq!(store.query().consistent().await?.count(), Ok(0));
        assert_eq!(
            store.get_consistent("a", "new").await.unwrap_err().kind(),
            kubecache::WaitErrorKind::NotWatched
        );
        assert_eq!(
            serde_json::to_value(store.table().await?.rows().list()?)?["coverage"]["shard"]["count"],
            4
        );
        let reconcile = async |_, _: std::sync::Arc<()>| anyhow::Ok(Requeue::await_change());
        let refusal = Controller::of(&cache.store::<ConfigMap>()?)
            .run(reconcile, Default::default())
            .await
            .unwrap_err();
        assert!(refusal.to_string().contains("holds only shard"), "{refusal}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn during_writes_every_object_is_in_one_of_four_shards_and_each_has_its_share() -> Outcome {
    let cluster = own_cluster("shards", &[]).await?;
    let admin = Admin::of(cluster.access()).await?;
    let manifest = std::fs::read_to_string(xtask::root().join("examples/sharded.yaml"))?;
    for object in serde_saphyr::from_multiple::<serde_json::Value>(&manifest)? {
        admin.create(&object).await?;
    }
    let map = |n: usize| config_map(&format!("ns-{:03}", n % 100), &format!("map-{n}"), "sharded");
    for n in 0..100 {
        admin.create(&namespace(&format!("ns-{n:03}"))).await?;
        admin.create(&map(n)).await?;
    }
    let builder =
        || Cache::builder(admin.0.clone()).entry(maps().labels("app=sharded")).scope(Scope::cluster());
    let write = async {
        for n in 100..700 {
            admin.create(&map(n)).await?;
            match n % 6 {
                0 => drop(admin.delete(&map(n - 50)).await?),
                1 => drop(admin.patch(&map(n), json!({"data": {"app": "changed"}})).await?),
                _ => {}
            }
        }
        anyhow::Ok(())
    };
    let (written, by_uid, by_namespace) =
        tokio::join!(write, four(builder, ShardBy::Uid), four(builder, ShardBy::Namespace));
    written?;
    let served =
        kubecache_tests::versions_served(admin.list("/api/v1/configmaps?labelSelector=app%3Dsharded").await?);
    let whole = synced(builder()).await.0.status().entries[0].bytes();
    for shards in [by_uid, by_namespace] {
        let (mut held, mut count) = (served.clone(), 0);
        held.clear();
        for (cache, store) in &shards {
            store.caught_up().await?;
            held.extend(kubecache_tests::versions_held(store)?);
            count += store.count()?;
            let percent = cache.status().entries[0].bytes() * 100 / whole;
            assert!((14..=38).contains(&percent), "{percent}% in {:?}", store.coverage().shard);
        }
        assert_eq!((count, held), (served.len(), served.clone()));
    }
    Ok(())
}
