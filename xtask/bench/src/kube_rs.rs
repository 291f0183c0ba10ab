//! kube-runtime's reflector, with its defaults, trimmed as kubecache trims.

use std::{fmt::Debug, hash::Hash, time::Instant};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube_client::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use kube_runtime::{
    WatchStreamExt,
    reflector::{ObjectRef, Store, store::Writer},
    watcher,
};
use tokio::sync::mpsc;

use crate::{Figures, HOT_PODS, SELECTOR, Scenario, Task, seconds_each};

/// A store of all that `api` has, whose updates are sent to `updates`.
pub fn reflect<K>(api: Api<K>, kind: K::DynamicType, updates: mpsc::UnboundedSender<K>) -> Store<K>
where
    K: Resource<DynamicType: Clone + Eq + Hash + Send + Sync>
        + Clone
        + Debug
        + serde::de::DeserializeOwned
        + Send
        + Sync
        + 'static,
{
    let writer = Writer::new(kind);
    let store = writer.as_reader();
    let trimmed = watcher(api, watcher::Config::default()).modify(|object| {
        object.meta_mut().managed_fields = None;
        object
            .meta_mut()
            .annotations
            .iter_mut()
            .for_each(|all| drop(all.remove("kubectl.kubernetes.io/last-applied-configuration")));
    });
    let delivered =
        trimmed.reflect(writer).inspect_err(|error| eprintln!("kube-rs: {error}")).map_ok(move |event| {
            if let watcher::Event::Apply(object) = event {
                let _ = updates.send(object);
            }
        });
    tokio::spawn(delivered.count());
    store
}

/// Pods are typed. Other kinds are `DynamicObject`s, which spares minutes of compiling.
///
/// # Errors
/// If the server cannot be read.
pub async fn run(task: &Task) -> Result<Figures> {
    let began = Instant::now();
    let (client, (updates, mut updated)) = (task.client().await?, mpsc::unbounded_channel());
    let pods = reflect(Api::<Pod>::all(client.clone()), (), updates);
    let reflect_other = |resource: kubecache::Resource| {
        let kind = GroupVersionKind::gvk(resource.group(), resource.version(), resource.kind());
        let kind = ApiResource::from_gvk_with_plural(&kind, resource.plural());
        reflect(Api::<DynamicObject>::all_with(client.clone(), &kind), kind, mpsc::unbounded_channel().0)
    };
    let others: Vec<_> = task.resources().skip(1).map(reflect_other).collect();
    pods.wait_until_ready().await?;
    futures::future::try_join_all(others.iter().map(Store::wait_until_ready)).await?;
    let mut figures = crate::synced(began, pods.len() + others.iter().map(Store::len).sum::<usize>())?;
    match task.scenario {
        Scenario::Sync
        | Scenario::Stuck
        | Scenario::Partitions
        | Scenario::Controller
        | Scenario::AllKinds
        | Scenario::StateFile
        | Scenario::Saving
        | Scenario::RealPods => {}
        Scenario::Reads => read(&pods, &mut figures),
        Scenario::Events | Scenario::Delay => {
            let scan =
                move || pods.state().iter().filter_map(|pod| pod.labels().get("tier").map(String::len)).sum();
            let updates = futures::stream::poll_fn(|context| updated.poll_recv(context));
            crate::follow(task, &mut figures, scan, updates).await?;
        }
    }
    Ok(figures)
}

fn read(pods: &Store<Pod>, figures: &mut Figures) {
    let keys =
        crate::shuffled(pods.state().iter().map(|pod| (pod.namespace().unwrap_or_default(), pod.name_any())));
    let get = |(namespace, name): &(String, String)| pods.get(&ObjectRef::new(name).within(namespace));
    let is_selected = |pod: &std::sync::Arc<Pod>| {
        SELECTOR.iter().all(|(key, value)| pod.labels().get(*key).is_some_and(|found| found == value))
    };
    let select = || pods.state().into_iter().filter(is_selected).collect::<Vec<_>>();
    let hot = HOT_PODS.min(keys.len());
    let measured = [
        ("get_ns", 1e9 * seconds_each(400_000, |round| get(&keys[round % keys.len()]))),
        ("remembered_ns", 1e9 * seconds_each(400_000, |round| get(&keys[round % hot]))),
        ("select_ms", 1e3 * seconds_each(20, |_| select())),
        ("selected", select().len() as f64),
        (
            "scan_ms",
            1e3 * seconds_each(5, |_| {
                pods.state()
                    .iter()
                    .filter(|pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()))
                    .count()
            }),
        ),
    ];
    figures.extend(measured.map(|(name, value)| (name.into(), value)));
}
