//! Compares a store and its indexes with a plain map.

use std::{collections::BTreeMap, sync::Arc};

use kubecache_store::{Filter, Index, Membership, ObjectKey, Partition, StoreReader, StoreWriter, Union};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::{land, object, pods};

type Model = BTreeMap<ObjectKey, Value>;
type Check = fn(&Value) -> bool;

#[derive(Clone, Debug)]
enum Step {
    Apply(Value),
    Delete(Value),
    Relist(Vec<Value>),
    Freeze,
}

fn pod() -> impl Strategy<Value = Value> {
    let labels = prop::collection::btree_map("[ab]", "[123]", 0..3);
    ("[xy]", "[a-f]", labels, prop::option::of("o[12]"), prop::option::of("n[12]"), 0..3_u8).prop_map(
        |(namespace, name, labels, owner, node, version)| {
            let owners = Vec::from_iter(owner.map(|uid| json!({"uid": uid, "controller": true})));
            json!({"apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node}, "metadata": {
                "namespace": namespace, "name": name, "uid": name, "resourceVersion": version.to_string(),
                "labels": labels, "ownerReferences": owners,
            }})
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => pod().prop_map(Step::Apply),
        3 => pod().prop_map(Step::Delete),
        1 => prop::collection::vec(pod(), 0..12).prop_map(Step::Relist),
        1 => Just(Step::Freeze),
    ]
}

fn questions() -> Vec<(Filter, Check)> {
    fn label<'a>(pod: &'a Value, key: &str) -> Option<&'a str> {
        pod["metadata"]["labels"][key].as_str()
    }
    let labels = |text: &str| Filter::default().labels(text.parse().unwrap());
    vec![
        (Filter::default(), |_| true),
        (Filter::default().namespaces(["y"]), |pod| pod["metadata"]["namespace"] == "y"),
        (labels("a=1"), |pod| label(pod, "a") == Some("1")),
        (labels("a!=1"), |pod| label(pod, "a") != Some("1")),
        (labels("a in (1,2),b"), |pod| {
            matches!(label(pod, "a"), Some("1" | "2")) && label(pod, "b").is_some()
        }),
        (labels("a notin (1,2),!b"), |pod| {
            !matches!(label(pod, "a"), Some("1" | "2")) && label(pod, "b").is_none()
        }),
        (labels("a>1"), |pod| matches!(label(pod, "a"), Some("2" | "3"))),
        (Filter::default().owner("o1"), |pod| pod["metadata"]["ownerReferences"][0]["uid"] == "o1"),
        (Filter::default().index("place", ["n1"]), |pod| pod["spec"]["nodeName"] == "n1"),
        (labels("b").index("place", ["n2", "x"]), |pod| {
            label(pod, "b").is_some()
                && pod["spec"]["nodeName"] == "n2"
                && pod["metadata"]["namespace"] == "x"
        }),
    ]
}

fn compare(store: &dyn StoreReader, model: &Model) {
    for (filter, check) in questions() {
        let expected: Vec<_> = model.values().filter(|pod| check(pod)).cloned().collect();
        let (mut found, mut page) = (Vec::new(), Some(filter.clone().limit(3)));
        while let Some(asked) = page {
            let listing = store.select(&asked).unwrap().complete().unwrap();
            assert_eq!(listing.total(), expected.len(), "{filter:?}");
            found.extend(listing.iter().map(|pod| pod.view::<Value>().unwrap()));
            page = listing.next_page().map(|key| asked.after(key));
        }
        assert_eq!(found, expected, "{filter:?}");
    }
    for (key, pod) in model {
        assert_eq!(&store.get(key.namespace(), key.name()).unwrap().unwrap().view::<Value>().unwrap(), pod);
    }
    let owners = model.values().filter_map(|pod| pod["metadata"]["ownerReferences"][0]["uid"].as_str());
    let owners: std::collections::BTreeSet<_> = owners.map(Into::into).collect();
    assert_eq!(store.index_values(Index::OWNER).unwrap(), Vec::from_iter(owners));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn one_partition_a_union_and_frozen_views_all_answer_as_a_map(steps in prop::collection::vec(step(), 1..40)) {
        let partitions = [None, Some("x"), Some("y")].map(|namespace| Arc::new(Partition::new(pods(), namespace)));
        for partition in &partitions {
            partition.add_index(Index::from_paths("place", ["spec.nodeName", "metadata.namespace"]).unwrap()).unwrap();
            land(partition, []);
        }
        let union = partitions[1..].iter().fold(Union::new(pods()), |union, part| union.with(part.namespace(), part.clone(), Membership::Required));
        let holds = |partition: &Partition, pod: &Value| partition.namespace().is_none_or(|own| pod["metadata"]["namespace"] == own);
        let (mut model, mut frozen) = (Model::new(), Vec::new());
        for step in steps {
            match step {
                Step::Apply(pod) => {
                    partitions.iter().filter(|part| holds(part, &pod)).for_each(|part| part.apply(object(&pod)));
                    model.insert(object(&pod).key(), pod);
                }
                Step::Delete(pod) => {
                    partitions.iter().filter(|part| holds(part, &pod)).for_each(|part| part.delete(object(&pod)));
                    model.remove(&object(&pod).key());
                }
                Step::Relist(pods) => {
                    partitions.iter().for_each(|part| land(part, pods.iter().filter(|pod| holds(part, pod))));
                    model = pods.into_iter().map(|pod| (object(&pod).key(), pod)).collect();
                }
                Step::Freeze => frozen.push((union.freeze(), model.clone())),
            }
            compare(&*partitions[0], &model);
        }
        compare(&union, &model);
        frozen.iter().for_each(|(view, then)| compare(&**view, then));
    }
}
