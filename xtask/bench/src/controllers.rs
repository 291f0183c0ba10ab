//! Our controller and kube-runtime's, each with a reconciler that only counts.

use std::{
    collections::HashSet,
    convert::Infallible,
    sync::{Arc, Mutex, PoisonError},
    time::Instant,
};

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube_client::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_runtime::{controller::Action, watcher};
use kubecache::{
    Cache, Entry,
    controller::{Controller, Requeue},
};
use serde_json::json;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::{Figures, Task, microseconds_now};

const CONCURRENCY: u16 = 8;

enum Milestone {
    /// A twentieth of the pods have been reconciled.
    UnderWay,
    /// The changed pod has been, when so many others had.
    ChangeSeen(Instant, usize),
    AllSeen(Result<Figures>),
}

struct Tally {
    began: Instant,
    pods: usize,
    /// The annotation's value in this run's change.
    mark: String,
    seen: Mutex<HashSet<Option<String>>>,
    milestones: UnboundedSender<Milestone>,
}

impl Tally {
    fn count(&self, pod: &Pod) {
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        // The receiver is gone only once the run is over.
        let reach = |milestone| drop(self.milestones.send(milestone));
        if pod.annotations().get("sent") == Some(&self.mark) {
            reach(Milestone::ChangeSeen(Instant::now(), seen.len()));
        }
        match seen.insert(pod.uid()).then_some(seen.len()) {
            Some(count) if count == self.pods / 20 => reach(Milestone::UnderWay),
            Some(count) if count == self.pods => reach(Milestone::AllSeen(crate::synced(self.began, count))),
            _ => {}
        }
    }
}

/// `task.count` is the number of pods, and `task.variant` the `namespace/name` of the one to change.
///
/// # Errors
/// If the server cannot be read or written.
pub async fn run(task: &Task) -> Result<Figures> {
    let (began, client, (milestones, mut reached)) =
        (Instant::now(), task.client().await?, unbounded_channel());
    let mark = microseconds_now().to_string();
    let change = Patch::Merge(json!({"metadata": {"annotations": {"sent": mark}}}));
    let tally = Arc::new(Tally { began, pods: task.count, mark, seen: Mutex::default(), milestones });
    if task.who == "kube-rs" {
        let controller =
            kube_runtime::Controller::new(Api::<Pod>::all(client.clone()), watcher::Config::default())
                .with_config(kube_runtime::Config::default().concurrency(CONCURRENCY));
        let reconcile = async |pod: Arc<Pod>, tally: Arc<Tally>| {
            tally.count(&pod);
            Ok::<_, Infallible>(Action::await_change())
        };
        tokio::spawn(controller.run(reconcile, |_, _, _| Action::await_change(), tally).count());
    } else {
        let cache = Cache::builder(client.clone()).entry(Entry::of::<Pod>()).build()?;
        let controller = Controller::of(&cache.store::<Pod>()?).concurrency(CONCURRENCY.into());
        let reconcile = async |pod: Arc<Pod>, tally: Arc<Tally>| {
            tally.count(&pod);
            Ok::<_, Infallible>(Requeue::await_change())
        };
        tokio::spawn(async move {
            cache.start();
            controller.run(reconcile, tally).await
        });
    }

    let (namespace, name) =
        task.variant.as_deref().and_then(|key| key.split_once('/')).context("no pod to change")?;
    let (mut figures, mut sent_at) = (Figures::new(), began);
    while !(figures.contains_key("synced_s") && figures.contains_key("change_ms")) {
        match reached.recv().await.context("the controller has ended")? {
            Milestone::UnderWay => {
                sent_at = Instant::now();
                Api::<Pod>::namespaced(client.clone(), namespace)
                    .patch(name, &PatchParams::default(), &change)
                    .await?;
            }
            Milestone::ChangeSeen(at, others) => {
                figures.entry("change_ms".into()).or_insert(1e3 * (at - sent_at).as_secs_f64());
                figures.entry("reconciled_before_change".into()).or_insert(others as f64);
            }
            Milestone::AllSeen(measured) => figures.extend(measured?),
        }
    }
    Ok(figures)
}
