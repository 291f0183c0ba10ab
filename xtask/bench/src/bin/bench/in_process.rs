//! Measurements of workloads that would take a real server too long to load.

use std::path::Path;

use anyhow::Result;
use kubecache::Resource;
use kubecache_testkit::{FakeApi, Generator, Listening};
use serde_json::{Value, json};

use crate::{
    Args, Samples,
    contenders::{Contenders, Order},
};

/// A rollout every five seconds.
pub(crate) const ROLLOUTS_AN_HOUR: usize = 720;

fn pods_of(generator: &Generator) -> impl Iterator<Item = Value> {
    generator.objects().filter(|object| object["kind"] == "Pod")
}

/// An in-process server on loopback.
pub(crate) struct Server {
    pub(crate) api: FakeApi,
    pub(crate) listening: Listening,
}

impl Server {
    pub(crate) async fn with(objects: impl Iterator<Item = Value>, kubeconfig: &Path) -> Result<Self> {
        let api = FakeApi::new();
        api.serve(Resource::namespaced("example.com/v1", "Workload", "workloads"));
        api.load(objects)?;
        let listening = api.listen().await?;
        std::fs::create_dir_all(kubeconfig.with_file_name(""))?;
        std::fs::write(kubeconfig, listening.kubeconfig())?;
        Ok(Self { api, listening })
    }

    pub(crate) async fn with_pods(seed: u64, pods: usize, kubeconfig: &Path) -> Result<Self> {
        Self::with(pods_of(&Generator::new(seed, pods)), kubeconfig).await
    }
}

pub(crate) async fn measure(
    contenders: &Contenders,
    args: &Args,
    dir: &Path,
    samples: &mut Samples,
) -> Result<()> {
    let (kubeconfig, seed) = (dir.join("in-process.kubeconfig"), args.seed.wrapping_add(1));
    let (pods, generator) = (Order::sync_pods(&kubeconfig), Generator::new(seed, args.pods));
    let mut repeat = |name, who, order| {
        (0..args.runs).try_for_each(|run| samples.record(name, run, contenders.run(who, order)?))
    };

    let server = Server::with(pods_of(&generator.clone().with_single_replicas()), &kubeconfig).await?;
    repeat("singles", "heap", pods)?;
    drop(server);

    let as_custom = |mut pod: Value| {
        (pod["apiVersion"], pod["kind"]) = ("example.com/v1".into(), "Workload".into());
        pod
    };
    let server = Server::with(pods_of(&generator).map(as_custom), &kubeconfig).await?;
    repeat("custom", "kubecache", Order { resources: &["example.com/v1/workloads"], ..pods })?;
    drop(server);

    let server = Server::with_pods(seed, 10 * args.pods, &kubeconfig).await?;
    repeat("tenfold", "kubecache", pods)?;
    drop(server);

    let Server { api, listening: _listening } = Server::with(generator.objects(), &kubeconfig).await?;
    repeat("onefold", "kubecache", pods)?;
    let (running, mut churn) =
        (contenders.start("heap", Order { scenario: "events", ..pods })?.ready()?, generator.churn());
    for _ in 0..ROLLOUTS_AN_HOUR {
        churn.roll_out(&api)?;
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    api.apply(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "default", "name": "last"}}),
    )?;
    samples.record("rollouts", 0, running.figures()?)
}
