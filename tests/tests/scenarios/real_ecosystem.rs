//! Configuration, discovery and a kube-runtime controller on a real server.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::ResourceExt;
use kube_runtime::controller::Action;
use kubecache::{
    Cache, Cause, Config, Discovery, Entry, Scope, Verb, runtime,
    seams::{ClientSource, Request, Response, Source},
};
use kubecache_tests::{config_map, custom, definition};
use parking_lot::Mutex;
use serde_json::json;

use crate::support::*;

#[tokio::test]
#[ignore = "needs a real API server"]
async fn a_config_of_two_crds_and_two_built_in_kinds_syncs_beside_a_broken_api() -> Outcome {
    const GROUP: &str = "config.example.com";
    let (_, admin) = real(&["configured"]).await?;
    // Its Service does not exist, so the server has nowhere to connect to.
    let spec = json!({"group": "broken.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": {"namespace": "configured", "name": "absent"}});
    admin.create(&json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.broken.example.com"}, "spec": spec})).await?;
    for kind in ["Route", "Backend"] {
        admin.create(&definition(GROUP, kind)).await?;
        for (name, host) in [("one", "a.example"), ("two", "b.example")] {
            admin.create(&custom(GROUP, kind, "configured", name, json!({"host": host}))).await?;
        }
    }
    admin.create(&config_map("configured", "one", "web")).await?;
    admin.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "configured", "name": "one"}, "stringData": {"key": "value"}})).await?;
    let config: Config = "
watchedResources:
  routes: {apiVersions: [config.example.com/v2, config.example.com/v1], resources: routes, indexBy: [spec.host]}
  backends: {apiVersion: config.example.com/v1, resources: backends, fieldSelector: spec.host=b.example}
  maps: {apiVersion: v1, resources: configmaps, namespaces: [configured], labelSelector: {app: web}}
  secrets: {apiVersion: v1, resources: secrets, namespaces: [configured], store: on-demand}
"
    .parse()?;
    let source = ClientSource::new(admin.0.clone());
    eventually("discovery has both kinds, and one broken group", async || {
        Discovery::run(&source, Duration::from_secs(60)).await.is_ok_and(|found| {
            found.resolve("route").and(found.resolve("backend")).is_ok() && found.broken().len() == 1
        })
    })
    .await;
    let (cache, _) = synced(Cache::builder(admin.0.clone()).config(&config)).await;
    for stores in [cache.stores(), cache.fresh().await] {
        assert_eq!(stores.iter().map(|store| store.count().unwrap()).collect::<Vec<_>>(), [2, 1, 1, 1]);
        assert_eq!(
            stores.store_named("routes")?.query().index(Config::INDEX, "a.example").keys()?,
            ["configured/one".into()]
        );
    }
    let secret = cache.store::<Secret>()?.fetch("configured", "one").await?.unwrap().decode()?;
    assert_eq!(secret.data.as_ref().unwrap()["key"].0, b"value");
    Ok(())
}

/// Keeps the path of each watch.
#[derive(Debug)]
struct Tap(ClientSource, Arc<Mutex<Vec<String>>>);

#[async_trait::async_trait]
impl Source for Tap {
    async fn fetch(&self, request: Request) -> Result<Response, Cause> {
        if request.verb() == Verb::Watch {
            self.1.lock().push(request.uri().split('?').next().unwrap().into());
        }
        self.0.fetch(request).await
    }
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn a_kube_runtime_controller_reconciles_from_the_cache_with_one_watch_for_each_kind() -> Outcome {
    let (_, admin) = real(&["controlled"]).await?;
    let watches = Arc::default();
    let builder = Cache::from_source(Tap(ClientSource::new(admin.0.clone()), Arc::clone(&watches)));
    let (cache, _) =
        synced(builder.entry(maps()).entry(Entry::of::<Secret>()).scope(Scope::namespaces(["controlled"])))
            .await;
    let (maps, secrets) = (cache.store::<ConfigMap>()?, cache.store::<Secret>()?);

    let reconcile = |map: Arc<ConfigMap>,
                     context: Arc<(kubecache_tests::Admin, kubecache::Store<Secret>)>| async move {
        let (admin, secrets) = &*context;
        if secrets.query().owner(&map.uid().unwrap()).count().unwrap() == 0 {
            let owner =
                json!({"apiVersion": "v1", "kind": "ConfigMap", "name": map.name_any(), "uid": map.uid()});
            let metadata =
                json!({"namespace": "controlled", "name": map.name_any(), "ownerReferences": [owner]});
            let created = admin
                .create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}))
                .await
                .unwrap();
            secrets.caught_up_with(&serde_json::from_value::<Secret>(created).unwrap()).await?;
        }
        Ok::<_, kubecache::WaitError>(Action::await_change())
    };
    let controller = runtime::controller(&maps, maps.subscribe())
        .reconcile_on(runtime::owner_triggers(secrets.subscribe()))
        .run(reconcile, |_, error, _| panic!("{error}"), Arc::new((admin.clone(), secrets.clone())));
    tokio::spawn(controller.count());

    admin.create(&config_map("controlled", "one", "web")).await?;
    eventually("the child is made", async || secrets.count() == Ok(1)).await;
    let first = secrets.list()?[0].clone();
    admin.delete(&first.view()?).await?;
    eventually("the child is made again", async || {
        secrets.list().is_ok_and(|now| now.iter().any(|secret| secret.uid() != first.uid()))
    })
    .await;
    assert_eq!(
        *watches.lock(),
        ["configmaps", "secrets"].map(|kind| format!("/api/v1/namespaces/controlled/{kind}"))
    );
    Ok(())
}
