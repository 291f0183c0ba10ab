//! Field paths in indexes and diffs, queries by field, and selectors from Services and from text.

use k8s_openapi::api::core::v1::{Pod, Service};
use kubecache::{
    Change, Config, Entry, Object, Query, ReadErrorKind, Scope, Store, Transform, changes::Differ,
};
use serde_json::{Value, json};

use crate::support::*;

fn names<K>(query: Query<K>) -> String {
    query.list().unwrap().iter().map(Object::name).collect::<Vec<_>>().join(",")
}

fn pods() -> [Value; 3] {
    let [mut one, mut two, three] =
        [("a", "one"), ("b", "two"), ("b", "three")].map(|(namespace, name)| pod(namespace, name, name));
    one["spec"]["initContainers"] = json!([{"name": "init", "image": "tool"}]);
    two["spec"]["containers"][0]["image"] = "tool".into();
    two["spec"]["nodeName"] = "n".into();
    one["status"] = json!({"conditions": [{"type": "Initialized", "status": "True"}, {"type": "Ready", "status": "False"}]});
    two["status"] = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    [one, two, three]
}

#[tokio::test(start_paused = true)]
async fn an_index_takes_filters_and_any_of_several_paths_also_from_a_config() -> Outcome {
    let api = api_with(&[]);
    api.load(pods())?;
    let config: Config = r#"watchedResources:
      slim: {apiVersion: v1, resources: pods, store: on-demand, indexBy: ['.status.conditions[?(@.type=="Ready")].status']}"#
        .parse()?;
    let images =
        Entry::of::<Pod>().index_any("image", ["spec.containers[*].image", "spec.initContainers[*].image"]);
    let (cache, _) = synced(builder(&api).config(&config).entry(images)).await;
    assert_eq!(names(cache.store::<Pod>()?.query().index("image", "tool")), "one,two");
    assert_eq!(names(cache.store_named("slim")?.query().index(Config::INDEX, "True")), "two");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_query_by_fields_pages_counts_and_names_what_it_cannot_read() -> Outcome {
    let api = api_with(&[]);
    api.load(pods().into_iter().chain([pod("b", "broken", "web")]))?;
    let failing =
        Transform::new(|pod| if pod["metadata"]["name"] == "broken" { Err("no".into()) } else { Ok(()) });
    let entries = [
        Entry::of::<Pod>().transform(failing).scope(Scope::namespaces(["a", "b"])),
        Entry::of::<Pod>().with_key("slim").metadata_only(),
    ];
    let (cache, _) = synced(builder(&api).entries(entries)).await;
    let by = |selector| cache.store::<Pod>().unwrap().query().fields(selector);
    assert_eq!(names(by("status.conditions[?(@.type=='Ready')].status=True")), "two");
    assert_eq!(names(by("spec.nodeName!=n")), "one,three");

    let missing =
        ["spec.hostNetwork=false", "spec.nodeName=0", "spec.hostUsers=false", "metadata.annotations.a=false"];
    assert_eq!(missing.map(|selector| names(by(selector))), ["one,three,two", "", "", ""]);

    let first = by("spec.nodeName=").limit(1).list()?;
    let second = by("spec.nodeName=").limit(1).after(first.next_page().unwrap()).list()?;
    assert_eq!((first.total(), second[0].name(), second.next_page()), (2, "three", None));
    assert_eq!(by("spec.nodeName=").count().unwrap_err().object(), Some(&"b/broken".into()));
    assert_eq!(by("spec.nodeName=").namespace("a").count()?, 1);

    let slim = cache.store_named("slim")?;
    assert_eq!(names(slim.query().fields("metadata.namespace=a")), "one");
    for (error, words) in [
        (by("status.Phase=Running").list().unwrap_err(), "did you mean `status.phase`"),
        (by("nonsense").list().unwrap_err(), "`=` or `!=` is missing"),
        (slim.query().fields("spec.nodeName=").list().unwrap_err(), "only its metadata"),
    ] {
        assert!(error.kind() == ReadErrorKind::InvalidQuery && error.to_string().contains(words), "{error}");
    }
    Ok(())
}

#[test]
fn a_service_selects_nothing_without_a_selector() -> Outcome {
    let fake = Entry::of::<Pod>().fake_store()?;
    fake.sync(pods().into_iter().chain([pod("a", "elsewhere", "two")]))?;
    let selected = |spec: Value| {
        let service: Service = serde_json::from_value(json!({"spec": spec})).unwrap();
        let selector =
            kubecache::Selector::of_service(service.spec.and_then(|spec| spec.selector).unwrap_or_default());
        names(Store::<Pod>::from_reader(fake.reader()).query().namespace("b").labels(selector.unwrap()))
    };
    assert_eq!(
        [json!({"selector": {"app": "two"}}), json!({"selector": {}}), json!({})].map(selected),
        ["two", "", ""]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_subscription_takes_its_labels_as_text() -> Outcome {
    let api = api_with(&["a/one"]);
    put(&api, "a/two", "db");
    let (_cache, store) = synced(builder(&api)).await;
    assert!(store.subscribe().labels_from("app in").is_err());
    assert_eq!(
        heard(&mut store.subscribe().labels_from("app in (db)")?.replay().start())[..1],
        ["add a/two"]
    );
    Ok(())
}

#[test]
fn a_diff_shows_every_new_container_state_and_its_paths_can_be_read_back() -> Outcome {
    let version = |number: u32, state: Value| {
        let mut pod = pod("a", "one", &format!("v{number}"));
        pod["metadata"]["annotations"] = json!({"a.b/c": number.to_string(), "it's": number.to_string()});
        pod["spec"]["containers"][0]["env"] =
            json!(["a.b", "x]y,z", "'q"].map(|name| json!({"name": name, "value": number.to_string()})));
        if !state.is_null() {
            pod["status"] = json!({"containerStatuses": [{"containerID": "x".repeat(99), "name": "main", "state": state}]});
        }
        Object::from_json(&pod).unwrap()
    };
    let versions = [
        version(0, Value::Null),
        version(1, json!({"running": {"startedAt": "2026-01-01T00:00:00Z"}})),
        version(2, json!({"waiting": {"message": "back-off", "reason": "CrashLoopBackOff"}})),
    ];
    for (pair, state) in
        versions.windows(2).zip(["main is now running, ", "main is now waiting (CrashLoopBackOff), "])
    {
        let diff = Differ::new().diff(&Change::update(pair[0].clone(), pair[1].clone())).unwrap();
        assert!(diff.to_string().starts_with(state) && diff.to_string().ends_with(" more"), "{diff}");
        for field in diff.fields() {
            let read = |object: &Object| object.field(&field.path).unwrap().unwrap_or_default();
            assert_eq!([&read(&pair[0]), &read(&pair[1])], [&field.old, &field.new], "{}", field.path);
        }
    }
    Ok(())
}
