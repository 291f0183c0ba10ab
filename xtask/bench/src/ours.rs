//! kubecache, with its defaults.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kubecache::{Cache, Entry, ListOptions, ListStrategy, Store, graph::Relations, table::Table};

use crate::{Figures, HOT_PODS, SELECTOR, Scenario, Task, seconds_each};

/// The synced cache, and the figures of getting there.
///
/// # Errors
/// If the server cannot be read.
pub async fn sync(task: &Task) -> Result<(Cache, Figures)> {
    let (began, mut options) = (Instant::now(), ListOptions::default());
    let mut builder = Cache::builder(task.client().await?).entries(task.resources().map(Entry::resource));
    match task.variant.as_deref() {
        Some("paged") => options.strategy = ListStrategy::Paged,
        Some("whole") => options.strategy = ListStrategy::Whole,
        Some("streaming") => options.strategy = ListStrategy::Streaming,
        Some("json") => options.protobuf = false,
        Some("relations") => builder = builder.relations(Relations::builtin()),
        Some("unlimited") => builder = builder.decode_budget(usize::MAX),
        _ => {}
    }
    let cache = builder.list_options(options).build()?;
    cache.start();
    cache.all_synced().await?;
    let figures = crate::synced(began, cache.status().counts().values().sum())?;
    Ok((cache, figures))
}

/// The pods' table with one order kept, if the variant asks for it.
///
/// # Errors
/// If the pods cannot be read.
pub async fn table(task: &Task, cache: &Cache, figures: &mut Figures) -> Result<Option<Table>> {
    if task.variant.as_deref() != Some("table") {
        return Ok(None);
    }
    let before = crate::cpu_seconds();
    let table = cache.store::<Pod>()?.table().await?;
    figures.insert("table_cpu_s".into(), crate::cpu_seconds() - before);
    let before = crate::cpu_seconds();
    table.rows().sort_by_desc("Restarts").limit(1).list()?;
    figures.insert("sort_cpu_s".into(), crate::cpu_seconds() - before);
    tokio::time::sleep(Duration::from_millis(300)).await;
    Ok(Some(table))
}

/// Syncs, and plays the scenario.
///
/// # Errors
/// If the server cannot be read.
pub async fn run(task: &Task) -> Result<Figures> {
    let (cache, mut figures) = sync(task).await?;
    let _table = table(task, &cache, &mut figures).await?;
    match task.scenario {
        Scenario::Sync
        | Scenario::Stuck
        | Scenario::Partitions
        | Scenario::Controller
        | Scenario::AllKinds
        | Scenario::StateFile
        | Scenario::Saving
        | Scenario::RealPods => {}
        Scenario::Reads => read(&cache.store()?, &mut figures)?,
        Scenario::Events | Scenario::Delay => {
            let pods = cache.store::<Pod>()?;
            let changes = pods.subscribe().every_change(task.count).start();
            // The rivals deliver a typed pod, so the delay includes decoding ours.
            let is_timed = task.scenario == Scenario::Delay;
            let changes = changes
                .map(|notice| notice.into_change().filter(|_| is_timed).map(|it| it.object().decode()));
            let scan = move || {
                pods.list().iter().flatten().filter_map(|pod| pod.labels().get("tier").map(str::len)).sum()
            };
            crate::follow(task, &mut figures, scan, changes).await?;
        }
    }
    Ok(figures)
}

#[derive(serde::Deserialize)]
struct Placed {
    spec: Placement,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Placement {
    node_name: Option<String>,
}

fn read(pods: &Store<Pod>, figures: &mut Figures) -> Result<()> {
    let keys = crate::shuffled(pods.list()?.iter().map(|pod| (pod.namespace().into(), pod.name().into())));
    let get = |(namespace, name): &(String, String)| pods.get(namespace, name).ok().flatten();
    let decode = |key| get(key).and_then(|pod| pod.decode().ok());
    let selector = SELECTOR.map(|(key, value)| format!("{key}={value}")).join(",");
    let select = || pods.query().labels(&selector).list();
    let scan = |_| {
        pods.list().iter().flatten().filter(|pod| pod.decode().is_ok_and(|pod| pod.spec.is_some())).count()
    };
    let hot = HOT_PODS.min(keys.len());
    let texts: Vec<_> = keys[..hot]
        .iter()
        .map(|key| Ok(serde_json::to_vec(&get(key).context("a pod is gone")?)?))
        .collect::<Result<_>>()?;
    // Both keep what they decode, as the cache does.
    let (mut kept, mut clones) = (Vec::with_capacity(hot), Vec::with_capacity(hot));
    let measured = [
        ("get_ns", 1e9 * seconds_each(400_000, |round| get(&keys[round % keys.len()]))),
        ("select_ms", 1e3 * seconds_each(200, |_| select())),
        ("selected", select()?.len() as f64),
        ("cold_us", 1e6 * seconds_each(hot, |round| decode(&keys[round]))),
        (
            "serde_json_us",
            1e6 * seconds_each(hot, |round| kept.push(serde_json::from_slice::<Pod>(&texts[round]))),
        ),
        ("clone_us", 1e6 * seconds_each(hot, |round| clones.push(kept[round].as_ref().ok().cloned()))),
        ("remembered_ns", 1e9 * seconds_each(400_000, |round| decode(&keys[round % hot]))),
        (
            "view_scan_ms",
            1e3 * seconds_each(1, |_| {
                pods.list()
                    .iter()
                    .flatten()
                    .filter(|pod| pod.view::<Placed>().is_ok_and(|pod| pod.spec.node_name.is_some()))
                    .count()
            }),
        ),
        ("scan_ms", 1e3 * seconds_each(1, scan)),
        ("second_scan_ms", 1e3 * seconds_each(1, scan)),
        ("freeze_us", 1e6 * seconds_each(1000, |_| pods.freeze())),
    ];
    figures.extend(measured.map(|(name, value)| (name.into(), value)));
    Ok(())
}
