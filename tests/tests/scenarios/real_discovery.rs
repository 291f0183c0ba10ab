//! Discovery, all kinds and labelled namespaces, on a real server of this test's own.

use std::{collections::BTreeSet, sync::Arc};

use kubecache::{
    Cache, Cause, Entry, Scope,
    seams::{ClientSource, Request, Response, Source},
};
use kubecache_tests::{Admin, config_map, custom, definition, namespace};
use parking_lot::Mutex;
use serde_json::json;

use crate::{real_faults::own_cluster, support::*};

/// Notes the code of each reply to `/apis`.
#[derive(Debug)]
struct Recording(ClientSource, Arc<Mutex<Vec<u16>>>);

#[async_trait::async_trait]
impl Source for Recording {
    async fn fetch(&self, request: Request) -> Result<Response, Cause> {
        assert!(!request.uri().contains("componentstatuses"), "it cannot be watched");
        let is_root = request.uri() == "/apis";
        let response = self.0.fetch(request).await?;
        self.1.lock().extend(is_root.then(|| response.code()));
        Ok(response)
    }
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn all_kinds_are_those_of_kubectl_and_follow_crds_and_their_versions() -> Outcome {
    const GROUP: &str = "example.com";
    let cluster = own_cluster("discovery", &[]).await?;
    let (admin, codes) = (Admin::of(cluster.access()).await?, Arc::<Mutex<Vec<u16>>>::default());
    let source = Recording(ClientSource::new(admin.0.clone()), codes.clone());
    let (cache, _) = synced(Cache::from_source(source).all_kinds()).await;
    assert!(codes.lock().len() <= 2, "{codes:?}");

    let listed = std::process::Command::new(xtask::tools::Tools::from_environment()?.kubectl)
        .arg("--kubeconfig")
        .arg(cluster.access().kubeconfig("admin"))
        .arg("--cache-dir")
        .arg(cluster.access().kubeconfig("kubectl-cache"))
        .args(["api-resources", "--verbs=list,watch", "-o", "name"])
        .output()?;
    let mut expected: BTreeSet<_> = String::from_utf8(listed.stdout)?.lines().map(String::from).collect();
    assert!(expected.remove("events.events.k8s.io"));
    let watched: Vec<_> =
        cache.stores().iter().map(|store| store.collection().resource().to_string()).collect();
    assert_eq!((watched.len(), watched.into_iter().collect()), (expected.len(), expected));

    let kinds = cache.kinds().await?;
    let scalers: Vec<_> = kinds.resources().iter().filter(|kind| kind.short_names == ["hpa"]).collect();
    assert_eq!(
        (scalers.len(), scalers[0].resource.version(), &scalers[0].categories[..]),
        (1, "v2", &["all".to_owned()][..])
    );
    assert!(scalers[0].verbs.contains(&"patch".into()));
    assert_eq!(codes.lock().last(), Some(&304));

    let crd = definition(GROUP, "Widget");
    admin.create(&crd).await?;
    admin.create(&custom(GROUP, "Widget", "default", "one", json!({}))).await?;
    eventually("the new kind is read", async || {
        cache.store_named("Widget").and_then(|it| it.count()) == Ok(1)
    })
    .await;
    let widgets = cache.store_named("widgets")?;
    let version = |name: &str, is_served: bool, is_stored: bool| {
        let mut version = crd["spec"]["versions"][0].clone();
        (version["name"], version["served"], version["storage"]) =
            (name.into(), is_served.into(), is_stored.into());
        version
    };
    for (versions, expected) in [
        (json!([version("v1", true, true), version("v2", true, false)]), "example.com/v2"),
        (json!([version("v1", true, true), version("v2", false, false)]), "example.com/v1"),
    ] {
        admin.patch(&crd, json!({"spec": {"versions": versions}})).await?;
        let held = || widgets.get("default", "one").ok()??.decode().ok();
        eventually(expected, async || held().is_some_and(|widget| widget["apiVersion"] == expected)).await;
    }
    admin.delete(&crd).await?;
    eventually("the kind is gone", async || cache.store_named("widgets").is_err()).await;
    Ok(())
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn a_scope_by_label_follows_the_labels() -> Outcome {
    let (_, admin) = real(&["labelled-a", "labelled-b"]).await?;
    let scope = Scope::namespaces_labelled("test=labelled")?;
    let (_cache, store) =
        synced(Cache::builder(admin.0.clone()).entry(Entry::named("cm").labels("app").scope(scope))).await;
    assert_eq!(store.count(), Ok(0));
    for name in ["labelled-a", "labelled-b"] {
        admin.create(&config_map(name, "one", "web")).await?;
        admin.patch(&namespace(name), json!({"metadata": {"labels": {"test": "labelled"}}})).await?;
    }
    eventually("both match", async || store.count() == Ok(2)).await;
    admin.patch(&namespace("labelled-a"), json!({"metadata": {"labels": {"test": null}}})).await?;
    eventually("one matches", async || store.count() == Ok(1)).await;
    assert_eq!(keys(&store), ["labelled-b/one"]);
    Ok(())
}
