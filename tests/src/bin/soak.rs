//! `cargo xtask soak`: objects, owners, labels, entries and subscribers come and go, over real sockets.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use kubecache::{Cache, Connect, Entry, ListOptions, Scope, graph::Relations};
use kubecache_testkit::{FakeApi, Generator};
use kubecache_tests::{Mirror, config_map, versions_held, versions_served};
use serde_json::json;
use tokio::time::sleep;

#[global_allocator]
static HEAP: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;

const CONFIG_MAPS: u64 = 500;
/// Deleted objects never expire here, so only this budget bounds them. The warm-up alone exceeds it many
/// times over.
const DELETED_BUDGET: usize = 1 << 20;
/// Each kind's log keeps up to 1,024 changes, and a rollout changes only one Deployment. At the soak's own pace, that
/// log would still be filling long after the first quarter, and would look like a leak.
const ROLLOUTS_TO_FILL_THE_LOGS: usize = 1100;
const HEAP_TOLERANCE: f64 = 1.05;

/// Check that a busy cache ends where it stood after warm-up
#[derive(Parser)]
struct Args {
    /// How long to run; the first quarter is warm-up
    #[arg(long, default_value_t = 20)]
    minutes: u32,
}

#[derive(Clone, Copy, Debug)]
struct Usage {
    heap_bytes: usize,
    deleted_objects: usize,
    tasks: usize,
    descriptors: usize,
}

#[tokio::main]
async fn main() -> Result<()> {
    let length = Duration::from_secs(60) * Args::parse().minutes;
    let (api, generator) = (FakeApi::new(), Generator::new(1, 300));
    api.load(generator.objects())?;
    let server = api.listen().await?;
    let mut options = ListOptions::default();
    options.watch_timeout = Duration::from_secs(20);
    let client = Connect::client_for(kube_client::Config::new(server.url().parse()?)).await?;
    let cache = Cache::builder(client)
        .builtin_kinds()
        .entry(Entry::named("configmaps").keep_deleted(Duration::MAX).deleted_budget(DELETED_BUDGET))
        .relations(Relations::builtin())
        .list_options(options)
        .decode_budget(1 << 20)
        .name("soak")
        .build()?;
    cache.start();
    cache.all_synced().await?;

    let (mut churn, _stalled) = (generator.churn(), cache.subscribe().start());
    for _ in 0..ROLLOUTS_TO_FILL_THE_LOGS {
        churn.roll_out(&api)?;
        sleep(Duration::from_millis(10)).await;
    }
    let (began, mut written) = (Instant::now(), 0);
    let mut samples = Vec::new();
    for quarter in 1..=4 {
        while began.elapsed() < length * quarter / 4 {
            let mut mirror = Mirror::of(&cache.store_named("configmaps")?);
            cache.add(
                Entry::named("pods")
                    .with_key("guest")
                    .scope(Scope::namespaces(["default"]))
                    .index("node", ["spec.nodeName"]),
            )?;
            for _ in 0..10 {
                (0..20).try_for_each(|_| replace_oldest(&api, &mut written))?;
                churn.restart_container(&api)?;
                sleep(Duration::from_millis(100)).await;
                mirror.read(100)?;
            }
            churn.roll_out(&api)?;
            cache
                .store_named("pods")?
                .query()
                .limit(20)
                .list()?
                .iter()
                .try_for_each(|pod| pod.decode().map(drop))?;
            cache.remove("guest")?;
        }
        let usage = at_rest(&api, &cache).await?;
        println!("{:>5.0?}  {written} ConfigMaps written  {usage:?}", began.elapsed());
        samples.push(usage);
    }
    let (warm, last) = (samples[0], samples[3]);
    ensure!(
        (last.deleted_objects as u64) < (written - CONFIG_MAPS) / 2,
        "the budget for deleted objects was never reached; run longer"
    );
    ensure!(last.heap_bytes as f64 <= warm.heap_bytes as f64 * HEAP_TOLERANCE, "the heap grew");
    ensure!(last.tasks <= warm.tasks && last.descriptors <= warm.descriptors, "tasks or sockets leaked");
    Ok(())
}

/// Adds a ConfigMap and deletes the oldest. Each new one has a name, a label and an owner never seen before.
fn replace_oldest(api: &FakeApi, written: &mut u64) -> Result<()> {
    let name = |number: u64| format!("soak-{number:09}");
    let mut object = config_map("default", &name(*written), &name(*written));
    object["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": name(*written), "controller": true}]);
    api.apply(object)?;
    if let Some(oldest) = written.checked_sub(CONFIG_MAPS) {
        api.delete("configmaps", "default", &name(oldest))?;
    }
    *written += 1;
    Ok(())
}

/// Measures resource use once the cache is idle. The fake server shares the heap, so its history is cleared
/// first.
async fn at_rest(api: &FakeApi, cache: &Cache) -> Result<Usage> {
    sleep(Duration::from_secs(1)).await;
    // This also gets rid of the idle connections in the pool.
    api.break_watches();
    sleep(Duration::from_secs(5)).await;
    for kind in ["pods", "configmaps"] {
        ensure!(
            versions_held(&cache.store_named(kind)?)? == versions_served(api.objects(kind)),
            "{kind} differ from the server"
        );
    }
    api.compact();
    api.take_requests();
    let deleted = cache.store_named("configmaps")?.with_deleted()?.by_index("label", "app")?;
    let sizes: Vec<_> =
        deleted.into_iter().filter(|it| it.is_deleted()).map(|it| it.object.packed_size()).collect();
    ensure!(
        !sizes.is_empty() && sizes.iter().sum::<usize>() <= DELETED_BUDGET,
        "the deleted objects are past their budget, or none is kept"
    );
    Ok(Usage {
        heap_bytes: HEAP.current_usage(),
        deleted_objects: sizes.len(),
        tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks(),
        descriptors: std::fs::read_dir("/dev/fd")?.count(),
    })
}
