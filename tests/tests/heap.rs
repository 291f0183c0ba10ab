//! Heap bytes and allocations, which are stable where timings are not. The counts are per thread, so the
//! cache runs on the test's thread and the server on another.

use std::{sync::Arc, time::Duration};

use allocation_counter::measure;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kubecache::{
    Cache, Cause, Connect, Entry, Index, Notice, Object, Resource, Rights, Scope, State, Verb,
    seams::{Request, Response, Source},
};
use kubecache_codec::{Encoding, RawObject};
use kubecache_store::{Collection, Packer, Partition, Rules, StoreReader, StoreWriter};
use kubecache_testkit::{FakeApi, FakeStore, Generator, Listening};
use kubecache_tests::{Admin, client_of, config_map, namespace, reviewing};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use xtask::cluster::Access;

struct Rig {
    here: Runtime,
    client: kube_client::Client,
    _server: (Listening, Runtime),
}

fn this_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

impl Rig {
    fn serving(objects: impl Iterator<Item = Value>) -> Self {
        let (api, there, here) = (FakeApi::new(), Runtime::new().unwrap(), this_thread());
        api.load(objects).unwrap();
        let server = there.block_on(api.listen()).unwrap();
        let client = here
            .block_on(Connect::client_for(kube_client::Config::new(server.url().parse().unwrap())))
            .unwrap();
        Self { here, client, _server: (server, there) }
    }

    fn sync(&self, kind: &str) -> Cache {
        self.here.block_on(async {
            let cache = Cache::builder(self.client.clone()).entry(Entry::named(kind)).build().unwrap();
            cache.start();
            cache.all_synced().await.unwrap();
            cache
        })
    }
}

#[test]
fn a_pod_takes_little_heap_and_few_allocations() {
    const PODS: usize = 2000;
    for (generator, most_bytes) in
        [(Generator::new(1, PODS), 1200), (Generator::new(2, PODS / 2).with_single_replicas(), 3200)]
    {
        let rig = Rig::serving(generator.objects().filter(|object| object["kind"] == "Pod"));
        let mut cache = None;
        let syncing = measure(|| cache = Some(rig.sync("pods")));
        let pods = cache.as_ref().unwrap().store_named("pods").unwrap().count().unwrap() as i64;
        // What shutdown frees is what the cache held, without the connection's buffers.
        let held = -measure(|| rig.here.block_on(cache.take().unwrap().shutdown())).bytes_current / pods;
        let allocations = syncing.count_total as i64 / pods;
        assert!(
            (300..=most_bytes).contains(&held) && allocations <= 40,
            "{held} bytes and {allocations} allocations a pod"
        );
    }
}

#[test]
fn a_row_of_the_pods_table_takes_little_heap_and_goes_with_the_table() {
    const PODS: usize = 2000;
    let rig = Rig::serving(Generator::new(1, PODS).objects().filter(|object| object["kind"] == "Pod"));
    let (cache, mut table) = (rig.sync("pods"), None);
    let pause = || rig.here.block_on(async { tokio::time::sleep(Duration::from_millis(20)).await });
    let held = measure(|| {
        let made = rig.here.block_on(cache.store_named("pods").unwrap().table().into_future()).unwrap();
        assert_eq!(table.insert(made).rows().sort_by("Restarts").limit(1).list().unwrap().total(), PODS);
        pause();
    });
    let freed = measure(|| {
        drop(table);
        pause();
    });
    let [held, freed] = [held.bytes_current, -freed.bytes_current].map(|bytes| bytes / PODS as i64);
    assert!(
        (100..=300).contains(&held) && held - freed < 10,
        "{held} bytes a pod, of which {freed} are freed"
    );
}

#[test]
fn a_thousand_viewers_take_little_heap_and_no_further_watch() {
    const VIEWERS: usize = 1000;
    const NAMESPACES: usize = 40;
    let (api, runtime) =
        (FakeApi::new(), Builder::new_current_thread().enable_all().start_paused(true).build().unwrap());
    api.load((0..4000).map(|n| config_map(&format!("team-{}", n % NAMESPACES), &format!("m{n}"), "web")))
        .unwrap();
    let rest = || tokio::time::sleep(Duration::from_secs(2));
    let (cache, _table, (reviewer, reviews)) = runtime.block_on(async {
        let cache = Cache::builder(api.client()).entry(Entry::named("cm")).build().unwrap();
        cache.start();
        let table = cache.store_named("cm").unwrap().table().await.unwrap();
        rest().await;
        (cache, table, reviewing(|spec| Ok(spec["resourceAttributes"]["namespace"] == spec["groups"][0])))
    });
    api.take_requests();

    // Each viewer has a review for every namespace, a table, and a subscription that has replayed its hundred
    // objects.
    let viewer = async |number: usize| {
        let rights = Rights::of_user(
            reviewer.clone(),
            &format!("user-{number}"),
            [format!("team-{}", number % NAMESPACES)],
        );
        let view = cache.restricted(rights.review_every(Duration::from_secs(600)));
        let store = view.store_named("cm").unwrap();
        let (table, mut changes) = (store.table().await.unwrap(), store.subscribe().replay().start());
        while !matches!(changes.next().await, Some(Notice::Synced(synced)) if synced.count == 100) {}
        assert_eq!(table.rows().sort_by("Name").limit(10).list().unwrap().total(), 100);
        *reviews.lock() = Vec::new();
        (view, table, changes)
    };
    let mut viewers = Vec::new();
    let held = measure(|| {
        runtime.block_on(async {
            for number in 0..VIEWERS {
                viewers.push(viewer(number).await);
            }
        })
    });
    eprintln!("{} bytes a viewer", held.bytes_current / VIEWERS as i64);
    assert!(held.bytes_current < 20 << 20, "{held:?}");
    assert_eq!((api.open_watches(), api.take_requests().len()), (1, 0));
}

#[test]
fn deleted_pods_stay_within_their_budget_and_are_freed_when_their_time_is_up() {
    const BUDGET: i64 = 1 << 20;
    let (api, runtime) =
        (FakeApi::new(), Builder::new_current_thread().enable_all().start_paused(true).build().unwrap());
    // With single replicas, each pod keeps alive a compression base and labels that no other pod shares.
    api.load(
        Generator::new(1, 600).with_single_replicas().objects().filter(|object| object["kind"] == "Pod"),
    )
    .unwrap();
    let pause = |seconds| runtime.block_on(async { tokio::time::sleep(Duration::from_secs(seconds)).await });
    let entry = Entry::named("pods").keep_deleted(Duration::from_secs(30)).deleted_budget(BUDGET as usize);
    let cache = runtime.block_on(async { Cache::builder(api.client()).entry(entry).build().unwrap() });
    cache.start();
    pause(1);
    let pods = cache.store_named("pods").unwrap();
    pods.list().unwrap().into_iter().for_each(|pod| api.delete("pods", pod.namespace(), pod.name()).unwrap());
    pause(1);
    // The log holds the latest changes, and so keeps the deleted pods alive until newer changes push them
    // out.
    let other = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "a", "name": "other"}});
    for round in 0..1100 {
        let mut other = other.clone();
        other["metadata"]["annotations"] = json!({"round": round.to_string()});
        api.apply(other).unwrap();
    }
    pause(1);
    let kept = pods.with_deleted().unwrap().by_index("label", "team").unwrap().len();
    let freed = -measure(|| pause(30)).bytes_current;
    assert!(
        (100..600).contains(&kept) && (BUDGET / 2..=BUDGET).contains(&freed),
        "{kept} pods took {freed} bytes"
    );
}

#[test]
fn a_relist_of_50_000_unchanged_objects_changes_nothing_and_barely_moves_memory() {
    let rig = Rig::serving((0..50_000).map(|number| config_map("a", &format!("m{number}"), "web")));
    let cache = rig.sync("configmaps");
    let _subscribed = cache.subscribe().start();
    let relist = measure(|| {
        cache.relist();
        while cache.status().entries[0].relists == 0 {
            rig.here.block_on(async { tokio::time::sleep(Duration::from_millis(20)).await });
        }
    });
    assert_eq!(cache.status().entries[0].backlog, 0);
    assert!(relist.bytes_max < 50_000 * 100 && relist.bytes_current < 1 << 20, "{relist:?}");
}

#[test]
fn a_million_index_keys_come_and_go_and_leave_nothing() {
    let collection =
        Arc::new(Collection::new("things", Resource::namespaced("example.com/v1", "Thing", "things")));
    let store = Partition::new(collection.clone(), None);
    let keys =
        |thing: &Object| Ok(Vec::from_iter((0..200).map(|number| format!("{}-{number}", thing.name()))));
    store.add_index(Index::from_fn("many", keys)).unwrap();
    store.replace(store.stage(), "1", State::Ready.into());
    let thing = |number: i32| {
        let name = format!("t{number:07}");
        let metadata = json!({"namespace": name, "name": name, "labels": {&name: name}, "ownerReferences": [{"uid": name}]});
        Object::from_json_in(collection.clone(), &json!({"metadata": metadata})).unwrap()
    };
    let churn = |numbers: std::ops::Range<i32>| {
        for number in numbers {
            store.apply(thing(number));
            store.delete(thing(number - 10));
        }
    };
    churn(0..200);
    let grown = measure(|| churn(200..5200)).bytes_current;
    assert!(grown <= 0, "{grown} bytes");
}

#[test]
fn a_hundred_starts_and_shutdowns_leak_nothing() {
    let api = FakeApi::new();
    api.load(Generator::new(1, 5).objects()).unwrap();
    let runtime = this_thread();
    let cycle = || {
        runtime.block_on(async {
            let cache = Cache::from_source(api.clone()).builtin_kinds().name("cycling").build().unwrap();
            let _subscribed = (cache.subscribe().replay().start(), cache.subscribe().observe(|_| {}));
            cache.start();
            cache.all_synced().await.unwrap();
            cache.store_named("pods").unwrap().list().unwrap()[0].decode().unwrap();
            cache.shutdown().await;
        });
        api.take_requests();
        api.close_watches();
    };
    (0..10).for_each(|_| cycle());
    let leaked = measure(|| (0..100).for_each(|_| cycle())).bytes_current;
    assert_eq!((leaked, runtime.metrics().num_alive_tasks(), api.open_watches()), (0, 0, 0));
}

#[test]
#[ignore = "needs a real API server"]
fn two_hundred_secrets_of_a_megabyte_on_demand_take_under_20_megabytes() -> anyhow::Result<()> {
    let (access, runtime) = (Access::shared()?, this_thread());
    let client = runtime.block_on(async {
        let admin = Admin::of(&access).await?;
        admin.create(&namespace("large-secrets")).await?;
        // Random, so that packing cannot shrink it. As base64 this is 1,000,002 bytes.
        let mut random = fastrand::Rng::with_seed(1);
        let value: String = (0..1_333_336).map(|_| random.alphanumeric()).collect();
        for number in 0..200 {
            let body = format!(r#"{{"metadata":{{"name":"s{number}"}},"data":{{"key":"{value}"}}}}"#);
            let request = http::Request::post("/api/v1/namespaces/large-secrets/secrets")
                .header("content-type", "application/json");
            admin.0.request_text(request.body(body.into_bytes())?).await?;
        }
        client_of(&access, "admin").await
    })?;
    let mut read = 0;
    let heap = measure(|| {
        runtime.block_on(async {
            let entry = Entry::of::<Secret>().metadata_only().scope(Scope::namespaces(["large-secrets"]));
            let cache = Cache::builder(client).entry(entry).build().unwrap();
            let secrets = cache.store::<Secret>().unwrap();
            secrets.synced().await.unwrap();
            for key in secrets.query().keys().unwrap() {
                let secret =
                    secrets.fetch(key.namespace(), key.name()).await.unwrap().unwrap().decode().unwrap();
                read += secret.data.as_ref().unwrap()["key"].0.len();
            }
        });
    });
    println!("peak heap: {} bytes", heap.bytes_max);
    assert!(read >= 200_000_000 && heap.bytes_max < 20_000_000, "{read} bytes read with {heap:?}");
    Ok(())
}

#[test]
fn subscribers_that_are_stuck_at_one_revision_share_what_waits_for_them() {
    let heap_with = |subscribers: usize| {
        let hub = kubecache_fanout::Hub::new();
        let topic = hub.topic("configmaps", Default::default());
        let collection = Collection::new("configmaps", Resource::namespaced("v1", "ConfigMap", "configmaps"));
        let maps = FakeStore::from(Partition::new(collection, None).with_listener(Arc::new(topic.clone())));
        hub.open(&topic, maps.reader());
        let map = |number: usize| config_map("a", &format!("m{}", number % 300), "web");
        maps.sync((0..300).map(map)).unwrap();
        let mut stuck = Vec::new();
        let heap = measure(|| {
            stuck.extend((0..subscribers).map(|_| hub.subscribe().replay().start()));
            (0..1500).for_each(|number| maps.apply(&map(number)).unwrap());
            assert_eq!(topic.backlog(), subscribers * 600);
        });
        hub.close();
        heap.bytes_current
    };
    let each = (heap_with(102) - heap_with(2)) / 100;
    assert!(each < 4000, "{each} bytes for each subscriber");
}

#[test]
fn deleting_every_object_gives_its_memory_back() {
    let collection = Arc::new(Collection::new("pods", Resource::namespaced("v1", "Pod", "pods")));
    let (store, mut packer) =
        (Partition::new(collection.clone(), None), Packer::new(collection, Rules::default()));
    let left = measure(|| {
        store.replace(store.stage(), "1", State::Ready.into());
        for number in 0..5000 {
            let name = format!("p{number}");
            let owners = json!([{"uid": name, "controller": true}]);
            let pod = json!({"metadata": {"namespace": "a", "name": name, "uid": name, "labels": {"id": name}, "ownerReferences": owners}});
            let text = pod.to_string();
            let scanned = RawObject::new(Encoding::Json, text.as_bytes()).scan().unwrap();
            store.apply(packer.pack(&scanned).unwrap().into_object());
        }
        store.select(&Default::default()).unwrap().into_iter().for_each(|pod| store.delete(pod));
    });
    assert!(left.bytes_max > 2_000_000 && left.bytes_current < 4000, "{left:?}");
}

/// A server with empty lists and silent watches. It keeps nothing, so the heap is all the cache's.
#[derive(Debug)]
struct EmptyServer;

#[async_trait::async_trait]
impl Source for EmptyServer {
    async fn fetch(&self, request: Request) -> Result<Response, Cause> {
        let list = r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#;
        Ok(match request.verb() {
            Verb::Watch => Response::new(200, "application/json", futures::stream::pending()),
            _ => Response::new(200, "application/json", futures::stream::iter([Ok(list.into())])),
        })
    }
}

#[test]
fn an_empty_partition_takes_under_7_kilobytes() {
    const NAMESPACES: i64 = 500;
    let runtime = Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    let scope = Scope::namespaces((0..NAMESPACES).map(|number| format!("team-{number}")));
    let mut cache = None;
    let started = measure(|| {
        runtime.block_on(async {
            let builder = Cache::from_source(EmptyServer).entry(Entry::of::<Secret>().scope(scope));
            let cache = cache.insert(builder.build().unwrap());
            cache.start();
            cache.all_synced().await.unwrap();
            // The watches open after the lists have been applied.
            tokio::time::sleep(Duration::from_secs(1)).await;
        });
    });
    let each = started.bytes_current / NAMESPACES;
    assert!((1000..7000).contains(&each), "{each} bytes");
}
