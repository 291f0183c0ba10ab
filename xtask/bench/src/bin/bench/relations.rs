//! What the built-in relations cost, and what they save.

mod scans;

use std::{collections::HashSet, hint::black_box, path::Path, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use kubecache::{
    Cache, Object, ObjectKey, Resource, State,
    graph::{Edges, Graph, Relations},
    seams::{FakeStore, StoreWriter},
};
use kubecache_bench::Figures;
use kubecache_store::{Collection, Partition};
use kubecache_testkit::Generator;
use scans::Scans;
use serde_json::json;

use crate::{
    Args, Samples,
    contenders::{Contenders, Order},
    in_process::Server,
    report::{cell, divide, verdict},
    scale::thread_cpu,
};

const UPDATES: usize = 2000;
const POLICIES: usize = 500;

pub(crate) async fn measure(
    contenders: &Contenders,
    args: &Args,
    dir: &Path,
    samples: &mut Samples,
) -> Result<()> {
    let (kubeconfig, generator) = (dir.join("relations.kubeconfig"), Generator::new(args.seed, args.pods));
    let server = Server::with(generator.objects(), &kubeconfig).await?;
    let plain = Order { resources: &[], ..Order::sync_pods(&kubeconfig) };
    samples.record("relations/plain", 0, contenders.run("heap", plain)?)?;
    samples.record(
        "relations/with",
        0,
        contenders.run("heap", Order { variant: Some("relations"), ..plain })?,
    )?;

    let relations = Relations::builtin();
    let cache = Cache::builder(server.api.client()).related_kinds(&relations).relations(relations).build()?;
    cache.start();
    cache.all_synced().await?;
    let scans = Scans::of(server.api.client()).await?;
    let listed = |kind| anyhow::Ok(Vec::from_iter(cache.store_named(kind)?.list()?));
    let (before, mut churn) = (listed("pods")?, generator.churn());
    (0..UPDATES).try_for_each(|_| churn.restart_container(&server.api))?;
    tokio::time::sleep(Duration::from_secs(5)).await;
    let (pods, secrets, mut dice) =
        (listed("pods")?, listed("secrets")?, fastrand::Rng::with_seed(args.seed));
    let mut updated: Vec<_> = pods
        .iter()
        .zip(&before)
        .filter(|(now, before)| !now.is_same(before))
        .map(|(now, _)| now.clone())
        .collect();
    dice.shuffle(&mut updated);

    for run in 0..args.runs {
        let mut figures = Figures::new();
        let mut some = |objects: &[Object], count| {
            Vec::from_iter((0..count).map(|_| objects[dice.usize(..objects.len())].clone()))
        };
        let graph = cache.relations().only(["secret"])?;
        race("secret", &graph, &some(&secrets, 50), |secret| scans.users_of_secret(secret), &mut figures)?;
        let graph = cache.relations().only(["service-selector"])?;
        // A change to a Service makes the graph forget the answers in its namespace.
        let change_services = async |count: usize| {
            let mut services = server.api.objects("services");
            services.truncate(count);
            for service in &mut services {
                service["metadata"]["annotations"]["run"] = json!(format!("{run} {count}"));
            }
            server.api.load(services)?;
            tokio::time::sleep(Duration::from_secs(1)).await;
            anyhow::Ok(())
        };
        change_services(usize::MAX).await?;
        let (mut strangers, mut seen) = (some(&pods, 4000), HashSet::new());
        strangers.retain(|pod| seen.insert(pod.controller().map(|owner| owner.uid().to_owned())));
        race("services", &graph, &strangers, |pod| scans.services_of_pod(pod), &mut figures)?;
        pods.iter().try_for_each(|pod| graph.incoming(pod).map(drop))?;
        change_services(1).await?;
        race("services_of_all", &graph, &pods, |pod| scans.services_of_pod(pod), &mut figures)?;
        race("services_again", &graph, &some(&pods, 2000), |pod| scans.services_of_pod(pod), &mut figures)?;
        let [plain, with] =
            [Relations::owners(), Relations::builtin()].map(|it| update_us(&it, &before, &updated));
        figures.insert("update_us".into(), with? - plain?);
        figures.insert("policies_s".into(), policies_seconds(args.pods / 2)?);
        samples.record("relations", run, figures)?;
    }
    Ok(())
}

/// Each contender answers for all the objects in a row. Then both answer again, and are compared.
fn race(
    name: &str,
    graph: &Graph,
    objects: &[Object],
    scan: impl Fn(&Object) -> Vec<ObjectKey>,
    figures: &mut Figures,
) -> Result<()> {
    let began = thread_cpu();
    objects.iter().try_for_each(|object| graph.incoming(object).map(|edges| drop(black_box(edges))))?;
    let between = thread_cpu();
    objects.iter().for_each(|object| drop(black_box(scan(object))));
    for (who, took) in [("kubecache", between - began), ("kube-rs", thread_cpu() - between)] {
        figures.insert(format!("{who}/{name}_us"), 1e6 * took.as_secs_f64() / objects.len() as f64);
    }
    let ours = objects.iter().map(|object| graph.incoming(object)).collect::<Result<Vec<Edges>, _>>()?;
    ensure!(ours.iter().any(|edges| !edges.is_empty()), "the {name} have no edges");
    for (ours, mut theirs) in ours.into_iter().zip(objects.iter().map(scan)) {
        let mut ours: Vec<_> =
            ours.iter().map(|edge| ObjectKey::new(edge.end().namespace(), edge.end().name())).collect();
        ours.sort();
        theirs.sort();
        ensure!(ours == theirs, "the contenders disagree on the {name}: {ours:?} and {theirs:?}");
    }
    Ok(())
}

/// The time to write one of `updated` into a store of `before`.
fn update_us(relations: &Relations, before: &[Object], updated: &[Object]) -> Result<f64> {
    let resource = before[0].collection().resource().clone();
    let store = Partition::new(Arc::new(Collection::new("pods", resource.clone())), None);
    relations.indexes_for(&resource).into_iter().try_for_each(|index| store.add_index(index))?;
    let mut list = store.stage();
    before.iter().for_each(|pod| list.insert(pod.clone()));
    store.replace(list, "1", State::Ready.into());
    let began = thread_cpu();
    updated.iter().for_each(|pod| store.apply(pod.clone()));
    Ok(1e6 * (thread_cpu() - began).as_secs_f64() / updated.len() as f64)
}

/// The time to store the policies, and to find those of every pod. All are in one namespace, and have one label in common.
fn policies_seconds(pods: usize) -> Result<f64> {
    let labels = |number: usize| json!({"env": "prod", "service": format!("service-{}", number % POLICIES)});
    let pod = |number| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "a", "name": format!("p{number}"), "labels": labels(number)}});
    let pods = (0..pods).map(|number| Object::from_json(&pod(number))).collect::<Result<Vec<_>, _>>()?;
    let policy = |number| json!({"metadata": {"namespace": "a", "name": format!("p{number}")}, "spec": {"podSelector": {"matchLabels": labels(number)}}});

    let (began, relations) = (thread_cpu(), Relations::builtin());
    let kind = Resource::namespaced("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");
    let policies = FakeStore::new(kind.clone()).with_indexes(relations.indexes_for(&kind))?;
    policies.sync((0..POLICIES).map(policy))?;
    let graph = Graph::new(&relations, [policies.reader()]).only(["policy-selector"])?;
    for pod in &pods {
        ensure!(black_box(graph.incoming(pod)?).len() == 1, "{} has not just one policy", pod.key());
    }
    Ok((thread_cpu() - began).as_secs_f64())
}

pub(crate) fn table(samples: &Samples, pods: usize) -> Vec<String> {
    let of = |name: &str| samples.median(&format!("relations/{name}"));
    let against = |title: &str, question: &str| {
        let [ours, theirs] = ["kubecache", "kube-rs"].map(|who| of(&format!("{who}/{question}_us")));
        format!(
            "| {title} (µs) | {} | {} | {} |",
            cell(ours),
            cell(theirs),
            verdict(divide(ours, theirs), 0.01)
        )
    };
    let limited =
        |title: &str, value, most| format!("| {title} | {} | | {} |", cell(value), verdict(value, most));
    let heap =
        of("with/heap_bytes").zip(of("plain/heap_bytes")).map(|(with, plain)| (with - plain) / pods as f64);
    vec![
        format!(
            "| Relations of {pods} pods | kubecache | A scan of kube-rs | Ratio, or ours | Target | Met |"
        ),
        "|---|--:|--:|--:|--:|---|".into(),
        against("Who uses this Secret", "secret"),
        against(
            "Which Services select this pod: every pod again, after one Service changed",
            "services_of_all",
        ),
        against("The same for pods at random, while no Service changes", "services_again"),
        against(
            "The same the first time for a workload, or after its namespace's Services changed",
            "services",
        ),
        limited("Heap of all built-in relations, in all kinds (bytes a pod)", heap, 400.0),
        limited("CPU that they add to an update that changes no reference (µs)", of("update_us"), 15.0),
        limited(
            &format!("Indexing {POLICIES} policies, and finding those of each of {} pods (s)", pods / 2),
            of("policies_s"),
            1.0,
        ),
    ]
}
