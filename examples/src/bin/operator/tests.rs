//! The whole operator on the testkit's fake server, in paused time.

use std::time::Duration;

use anyhow::Result;
use kube_client::CustomResourceExt;
use kubecache::Verb;
use kubecache_testkit::{FakeApi, Fault};
use serde_json::{Value, json};

use crate::{reconcile::reconcile, widget::Widget};

fn start_operator() -> Result<FakeApi> {
    let api = FakeApi::new();
    api.apply(serde_json::to_value(Widget::crd())?)?;
    let cache = crate::cache(api.client())?;
    let (controller, context) = crate::controller(&cache)?;
    tokio::spawn(async move {
        cache.start();
        controller.run(reconcile, context).await
    });
    Ok(api)
}

fn set_spec(api: &FakeApi, spec: Value) -> Result<()> {
    let new = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"namespace": "shop", "name": "web"}});
    let mut widget = api.get("widgets", "shop", "web").unwrap_or(new);
    widget["spec"] = spec;
    Ok(api.apply(widget).map(drop)?)
}

async fn a_minute() {
    tokio::time::sleep(Duration::from_secs(60)).await;
}

fn status(api: &FakeApi) -> Value {
    api.get("widgets", "shop", "web").unwrap()["status"].clone()
}

#[tokio::test(start_paused = true)]
async fn a_widget_gets_its_pods_and_config_map_and_then_nothing_more_is_written() -> Result<()> {
    let api = start_operator()?;
    for (generation, replicas) in [(1, 3), (2, 250), (3, 1)] {
        set_spec(&api, json!({"replicas": replicas}))?;
        a_minute().await;
        assert_eq!(api.objects("pods").len(), replicas);
        assert_eq!(api.get("configmaps", "shop", "web").unwrap()["data"]["replicas"], replicas.to_string());
        assert_eq!(status(&api), json!({"observedGeneration": generation}));
    }
    let written = api.writes().len();
    a_minute().await;
    assert_eq!(api.writes().len(), written);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_status_follows_the_secret() -> Result<()> {
    let api = start_operator()?;
    set_spec(&api, json!({"replicas": 0, "secret": "key"}))?;
    a_minute().await;
    let secret = api.apply(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "shop", "name": "key"}}),
    )?;
    a_minute().await;
    assert_eq!(status(&api)["secretVersion"], secret["metadata"]["resourceVersion"]);
    api.delete("secrets", "shop", "key")?;
    a_minute().await;
    assert_eq!(status(&api), json!({"observedGeneration": 1}));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn creates_whose_replies_are_lost_behind_a_silent_watch_make_no_surplus_pod() -> Result<()> {
    let api = start_operator()?;
    a_minute().await;
    api.silence_watches();
    api.inject(Fault::lose_reply().kind("pods").times(2));
    api.inject(Fault::commit_late(Duration::from_secs(3)).kind("pods").times(1));
    set_spec(&api, json!({"replicas": 4}))?;
    tokio::time::sleep(Duration::from_secs(600)).await;
    assert_eq!(api.writes().iter().filter(|write| write.verb == Verb::Create).count(), 4);
    assert_eq!(api.objects("pods").len(), 4);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_widget_goes_only_after_its_pods() -> Result<()> {
    let api = start_operator()?;
    set_spec(&api, json!({"replicas": 2}))?;
    a_minute().await;
    let denial = api.inject(Fault::deny().verb(Verb::Delete));
    api.delete("widgets", "shop", "web")?;
    a_minute().await;
    assert_eq!((api.objects("widgets").len(), api.objects("pods").len()), (1, 2));
    api.lift(denial);
    a_minute().await;
    assert_eq!((api.objects("widgets").len(), api.objects("pods").len()), (0, 0));
    Ok(())
}
