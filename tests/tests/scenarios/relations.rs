//! Relations between objects. `relations_model.rs` compares the indexes with a plain scan.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, Secret, Service},
};
use kubecache::{
    Cache, CacheBuilder, Entry, Object, ReadError, ReadErrorKind, Resource, Rights, Scope, Shard, ShardBy,
    controller::{Controller, Requeue},
    graph::{Edges, Graph, Relation, Relations, Target},
    resource_of,
};
use kubecache_testkit::{FakeApi, Fault};
use kubecache_tests::{custom, definition, related};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

pub(crate) fn lines(edges: &Edges) -> Vec<String> {
    let line = |edge: &kubecache::graph::Edge| {
        let end = edge.end();
        format!(
            "{} {} {} {}/{} {}",
            edge.direction(),
            edge.relation(),
            end.kind(),
            end.namespace(),
            end.name(),
            end.state()
        )
    };
    edges.iter().map(line).collect()
}

pub(crate) fn fake_with_all_kinds() -> FakeApi {
    let api = FakeApi::new();
    api.serve(Resource::namespaced("v1", "ReplicationController", "replicationcontrollers"));
    api
}

fn shop() -> FakeApi {
    let api = fake_with_all_kinds();
    api.load(related::objects("shop")).unwrap();
    api
}

pub(crate) fn relating(client: kube_client::Client) -> CacheBuilder {
    Cache::builder(client).related_kinds(&Relations::builtin()).relations(Relations::builtin())
}

fn object(cache: &Cache, kind: &str, name: &str) -> Object {
    cache.store_named(kind).unwrap().get("shop", name).unwrap().unwrap()
}

fn gaps(answer: Result<Edges, ReadError>) -> Vec<(String, ReadErrorKind)> {
    answer.unwrap().gaps().iter().map(|gap| (gap.entry().to_owned(), gap.kind())).collect()
}

/// Every built-in relation, in both directions, for the objects of [`related::objects`].
pub(crate) fn assert_every_built_in_relation(cache: &Cache, namespace: &str) -> Outcome {
    let graph = cache.relations();
    let subgraph = graph.of_namespace(namespace)?;
    let ours =
        |end: &kubecache::graph::End| end.namespace() == namespace || end.name().starts_with(namespace);
    let mut links = std::collections::BTreeSet::new();
    for end in subgraph.nodes().iter().filter(|end| ours(end)) {
        let Some(object) = end.object() else { continue };
        for edge in &graph.outgoing(object)? {
            let far = edge.end();
            links.insert(
                format!(
                    "{} {} -{}-> {} {} {}",
                    end.kind(),
                    end.name(),
                    edge.relation(),
                    far.kind(),
                    far.name(),
                    far.state()
                )
                .replace(namespace, "NS"),
            );
            let back = far.object().map(|far| graph.incoming(far)).transpose()?;
            let is_reverse = |it: &kubecache::graph::Edge| {
                it.relation() == edge.relation() && it.end().object().is_some_and(|it| it.is_same(object))
            };
            assert!(
                back.is_none_or(|back| back.iter().any(is_reverse)),
                "{edge:?} has no way back to {object:?}"
            );
        }
    }
    assert_eq!(links, related::LINKS.iter().map(|&link| link.to_owned()).collect());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn every_built_in_relation_is_found_both_ways_in_both_encodings() -> Outcome {
    for protobuf in [true, false] {
        let (cache, _) =
            synced(relating(shop().client()).list_options(options(|it| it.protobuf = protobuf))).await;
        assert_every_built_in_relation(&cache, "shop")?;
    }
    Ok(())
}

/// The path to each string of a message, where `*` enters a list.
fn string_paths(
    table: &BTreeMap<&str, Vec<Vec<&str>>>,
    message: &str,
    path: Vec<String>,
    found: &mut Vec<(Vec<String>, String)>,
) {
    for field in &table[message] {
        let mut path = path.clone();
        path.extend((field[1] != "-").then(|| field[1].to_owned()));
        path.extend(field[2].starts_with("[]").then(|| "*".to_owned()));
        match field[2].trim_start_matches(['*', '[', ']']) {
            "string" => found.push((path, message.into())),
            inner if table.contains_key(inner) => string_paths(table, inner, path, found),
            _ => {}
        }
    }
}

#[test]
fn every_field_of_a_pod_spec_that_names_a_secret_or_a_config_map_is_an_edge() -> Outcome {
    let text = std::fs::read_to_string(xtask::root().join("crates/kubecache-codec/src/protobuf/schema.txt"))?;
    let (mut table, mut message) = (BTreeMap::<_, Vec<_>>::new(), "");
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        match line.starts_with(' ') {
            true => table.entry(message).or_default().push(line.split_whitespace().collect()),
            false => {
                message = line;
                table.insert(message, Vec::new());
            }
        }
    }
    let mut strings = Vec::new();
    string_paths(&table, "v1.PodSpec", Vec::new(), &mut strings);

    let (graph, mut checked) = (Graph::new(&Relations::builtin(), []), 0);
    for (path, message) in strings {
        let text = path.join(".").to_lowercase();
        let kind = match () {
            // These are known to name a file, or a key inside the object. Any new field must be an edge, or
            // be added here.
            () if ["key", "path", "secretFile"].contains(&path.last().unwrap().as_str()) => continue,
            () if text.contains("configmap") => "ConfigMap",
            () if text.contains("secret")
                || ["v1.LocalObjectReference", "v1.SecretReference"].contains(&&*message) =>
            {
                "Secret"
            }
            () => continue,
        };
        let spec = path.iter().rev().fold(json!("wanted"), |inner, step| {
            if step == "*" { json!([inner]) } else { json!({step: inner}) }
        });
        let template = json!({"template": {"spec": spec}});
        for (api_version, holder, spec) in [
            ("v1", "Pod", &spec),
            ("apps/v1", "StatefulSet", &template),
            ("batch/v1", "CronJob", &json!({"jobTemplate": {"spec": template}})),
        ] {
            let object = Object::from_json(
                &json!({"apiVersion": api_version, "kind": holder, "metadata": {"namespace": "a", "name": "x"}, "spec": spec}),
            )?;
            let ends: Vec<_> = graph
                .outgoing(&object)?
                .iter()
                .map(|edge| format!("{} {}", edge.end().kind(), edge.end().name()))
                .collect();
            assert_eq!(ends, [format!("{kind} wanted")], "{holder} {text}");
        }
        checked += 1;
    }
    assert!(checked >= 26, "only {checked} fields were found in the table");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn nothing_uses_this_secret_is_never_a_guess() -> Outcome {
    let api = shop();
    let unused = async |builder: CacheBuilder| {
        let (cache, _) = start(builder);
        drop(cache.settled().await);
        let secret = Object::from_json(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "shop", "name": "unused"}})).unwrap();
        let graph = cache.relations().only(["secret"]).unwrap();
        let found = gaps(graph.clone().allow_gaps().incoming(&secret));
        assert_eq!(graph.incoming(&secret).is_ok_and(|edges| edges.is_empty()), found.is_empty());
        found
    };
    let pods = |kind| vec![("pods".to_owned(), kind)];
    let all = || relating(api.client());
    assert_eq!(unused(all().entry(Entry::named("secrets").metadata_only())).await, []);
    assert_eq!(
        unused(all().entry(Entry::named("pods").labels("app"))).await,
        pods(ReadErrorKind::KindNotWatched)
    );
    assert_eq!(unused(all().entry(Entry::named("pods").with_key("some").labels("app"))).await, []);
    assert_eq!(
        unused(all().entry(Entry::named("pods").metadata_only())).await,
        pods(ReadErrorKind::UnknownIndex)
    );
    assert_eq!(
        unused(all().entry(Entry::named("pods").scope(Scope::namespaces(["b"])))).await,
        pods(ReadErrorKind::NamespaceNotWatched)
    );
    assert_eq!(
        unused(all().entry(Entry::named("pods").shard(Shard::new(0, 2, ShardBy::Uid)?))).await,
        pods(ReadErrorKind::ShardNotWatched)
    );
    let the_28 = || Cache::builder(api.client()).builtin_kinds();
    assert_eq!(
        unused(the_28().relations(Relations::builtin())).await,
        ["replicationcontrollers", "podtemplates"].map(|kind| (kind.into(), ReadErrorKind::KindNotWatched))
    );
    assert!(unused(the_28()).await.contains(&pods(ReadErrorKind::UnknownIndex)[0]));
    api.unserve("replicationcontrollers");
    api.inject(Fault::deny().kind("pods"));
    assert_eq!(unused(all()).await, pods(ReadErrorKind::Forbidden));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_frozen_graph_stands_still_and_a_viewer_meets_unknown_ends_and_gaps() -> Outcome {
    let api = shop();
    let (cache, _) = synced(relating(api.client())).await;
    let (pod, account) = (object(&cache, "pods", "web-0"), object(&cache, "sa", "web"));
    let (live, frozen) = (cache.relations(), cache.stores().freeze().relations());
    api.delete("services", "shop", "web")?;
    pass(1).await;
    let selecting = |graph: &Graph| lines(&graph.only(["service-selector"]).unwrap().of(&pod).unwrap());
    assert_eq!(
        (selecting(&live), selecting(&frozen)),
        (vec![], vec!["in service-selector Service shop/web found".into()])
    );
    assert!(live.only(["servce"]).unwrap_err().to_string().contains("service-selector"));

    let theirs = cache
        .restricted(Rights::none().allow(["pods", "cm", "rolebindings"], ["shop"]))
        .relations()
        .allow_gaps();
    assert_eq!(
        lines(&theirs.only(["secret", "config-map", "node"])?.outgoing(&pod)?),
        [
            "out config-map ConfigMap shop/gone missing",
            "out config-map ConfigMap shop/settings found",
            "out node Node /shop-node unknown",
            "out secret Secret shop/password unknown"
        ]
    );
    let users = theirs.only(["service-account"])?.incoming(&account)?;
    assert_eq!(
        lines(&users),
        ["in service-account Pod shop/web-0 found", "in service-account RoleBinding shop/web found"]
    );
    assert!(gaps(Ok(users)).contains(&("rolebindings".into(), ReadErrorKind::NamespaceNotWatched)));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_walk_ends_at_its_depth_and_survives_a_cycle() -> Outcome {
    let api = shop();
    for (name, owner) in [("a", "b"), ("b", "c"), ("c", "a"), ("d", "d")] {
        let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": owner, "uid": owner}]);
        api.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "shop", "name": name, "uid": name, "ownerReferences": owners}}))?;
    }
    let (cache, _) = synced(relating(api.client())).await;
    let size = |kind, name, depth| {
        cache
            .relations()
            .walk(&object(&cache, kind, name), depth)
            .map(|it| (it.nodes().len(), it.links().len()))
    };
    assert_eq!(
        [size("cm", "a", 0)?, size("cm", "a", 1)?, size("cm", "a", usize::MAX)?, size("cm", "d", 9)?],
        [(1, 0), (3, 2), (3, 3), (1, 1)]
    );

    let walk =
        cache.relations().only(["ingress-class", "service"])?.walk(&object(&cache, "ingress", "web"), 1)?;
    let node = |group, kind, namespace, name, state| json!({"group": group, "kind": kind, "namespace": namespace, "name": name, "state": state, "whyUnknown": null});
    let expected = json!({
        "nodes": [
            node("networking.k8s.io", "Ingress", "shop", "web", "found"), node("networking.k8s.io", "IngressClass", "", "shop-class", "found"),
            node("", "Service", "shop", "fallback", "missing"), node("", "Service", "shop", "web", "found"),
        ],
        "links": [{"from": 0, "to": 1, "relation": "ingress-class"}, {"from": 0, "to": 2, "relation": "service"}, {"from": 0, "to": 3, "relation": "service"}],
        "gaps": [], "stale": null,
    });
    assert_eq!(serde_json::to_value(walk)?, expected);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_users_own_relations_work_on_a_kind_that_is_opened_later_and_one_bad_object_is_one_gap() -> Outcome
{
    let (api, widgets) = (shop(), Resource::namespaced("example.com/v1", "Widget", "widgets"));
    let widget = |namespace, name, spec: Value| custom("example.com", "Widget", namespace, name, spec);
    api.load([
        definition("example.com", "Widget"),
        widget(
            "shop",
            "near",
            json!({"secrets": ["password", ""], "pods": {"matchLabels": {"app": "web"}}, "labels": {}}),
        ),
        widget("far", "away", json!({"shared": {"namespace": "shop", "name": "password"}, "pods": {}})),
        widget("bad", "plain-map", json!({"pods": {"app": "web"}})),
    ])?;
    let (secret, pod) = (resource_of::<Secret>, resource_of::<Pod>);
    let by_own_name = |widget: &Object| {
        if widget.name() == "plain-map" { panic!("on purpose") } else { Ok([Target::named(widget.name())]) }
    };
    let relations = Relations::owners()
        .with(Relation::by_name("key", widgets.clone(), "spec.secrets", secret())?)
        .with(Relation::by_name("key", widgets.clone(), "spec.shared", secret())?.across_namespaces())
        .with(Relation::by_selector("targets", widgets.clone(), "spec.pods", pod())?)
        .with(Relation::by_label_map("targets", widgets.clone(), "spec.labels", pod())?)
        .with(Relation::from_fn("namesake", widgets, pod(), by_own_name));
    let (cache, _) = synced(
        Cache::builder(api.client()).entries(["pods", "secrets"].map(Entry::named)).relations(relations),
    )
    .await;
    let opened = cache.open("widgets").await?;
    opened.synced().await?;
    let graph = cache.relations();
    assert_eq!(
        lines(&graph.of(&object(&cache, "secrets", "password"))?),
        ["in key Widget far/away found", "in key Widget shop/near found"]
    );
    assert_eq!(
        lines(&graph.incoming(&object(&cache, "pods", "web-0"))?),
        ["in targets Widget shop/near found"]
    );
    assert_eq!(
        lines(&graph.of(&object(&cache, "widgets", "near"))?),
        [
            "out key Secret shop/password found",
            "out namesake Pod shop/near missing",
            "out targets Pod shop/web-0 found"
        ]
    );
    let problems = graph.allow_gaps().outgoing(&opened.get("bad", "plain-map")?.unwrap())?;
    let [by_selector, by_closure] = problems.gaps() else { panic!("{problems:?}") };
    assert!(by_selector.to_string().contains("by_label_map") && by_closure.to_string().contains("panicked"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_relation_wakes_a_controller_before_and_after_a_change() -> Outcome {
    let (api, woken) = (shop(), Arc::<Mutex<Vec<String>>>::default());
    let service = |name, app| json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "shop", "name": name}, "spec": {"selector": {"app": app}}});
    api.load([service("db", "db"), service("other", "other")])?;
    let (cache, _) = synced(relating(api.client())).await;
    let (services, pods) = (cache.store::<Service>()?, cache.store::<Pod>()?);
    async fn note<K: kube_client::ResourceExt>(
        object: Arc<K>,
        woken: Arc<Mutex<Vec<String>>>,
    ) -> anyhow::Result<Requeue> {
        woken.lock().push(object.name_any());
        Ok(Requeue::await_change())
    }
    let refusal = Controller::of(&services)
        .watches_relation(&pods, "secret")
        .run(note, woken.clone())
        .await
        .unwrap_err();
    assert!(refusal.to_string().contains("use one of service-selector, owner"), "{refusal}");
    tokio::spawn(
        Controller::of(&services).watches_relation(&pods, "service-selector").run(note, woken.clone()),
    );
    tokio::spawn(
        Controller::of(&cache.store::<Deployment>()?)
            .watches_relation(&cache.store::<Secret>()?, "secret")
            .run(note, woken.clone()),
    );
    let after = async || {
        pass(10).await;
        let mut names = std::mem::take(&mut *woken.lock());
        names.sort();
        names
    };
    after().await;
    api.apply(pod("shop", "web-0", "db"))?;
    assert_eq!(after().await, ["db", "web"]);
    api.delete("secrets", "shop", "tls")?;
    assert_eq!(after().await, [""; 0]);
    api.delete("secrets", "shop", "password")?;
    assert_eq!(after().await, ["web"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_custom_kind_is_read_in_any_version_and_only_an_absent_one_is_no_gap() -> Outcome {
    let api = shop();
    api.load([
        definition("example.com", "Widget"),
        custom("example.com", "Widget", "shop", "w", json!({"secret": "tls"})),
    ])?;
    let kind =
        |kind: &str| Resource::namespaced("example.com/v1alpha1", kind, format!("{}s", kind.to_lowercase()));
    let relation = |name| Relation::by_name("key", kind(name), "spec.secret", resource_of::<Secret>());
    let relations = Relations::owners().with(relation("Widget")?).with(relation("Gadget")?);
    let cache =
        Cache::builder(api.client()).related_kinds(&relations).relations(relations.clone()).build()?;
    let from_before_discovery = cache.relations();
    cache.start();
    cache.all_synced().await?;
    let secret = object(&cache, "secrets", "tls");
    assert_eq!(lines(&from_before_discovery.incoming(&secret)?), ["in key Widget shop/w found"]);

    let pinned = [kind("Widget"), kind("Gadget")].map(|kind| Entry::resource(kind).optional());
    let (cache, _) = synced(Cache::builder(api.client()).entries(pinned).relations(relations)).await;
    assert_eq!(cache.relations().incoming(&secret).unwrap_err().kind(), ReadErrorKind::NotServed);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_mirror_pod_has_the_events_of_its_static_pod_and_a_walk_tells_a_deleted_pod_from_its_successor()
-> Outcome {
    let api = shop();
    let (cache, _) = synced(relating(api.client())).await;
    let deleted = object(&cache, "pods", "web-0");
    let mut mirror = pod("shop", "web-0", "web");
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "an-earlier-one"});
    api.delete("pods", "shop", "web-0")?;
    api.apply(mirror)?;
    pass(1).await;
    let events = cache.relations().only(["event"])?;
    assert_eq!(events.incoming(&object(&cache, "pods", "web-0"))?.len(), 2);
    assert_eq!(
        lines(&events.outgoing(&object(&cache, "events", "earlier"))?),
        ["out event Pod shop/web-0 found"]
    );
    assert_eq!(cache.relations().only(["service-selector"])?.walk(&deleted, 2)?.nodes().len(), 3);
    Ok(())
}

#[test]
fn the_json_of_an_answer_says_what_is_not_known() -> Outcome {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "shop", "name": "web"}, "spec": {"nodeName": "n1"}});
    let graph = kubecache::graph::Graph::new(&Relations::builtin(), []).allow_gaps();
    let answer = json!(graph.only(["node", "service-selector"])?.of(&kubecache::Object::from_json(&pod)?)?);
    assert_eq!([&answer["edges"][0]["state"], &answer["gaps"][0]["entry"]], ["unknown", "services"]);
    assert!(
        answer["edges"][0]["whyUnknown"].as_str().is_some_and(|why| why.contains("not watched")),
        "{answer}"
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_cached_answer_about_selectors_ends_with_whatever_it_rested_on() -> Outcome {
    let service = |namespace, app| json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": namespace, "name": "web"}, "spec": {"selector": {"app": app}}});
    let pod = |namespace| {
        let metadata = json!({"namespace": namespace, "name": "web-0", "labels": {"app": "web"}});
        Object::from_json(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}))
    };
    let (api, pods) = (FakeApi::new(), [pod("a")?, pod("b")?]);
    api.load([service("a", "web"), service("b", "web")])?;
    let entry = Entry::of::<Service>().scope(Scope::namespaces(["a", "b"]));
    let cache = Cache::builder(api.client()).entry(entry).relations(Relations::builtin()).build()?;
    cache.start();
    cache.all_synced().await?;
    let graph = cache.relations().only(["service-selector"])?;
    let frozen = cache.freeze(["services"])?.relations().only(["service-selector"])?;
    let ask = |graph: &Graph| {
        let edges_and_staleness = |edges: Edges| (edges.len(), edges.stale().is_some());
        pods.each_ref().map(|pod| graph.incoming(pod).map(edges_and_staleness).map_err(|error| error.kind()))
    };
    assert_eq!(ask(&graph), [Ok((1, false)); 2]);

    api.apply(service("a", "other"))?;
    pass(1).await;
    assert_eq!((ask(&graph), ask(&frozen)), ([Ok((0, false)), Ok((1, false))], [Ok((1, false)); 2]));

    let outage = api.inject(Fault::status(503));
    pass(900).await;
    assert_eq!(ask(&graph), [Ok((0, true)), Ok((1, true))]);
    api.lift(outage);
    seconds_until(600, || ask(&graph) == [Ok((0, false)), Ok((1, false))]).await;

    cache.remove_namespace("services", "b")?;
    assert_eq!(ask(&graph), [Ok((0, false)), Err(ReadErrorKind::NamespaceNotWatched)]);
    cache.remove("services")?;
    assert_eq!(ask(&graph), [Err(ReadErrorKind::Stopped); 2]);
    Ok(())
}
