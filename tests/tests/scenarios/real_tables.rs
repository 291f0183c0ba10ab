//! Tables, with the real server's as the oracle.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use kubecache::{
    Cache, Discovery, Entry, ListOptions, Scope, Store,
    table::{Page, Table},
};
use kubecache_tests::{Admin, awkward, client_of};
use serde_json::{Value, json};

use crate::support::*;

async fn servers_table(admin: &Admin, store: &Store) -> anyhow::Result<Value> {
    let resource = store.collection().resource().clone();
    let root = if resource.group().is_empty() { "api" } else { "apis" };
    let request = http::Request::get(format!("/{root}/{}/{}", resource.api_version(), resource.plural()))
        .header("accept", "application/json;as=Table;v=v1;g=meta.k8s.io");
    Ok(admin.0.request(request.body(Vec::new())?).await?)
}

fn items<'v>(table: &'v Value, list: &str) -> &'v [Value] {
    table[list].as_array().unwrap()
}

/// The cells that differ. The server worked out its ages at some moment between `from` and `until`.
fn differences(page: &Page, theirs: &Value, from: SystemTime, until: SystemTime) -> Vec<String> {
    let moments = std::iter::successors(Some(from), |at| Some(*at + Duration::from_millis(500)));
    let ours: Vec<_> =
        moments.take_while(|at| *at < until).chain([until]).map(|at| page.to_meta_table(at)).collect();
    let columns = |table: &Value| {
        Vec::from_iter(
            items(table, "columnDefinitions")
                .iter()
                .map(|column| (column["name"].clone(), column["priority"] != 0)),
        )
    };
    if columns(&ours[0]) != columns(theirs) || page.len() != items(theirs, "rows").len() {
        return vec![format!(
            "{} rows of {:?}, not {} of {:?}",
            page.len(),
            page.columns(),
            items(theirs, "rows").len(),
            columns(theirs)
        )];
    }
    let mut found = Vec::new();
    for row in items(theirs, "rows") {
        let position =
            page.iter().position(|ours| row["object"]["metadata"]["uid"] == ours.object().uid()).unwrap();
        for (column, cell) in items(row, "cells").iter().enumerate() {
            if ours.iter().all(|table| table["rows"][position]["cells"][column] != *cell) {
                let ours = &ours[0]["rows"][position]["cells"][column];
                found.push(format!("{:?}, {:?}: {ours}, not {cell}", page[position], page.columns()[column]));
            }
        }
    }
    found
}

fn column_names(table: &Table) -> Vec<String> {
    table.columns().iter().flat_map(|columns| columns.iter()).map(|column| column.name().into()).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real API server"]
async fn every_cell_equals_the_servers_and_columns_follow_their_definition() -> Outcome {
    let (cluster, admin) = awkward::cluster("tables", 500).await?;
    let further = ["endpointslices", "leases", "crd", "gadgets.a.example.com", "gadgets.b.example.com"];
    let (mut wrong, mut statuses) = (Vec::new(), BTreeSet::new());
    for protobuf in [true, false] {
        let mut options = ListOptions::default();
        options.protobuf = protobuf;
        let builder = Cache::builder(admin.0.clone()).builtin_kinds().entries(further.map(Entry::named));
        let (cache, _) = synced(builder.list_options(options)).await;
        assert_eq!(cache.stores().iter().len(), Discovery::builtin().resources().len() + further.len());
        for store in cache.stores().iter() {
            let table = store.table().await?;
            let from = SystemTime::now();
            let theirs = servers_table(&admin, store).await?;
            let (until, page) = (SystemTime::now(), table.rows().list()?);
            assert!(!page.is_empty() && page.gaps().is_empty(), "{}: {:?}", store.key(), page.gaps());
            wrong.extend(differences(&page, &theirs, from, until));
            if store.key() == "pods" {
                statuses
                    .extend(table.rows().count_by("Status")?.iter().map(|(status, _)| status.to_string()));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    let known = "Pending Running Succeeded Failed Unknown Evicted NodeLost SchedulingGated Terminating Completed NotReady Error \
        OOMKilled CrashLoopBackOff PodInitializing Signal:9 ExitCode:3 Init:0/1 Init:1/2 Init:Error Init:CrashLoopBackOff \
        Init:Signal:9 Init:ExitCode:3";
    assert_eq!(Vec::from_iter(known.split(' ').filter(|status| !statuses.contains(*status))), [""; 0]);

    let gadgets = || Entry::named("gadgets.b.example.com").scope(Scope::namespaces(["shop"]));
    let (_cache, store) = synced(Cache::builder(admin.0.clone()).entry(gadgets())).await;
    let table = store.table().await?;
    let mut definition =
        admin.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gadgets.b.example.com").await?;
    definition["spec"]["versions"][0]["additionalPrinterColumns"] =
        json!([{"name": "Kind", "type": "string", "jsonPath": ".kind"}]);
    admin.patch(&definition, json!({"spec": definition["spec"]})).await?;
    eventually("the new column shows", async || column_names(&table) == ["Name", "Kind"]).await;
    eventually("with its cells", async || {
        table.rows().list().is_ok_and(|page| page[0].texts() == ["plain", "Gadget"])
    })
    .await;

    let (_cache, store) =
        synced(Cache::builder(client_of(cluster.access(), "user-2").await?).entry(gadgets())).await;
    let table = store.table().await?;
    assert_eq!(column_names(&table), ["Name", "Age"]);
    assert!(table.columns().unwrap().why_incomplete().unwrap().contains("forbidden"));

    let (_cache, pods) = synced(Cache::builder(admin.0.clone()).entry(Entry::named("pods"))).await;
    for selector in [
        "status.phase=Running",
        "spec.nodeName=",
        "spec.host!=node-9,status.podIP!=",
        "spec.hostNetwork=false",
    ] {
        let served = admin.list(&format!("/api/v1/pods?fieldSelector={selector}")).await?;
        let mut theirs: Vec<_> =
            served.iter().map(|pod| pod["metadata"]["uid"].as_str().unwrap().to_owned()).collect();
        let mut ours: Vec<_> =
            pods.query().fields(selector).exact()?.iter().map(|pod| pod.uid().to_owned()).collect();
        theirs.sort();
        ours.sort();
        assert!(ours == theirs && !ours.is_empty(), "{selector}");
    }
    Ok(())
}
