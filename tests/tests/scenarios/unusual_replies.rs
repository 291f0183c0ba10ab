//! Replies that are rare but legal, and some that are not legal.

use std::time::Duration;

use kubecache::{
    Cache, Cause, CauseKind, Discovery, Entry, ListStrategy, State, Store, Verb,
    seams::{Request, Response, Source},
};
use kubecache_testkit::{FakeApi, FakeSource};
use kubecache_tests::{config_map, json_response};
use serde_json::{Value, json};

use crate::support::*;

fn list(version: &str, token: &str, names: &[&str]) -> Value {
    let item = |name: &&str| {
        let mut object = config_map("a", name, "web");
        (object["metadata"]["uid"], object["metadata"]["resourceVersion"]) = ((*name).into(), "5".into());
        object
    };
    json!({"metadata": {"resourceVersion": version, "continue": token}, "items": Value::from_iter(names.iter().map(item))})
}

fn redirect(location: &str) -> Result<Response, Cause> {
    Ok(json_response(307, "").with_location(location))
}

fn paged(source: impl Source, entry: Entry) -> (Cache, Store) {
    start(
        Cache::from_source(source)
            .entry(entry)
            .list_options(options(|options| options.strategy = ListStrategy::Paged)),
    )
}

/// Answers some requests itself, and passes the rest on.
#[derive(Debug)]
struct Intercepting(FakeApi, fn(&Request) -> Option<Response>);

#[async_trait::async_trait]
impl Source for Intercepting {
    async fn fetch(&self, request: Request) -> Result<Response, Cause> {
        match self.1(&request) {
            Some(response) => Ok(response),
            None => self.0.fetch(request).await,
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_redirect_is_followed_within_the_server_and_no_further() {
    let source = FakeSource::new();
    source.answer(redirect("/moved/configmaps?limit=500")).answer_json(list("7", "", &["one"]));
    let (_cache, store) = paged(source.clone(), maps());
    pass(1).await;
    assert_eq!(
        (keys(&store), source.requests()[1].uri()),
        (vec!["a/one".into()], "/moved/configmaps?limit=500")
    );

    for (location, requests, problem) in [
        ("https://login.invalid/start?token=secret", 1, "it redirects to https://login.invalid/start, which"),
        ("//login.invalid/start", 1, "it redirects to //login.invalid/start, which"),
        ("/again", 11, "it redirects more than 10 times"),
    ] {
        let source = FakeSource::new();
        (0..20).for_each(|_| _ = source.answer(redirect(location)));
        let (_cache, store) = paged(source.clone(), maps());
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert_eq!(source.requests().len(), requests);
        assert!(store.health().cause().unwrap().message().starts_with(problem), "{:?}", store.health());
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_cannot_send_metadata_alone_is_asked_for_plain_json_too_and_no_body_is_kept() {
    let source = FakeSource::new();
    source.answer_json(list("7", "", &["one"]));
    let (_cache, store) = paged(source.clone(), maps().metadata_only());
    pass(1).await;
    assert!(source.requests()[0].accept().split(',').any(|accepted| accepted.trim() == "application/json"));
    let held = store.get("a", "one").unwrap().unwrap().held_json().unwrap();
    assert_eq!((&held["metadata"]["name"], held.get("data")), (&json!("one"), None));
}

#[tokio::test(start_paused = true)]
async fn a_server_without_the_core_group_is_discovered() {
    let source =
        Intercepting(FakeApi::new(), |request| (request.uri() == "/api").then(|| json_response(404, "{}")));
    let discovery = Discovery::run(&source, Duration::from_secs(9)).await.unwrap();
    assert_eq!(discovery.resolve("leases").unwrap().kind(), "Lease");
}

#[tokio::test(start_paused = true)]
async fn a_list_at_version_0_is_no_restored_etcd() {
    let source = Intercepting(api_with(THREE), |request| {
        (request.verb() == Verb::List).then(|| json_response(200, list("0", "", &["one", "three", "two"])))
    });
    let api = source.0.clone();
    let (cache, store) = paged(source, maps());
    for _ in 0..3 {
        pass(10).await;
        api.break_watches();
    }
    pass(600).await;
    assert_converged(&api, &store);
    assert_eq!(cache.status().entries[0].last_error().unwrap().cause.kind(), CauseKind::Interrupted);
    assert_eq!(cache.status().entries[0].relists, 0);
}

#[tokio::test(start_paused = true)]
async fn a_warning_header_reaches_the_status_once_and_as_harmless_text() {
    let source = FakeSource::new();
    for page in [list("7", "next", &["one"]), list("7", "", &["two"])] {
        source.answer(Ok(json_response(200, page).with_warning("299 - \"v1 is \u{1b}[2Jdeprecated\"")));
    }
    let (cache, _) = paged(source, maps());
    pass(1).await;
    let [warning] = &cache.status().entries[0].warnings[..] else { panic!("{:?}", cache.status()) };
    assert!(warning.starts_with("v1 is ") && !warning.contains('\u{1b}'), "{warning}");
    assert_eq!(serde_json::to_value(cache.status()).unwrap()["informers"][0]["warnings"], json!([warning]));
}

#[tokio::test(start_paused = true)]
async fn continue_tokens_that_go_round_in_a_circle_end_the_list_with_a_cause() {
    let source = Intercepting(FakeApi::new(), |request| {
        let token = if request.uri().contains("continue=x") { "y" } else { "x" };
        Some(json_response(200, list("7", token, &[token])))
    });
    let (_cache, store) = paged(source, maps());
    pass(5).await;
    assert_eq!(health(&store), (State::Loading, Some(CauseKind::Malformed)));
    assert!(store.list().unwrap_err().to_string().contains("go round in a circle"));
}

#[tokio::test(start_paused = true)]
async fn metadata_past_its_limit_is_refused() {
    let (source, owners) = (FakeSource::new(), ["{}"; 270_000].join(","));
    source
        .answer_json(format!(r#"{{"items":[{{"metadata":{{"name":"x","ownerReferences":[{owners}]}}}}]}}"#));
    let (_cache, store) = paged(source, maps());
    pass(1).await;
    assert_eq!(health(&store), (State::Loading, Some(CauseKind::TooLarge)));
    assert!(store.list().unwrap_err().to_string().contains("the limit of 262,144"));
}
