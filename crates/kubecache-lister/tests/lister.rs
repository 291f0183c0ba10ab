//! The lister and discovery, against scripted bytes and the fake server.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use kubecache_diagnostics::{CauseKind, Encoding, Verb};
use kubecache_lister::{Discovery, ListOptions, ListStrategy, Lister, Response, Source};
use kubecache_store::{Collection, Partition, Resource, State, StoreReader};
use kubecache_testkit::{FakeApi, FakeSource, Fault, Generator};
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(60);

fn lister(source: impl Source, strategy: ListStrategy) -> (Lister, Partition) {
    let collection = Arc::new(Collection::new("pods", Resource::namespaced("v1", "Pod", "pods")));
    let mut options = ListOptions::default();
    (options.strategy, options.page_size) = (strategy, 10.try_into().unwrap());
    (Lister::new(Arc::new(source), collection.clone(), options), Partition::new(collection, None))
}

fn cluster() -> FakeApi {
    let api = FakeApi::new();
    api.load(Generator::new(1, 35).objects()).unwrap();
    api
}

fn limits(api: &FakeApi) -> Vec<Option<String>> {
    api.take_requests()
        .iter()
        .filter(|request| request.verb == Verb::List)
        .map(|request| request.parameter("limit"))
        .collect()
}

fn pod(name: &str) -> Value {
    json!({"metadata": {"namespace": "a", "name": name}})
}

#[tokio::test]
async fn empty_pages_null_items_and_an_empty_last_token_make_a_complete_list() {
    let source = FakeSource::new();
    source
        .answer_json(json!({"metadata": {"resourceVersion": "5", "continue": "one"}, "items": [pod("a")]}))
        .answer_json(json!({"metadata": {"resourceVersion": "5", "continue": "two"}, "items": []}))
        .answer_json(json!({"metadata": {"resourceVersion": "5", "continue": "three"}, "items": null}))
        .answer_json(format!(
            r#"{{"items":[{}],"metadata":{{"continue":"","resourceVersion":"5"}}}}"#,
            pod("b")
        ));
    let (lister, store) = lister(source.clone(), ListStrategy::Paged);
    lister.list(None, &store).await.unwrap();
    assert_eq!((store.status().items, store.status().resource_version.as_deref()), (2, Some("5")));
    assert!(source.requests()[3].uri().ends_with("continue=three"));
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_that_modifies_and_deletes_before_its_bookmark_lands_as_one_final_set() {
    let event = |kind, name, version| json!({"type": kind, "object": {"metadata": {"namespace": "a", "name": name, "resourceVersion": version}}});
    let end = json!({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9", "annotations": {"k8s.io/initial-events-end": "true"}}}});
    let events = [
        event("ADDED", "kept", "1"),
        event("ADDED", "gone", "2"),
        event("MODIFIED", "kept", "3"),
        event("DELETED", "gone", "4"),
        end,
    ];
    let body = futures::stream::iter(events).then(async |event| {
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(format!("{event}\n").into())
    });
    let source = FakeSource::new();
    source.answer(Ok(Response::new(200, "application/json", body.chain(futures::stream::pending()))));
    let (lister, store) = lister(source, ListStrategy::Streaming);
    let store = Arc::new(store);
    tokio::spawn(lister.reflector(None, store.clone()).run());
    tokio::time::sleep(Duration::from_millis(4500)).await;
    assert!(store.get("a", "kept").is_err());
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!((store.get("a", "kept").unwrap().unwrap().resource_version(), store.status().items), ("3", 1));
}

#[tokio::test]
async fn a_failed_second_page_leaves_the_store_untouched() {
    let api = cluster();
    api.inject(Fault::cut_after(2000).later_pages());
    let (lister, store) = lister(api, ListStrategy::Paged);
    assert_eq!(lister.list(None, &store).await.unwrap_err().kind(), CauseKind::Interrupted);
    assert_eq!((store.status().items, store.status().health.state()), (0, State::Loading));
}

#[tokio::test]
async fn auto_asks_a_new_server_for_the_whole_and_an_old_one_for_pages() {
    let page = || Some("10".to_owned());
    for (minor, expected) in [(33, vec![page(), None]), (32, vec![page(); 4])] {
        let api = cluster();
        api.set_minor_version(minor);
        let (lister, store) = lister(api.clone(), ListStrategy::Auto);
        lister.list(None, &store).await.unwrap();
        assert_eq!((store.status().items, limits(&api)), (35, expected));
    }
}

#[tokio::test]
async fn auto_keeps_to_pages_once_a_whole_list_has_broken_off() {
    let api = cluster();
    api.inject(Fault::cut_after(200_000).verb(Verb::List));
    let mut options = ListOptions::default();
    (options.gzip, options.page_size) = (false, 10.try_into().unwrap());
    let store = lister(api.clone(), ListStrategy::Auto).1;
    let lister = Lister::new(Arc::new(api), store.collection(), options);
    assert!(lister.list(None, &store).await.is_err());
    lister.list(None, &store).await.unwrap();
    assert_eq!(store.status().items, 35);
}

#[tokio::test]
async fn an_unknown_protobuf_field_makes_the_kind_travel_as_json() {
    let api = cluster();
    api.inject(Fault::unknown_field());
    let (lister, store) = lister(api, ListStrategy::Paged);
    assert_eq!(lister.encoding(), Encoding::Protobuf);
    lister.list(None, &store).await.unwrap();
    assert_eq!((store.status().items, lister.encoding()), (35, Encoding::Json));
}

#[tokio::test]
async fn gzip_that_inflates_past_the_limit_is_refused() {
    use std::io::Write;

    let gzip = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        Ok(encoder.finish().unwrap().into())
    };
    let endless =
        std::iter::once(gzip(br#"{"items":[{"data":""#)).chain(std::iter::repeat(gzip(&[b'a'; 1 << 20])));
    let source = FakeSource::new();
    source.answer(Ok(Response::new(200, "application/json", futures::stream::iter(endless)).with_gzip()));
    let (lister, store) = lister(source, ListStrategy::Paged);
    assert_eq!(lister.list(None, &store).await.unwrap_err().kind(), CauseKind::TooLarge);
}

#[tokio::test]
async fn discovery_takes_every_spelling_and_serves_the_rest_when_a_group_is_down() {
    for minor in [25, 34] {
        let api = FakeApi::new();
        api.set_minor_version(minor);
        api.register_broken("metrics.example.com/v1");
        api.serve(Resource::namespaced("a.example.com/v1", "Widget", "widgets"));
        api.serve(Resource::cluster_scoped("b.example.com/v2", "Widget", "widgets"));
        let discovery = Discovery::run(&api, PATIENCE).await.unwrap();
        assert_eq!(discovery.broken().len(), 1);
        for name in ["deploy", "Deployment", "DEPLOYMENTS", "deployments.apps", "deployments.v1.apps"] {
            assert_eq!(discovery.resolve(name).unwrap().api_version(), "apps/v1", "{name}");
        }
        assert!(!discovery.resolve("widget.b.example.com").unwrap().is_namespaced());
        let complaint = |name| discovery.resolve(name).unwrap_err().to_string();
        assert!(complaint("widgets").ends_with("write one of widgets.a.example.com, widgets.b.example.com"));
        assert!(complaint("deploymnets").ends_with("did you mean `deployments.apps`?"));
        assert_ne!(discovery.resolve("usages.metrics.example.com").unwrap_err().kind(), CauseKind::NotServed);
    }
}
