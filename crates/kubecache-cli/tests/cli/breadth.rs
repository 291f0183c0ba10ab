//! `--all-kinds`, `--namespace-selector` and `--shard`.

use anyhow::Result;
use kubecache_testkit::Fault;
use kubecache_tests::{custom, definition, namespace};
use serde_json::{Value, json};

use crate::Server;

fn items(status: &Value, key: &str) -> u64 {
    let entry = status["informers"].as_array().unwrap().iter().find(|entry| entry["key"] == key);
    entry.unwrap_or_else(|| panic!("no {key} in {status}"))["items"].as_u64().unwrap()
}

#[test]
fn all_kinds_takes_the_selectors_and_watch_follows_a_new_crd() -> Result<()> {
    let server = Server::new()?;
    let mut other = namespace("other");
    other["metadata"]["labels"] = json!({"env": "prod"});
    let widget = |namespace| custom("example.com", "Widget", namespace, "one", json!({}));
    server.api.load([other, definition("example.com", "Widget"), widget("default"), widget("other")])?;
    let ran = server.run("sync --all-kinds --namespace-selector env=prod -o json");
    assert_eq!(
        (ran.code, ["configmaps", "widgets.example.com"].map(|key| items(&ran.json(), key))),
        (0, [1, 1])
    );

    let mut watch = server.watch("--all-kinds")?;
    watch.line_with("default/one")?;
    watch.line_with("SYNCED")?;
    server.api.load([
        definition("example.com", "Gadget"),
        custom("example.com", "Gadget", "a", "late", json!({})),
    ])?;
    assert!(watch.line_with("a/late")?.to_lowercase().contains("gadget"));
    Ok(())
}

#[test]
fn the_shards_add_up_and_a_shard_that_does_not_exist_is_refused() -> Result<()> {
    let server = Server::new()?;
    for by in ["uid", "namespace"] {
        let held = |index| {
            items(
                &server.run(&format!("sync cm --shard {index}/3 --shard-by {by} -o json")).json(),
                "configmaps",
            )
        };
        assert_eq!((0..3).map(held).sum::<u64>(), 3);
    }
    assert!(server.run("sync cm --shard 1/3").out.contains("cluster, shard 1/3 by uid"));
    for (flags, words) in
        [("--shard 4/4", "count from 0"), ("--shard 1", "such as 0/4"), ("--shard-by uid", "--shard <I/N>")]
    {
        let ran = server.run(&format!("sync cm {flags}"));
        assert!(ran.code == 2 && ran.err.contains(words), "{flags}: {}", ran.err);
    }
    Ok(())
}

#[test]
fn a_kind_that_only_a_dead_group_could_have_does_not_hold_up_sync() -> Result<()> {
    let server = Server::new()?;
    server.api.register_broken("metrics.example.com/v1");
    let ran = server.run("sync cm,gauges");
    assert!(ran.code == 3 && ran.err.contains("may be in metrics.example.com/v1"), "{}", ran.err);
    Ok(())
}

#[test]
fn what_is_forbidden_under_a_namespace_selector_is_told_with_a_remedy_that_works() -> Result<()> {
    let server = Server::new()?;
    for mut namespace in ["default", "other"].map(namespace) {
        namespace["metadata"]["labels"] = json!({"env": "prod"});
        server.api.apply(namespace)?;
    }
    server.api.inject(Fault::deny().kind("configmaps").namespace("other"));
    let entry = "maps: {apiVersion: v1, resources: configmaps, namespaceSelector: env=prod}";
    let config = server.file("config", &format!("watchedResources:\n  {entry}\n"))?;
    let ran = server.run(&format!("get maps --config {config}"));
    assert!(ran.code == 3 && ran.out.is_empty() && ran.err.contains("namespace `other`"), "{}", ran.err);

    server.api.inject(Fault::deny().kind("namespaces"));
    let ran = server.run("sync cm --namespace-selector env=prod");
    assert!(
        ran.code == 3 && ran.err.contains("on namespaces") && !ran.err.contains("--fallback"),
        "{}",
        ran.err
    );
    Ok(())
}
