//! The promises of tables and derived rows, in paused time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kubecache::{
    Entry, Object, ReadErrorKind, Scope, Store,
    table::{Cell, Column, ColumnType, Comparison, Page, TableQuery},
};
use kubecache_testkit::Fault;
use kubecache_tests::{config_map, custom, definition};
use serde_json::json;

use crate::support::*;

fn app(column_type: ColumnType) -> Column {
    Column::from_path("App", column_type, "data.app").unwrap()
}

fn names(page: &Page) -> Vec<&str> {
    page.iter().map(|row| row.object().name()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_row_is_made_once_for_each_version_and_a_failed_one_is_a_named_gap() -> Outcome {
    let api = api_with(&["a/one", "b/two"]);
    let ((cache, store), calls) = (synced(builder(&api)).await, Arc::new(AtomicUsize::new(0)));
    let counter = calls.clone();
    let apps = cache.store::<ConfigMap>()?.derive(move |map| {
        counter.fetch_add(1, Relaxed);
        match map.decode()?.data.as_ref().unwrap()["app"].as_str() {
            "fails" => Err("no luck".into()),
            "panics" => panic!("on purpose"),
            app => Ok(app.to_owned()),
        }
    });
    assert_eq!(apps.list().unwrap_err().kind(), ReadErrorKind::Loading);
    let apps = apps.await?;
    store.relist();
    put(&api, "a/one", "db");
    pass(5).await;
    assert_eq!(Vec::from_iter(apps.list()?.iter().map(|row| row.as_str())), ["db", "web"]);
    assert!(calls.load(Relaxed) == 3 && apps.revision() >= store.revision());

    [("a/one", "fails"), ("b/two", "panics"), ("b/three", "fine")]
        .into_iter()
        .for_each(|(key, app)| put(&api, key, app));
    pass(1).await;
    let rows = apps.list()?;
    assert_eq!(
        Vec::from_iter(rows.gaps().iter().map(|gap| gap.object().unwrap().to_string())),
        ["a/one", "b/two"]
    );
    assert!(rows.len() == 1 && apps.get("a", "one").unwrap_err().to_string().contains("no luck"));
    assert_eq!(apps.list_in(["a"])?.gaps().len(), 1);
    put(&api, "a/one", "mended");
    api.delete("configmaps", "b", "two")?;
    pass(1).await;
    assert!(apps.list()?.gaps().is_empty() && apps.get("b", "two")?.is_none());

    drop(apps);
    pass(1).await;
    assert_eq!(Arc::strong_count(&calls), 1, "the closure goes with the last handle");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_table_is_shared_by_all_who_ask_for_the_same_columns_and_goes_with_the_last() -> Outcome {
    let api = api_with(&["a/one"]);
    let ((_cache, store), calls) = (synced(builder(&api)).await, Arc::new(AtomicUsize::new(0)));
    let counter = calls.clone();
    let counted =
        Column::from_fn("Turn", ColumnType::Integer, move |_: &Object| Ok(counter.fetch_add(1, Relaxed)));
    let first = store.table_with([counted.clone()]).await?;
    let second = store.clone().table_with([counted.clone()]).await?;
    drop(first);
    put(&api, "a/one", "changed");
    pass(1).await;
    assert_eq!(second.rows().list()?[0].cell("turn"), Some(1.into()));
    assert_eq!(store.table().await?.columns().unwrap().len(), 3);
    drop((second, counted));
    put(&api, "a/one", "again");
    pass(1).await;
    assert_eq!((calls.load(Relaxed), Arc::strong_count(&calls)), (2, 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn states_and_coverage_are_the_stores() -> Outcome {
    let api = api_with(&["a/one", "b/two"]);
    let denial = api.inject(Fault::deny().namespace("b"));
    let cache = builder(&api).scope(Scope::namespaces(["a", "b"])).build()?;
    let table = cache.store::<ConfigMap>()?.table();
    let failure = |query: TableQuery| query.list().unwrap_err().kind();
    assert_eq!(failure(table.rows()), ReadErrorKind::Loading);
    cache.start();
    seconds_until(5, || table.rows().namespace("a").count().is_ok()).await;
    assert_eq!(table.synced().await.unwrap_err().kind(), ReadErrorKind::Forbidden);
    assert_eq!(failure(table.rows().namespace("c")), ReadErrorKind::NamespaceNotWatched);
    assert_eq!(table.rows().allow_gaps().count().unwrap_err().kind(), ReadErrorKind::Forbidden);
    let partial = table.rows().allow_gaps().list()?;
    assert!(
        names(&partial) == ["one"] && partial.gaps().len() == 1 && partial.coverage().denied.contains("b")
    );
    let counts = json!(table.rows().allow_gaps().count_by("Data")?);
    assert_eq!(
        [&counts["counts"], &counts["gaps"][0]["entry"], &counts["gaps"][0]["state"]],
        [&json!([{"value": 1, "count": 1}]), &json!("configmaps"), &json!("forbidden")]
    );
    assert_eq!((table.rows().namespace("a").count()?, table.rows().namespaces([""; 0]).count()?), (1, 0));

    api.lift(denial);
    seconds_until(120, || table.rows().count() == Ok(2)).await;
    api.inject(Fault::status(503));
    api.close_watches();
    seconds_until(60, || table.rows().list().is_ok_and(|page| page.stale().is_some())).await;
    let mut pages = table.rows().follow();
    assert!(pages.next().await.unwrap().is_ok());
    cache.shutdown().await;
    assert_eq!(failure(table.rows()), ReadErrorKind::Stopped);
    assert_eq!(
        Vec::from_iter(pages.collect::<Vec<_>>().await.iter().map(|page| page.as_ref().unwrap_err().kind())),
        [ReadErrorKind::Stopped]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_table_ends_also_if_changes_cancel_or_nothing_can_be_read() -> Outcome {
    let api = api_with(&["a/one"]);
    let (cache, store) = synced(builder(&api)).await;
    let table = store.table().await?;
    put(&api, "a/brief", "web");
    api.delete("configmaps", "a", "brief")?;
    pass(1).await;
    assert!(table.revision() >= store.revision());

    let nowhere = table.rows().namespaces([""; 0]).follow();
    cache.shutdown().await;
    assert_eq!(tokio::time::timeout(Duration::from_secs(9), nowhere.count()).await?, 1);

    api.inject(Fault::deny());
    let cache = builder(&api).build()?;
    let table = cache.store::<ConfigMap>()?.table();
    pass(1).await;
    cache.start();
    assert_eq!(table.await.unwrap_err().kind(), ReadErrorKind::Forbidden);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn follow_yields_only_what_changes_the_window_and_at_a_bounded_rate() -> Outcome {
    let api = api_with(&[]);
    [("a/x", "9"), ("a/y", "10"), ("a/z", "1")].into_iter().for_each(|(key, app)| put(&api, key, app));
    let (_cache, store) = synced(builder(&api)).await;
    let table = store.table_with([app(ColumnType::Integer)]).await?;
    let mut pages = table.rows().sort_by_desc("App").limit(2).interval(Duration::from_secs(2)).follow();
    let mut next_within = async |seconds| {
        let page =
            tokio::time::timeout(Duration::from_secs(seconds), pages.next()).await.ok()?.unwrap().unwrap();
        Some(format!("{} of {}", names(&page).join(","), page.total()))
    };
    assert_eq!(next_within(1).await.as_deref(), Some("y,x of 3"));

    put(&api, "a/z", "2");
    let mut annotated = config_map("a", "x", "9");
    annotated["metadata"]["annotations"] = json!({"shown": "no"});
    api.apply(annotated)?;
    assert_eq!(next_within(60).await, None);
    put(&api, "a/w", "0");
    assert_eq!(next_within(1).await.as_deref(), Some("y,x of 4"));
    put(&api, "a/z", "11");
    assert_eq!(next_within(1).await, None);
    put(&api, "a/w", "12");
    assert_eq!(next_within(2).await.as_deref(), Some("w,z of 4"));
    Ok(())
}

#[test]
fn conditions_read_text_as_the_columns_type_and_a_bad_query_says_what_to_do() -> Outcome {
    let fake = Entry::of::<ConfigMap>().fake_store()?;
    let map = |name, size: &str, created| json!({"metadata": {"namespace": "a", "name": name, "creationTimestamp": created}, "data": {"app": size}});
    fake.sync([map("Größe", "1Gi", "2001-01-01T00:00:00Z"), map("small", "900Mi", "2999-01-01T00:00:00Z")])?;
    let table = Store::<ConfigMap>::from_reader(fake.reader()).table_with([app(ColumnType::Quantity)]);
    assert_eq!(table.rows().count()?, 2);
    fake.apply(&json!({"metadata": {"namespace": "b", "name": "none"}}))?;

    let found = |query: TableQuery| names(&query.list().unwrap()).join(",");
    let filtered = |column, comparison, value| found(table.rows().filter(column, comparison, value));
    assert_eq!(filtered("App", Comparison::Less, "1G"), "small");
    assert_eq!(filtered("App", Comparison::Equal, "1024Mi"), "Größe");
    assert_eq!(filtered("App", Comparison::Equal, "<none>"), "none");
    assert_eq!(filtered("age", Comparison::Greater, "2y5d"), "Größe");
    assert_eq!(filtered("Namespace", Comparison::NotEqual, "a"), "none");
    assert_eq!(filtered("Name", Comparison::Contains, "mal"), "small");
    assert_eq!(found(table.rows().filter("Data", Comparison::AtMost, 0)), "none");
    assert_eq!([found(table.rows().search("GRÖ gi")), found(table.rows().search("\u{1}"))], ["Größe", ""]);
    assert_eq!(found(table.rows().sort_by("Age").offset(1).limit(usize::MAX)), "small,Größe");
    assert_eq!(table.rows().count_by("Data")?[..], [(Cell::from(1), 2), (0.into(), 1)]);

    for (query, words) in [
        (table.rows().sort_by("Size"), "use one of Name, Data, Age, App"),
        (table.rows().filter("App", Comparison::Less, "big"), "give one like 900Mi"),
        (table.rows().filter("Age", Comparison::Less, 5), "give one like 2d12h"),
        (table.rows().labels("a>b"), "app=web"),
    ] {
        let error = query.list().unwrap_err();
        assert!(error.kind() == ReadErrorKind::InvalidQuery && error.to_string().contains(words), "{error}");
    }

    let page = table.rows().limit(1).list()?;
    let mut serialized = json!(page);
    serialized["rows"][0]["texts"][2].take();
    let column = |name, column_type| json!({"name": name, "type": column_type, "wide": false});
    let expected = json!({
        "columns": [column("Name", "text"), column("Data", "integer"), column("Age", "age"), column("App", "quantity")],
        "rows": [{
            "namespace": "a", "name": "Größe", "uid": page[0].object().uid(),
            "cells": ["Größe", 1, "2001-01-01T00:00:00Z", "1Gi"], "texts": ["Größe", "1", null, "1Gi"],
        }],
        "total": 3, "revision": null, "stale": null, "gaps": [], "whyColumnsAreIncomplete": null,
        "coverage": {"clusterWide": true, "namespaces": [], "denied": [], "skipped": [], "shard": null},
    });
    assert_eq!(serialized, expected);
    let later = SystemTime::UNIX_EPOCH + Duration::from_secs(978_307_200 + 90);
    assert_eq!(page.to_meta_table(later)["rows"][0]["cells"], json!(["Größe", 1, "90s", "1Gi"]));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_table_that_is_opened_before_its_crd_exists_gets_its_columns() -> Outcome {
    let api = api_with(&[]);
    let (cache, _) = start(builder(&api).entry(Entry::named("widgets")));
    let table = cache.store_named("widgets")?.table();
    assert_eq!(table.synced().await.unwrap_err().kind(), ReadErrorKind::NotServed);
    let mut widgets = definition("example.com", "Widget");
    widgets["spec"]["versions"][0]["additionalPrinterColumns"] =
        json!([{"name": "Size", "type": "integer", "jsonPath": ".spec.size"}]);
    api.load([widgets, custom("example.com", "Widget", "a", "one", json!({"size": 3}))])?;
    let first_page =
        table.rows().follow().filter_map(|page| std::future::ready(page.ok())).next().await.unwrap();
    assert_eq!(first_page[0].texts(), ["one", "3"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn nothing_of_a_secret_shows_in_a_gap_or_in_debug_output() -> Outcome {
    let api = api_with(&[]);
    let secret = |name| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "a", "name": name}, "data": {"app": "aHVudGVy"}});
    api.load([secret("shown"), secret("failing")])?;
    let (cache, _) = synced(builder(&api).entry(Entry::named("secrets"))).await;
    let quoting = Column::from_fn("Quoting", ColumnType::Text, |secret: &Object| match secret.name() {
        "failing" => Err(secret.held_json()?.to_string().into()),
        _ => Ok(""),
    });
    let query = cache
        .store_named("secrets")?
        .table_with([app(ColumnType::Text), quoting])
        .await?
        .rows()
        .search("aHVudGVy");
    let page = query.list()?;
    assert!(page.len() == 1 && page.gaps().len() == 1);
    let printed = format!("{query:?} {page:?} {:?}", query.count_by("App")?).to_lowercase();
    assert!(!printed.contains("ahvudgvy"), "{printed}");
    Ok(())
}
