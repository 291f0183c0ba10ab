//! A kube-runtime controller on the cache's watches: `controller [KUBECONFIG]`.
//!
//! Into each ConfigMap labelled `example.com/report`, it writes how many pods are on the node in `data.node`.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::ready, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube_client::{Api, Client, ResourceExt};
use kube_runtime::{controller::Action, reflector::ObjectRef};
use kubecache::{Cache, CallbackError, Entry, Object, SelfWritesExt, Store, changes::SelfWrites, runtime};
use serde_json::{Value, json};

struct Context {
    client: Client,
    pods: Store<Pod>,
    reports: Store<ConfigMap>,
    writes: SelfWrites,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = kubecache_examples::client(|demo| {
        let metadata =
            json!({"namespace": "default", "name": "report", "labels": {"example.com/report": ""}});
        let data = json!({"node": demo.objects("nodes")[0]["metadata"]["name"]});
        Ok(demo
            .load([json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})])?)
    })
    .await?;
    let cache = Cache::builder(client.clone())
        .entry(Entry::of::<Pod>().index("node", ["spec.nodeName"]))
        .entry(Entry::of::<ConfigMap>().labels("example.com/report").index("node", ["data.node"]))
        .build()?;
    cache.start();
    cache.all_synced().await?;
    let (pods, reports, writes) = (cache.store::<Pod>()?, cache.store::<ConfigMap>()?, SelfWrites::new());

    let indexed = reports.clone();
    let pod_changes = pods.subscribe().start().filter_map(|notice| ready(notice.into_change()));
    let reports_on_their_nodes = pod_changes
        .then(move |change| reports_about(change.object().clone(), indexed.clone()))
        .flat_map(stream::iter);
    let retry = |report: Arc<ConfigMap>, error: &std::io::Error, _| {
        eprintln!("{}: {error}", report.name_any());
        Action::requeue(Duration::from_secs(5))
    };
    runtime::controller(&reports, reports.subscribe().skip_self_writes(&writes))
        .reconcile_on(reports_on_their_nodes)
        .run(
            async |report, context| reconcile(report, context).await.map_err(std::io::Error::other),
            retry,
            Arc::new(Context { client, pods, reports, writes }),
        )
        .count()
        .await;
    Ok(())
}

/// Finds the reports about this pod's node. A failed lookup is retried, because treating it as empty would
/// skip a reconcile.
async fn reports_about(pod: Object<Pod>, reports: Store<ConfigMap>) -> Vec<ObjectRef<ConfigMap>> {
    let Ok(Some(Value::String(node))) = pod.field("spec.nodeName") else { return Vec::new() };
    loop {
        match reports.query().index("node", node.as_str()).keys() {
            Ok(keys) => {
                return keys.iter().map(|key| ObjectRef::new(key.name()).within(key.namespace())).collect();
            }
            Err(error) => eprintln!("{error}"),
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}

async fn reconcile(report: Arc<ConfigMap>, context: Arc<Context>) -> Result<Action, CallbackError> {
    let value = |key| report.data.as_ref().and_then(|data| data.get(key)).cloned().unwrap_or_default();
    let count = context.pods.query().index("node", value("node")).count()?.to_string();
    if count != value("pods") {
        let api =
            Api::<ConfigMap>::namespaced(context.client.clone(), &report.namespace().unwrap_or_default());
        let written = context.writes.patch(&api, &report, json!({"data": {"pods": count}})).await?;
        // Wait for the cache to show this write, or the next reconcile could repeat it.
        context.reports.caught_up_with(&written).await?;
        println!("{} now says {count} pods", report.name_any());
    }
    Ok(Action::await_change())
}
