//! The CPU time of single reads and writes, with the same hits in a store of any size.

use std::{hint::black_box, sync::Arc};

use anyhow::{Result, ensure};
use kubecache::{Collection, Index, Object, Query, Resource, State, Store};
use kubecache_bench::Figures;
use kubecache_codec::{Encoding, RawObject};
use kubecache_fanout::{Hub, TopicOptions};
use kubecache_store::{Packer, Partition, Rules, StoreWriter};
use serde_json::json;

use super::thread_cpu;

const HITS: usize = 10;
const PAGE: usize = 50;
const WRITES: usize = 5000;

/// Makes pods in 50 namespaces, ten to an owner. Half are `env=prod`, and each has an `id` of its own. Ten that are
/// spread evenly are `app=x` and `env=prod`, and lack the label `tier`.
struct Pods {
    packer: Packer,
    count: usize,
}

impl Pods {
    fn make(&mut self, number: usize, version: usize) -> Result<Object> {
        let (owner, is_hit) = (number / 10, number.is_multiple_of(self.count / HITS));
        let mut labels = json!({
            "app": if is_hit { "x".into() } else { format!("app-{owner}") },
            "env": if owner.is_multiple_of(2) { "prod" } else { "dev" },
            "id": number.to_string(),
        });
        if !is_hit {
            labels["tier"] = "web".into();
        }
        let pod = json!({"spec": {"nodeName": format!("node-{}", number % (self.count / 50))}, "metadata": {
            "namespace": format!("team-{:02}", number * 50 / self.count), "name": format!("pod-{number:07}"),
            "uid": format!("uid-{number}"), "resourceVersion": version.to_string(), "labels": labels,
            "ownerReferences": [{"uid": format!("owner-{owner}"), "controller": true}],
        }});
        Ok(self
            .packer
            .pack(&RawObject::new(Encoding::Json, pod.to_string().as_bytes()).scan()?)?
            .into_object())
    }
}

fn microseconds_each<T>(items: impl ExactSizeIterator<Item = T>, work: impl FnMut(T)) -> f64 {
    let (count, began) = (items.len(), thread_cpu());
    items.for_each(work);
    1e6 * (thread_cpu() - began).as_secs_f64() / count as f64
}

pub(super) fn measure(count: usize) -> Result<Figures> {
    let (hub, collection) =
        (Hub::new(), Arc::new(Collection::new("pods", Resource::namespaced("v1", "Pod", "pods"))));
    let topic = hub.topic("pods", TopicOptions::default());
    let partition = Arc::new(Partition::new(collection.clone(), None).with_listener(Arc::new(topic.clone())));
    partition.add_index(Index::from_paths("node", ["spec.nodeName"])?)?;
    hub.open(&topic, partition.clone());
    let mut pods = Pods { packer: Packer::new(collection, Rules::default()), count };
    let mut list = partition.stage();
    for number in 0..count {
        list.insert(pods.make(number, 1)?);
    }
    partition.replace(list, "1", State::Ready.into());

    let mut figures = reads(&Store::from_reader(partition.clone()))?;
    figures.extend(writes(&partition, &mut pods)?);
    hub.close();
    Ok(figures)
}

fn reads(store: &Store) -> Result<Figures> {
    let mut figures = Figures::new();
    for (name, query, hits) in [
        ("owner", store.query().owner("nobody"), 0),
        ("uid", store.query().uid("uid-7"), 1),
        ("index", store.query().index("node", "node-7"), 50),
        ("two_labels", store.query().labels("app=x,env=prod"), HITS),
        ("unique_label", store.query().labels("app=x,id"), HITS),
        ("absent_label", store.query().labels("!tier"), HITS),
    ] {
        ensure!(query.list()?.len() == hits, "{name} has the wrong number of hits");
        figures.insert(name.into(), microseconds_each(0..2000, |_| drop(black_box(query.list()))));
    }
    for (name, selector) in [("page", "env=prod"), ("page_of_two", "env=prod,tier=web")] {
        let (began, pages) = (thread_cpu(), count_pages(&store.query().labels(selector).limit(PAGE))?);
        figures.insert(name.into(), 1e6 * (thread_cpu() - began).as_secs_f64() / pages as f64);
    }
    Ok(figures)
}

fn count_pages(query: &Query) -> Result<usize> {
    let (mut pages, mut next) = (1, query.list()?.next_page());
    while let Some(last) = next {
        pages += 1;
        next = query.clone().after(last).list()?.next_page();
    }
    Ok(pages)
}

fn writes(partition: &Arc<Partition>, pods: &mut Pods) -> Result<Figures> {
    let (store, mut figures) = (Store::<serde_json::Value>::from_reader(partition.clone()), Figures::new());
    let mut numbers: Vec<_> = (0..pods.count).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut numbers);
    let mut record = |name: &str, version, write: &dyn Fn(Object)| {
        let objects = numbers.iter().take(WRITES).map(|&number| pods.make(number, version));
        figures
            .insert(name.into(), microseconds_each(objects.collect::<Result<Vec<_>>>()?.into_iter(), write));
        anyhow::Ok(())
    };
    let beside_a_view = |write: &dyn Fn()| {
        let view = store.freeze();
        write();
        drop(view);
    };
    record("update", 2, &|pod| partition.apply(pod))?;
    record("frozen_update", 3, &|pod| beside_a_view(&|| partition.apply(pod.clone())))?;
    record("delete", 4, &|pod| partition.delete(pod))?;
    record("frozen_add", 5, &|pod| beside_a_view(&|| partition.apply(pod.clone())))?;
    record("delete", 6, &|pod| partition.delete(pod))?;
    record("add", 7, &|pod| partition.apply(pod))?;

    let all = store.list()?.to_vec();
    let mut landings = Vec::new();
    for _ in 0..3 {
        let mut list = partition.stage();
        all.iter().for_each(|pod| list.insert(pod.clone()));
        landings.push(microseconds_each([list].into_iter(), |list| {
            partition.replace(list, "7", State::Ready.into())
        }));
    }
    figures.insert("relist".into(), landings.into_iter().fold(f64::MAX, f64::min));

    // An interrupt can fall on any one delete. One that rebuilt something would be slow in each round.
    let mut fastest = vec![f64::MAX; all.len()];
    for _ in 0..3 {
        for (&number, fastest) in numbers.iter().zip(&mut fastest) {
            // Reading an event takes a buffer. Without one, glibc would put off merging all the small blocks that
            // are freed here, and then do it within one delete.
            drop(black_box(Vec::<u8>::with_capacity(4096)));
            *fastest = fastest
                .min(microseconds_each([all[number].clone()].into_iter(), |pod| partition.delete(pod)));
        }
        all.iter().for_each(|pod| partition.apply(pod.clone()));
    }
    figures.insert("slowest_delete".into(), fastest.into_iter().fold(0.0, f64::max));
    Ok(figures)
}
