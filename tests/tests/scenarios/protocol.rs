//! One suite that runs against the real API server, the fake one and the cache's own, so that the last two
//! cannot drift from the first.

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kubecache::{
    Cache, CacheBuilder, CauseKind, Entry, ListStrategy, Scope, State, Verb,
    diagnostics::Encoding,
    seams::{ClientSource, Request, Source},
};
use kubecache_testkit::FakeApi;
use kubecache_tests::{Admin, config_map, custom, definition, namespace, versions_held, versions_served};
use serde_json::{Value, json};

use crate::support::*;

/// A server, and a namespace for this test alone.
pub(crate) struct Place {
    pub(crate) admin: Admin,
    pub(crate) name: String,
}

impl Place {
    pub(crate) async fn new(admin: Admin, test: &str) -> anyhow::Result<Self> {
        let name = test.replace('_', "-")[..25].trim_end_matches('-').to_owned();
        admin.create(&namespace(&name)).await?;
        Ok(Self { admin, name })
    }

    pub(crate) async fn put(&self, name: &str, app: &str) -> anyhow::Result<Value> {
        self.admin.create(&config_map(&self.name, name, app)).await
    }

    fn path(&self, query: &str) -> String {
        format!("/api/v1/namespaces/{}/configmaps?{query}", self.name)
    }

    pub(crate) fn watching(&self, entry: Entry) -> CacheBuilder {
        Cache::builder(self.admin.0.clone()).entry(entry).scope(Scope::namespaces([&self.name]))
    }
}

macro_rules! on_both_servers {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;

            #[tokio::test]
            async fn fake() -> Outcome {
                let server = FakeApi::new().listen().await?;
                let client = kubecache::Connect::client_for(kube_client::Config::new(server.url().parse()?)).await?;
                $test(Place::new(Admin(client), stringify!($test)).await?).await
            }

            #[tokio::test]
            #[ignore = "needs a real API server"]
            async fn real() -> Outcome {
                $test(Place::new(crate::support::real(&[]).await?.1, stringify!($test)).await?).await
            }
        }
    )*};
}

pub(crate) use on_both_servers;

macro_rules! on_all_three_servers {
    ($($test:ident),* $(,)?) => {
        on_both_servers!($($test),*);

        mod served {$(
            #[tokio::test]
            async fn $test() -> super::Outcome {
                let admin = crate::serving::reading_from_a_cache_of(&super::FakeApi::new())?;
                super::$test(super::Place::new(admin, stringify!($test)).await?).await
            }
        )*}
    };
}

on_all_three_servers!(
    pages_come_from_one_snapshot_and_count_what_remains,
    every_strategy_and_encoding_lists_and_then_follows,
    selectors_answer_as_the_server_does_also_for_missing_keys,
    leaving_a_selector_is_a_delete_and_entering_it_an_add,
    metadata_only_entries_list_watch_and_fetch,
    errors_carry_their_code_and_large_lists_are_compressed,
    custom_resources_travel_as_json_and_go_with_their_definition,
);

async fn pages_come_from_one_snapshot_and_count_what_remains(place: Place) -> Outcome {
    for name in ["a", "b", "c"] {
        place.put(name, "web").await?;
    }
    let first = place.admin.get(&place.path("limit=2")).await?;
    place.put("d", "web").await?;
    let second = place
        .admin
        .get(&place.path(&format!("limit=2&continue={}", first["metadata"]["continue"].as_str().unwrap())))
        .await?;
    assert_eq!(first["metadata"]["remainingItemCount"], 1);
    assert_eq!(second["metadata"], json!({"resourceVersion": first["metadata"]["resourceVersion"]}));
    assert_eq!((second["items"].as_array().unwrap().len(), &second["items"][0]["kind"]), (1, &Value::Null));
    Ok(())
}

async fn every_strategy_and_encoding_lists_and_then_follows(place: Place) -> Outcome {
    let (changed, deleted) = (place.put("a", "web").await?, place.put("b", "web").await?);
    place.put("c", "web").await?;
    let mut running = Vec::new();
    for strategy in [ListStrategy::Auto, ListStrategy::Paged, ListStrategy::Whole, ListStrategy::Streaming] {
        for protobuf in [true, false] {
            let options = options(|options| {
                (options.strategy, options.protobuf, options.page_size) =
                    (strategy, protobuf, 2.try_into().unwrap())
            });
            let (cache, store) = synced(place.watching(maps()).list_options(options)).await;
            assert_eq!(
                (store.count()?, cache.status().entries[0].encoding == Encoding::Protobuf),
                (3, protobuf)
            );
            running.push((cache, store));
        }
    }
    place.admin.delete(&deleted).await?;
    place.put("d", "web").await?;
    let last: ConfigMap =
        serde_json::from_value(place.admin.patch(&changed, json!({"data": {"app": "db"}})).await?)?;
    for (_, store) in &running {
        store.caught_up_with(&last).await?;
        assert_eq!(versions_held(store)?, versions_served(place.admin.list(&place.path("")).await?));
    }
    Ok(())
}

async fn selectors_answer_as_the_server_does_also_for_missing_keys(place: Place) -> Outcome {
    let labels = [
        json!({}),
        json!({"a": "1"}),
        json!({"a": "2", "b": "x"}),
        json!({"a": "", "c.io/d": "y"}),
        json!({"a": "10", "b": "in"}),
    ];
    for (number, labels) in labels.into_iter().enumerate() {
        let mut map = config_map(&place.name, &format!("m{number}"), "web");
        map["metadata"]["labels"] = labels;
        place.admin.create(&map).await?;
    }
    let (_cache, store) = synced(place.watching(maps())).await;
    let good = [
        "",
        "a",
        "!a",
        "a=1",
        "a==1",
        "a!=1",
        "a=",
        "a!=",
        "a in (1,2)",
        "a notin (1, 2)",
        "a in (,1)",
        " a , b = x ",
        "a>1",
        "a<10",
        "c.io/d",
        "b in (in)",
        "a=1,a=2",
        "!b,a notin (10)",
    ];
    let bad = ["a in", "a in (1", "=1", "a=1,", "!a=1", "a>x", "-a", "a=b c", "a/b/c", "a=é"];
    for (selector, is_good) in good.map(|text| (text, true)).into_iter().chain(bad.map(|text| (text, false)))
    {
        let query =
            form_urlencoded::Serializer::new(String::new()).append_pair("labelSelector", selector).finish();
        let served = place
            .admin
            .list(&place.path(&query))
            .await
            .ok()
            .map(|items| versions_served(items).into_keys().collect::<Vec<_>>());
        assert_eq!(
            (store.query().labels(selector).keys().ok(), served.is_some()),
            (served.clone(), is_good),
            "{selector}"
        );
        if let Some(served) = served {
            let (_cache, narrowed) = synced(place.watching(maps().labels(selector))).await;
            assert_eq!(narrowed.query().keys()?, served, "{selector}, as it is sent");
        }
    }
    Ok(())
}

async fn leaving_a_selector_is_a_delete_and_entering_it_an_add(place: Place) -> Outcome {
    let (inside, outside) = (place.put("inside", "web").await?, place.put("outside", "db").await?);
    let (_cache, store) =
        synced(place.watching(maps().labels("app=web").fields("metadata.name!=third"))).await;
    let mut changes = store.subscribe().start();
    let relabel = |app| json!({"metadata": {"labels": {"app": app}}});
    place.put("third", "web").await?;
    place.admin.patch(&inside, relabel("db")).await?;
    store
        .caught_up_with(&serde_json::from_value::<ConfigMap>(
            place.admin.patch(&outside, relabel("web")).await?,
        )?)
        .await?;
    assert_eq!(
        heard(&mut changes),
        [format!("deleted {}/inside", place.name), format!("add {}/outside", place.name)]
    );
    Ok(())
}

async fn metadata_only_entries_list_watch_and_fetch(place: Place) -> Outcome {
    for protobuf in [true, false] {
        let entry = maps().metadata_only().labels(format!("app={protobuf}"));
        let (_cache, store) =
            synced(place.watching(entry).list_options(options(|options| options.protobuf = protobuf))).await;
        let mut changes = store.subscribe().start();
        place.put(&protobuf.to_string(), &protobuf.to_string()).await?;
        let added = changes.next().await.unwrap().into_change().unwrap();
        assert_eq!(added.object().held_json()?.get("data"), None);
        let body = store.fetch(&place.name, added.object().name()).await?.unwrap();
        assert_eq!(body.field("data.app")?, Some(protobuf.to_string().into()));
    }
    Ok(())
}

async fn errors_carry_their_code_and_large_lists_are_compressed(place: Place) -> Outcome {
    let (_cache, store) = start(place.watching(maps().fields("data.app=web")));
    eventually("the selector is rejected", async || {
        store.health().cause().is_some_and(|cause| cause.kind() == CauseKind::Rejected)
    })
    .await;
    let unknown = Request::new(Verb::List, "/apis/none.example.com/v1/things", "application/json");
    let response = ClientSource::new(place.admin.0.clone()).fetch(unknown).await?;
    assert_eq!(response.code(), 404);
    assert!(!response.into_body().try_collect::<Vec<_>>().await?.is_empty());

    let mut large = config_map(&place.name, "large", "web");
    large["data"]["app"] = "<".repeat(300_000).into();
    place.admin.create(&large).await?;
    let (_cache, store) = synced(place.watching(maps())).await;
    assert_eq!(store.list()?[0].field("data.app")?.as_ref(), Some(&large["data"]["app"]));
    Ok(())
}

async fn custom_resources_travel_as_json_and_go_with_their_definition(place: Place) -> Outcome {
    const GROUP: &str = "protocol.example.com";
    let (cache, store) = start(place.watching(Entry::named("Gizmo")));
    cache.settled().await?;
    for round in ["first", "second"] {
        eventually("it is not served", async || store.state() == State::NotServed).await;
        let crd = definition(GROUP, "Gizmo");
        eventually("the old definition is gone", async || place.admin.create(&crd).await.is_ok()).await;
        place
            .admin
            .create(&custom(
                GROUP,
                "Gizmo",
                &place.name,
                round,
                json!({"ratio": 0.1, "big": 9_007_199_254_740_993_u64}),
            ))
            .await?;
        cache.relist();
        eventually("it is listed", async || store.count() == Ok(1)).await;
        assert_eq!(
            store.get(&place.name, round)?.unwrap().field("spec")?,
            Some(json!({"ratio": 0.1, "big": 9_007_199_254_740_993_u64}))
        );
        assert_eq!(cache.status().entries[0].encoding, Encoding::Json);
        place.admin.delete(&crd).await?;
    }
    Ok(())
}
