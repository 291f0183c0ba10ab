//! Compares queries with a test of every object, on a store that is large enough for deep trees and for every
//! kind of query plan.

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use kubecache_codec::{Encoding, RawObject};
use kubecache_store::{
    Filter, Index, Membership, Object, ObjectKey, Packer, Partition, Rules, Selector, State, StoreReader,
    StoreWriter, Union,
};
use serde_json::json;

use crate::pods;

const PODS: u32 = 3000;
const NAMESPACES: [&str; 3] = ["odd", "odd-b", "other"];

type Model = BTreeMap<ObjectKey, Object>;
type Check = Box<dyn Fn(&Object) -> bool>;

/// Nearly all are `env=prod`, so that excluding those leaves long gaps. Pods with an owner come in runs of
/// siblings, some of which name that owner twice.
fn pod(packer: &mut Packer, number: u32, random: &mut Rng) -> Object {
    let mut labels = json!({"env": if random.u32(..200) == 0 { "dev" } else { "prod" }, "app": format!("a{}", number / 90)});
    if number % 10 < 3 {
        labels["id"] = number.to_string().into();
    }
    let owners = vec![json!({"uid": format!("o{}", number / 7)}); (number / 7 % 3) as usize];
    let pod = json!({"metadata": {
        "namespace": NAMESPACES[(number * 3 / PODS) as usize], "name": format!("p{number:04}"), "labels": labels,
        "uid": format!("u{number}-{}", random.u32(..2)), "resourceVersion": random.u32(..3).to_string(),
        "ownerReferences": owners,
    }});
    packer
        .pack(&RawObject::new(Encoding::Json, pod.to_string().as_bytes()).scan().unwrap())
        .unwrap()
        .into_object()
}

/// Two keys that start alike, so that a lookup by the first component finds each pod twice.
fn digits(pod: &Object) -> [[String; 2]; 2] {
    [3..5, 2..4].map(|digits| [pod.name()[4..].into(), pod.name()[digits].into()])
}

fn questions() -> Vec<(Filter, Check)> {
    let many_apps =
        format!("app in ({})", Vec::from_iter((0..30).step_by(2).map(|app| format!("a{app}"))).join(","));
    let selectors = [
        "",
        "env=prod",
        "env!=prod",
        "env notin (prod,x)",
        "!env",
        "!id",
        "id",
        "id,app=a3",
        "id>2900",
        "id>5",
        "id<40,env=prod",
        "app in (a1,a20)",
        &many_apps,
        "env=prod,env=prod,app!=a2,!id",
        "env=prod,!id,app!=a2",
        "nothing",
        "!nothing",
    ];
    let mut questions: Vec<(Filter, Check)> = Vec::new();
    for selector in selectors.map(|text| text.parse::<Selector>().unwrap()) {
        questions.push((
            Filter::default().labels(selector.clone()),
            Box::new(move |pod| selector.matches(pod.labels())),
        ));
    }
    let all = Filter::default;
    questions.push((all().owner("o5"), Box::new(|pod| pod.owners().any(|owner| owner.uid() == "o5"))));
    questions.push((all().index("digits", "7"), Box::new(|pod| pod.name().ends_with('7'))));
    questions.push((all().index(Index::LABEL, "id"), Box::new(|pod| pod.labels().get("id").is_some())));
    questions.push((
        all().index("digits", "1").labels("app=a11".parse().unwrap()),
        Box::new(|pod| pod.name().ends_with('1') && pod.labels().get("app") == Some("a11")),
    ));
    for uid in ["u2000-0", "u2000-1", ""] {
        questions.push((all().uid(uid), Box::new(move |pod| pod.uid() == uid)));
    }
    questions
}

fn compare(store: &dyn StoreReader, model: &Model) {
    for (filter, check) in questions() {
        for namespaces in [None, Some(["odd", "other"])] {
            let filter = namespaces.into_iter().fold(filter.clone(), Filter::namespaces);
            let is_inside = |pod: &Object| namespaces.is_none_or(|names| names.contains(&pod.namespace()));
            let expected: Vec<_> =
                model.values().filter(|pod| is_inside(pod) && check(pod)).map(Object::key).collect();
            assert_eq!(store.select(&filter.clone().limit(0)).unwrap().total(), expected.len(), "{filter:?}");
            let unpaged = store.select(&filter).unwrap();
            assert_eq!(Vec::from_iter(unpaged.iter().map(Object::key)), expected, "{filter:?}");
            let (mut found, mut next) = (Vec::new(), Some(filter.clone().limit(100)));
            while let Some(asked) = next {
                let page = store.select(&asked).unwrap().complete().unwrap();
                found.extend(page.iter().map(Object::key));
                next = page.next_page().map(|last| asked.after(last));
                assert_eq!(next.is_some(), found.len() < expected.len(), "{filter:?}");
            }
            assert_eq!(found, expected, "{filter:?}");
        }
    }
}

#[test]
fn every_plan_finds_what_testing_each_object_does_through_writes_relists_and_mass_deletion() {
    let (mut random, mut packer) = (Rng::with_seed(7), Packer::new(pods(), Rules::default()));
    let partitions = [None]
        .into_iter()
        .chain(NAMESPACES.map(Some))
        .map(|namespace| Arc::new(Partition::new(pods(), namespace)));
    let partitions: Vec<_> = partitions.collect();
    let union = partitions[1..].iter().fold(Union::new(pods()), |union, part| {
        union.with(part.namespace(), part.clone(), Membership::Required)
    });
    let holds =
        |partition: &Partition, pod: &Object| partition.namespace().is_none_or(|own| own == pod.namespace());
    for partition in &partitions {
        partition.add_index(Index::from_fn("digits", |pod: &Object| Ok(digits(pod)))).unwrap();
    }

    let mut views = Vec::new();
    // The second list removes a few objects, and the third most of them.
    for percent_listed in [100, 90, 20] {
        let numbers: Vec<_> = (0..PODS).filter(|_| random.u32(..100) < percent_listed).collect();
        let listed = numbers.into_iter().map(|number| pod(&mut packer, number, &mut random));
        let mut model: Model = listed.map(|pod| (pod.key(), pod)).collect();
        for partition in &partitions {
            let mut list = partition.stage();
            model.values().filter(|pod| holds(partition, pod)).for_each(|pod| list.insert(pod.clone()));
            partition.replace(list, "1", State::Ready.into());
        }
        views.push((union.freeze(), model.clone()));
        for _ in 0..600 {
            let pod = pod(&mut packer, random.u32(..PODS), &mut random);
            let holders = partitions.iter().filter(|partition| holds(partition, &pod));
            if random.bool() {
                holders.for_each(|partition| partition.apply(pod.clone()));
                model.insert(pod.key(), pod);
            } else {
                holders.for_each(|partition| partition.delete(pod.clone()));
                model.remove(&pod.key());
            }
        }
        views.push((partitions[0].freeze(), model));
    }
    views.iter().for_each(|(view, then)| compare(&**view, then));
}

#[test]
fn a_total_that_is_counted_late_is_that_of_the_moment_of_the_read() {
    let (mut random, mut packer) = (Rng::with_seed(7), Packer::new(pods(), Rules::default()));
    let store = Partition::new(pods(), None);
    store.replace(store.stage(), "1", State::Ready.into());
    let all: Vec<_> = (0..90).map(|number| pod(&mut packer, number, &mut random)).collect();
    all.iter().for_each(|pod| store.apply(pod.clone()));
    let page = store.select(&Filter::default().labels("app=a0,id".parse().unwrap()).limit(5)).unwrap();
    all.into_iter().for_each(|pod| store.delete(pod));
    assert_eq!((page.len(), page.total(), page.total()), (5, 27, 27));
}

#[test]
fn an_index_that_is_added_during_a_list_is_not_building_once_that_lands() {
    let (mut random, mut packer) = (Rng::with_seed(7), Packer::new(pods(), Rules::default()));
    let store = Arc::new(Partition::new(pods(), None));
    store.replace(store.stage(), "1", State::Ready.into());
    let mut list = store.stage();
    list.insert(pod(&mut packer, 7, &mut random));
    let own = Arc::downgrade(&store);
    let keys = move |pod: &Object| {
        // An error here makes the pod a gap.
        own.upgrade().ok_or("gone")?.index_values("digits")?;
        Ok(digits(pod))
    };
    store.add_index(Index::from_fn("digits", keys)).unwrap();
    store.replace(list, "2", State::Ready.into());
    assert_eq!(store.select(&Filter::default().index("digits", "7")).unwrap().len(), 1);
}
