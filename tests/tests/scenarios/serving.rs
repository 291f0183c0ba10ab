//! The Kubernetes API from a cache, and the reads of the cached client, in paused time.

use std::time::Duration;

use futures::{StreamExt, stream::BoxStream};
use http::{HeaderMap, Method, Request};
use http_body_util::{BodyExt, Either, Full};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, Client, api::ListParams, client::Body};
use kube_runtime::{WatchStreamExt, reflector, watcher};
use kubecache::{Cache, Entry, Scope, Shard, ShardBy, Transform, Verb, server::ApiServer};
use kubecache_testkit::{FakeApi, Fault};
use kubecache_tests::{Admin, config_map, custom, definition, versions_served};
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::support::*;

const ALL: &str = "/api/v1/configmaps";
const IN_A: &str = "/api/v1/namespaces/a/configmaps";
const BY_PHASE: &str = "/api/v1/pods?fieldSelector=status.phase%3DRunning";
const BY_NODE: &str = "/api/v1/pods?fieldSelector=spec.nodeName%3Dn";

/// A client whose writes go to `api`. Every read is answered by a cache's `ApiServer`, once the cache has
/// seen the writes.
pub(crate) fn reading_from_a_cache_of(api: &FakeApi) -> anyhow::Result<Admin> {
    let cache = Cache::builder(api.client()).build()?;
    cache.start();
    let (server, writer) = (cache.api_server_on_demand(), cache.cached_client()?);
    let route = move |request: Request<Body>| {
        let (cache, server, writer) = (cache.clone(), server.clone(), writer.clone());
        async move {
            if request.method() != Method::GET {
                return Ok::<_, tower::BoxError>(writer.send(request).await?.map(Either::Left));
            }
            for store in cache.stores().iter().filter(|store| store.state().is_synced()) {
                // Ignore an error: if the kind has gone meanwhile, the server reports that.
                let _ = store.query().consistent().await;
            }
            Ok(server.oneshot(request).await?.map(Either::Right))
        }
    };
    Ok(Admin(Client::new(tower::service_fn(route), "default")))
}

struct Reply {
    code: u16,
    headers: HeaderMap,
    json: Value,
}

impl Reply {
    fn names(&self) -> Vec<String> {
        let items = self.json["items"].as_array().unwrap_or_else(|| panic!("{}", self.json));
        let text = |item: &Value, field| item["metadata"][field].as_str().unwrap().to_owned();
        items.iter().map(|item| format!("{}/{}", text(item, "namespace"), text(item, "name"))).collect()
    }

    fn version(&self) -> u64 {
        self.json["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
    }
}

async fn send(server: &ApiServer, request: http::request::Builder, body: &str) -> Reply {
    let request = request.body(Full::new(body.to_owned().into())).unwrap();
    let (head, body) = server.clone().oneshot(request).await.unwrap().into_parts();
    let json = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
    Reply { code: head.status.as_u16(), headers: head.headers, json }
}

async fn get(server: &ApiServer, uri: &str) -> Reply {
    send(server, Request::get(uri), "").await
}

struct Watch(BoxStream<'static, Vec<String>>);

impl Watch {
    async fn start(server: &ApiServer, query: &str) -> Self {
        let request = Request::get(format!("{ALL}?watch=1&{query}")).body(Full::default()).unwrap();
        let reply = server.clone().oneshot(request).await.unwrap();
        assert_eq!(reply.status(), 200);
        let line = |line: &[u8]| {
            let event: Value = serde_json::from_slice(line).unwrap();
            let about = [&event["object"]["metadata"]["name"], &event["object"]["code"]];
            let about = about
                .into_iter()
                .find(|it| !it.is_null() && **it != "")
                .map(Value::to_string)
                .unwrap_or_default();
            format!("{} {}", event["type"], about).replace('"', "").trim().to_owned()
        };
        let chunks = reply.into_body().into_data_stream();
        Self(
            chunks
                .map(move |chunk| chunk.unwrap().split_inclusive(|&byte| byte == b'\n').map(line).collect())
                .boxed(),
        )
    }

    /// Collects events until the watch has been quiet for two seconds.
    async fn heard(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        while let Ok(Some(more)) = tokio::time::timeout(Duration::from_secs(2), self.0.next()).await {
            lines.extend(more);
        }
        lines
    }
}

#[tokio::test(start_paused = true)]
async fn lists_are_in_the_servers_order_and_have_its_versions() -> Outcome {
    let api = api_with(&["odd/x", "odd-b/x", "a/one"]);
    let (cache, _) = synced(builder(&api)).await;
    let (server, real) = (cache.api_server(), Admin(api.client()).get(ALL).await?);
    let list = get(&server, ALL).await;
    assert_eq!(list.names(), ["a/one", "odd-b/x", "odd/x"]);
    assert_eq!(list.json["metadata"], real["metadata"]);
    assert_eq!(get(&server, &format!("{IN_A}/one")).await.json, api.get("configmaps", "a", "one").unwrap());
    let version = list.version();
    for (query, code) in [
        (format!("resourceVersion={}", version - 1), 200),
        (format!("resourceVersion={version}&resourceVersionMatch=Exact"), 200),
        (format!("resourceVersion={}&resourceVersionMatch=Exact", version - 1), 410),
        (format!("resourceVersion={}", version + 1), 504),
        ("resourceVersion=x".into(), 400),
        ("continue=nonsense".into(), 400),
    ] {
        assert_eq!(get(&server, &format!("{ALL}?{query}")).await.code, code, "{query}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_is_not_known_is_refused_and_never_answered_in_part() -> Outcome {
    let api = api_with(THREE);
    let one = format!("{IN_A}/one");
    let (absent, by_label) = (format!("{IN_A}/absent"), format!("{IN_A}?labelSelector=app%3Dweb,x!%3Dy"));
    let cases: [(Entry, &[(&str, u16)]); 8] = [
        (Entry::named("pods").ignore_fields(["status"]), &[(BY_PHASE, 403), (BY_NODE, 200)]),
        (
            Entry::named("pods").transform(Transform::new(|_| Ok(()))),
            &[(BY_NODE, 403), ("/api/v1/pods", 200)],
        ),
        (maps(), &[(&absent, 404), ("/api/v1/pods", 403), ("/apis/none.example.com/v1/things", 404)]),
        (
            maps().scope(Scope::namespaces(["a"])),
            &[(IN_A, 200), (ALL, 403), ("/api/v1/namespaces/b/configmaps", 403)],
        ),
        (maps().labels("app=web"), &[(&by_label, 200), (&one, 200), (IN_A, 403), (&absent, 403)]),
        (maps().fields("metadata.name=one"), &[(&one, 200), (IN_A, 403)]),
        (maps().shard(Shard::new(0, 2, ShardBy::Uid)?), &[(IN_A, 403), (&absent, 403)]),
        (maps().metadata_only(), &[(IN_A, 403), (&one, 403)]),
    ];
    for (entry, expected) in cases {
        let (cache, _) = synced(Cache::from_source(api.clone()).entry(entry)).await;
        for &(uri, code) in expected {
            let reply = get(&cache.api_server(), uri).await;
            assert!(
                reply.code == code && (code == 200 || reply.json["code"] == code),
                "{uri}: {}",
                reply.json
            );
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn each_state_has_its_reply() -> Outcome {
    let api = api_with(THREE);
    let slow = api.inject(Fault::delay(Duration::from_secs(5)));
    let (cache, _) = start(builder(&api));
    let server = cache.api_server();
    let loading = get(&server, ALL).await;
    assert_eq!((loading.code, loading.headers["retry-after"].to_str()?), (503, "1"));
    let ready = get(&server, ALL).await;
    assert_eq!((ready.names().len(), ready.headers.get("warning")), (3, None));

    api.lift(slow);
    pass(10).await;
    let outage = api.inject(Fault::refuse());
    api.break_watches();
    pass(60).await;
    for uri in [ALL.into(), format!("{IN_A}/absent")] {
        assert!(get(&server, &uri).await.headers["warning"].to_str()?.contains("out of date"), "{uri}");
    }
    let mut watch = Watch::start(&server, &format!("resourceVersion={}", ready.version())).await;
    api.lift(outage);
    api.inject(Fault::deny());
    pass(300).await;
    assert_eq!((get(&server, ALL).await.code, watch.heard().await), (403, vec!["ERROR 410".into()]));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_watch_resumes_only_from_a_version_that_has_its_place() -> Outcome {
    let api = api_with(THREE);
    let (cache, _) = synced(builder(&api)).await;
    let server = cache.api_server();
    let listed = get(&server, ALL).await.version();
    put(&api, "a/one", "db");
    api.delete("configmaps", "a", "two")?;
    put(&api, "b/new", "web");
    pass(1).await;
    let from = |version: u64| format!("resourceVersion={version}");
    let streaming = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    for (query, expected) in [
        (from(listed), &["MODIFIED one", "DELETED two", "ADDED new"][..]),
        (from(listed + 2), &["ADDED new"]),
        (from(listed) + "&labelSelector=app%3Dweb", &["DELETED one", "DELETED two", "ADDED new"]),
        (from(listed - 1), &["ERROR 410"]),
        (from(listed + 9), &["ERROR 410"]),
        (streaming.into(), &["ADDED one", "ADDED three", "ADDED new", "BOOKMARK"]),
    ] {
        assert_eq!(Watch::start(&server, &query).await.heard().await, expected, "{query}");
    }

    // Changes that only a relist finds have no known order, so a watch across them ends with a 410.
    let mut open = Watch::start(&server, &from(listed + 3)).await;
    api.silence_watches();
    put(&api, "a/unheard", "web");
    cache.relist();
    assert_eq!(open.heard().await, ["ERROR 410"]);
    assert_eq!(Watch::start(&server, &from(listed + 3)).await.heard().await, ["ERROR 410"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_changes_no_object_leaves_no_trace_in_a_watch() -> Outcome {
    let api = api_with(THREE);
    let (backup, (cache, _)) = (api.backup(), synced(builder(&api)).await);
    let server = cache.api_server();
    get(&server, ALL).await;
    put(&api, "a/undone", "web");
    api.delete("configmaps", "a", "undone")?;
    pass(1).await;
    api.restore(&backup);
    cache.relist();
    pass(60).await;
    let mut watch =
        Watch::start(&server, &format!("resourceVersion={}", get(&server, ALL).await.version())).await;
    put(&api, "a/new", "web");
    assert_eq!(watch.heard().await, ["ADDED new"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_watch_outlives_its_server_and_the_runtime_of_the_first_list() -> Outcome {
    let api = api_with(THREE);
    let (cache, _) = synced(builder(&api)).await;
    let server = cache.api_server();
    let elsewhere = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .unwrap()
            .block_on(get(&server, ALL))
    };
    let listed = std::thread::scope(|scope| scope.spawn(elsewhere).join()).unwrap().version();
    let mut watch = Watch::start(&server, &format!("resourceVersion={listed}")).await;
    drop(server);
    pass(600).await;
    put(&api, "a/new", "web");
    assert_eq!(watch.heard().await, ["ADDED new"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn open_pages_and_lists_being_sent_are_limited() -> Outcome {
    let (cache, _) = synced(builder(&api_with(THREE))).await;
    let (server, mut next_pages) = (cache.api_server(), Vec::new());
    for _ in 0..257 {
        let first = get(&server, &format!("{ALL}?limit=1")).await;
        next_pages
            .push(format!("{ALL}?limit=1&continue={}", first.json["metadata"]["continue"].as_str().unwrap()));
    }
    assert_eq!(
        (get(&server, &next_pages[0]).await.code, get(&server, &next_pages[1]).await.code),
        (410, 200)
    );
    pass(301).await;
    assert_eq!(get(&server, &next_pages[256]).await.code, 410);

    let list = |_| server.clone().oneshot(Request::get(ALL).body(Full::default()).unwrap());
    let unread = futures::future::join_all((0..256).map(list)).await;
    assert_eq!(get(&server, ALL).await.code, 429);
    drop(unread);
    assert_eq!(get(&server, ALL).await.code, 200);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_may_work_in_a_moment_is_neither_denied_nor_absent() -> Outcome {
    let api = api_with(THREE);
    api.register_broken("down.example.com/v1");
    let narrow = Entry::named("configmaps").with_key("narrow").labels("app=web");
    let (cache, _) = synced(Cache::from_source(api.clone()).entry(narrow)).await;
    let server = cache.api_server_on_demand();
    assert!(get(&server, "/apis").await.json.to_string().contains("down.example.com"));
    for uri in ["/apis/down.example.com/v1", "/apis/down.example.com/v1/things"] {
        assert_eq!(get(&server, uri).await.code, 503, "{uri}");
    }
    api.inject(Fault::stall());
    cache.add(maps())?;
    assert_eq!(get(&server, ALL).await.code, 503);

    let (undiscovered, _) = start(builder(&api));
    let review = Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
    let body =
        json!({"spec": {"resourceAttributes": {"verb": "list", "resource": "configmaps"}}}).to_string();
    assert_eq!(send(&undiscovered.api_server(), review, &body).await.json["status"]["allowed"], true);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_watcher_that_falls_behind_gets_410_and_watchers_cost_the_server_nothing() -> Outcome {
    let api = api_with(THREE);
    let (cache, _) = synced(builder(&api)).await;
    let server = cache.api_server();
    let query = format!("resourceVersion={}", get(&server, ALL).await.version());
    pass(1).await;
    api.take_requests();
    let mut watches = futures::future::join_all((0..4096).map(|_| Watch::start(&server, &query))).await;
    assert_eq!((get(&server, &format!("{ALL}?watch=1")).await.code, api.take_requests().len()), (429, 0));
    watches.truncate(1);
    for round in 0..10_100 {
        put(&api, "a/one", &round.to_string());
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    assert_eq!(watches[0].heard().await, ["ERROR 410"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_kube_rs_watcher_converges_through_relists_outages_and_restores() -> Outcome {
    for seed in 0..12 {
        let (api, mut random) = (api_with(THREE), fastrand::Rng::with_seed(seed));
        let (cache, _) = synced(builder(&api)).await;
        let config = watcher::Config::default().labels("app=web").page_size(2);
        let config = if seed % 2 == 0 { config.streaming_lists() } else { config };
        let (mirror, writer) = reflector::store::<ConfigMap>();
        let events = watcher(Api::all(Client::new(cache.api_server(), "default")), config);
        let _watching = tokio::spawn(events.default_backoff().reflect(writer).for_each(async |_| ()));
        let backup = api.backup();
        for _ in 0..80 {
            let name = random.u8(..8).to_string();
            match random.u8(..24) {
                0 => cache.relist(),
                1 => api.break_watches(),
                2 => (api.silence_watches(), cache.relist()).1,
                3 => (api.compact(), api.break_watches()).1,
                4 => (api.restore(&backup), cache.relist()).1,
                5..10 => drop(api.delete("configmaps", "a", &name)),
                _ => put(&api, &format!("a/{name}"), ["web", "db"][random.usize(..2)]),
            }
            tokio::time::sleep(Duration::from_millis(random.u64(..3) * random.u64(..900))).await;
        }
        pass(600).await;
        let selected = api.objects("configmaps").into_iter().filter(|map| map["data"]["app"] == "web");
        let held: Vec<_> = mirror.state().iter().map(|map| json!(**map)).collect();
        assert_eq!(versions_served(held), versions_served(selected.collect::<Vec<_>>()), "seed {seed}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn only_reads_on_the_allow_list_reach_the_real_server() -> Outcome {
    let api = api_with(THREE);
    api.apply(pod("a", "web", "web"))?;
    let pods = Entry::named("pods").scope(Scope::namespaces(["a"]));
    let (cache, _) = synced(builder(&api).entry(pods).entry(Entry::named("secrets"))).await;
    cache.all_synced().await?;
    let server = cache.api_server();
    let pod = |rest: &str| format!("/api/v1/namespaces/a/pods/web{rest}");
    let (long, review) = ("a".repeat(40_000), "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
    pass(1).await;
    api.take_requests();
    let refused = [
        (Request::post(IN_A), 405),
        (Request::put(pod("")), 405),
        (Request::patch(pod("/status")), 405),
        (Request::delete(pod("")), 405),
        (Request::post("/apis/metrics.k8s.io/v1beta1/pods"), 405),
        (Request::get(pod("/exec?command=sh")), 403),
        (Request::post(pod("/attach")), 403),
        (Request::get(pod("/portforward")), 403),
        (Request::get(pod("/proxy/metrics")), 403),
        (Request::get(pod("/log")).header("upgrade", "websocket"), 403),
        (Request::get(pod("/log/../exec")), 400),
        (Request::get("/openapi/v3/%2e%2e/%2e%2e/api/v1/secrets"), 400),
        (Request::get("/apis/metrics.k8s.io/v1beta1/pods/a%2Fb"), 400),
        (Request::get("/api/v1/namespaces/a/pods/absent/log"), 404),
        (Request::get("/api/v1/namespaces/b/pods/web/log"), 403),
        (Request::get("/logs/kube-apiserver.log"), 404),
        (Request::get(ALL).header("Impersonate-User", "admin"), 403),
        (Request::get("/openapi/v2").header("Impersonate-Group", "system:masters"), 403),
        (Request::get("/api/v1/secrets"), 403),
        (Request::get("/api/v1/namespaces/a/secrets/x"), 403),
        (Request::get(format!("{ALL}?labelSelector={long}")), 414),
    ];
    for (request, code) in refused {
        let uri = request.uri_ref().unwrap().path().to_owned();
        assert_eq!(send(&server, request, "").await.code, code, "{uri}");
    }
    assert_eq!(send(&server, Request::post(review), &long.repeat(2)).await.code, 413);
    assert_eq!((api.take_requests().len(), api.writes().len()), (0, 0));
    assert_eq!(get(&server.clone().include_secrets(), "/api/v1/secrets").await.code, 200);

    for (verb, resource, namespace, is_allowed) in [
        ("watch", "configmaps", "", true),
        ("list", "pods", "a", true),
        ("list", "pods", "", false),
        ("delete", "pods", "a", false),
        ("get", "secrets", "a", false),
        ("list", "services", "a", false),
    ] {
        let body = json!({"spec": {"resourceAttributes": {"verb": verb, "resource": resource, "namespace": namespace}}});
        let reply = send(&server, Request::post(review), &body.to_string()).await;
        assert_eq!(reply.json["status"]["allowed"], is_allowed, "{body}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn logs_openapi_and_metrics_are_passed_on() -> Outcome {
    let api = FakeApi::new();
    api.apply(pod("a", "web", "web"))?;
    let echo = tower::service_fn(move |request: Request<Body>| {
        let client = api.client();
        async move {
            match request.uri().path() {
                "/version" | "/api/v1/pods" => client.send(request).await,
                _ => {
                    Ok(http::Response::new(json!(request.uri().to_string()).to_string().into_bytes().into()))
                }
            }
        }
    });
    let (cache, _) = synced(Cache::builder(Client::new(echo, "a")).entry(Entry::named("pods"))).await;
    for uri in [
        "/api/v1/namespaces/a/pods/web/log?follow=true",
        "/openapi/v3/apis/apps/v1?hash=A",
        "/apis/metrics.k8s.io/v1beta1/nodes",
    ] {
        assert_eq!(get(&cache.api_server(), uri).await.json, uri);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_kind_is_opened_once_and_stays_while_it_is_watched() -> Outcome {
    let api = api_with(THREE);
    api.load([definition("example.com", "Widget"), custom("example.com", "Widget", "a", "w", json!({}))])?;
    let cache = Cache::from_source(api.clone()).build()?;
    cache.start();
    let server = cache.api_server_on_demand();
    for _ in 0..2 {
        assert_eq!(get(&server, "/apis/example.com/v1/widgets").await.names(), ["a/w"]);
    }
    assert_eq!(get(&server, "/api/v1/secrets").await.code, 403);
    let watch = Watch::start(&server, "").await;
    let watched = || Vec::from_iter(cache.stores().iter().map(|store| store.key().to_owned()));
    assert_eq!(watched(), ["widgets.example.com", "configmaps"]);
    pass(1000).await;
    assert_eq!(watched(), ["configmaps"]);
    drop(watch);
    pass(1000).await;
    assert!(watched().is_empty());
    Ok(())
}

/// The requests other than watches that the server has received since the last call.
fn asked(api: &FakeApi) -> Vec<Verb> {
    api.take_requests().into_iter().map(|request| request.verb).filter(|&verb| verb != Verb::Watch).collect()
}

#[tokio::test(start_paused = true)]
async fn the_cached_client_reads_from_the_stores_and_never_from_before_its_own_writes() -> Outcome {
    let api = api_with(THREE);
    let (cache, _) = synced(Cache::builder(api.client()).entry(maps())).await;
    let client = cache.cached_client()?;
    let in_a = Api::<ConfigMap>::namespaced(client.clone(), "a");
    asked(&api);
    let first = in_a.list(&ListParams::default().limit(2)).await?;
    let rest =
        in_a.list(&ListParams::default().limit(2).continue_token(&first.metadata.continue_.unwrap())).await?;
    assert_eq!((first.items.len(), rest.items.len(), in_a.get_opt("absent").await?), (2, 1, None));
    assert_eq!(in_a.get_metadata("one").await?.metadata.name.as_deref(), Some("one"));
    assert!(asked(&api).is_empty());

    for (name, is_heard) in [("heard", true), ("unheard", false)] {
        if !is_heard {
            api.silence_watches();
        }
        let made = Admin(client.clone()).create(&config_map("a", name, "new")).await?;
        asked(&api);
        assert_eq!(json!(in_a.get(name).await?), made);
        assert!(in_a.list(&ListParams::default()).await?.iter().any(|map| json!(map) == made));
        assert_eq!(asked(&api).is_empty(), is_heard);
        Admin(client.clone()).delete(&made).await?;
        assert_eq!(in_a.get_opt(name).await?, None);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_cached_client_asks_the_server_for_what_no_entry_has_in_full() -> Outcome {
    let api = api_with(THREE);
    put(&api, "a/other", "db");
    let expected = Admin(api.client()).list(IN_A).await?.len();
    let entries = [
        maps().labels("app=web"),
        maps().scope(Scope::namespaces(["b"])),
        maps().metadata_only(),
        maps().ignore_fields(["data"]),
        maps().transform(Transform::new(|_| Ok(()))),
        Entry::named("pods"),
    ];
    for entry in entries {
        let (cache, _) = synced(Cache::builder(api.client()).entry(entry)).await;
        asked(&api);
        let items = Admin(cache.cached_client()?).list(IN_A).await?;
        assert_eq!(
            (items.iter().filter(|map| map["data"].is_object()).count(), asked(&api).len()),
            (expected, 1)
        );
    }

    let (cache, _) = synced(Cache::builder(api.client()).entry(Entry::named("pods").metadata_only())).await;
    pass(1).await;
    api.take_requests();
    let by_node = kube_client::api::WatchParams::default().fields("spec.nodeName=n");
    let _watch = Api::<k8s_openapi::api::core::v1::Pod>::all(cache.cached_client()?)
        .watch_metadata(&by_node, "0")
        .await?;
    assert_eq!(api.take_requests().len(), 1);

    let (cache, store) = synced(Cache::builder(api.client()).entry(maps())).await;
    api.inject(Fault::status(500).verb(Verb::Watch));
    api.break_watches();
    seconds_until(120, || store.state() == kubecache::State::Stale).await;
    put(&api, "a/late", "web");
    assert_eq!(Admin(cache.cached_client()?).get(&format!("{IN_A}/late")).await?["data"]["app"], "web");
    Ok(())
}
