//! Compares the relations with a plain scan of the server's JSON, through changes of labels, selectors,
//! references and scope.

use std::collections::BTreeSet;

use fastrand::Rng;
use kubecache::{Entry, Scope, State};
use serde_json::{Value, json};

use crate::{
    relations::{fake_with_all_kinds, lines, relating},
    support::*,
};

const NAMESPACES: [&str; 2] = ["a", "b"];
const NAMES: [&str; 4] = ["w", "x", "y", "z"];
/// Some are prefixes of others, to test index keys that start alike.
const KEYS: [&str; 4] = ["app", "app.kubernetes.io/name", "env", "tier"];
const VALUES: [&str; 4] = ["", "web", "web-2", "db"];
const KINDS: [(&str, &str, &str); 5] = [
    ("v1", "Pod", "pods"),
    ("v1", "Service", "services"),
    ("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"),
    ("v1", "Secret", "secrets"),
    ("apps/v1", "Deployment", "deployments"),
];

fn pick<T: Copy>(dice: &mut Rng, from: &[T]) -> T {
    from[dice.usize(..from.len())]
}

fn labels(dice: &mut Rng, most: usize) -> Value {
    Value::Object(
        (0..dice.usize(..=most))
            .map(|_| (pick(dice, &KEYS).to_owned(), pick(dice, &VALUES).into()))
            .collect(),
    )
}

fn random_object(
    dice: &mut Rng,
    (api_version, kind, _): (&str, &str, &str),
    namespace: &str,
    name: &str,
) -> Value {
    let expression = |dice: &mut Rng| {
        let operator = pick(dice, &["In", "In", "NotIn", "Exists", "DoesNotExist"]);
        let values: Vec<_> = (0..if operator.ends_with("In") { dice.usize(1..4) } else { 0 })
            .map(|_| pick(dice, &VALUES))
            .collect();
        json!({"key": pick(dice, &KEYS), "operator": operator, "values": values})
    };
    let pod_spec = json!({"imagePullSecrets": (0..dice.u8(..3)).map(|_| json!({"name": pick(dice, &NAMES)})).collect::<Vec<_>>()});
    let owner = pick(dice, &NAMES);
    let owners = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": owner, "uid": format!("Deployment-{namespace}-{owner}")}]);
    let metadata = json!({"namespace": namespace, "name": name, "uid": format!("{kind}-{namespace}-{name}"), "labels": labels(dice, 6), "ownerReferences": if dice.bool() { owners } else { json!([]) }});
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    object["spec"] = match kind {
        "Pod" => pod_spec,
        "Deployment" => json!({"template": {"spec": pod_spec}}),
        "Service" => json!({"selector": labels(dice, 2)}),
        "NetworkPolicy" => {
            json!({"podSelector": {"matchLabels": labels(dice, 1), "matchExpressions": (0..dice.u8(..3)).map(|_| expression(dice)).collect::<Vec<_>>()}})
        }
        _ => return object,
    };
    object
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The relation by which `from` points at `to`, which are in one namespace.
fn relations(from: &Value, to: &Value) -> Vec<&'static str> {
    let (spec, labels) = (&from["spec"], &to["metadata"]["labels"]);
    let has_all = |map: &Value| {
        map.as_object().into_iter().flatten().all(|(key, value)| labels.get(key) == Some(value))
    };
    let holds = |expression: &Value| {
        let value = labels.get(expression["key"].as_str().unwrap());
        match expression["operator"].as_str().unwrap() {
            "In" => each(&expression["values"]).any(|it| Some(it) == value),
            "NotIn" => each(&expression["values"]).all(|it| Some(it) != value),
            "Exists" => value.is_some(),
            _ => value.is_none(),
        }
    };
    let mut secrets =
        each(&spec["imagePullSecrets"]).chain(each(&spec["template"]["spec"]["imagePullSecrets"]));
    let has_selector = spec["selector"].as_object().is_some_and(|map| !map.is_empty());
    let found = [
        ("secret", to["kind"] == "Secret" && secrets.any(|it| it["name"] == to["metadata"]["name"])),
        (
            "service-selector",
            from["kind"] == "Service" && to["kind"] == "Pod" && has_selector && has_all(&spec["selector"]),
        ),
        (
            "policy-selector",
            from["kind"] == "NetworkPolicy"
                && to["kind"] == "Pod"
                && has_all(&spec["podSelector"]["matchLabels"])
                && each(&spec["podSelector"]["matchExpressions"]).all(holds),
        ),
        ("owner", each(&from["metadata"]["ownerReferences"]).any(|it| it["uid"] == to["metadata"]["uid"])),
    ];
    found.into_iter().filter(|(_, holds)| *holds).map(|(name, _)| name).collect()
}

#[tokio::test(start_paused = true)]
async fn relations_equal_a_plain_scan() -> Outcome {
    let mut seen = BTreeSet::new();
    for seed in 0..8 {
        let (api, mut dice) = (fake_with_all_kinds(), Rng::with_seed(seed));
        let (cache, _) =
            synced(relating(api.client()).entries(KINDS.map(|(.., plural)| Entry::named(plural)))).await;
        for step in 0..30 {
            for _ in 0..8 {
                let (kind, namespace, name) =
                    (pick(&mut dice, &KINDS), pick(&mut dice, &NAMESPACES), pick(&mut dice, &NAMES));
                match dice.u8(..24) {
                    0..4 => drop(api.delete(kind.2, namespace, name)),
                    4 => cache.set_scope(kind.2, Scope::namespaces([namespace]))?,
                    5 => cache.set_scope(kind.2, Scope::namespaces(NAMESPACES))?,
                    6 | 7 => cache.set_scope(kind.2, Scope::cluster())?,
                    8 => {
                        api.silence_watches();
                        api.apply(random_object(&mut dice, kind, namespace, name))?;
                        cache.relist();
                    }
                    _ => drop(api.apply(random_object(&mut dice, kind, namespace, name))?),
                }
            }
            pass(30).await;
            let (stores, served) =
                (cache.stores().freeze(), KINDS.map(|(.., plural)| api.objects(plural)).concat());
            let graph = if dice.bool() { stores.relations() } else { cache.relations() }.allow_gaps();
            let is_watched = |kind: &str, namespace: &str| {
                stores.store_named(kind).unwrap().state_in(namespace) == Some(State::Ready)
            };
            for json in &served {
                let [namespace, name] =
                    ["namespace", "name"].map(|field| json["metadata"][field].as_str().unwrap());
                let Ok(object) = stores.store_named(json["kind"].as_str().unwrap())?.get(namespace, name)
                else {
                    continue;
                };
                let mut expected = BTreeSet::new();
                for other in served.iter().filter(|other| other["metadata"]["namespace"] == namespace) {
                    let (kind, name) =
                        (other["kind"].as_str().unwrap(), other["metadata"]["name"].as_str().unwrap());
                    for (direction, relations) in
                        [("out", relations(json, other)), ("in", relations(other, json))]
                    {
                        let readable = relations.into_iter().filter(|_| is_watched(kind, namespace));
                        expected.extend(readable.map(|relation| {
                            format!("{direction} {relation} {kind} {namespace}/{name} found")
                        }));
                    }
                }
                let edges = graph.of(&object.unwrap())?;
                let found: BTreeSet<_> =
                    lines(&edges).into_iter().filter(|line| line.ends_with("found")).collect();
                assert_eq!(found, expected, "seed {seed}, step {step}: {json}");
                for end in edges.iter().map(|edge| edge.end()) {
                    assert_eq!(
                        end.why_unknown().is_none(),
                        is_watched(end.kind(), namespace),
                        "seed {seed}, step {step}: {end:?}"
                    );
                }
                // An object of any kind could be owned by this one, so every kind that is not watched here is
                // a gap.
                let gaps: BTreeSet<_> = edges.gaps().iter().map(|gap| gap.entry()).collect();
                assert_eq!(
                    gaps,
                    KINDS.iter().map(|kind| kind.2).filter(|kind| !is_watched(kind, namespace)).collect()
                );
                seen.extend(
                    edges.iter().map(|edge| {
                        format!("{} {} {}", edge.direction(), edge.relation(), edge.end().state())
                    }),
                );
            }
        }
    }
    assert_eq!(seen.len(), 12, "{seen:?}");
    Ok(())
}
