//! Field selectors, warnings and own writes, with the real server as the oracle.

use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::Api;
use kubecache::{Cache, CaughtUp, Entry, Scope, SelfWritesExt, changes::SelfWrites};
use kubecache_tests::{config_map, custom, definition, versions_held, versions_served};
use serde_json::json;

use crate::support::*;

#[tokio::test]
#[ignore = "needs a real API server"]
async fn local_fields_give_the_servers_answer_for_every_field_that_it_supports() -> Outcome {
    let (_, admin) = real(&["fields"]).await?;
    let [plain, mut placed] = ["plain", "placed"].map(|name| pod("fields", name, "web"));
    (placed["spec"]["nodeName"], placed["spec"]["hostNetwork"]) = ("n".into(), true.into());
    let event = |name: &str, source: &str| {
        json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"namespace": "fields", "name": name},
            "involvedObject": {"namespace": "fields"}, "source": {"component": source},
        })
    };
    for object in [plain, placed, event("one", "kubelet"), event("two", "scheduler")] {
        admin.plant(&object).await?;
    }
    let mut compared = 0;
    for (kind, selector) in [
        ("pods", "spec.hostNetwork=false"),
        ("pods", "spec.hostNetwork!=true"),
        ("pods", "spec.nodeName="),
        ("pods", "spec.nodeName!="),
        ("pods", "spec.nodeName!=n,status.podIP="),
        ("events", "source=kubelet"),
        ("events", "source!=kubelet,reason="),
    ] {
        // A server before 1.28 does not know `spec.hostNetwork`, and then there is nothing to compare with.
        let Ok(served) =
            admin.list(&format!("/api/v1/namespaces/fields/{kind}?fieldSelector={selector}")).await
        else {
            continue;
        };
        // The server cannot select by the second term, and that must not change what the first term matches.
        for selector in [selector.to_owned(), format!("{selector},apiVersion=v1")] {
            let entry = Entry::named(kind).local_fields(&selector).scope(Scope::namespaces(["fields"]));
            let (_cache, store) = synced(Cache::builder(admin.0.clone()).entry(entry)).await;
            assert_eq!(
                (served.len(), versions_held(&store)?),
                (1, versions_served(served.clone())),
                "{selector}"
            );
        }
        compared += 1;
    }
    assert!(compared >= 5);
    Ok(())
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn the_warning_of_a_deprecated_version_reaches_the_status() -> Outcome {
    let (_, admin) = real(&["warned"]).await?;
    let mut relic = definition("warned.example.com", "Relic");
    relic["spec"]["versions"][0]["deprecated"] = true.into();
    relic["spec"]["versions"][0]["deprecationWarning"] = r#"say "goodbye", please"#.into();
    admin.plant(&relic).await?;
    admin.plant(&custom("warned.example.com", "Relic", "warned", "one", json!({}))).await?;
    let (cache, store) =
        start(Cache::builder(admin.0.clone()).entry(Entry::named("relics.warned.example.com")));
    eventually("it is served", async || store.count().is_ok()).await;
    assert_eq!(cache.status().entries[0].warnings, [r#"say "goodbye", please"#]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn a_patch_that_would_change_nothing_conflicts_and_a_write_outside_the_selector_is_answered() -> Outcome
{
    let (_, admin) = real(&["guarded"]).await?;
    let (api, writes) = (Api::<ConfigMap>::namespaced(admin.0.clone(), "guarded"), SelfWrites::new());
    let entry = maps().labels("app=web").scope(Scope::namespaces(["guarded"]));
    let (_cache, store) = synced(Cache::builder(admin.0.clone()).entry(entry)).await;
    let created = admin.create(&config_map("guarded", "mine", "db")).await?;
    let base: ConfigMap = serde_json::from_value(created.clone())?;
    assert_eq!(store.caught_up_with(&base).await?, CaughtUp::NotSelected);

    let same = json!({"data": {"app": "edited"}});
    admin.patch(&created, same.clone()).await?;
    assert!(
        matches!(writes.patch(&api, &base, same).await, Err(kube_client::Error::Api(status)) if status.code == 409)
    );
    let written =
        writes.patch(&api, &api.get("mine").await?, json!({"metadata": {"labels": {"app": "web"}}})).await?;
    assert_eq!(store.caught_up_with(&written).await?, CaughtUp::Seen);
    Ok(())
}
