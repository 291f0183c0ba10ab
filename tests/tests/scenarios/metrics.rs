use kubecache::{Entry, SetupErrorKind, metrics};

use crate::support::*;

fn series(name: &str) -> Vec<String> {
    metrics::render()
        .lines()
        .filter(|line| line.contains(&format!("{{name=\"{name}")))
        .map(Into::into)
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_named_cache_publishes_each_resource_once_and_its_series_go_with_it() {
    let api = api_with(&["a/one", "a/two"]);
    let (cache, store) =
        synced(builder(&api).entry(maps().with_key("twin")).entry(Entry::named("pods")).name("dash\"board"))
            .await;
    let _behind = store.subscribe().replay().start();
    let by_resource = r#"{name="dash\"board",group="",version="v1",resource="configmaps"}"#;
    let expected = [
        format!("informer_queued_items{by_resource} 2"),
        format!(
            "informer_store_resource_version{by_resource} {}",
            store.list().unwrap()[1].resource_version()
        ),
        format!("informer_processing_latency_seconds_count{by_resource} 1"),
        r#"kubecache_objects{name="dash\"board",key="twin"} 2"#.into(),
        r#"kubecache_state{name="dash\"board",key="pods",state="ready"} 1"#.into(),
        r#"kubecache_relists_total{name="dash\"board",key="pods"} 0"#.into(),
    ];
    for line in expected {
        assert_eq!(
            series("dash").iter().filter(|found| **found == line).count(),
            1,
            "{line} in {:#?}",
            series("dash")
        );
    }
    assert_eq!(builder(&api).name("dash\"board").build().unwrap_err().kind(), SetupErrorKind::InvalidName);
    cache.remove("pods").unwrap();
    assert!(!series("dash").concat().contains("pods"));
    cache.release_name();
    assert_eq!((series("dash").len(), store.count()), (0, Ok(2)));

    let successor = builder(&api).name("dash\"board").build().unwrap();
    drop(cache);
    assert!(!series("dash").is_empty());
    drop(successor);
    assert!(series("dash").is_empty());
}
