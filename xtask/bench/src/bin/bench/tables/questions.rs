//! A dashboard's three questions, to the table and to a kube-rs store, while the pods change.

use std::{cmp::Reverse, collections::BTreeMap, hint::black_box, time::Duration};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube_client::Api;
use kube_runtime::reflector::Store;
use kubecache::{
    Cache, Entry,
    table::{Page, Table},
};
use kubecache_bench::{Figures, kube_rs};
use kubecache_testkit::Churn;

use crate::{Samples, in_process::Server, scale::thread_cpu};

const WINDOW: usize = 50;
const ROUNDS: u32 = 20;
const CHANGES_A_ROUND: usize = 20;
/// Part of many pods' addresses.
const WORD: &str = "7.";

/// Some lines of text, and a total.
type Answer = (Vec<String>, usize);

fn lines(page: &Page) -> Answer {
    (page.iter().map(|row| row.object().name().to_owned()).collect(), page.total())
}

fn ours(table: &Table, question: &str) -> Result<Answer> {
    Ok(match question {
        "window" => lines(&table.rows().sort_by_desc("Restarts").limit(WINDOW).list()?),
        "search" => lines(&table.rows().search(WORD).limit(WINDOW).list()?),
        _ => {
            let counts = table.rows().count_by("Status")?;
            (counts.iter().map(|(status, count)| format!("{status} {count}")).collect(), counts.len())
        }
    })
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.iter().flat_map(|status| &status.container_statuses).flatten()
}

/// Far simpler than the server's rules, but the same for the generated pods.
fn status(pod: &Pod) -> &str {
    let waiting =
        containers(pod).find_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.as_deref());
    waiting.or_else(|| pod.status.as_ref()?.phase.as_deref()).unwrap_or_default()
}

fn key(pod: &Pod) -> (&str, &str) {
    (pod.metadata.namespace.as_deref().unwrap_or_default(), pod.metadata.name.as_deref().unwrap_or_default())
}

/// It sorts no more than the window.
fn first_names<R: Ord>(mut ranked: Vec<(R, (&str, &str))>) -> Answer {
    let total = ranked.len();
    if total > WINDOW {
        ranked.select_nth_unstable(WINDOW);
        ranked.truncate(WINDOW);
    }
    ranked.sort_unstable();
    (ranked.into_iter().map(|(_, (_, name))| name.to_owned()).collect(), total)
}

fn theirs(store: &Store<Pod>, question: &str) -> Answer {
    let pods = store.state();
    match question {
        "window" => {
            let restarts = |pod| containers(pod).map(|container| container.restart_count).sum::<i32>();
            first_names(pods.iter().map(|pod| (Reverse(restarts(pod)), key(pod))).collect())
        }
        "search" => {
            let has_word = |pod: &Pod| {
                let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
                let address = pod.status.as_ref().and_then(|status| status.pod_ip.as_deref());
                [key(pod).0, key(pod).1, status(pod)]
                    .into_iter()
                    .chain(node)
                    .chain(address)
                    .any(|text| text.contains(WORD))
            };
            first_names(pods.iter().filter(|pod| has_word(pod)).map(|pod| ((), key(pod))).collect())
        }
        _ => {
            let mut counts = BTreeMap::new();
            pods.iter().for_each(|pod| *counts.entry(status(pod)).or_insert(0) += 1);
            let mut counts = Vec::from_iter(counts);
            counts.sort_by_key(|&(_, count)| Reverse(count));
            (counts.iter().map(|(status, count)| format!("{status} {count}")).collect(), counts.len())
        }
    }
}

pub(super) async fn race(
    server: &Server,
    mut churn: Churn,
    name: &str,
    runs: usize,
    samples: &mut Samples,
) -> Result<()> {
    let cache = Cache::builder(server.api.client()).entry(Entry::of::<Pod>()).build()?;
    cache.start();
    let table = cache.store::<Pod>()?.table().await?;
    let store =
        kube_rs::reflect(Api::<Pod>::all(server.api.client()), (), tokio::sync::mpsc::unbounded_channel().0);
    store.wait_until_ready().await?;
    let questions = ["window", "counts", "search"];
    for run in 0..runs {
        tokio::time::sleep(Duration::from_secs(2)).await;
        for question in questions {
            let (ours, theirs) = (ours(&table, question)?, theirs(&store, question));
            ensure!(
                ours == theirs && ours.1 > 0,
                "the contenders disagree on the {question}: {ours:?} and {theirs:?}"
            );
        }
        let mut figures = Figures::new();
        for question in questions.into_iter().cycle().take(3 * ROUNDS as usize) {
            (0..CHANGES_A_ROUND).try_for_each(|_| churn.restart_container(&server.api))?;
            tokio::time::sleep(Duration::from_millis(2)).await;
            table.synced().await?;
            // The server has freed many small blocks on this thread, which glibc sorts at the next large allocation.
            // Whoever is timed first would pay for that.
            black_box(Vec::<u8>::with_capacity(64 << 10));
            let began = thread_cpu();
            black_box(ours(&table, question)?);
            let between = thread_cpu();
            black_box(theirs(&store, question));
            for (who, took) in [("kubecache", between - began), ("kube-rs", thread_cpu() - between)] {
                *figures.entry(format!("{who}/{question}_ms")).or_default() +=
                    1e3 * (took / ROUNDS).as_secs_f64();
            }
        }
        samples.record(name, run, figures)?;
    }
    Ok(())
}
