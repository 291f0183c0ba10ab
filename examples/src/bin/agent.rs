//! What a log agent needs: looking up the pods of its own node by uid and by IP address. Deleted pods are
//! kept for a minute, because their last log lines may still arrive.
//!
//! `agent [KUBECONFIG NODE]` looks up each uid or address that you type, and also each pod as it is deleted.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kubecache::{Cache, Entry, Index, Object, Operation, ReadError, Tier, WithDeleted};
use kubecache_examples::argument;
use kubecache_testkit::Generator;

#[tokio::main]
async fn main() -> Result<()> {
    let node = match argument(1).filter(|first| first != "demo") {
        Some(_) => argument(2).context("usage: agent [KUBECONFIG NODE]")?,
        None => demo_node().context("the demo has no node")?,
    };
    let entry = Entry::of::<Pod>()
        .fields(&format!("spec.nodeName={node}"))
        .index_with(Index::from_fn("address", own_addresses))
        .keep_deleted(Duration::from_secs(60))
        .tier(Tier::Critical);
    let cache = Cache::builder(kubecache_examples::client(|_| Ok(())).await?).entry(entry).build()?;
    let store = cache.store::<Pod>()?;
    let (pods, mut notices) = (store.with_deleted()?, store.subscribe().every_change(1000).start());
    cache.start();
    store.synced().await?;
    println!("{} pods on {node}; type a uid or an address", store.count()?);

    let (sender, mut questions) = tokio::sync::mpsc::unbounded_channel();
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    loop {
        let question = tokio::select! {
            Some(line) = questions.recv() => line,
            notice = notices.next() => match notice.context("the cache has stopped")?.into_change() {
                Some(change) if change.operation() == Operation::Delete => change.object().uid().into(),
                _ => continue,
            },
        };
        let question = question.trim();
        println!("{question}: {}", look_up(&pods, question).unwrap_or_else(|error| error.to_string()));
    }
}

fn look_up(pods: &WithDeleted<Pod>, question: &str) -> Result<String, ReadError> {
    // Addresses are reused quickly, and a finished or deleted pod still shows its old one. So prefer a
    // running pod.
    let has_finished = |pod: &Object<Pod>| {
        pod.field("status.phase").ok().flatten().is_some_and(|it| it == "Succeeded" || it == "Failed")
    };
    // An IPv6 address has many spellings, and the server keeps the shortest.
    let address = question.parse::<std::net::IpAddr>().map_or(question.into(), |address| address.to_string());
    let mut holders = pods.by_index("address", address)?;
    holders.sort_by_key(|pod| match pod.is_deleted() {
        false if !has_finished(&pod.object) => 0,
        true => 1,
        false => 2,
    });
    let found = pods.by_uid(question)?.or(holders.into_iter().next());
    Ok(match found {
        Some(pod) if pod.is_deleted() => format!("{} (deleted)", pod.object.key()),
        Some(pod) => pod.object.key().to_string(),
        None => "no pod of this node".into(),
    })
}

/// Leaves out pods on the host's network. They share the node's address, so it does not identify who sent a
/// line.
fn own_addresses(pod: &Object<Pod>) -> Result<Vec<String>, kubecache::CallbackError> {
    if pod.field("spec.hostNetwork")? == Some(true.into()) {
        return Ok(Vec::new());
    }
    Ok(serde_json::from_value(pod.field("status.podIPs[*].ip")?.unwrap_or_default())?)
}

fn demo_node() -> Option<String> {
    let node = Generator::new(1, 30).objects().find(|object| object["kind"] == "Node")?;
    node["metadata"]["name"].as_str().map(Into::into)
}
