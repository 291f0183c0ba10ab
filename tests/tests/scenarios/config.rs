//! Configuration files.

use kubecache::{Cache, Config, Scope, State, Tier, changes::BatchNotice};
use kubecache_testkit::{FakeApi, Fault};
use kubecache_tests::config_map;
use serde_json::json;

use crate::support::*;

const CLEAN: &str = r#"watchedResources:
  one:
    apiVersion: "v1"
    resources: configmaps
    labelSelector: {version: "1.10", flag: "yes", code: "007"}
    namespaces: ["123", "b"]
    debounceInterval: "0"
    optional: true
  two:
    apiVersion: "v1"
    resources: secrets
"#;

fn meaning(config: &Config) -> String {
    format!("{:?}", config.entries())
}

fn load(bytes: impl AsRef<[u8]>) -> Result<Config, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Config::from_file(&file).map_err(|error| error.to_string().replace(file.path().to_str().unwrap(), "FILE"))
}

#[test]
fn a_file_as_people_save_it_means_the_same_as_a_clean_one() {
    let indented = CLEAN.lines().map(|line| format!("  {line}\n")).collect::<String>();
    let anchored = CLEAN.replacen("one:", "one: &first", 1).replace(
        "two:\n    apiVersion: \"v1\"",
        "two:\n    <<: *first\n    labelSelector:\n    namespaces: ~\n    debounceInterval: ''\n    optional: no",
    );
    let variants = [
        format!("\u{feff}{CLEAN}").into_bytes(),
        CLEAN.replace('\n', "\r\n").into(),
        format!("# é ☃\n---\n{}\n...\n---\n", CLEAN.replace('"', "").replace('\n', " # note\n")).into(),
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("kind: Namespace\n---\nkind: Any\nspec:\n  templates: {{a: b}}\n{indented}").into(),
        anchored.into(),
    ];
    for variant in variants {
        assert_eq!(
            load(&variant).map(|config| meaning(&config)),
            Ok(meaning(&load(CLEAN).unwrap())),
            "{}",
            String::from_utf8_lossy(&variant)
        );
    }
    let json = json!({"watchedResources": {"one": {"apiVersion": "v1", "resources": "pods", "debounceInterval": 0}}});
    assert_eq!(
        meaning(&load(format!("{json:#}").replace("  ", "\t")).unwrap()),
        meaning(&serde_json::from_value(json).unwrap())
    );
}

#[test]
fn a_wrong_config_names_file_line_entry_and_remedy() {
    let mistakes = [
        ("    indexby: [a]", "FILE:12: entry `two`: unknown key `indexby`; did you mean `indexBy`?"),
        ("  one: {}", "FILE:12: `one` appears twice in `watchedResources`; rename or remove one"),
        ("    indexBy:\n    - a\n    - b[", "FILE:14: entry `two`: bad field path `b[`"),
        ("    labelSelector: a in", "FILE:12: entry `two`: bad label selector `a in`"),
        (
            "    labelSelector: {matchExpressions: [{key: a, operator: Is}]}",
            "FILE:12: entry `two`: bad operator `Is`",
        ),
        ("    fieldSelector: type", "FILE:12: entry `two`: bad field selector `type`"),
        (
            "    debounceInterval: 250",
            "FILE:12: entry `two`: `250` is not a duration; write a number with a unit",
        ),
        ("    namespaces: []", "FILE:12: entry `two`: `namespaces` is empty, which never means all"),
        ("    tier: late", "FILE:12: entry `two`: `tier` is `late`; write critical, deferred or background"),
        (
            "    statusPach: true",
            "FILE:12: entry `two`: unknown key `statusPach`; did you mean `statusPatch`?",
        ),
        (
            "    namespaceSelector: {matchNames: [a], matchLabels: {a: b}}",
            "FILE:12: entry `two`: `namespaceSelector` has both names and labels",
        ),
        ("    namespaceSelector: {any: true}", "FILE:12: entry `two`: `any` is not known"),
        ("    namespaceSelector: {matchName: [a]}", "FILE:12: entry `two`: unknown key `matchName`; did you"),
        (
            "    namespaceSelector: {matchNames: []}",
            "FILE:12: entry `two`: `matchNames` is empty, which never",
        ),
        (
            "    namespace: a\n    namespaces: [b]",
            "FILE:13: entry `two`: `namespaces` names its namespaces a second",
        ),
        ("  three: {resources: pods}", "FILE:12: entry `three`: it has no API version; add `apiVersion`"),
        ("  three: {apiVersion: v1}", "FILE:12: entry `three`: it has no `resources`; add the plural"),
        ("watchedResource: {}", "FILE:12: unknown key `watchedResource`; did you mean `watchedResources`?"),
        ("   broken: [", "FILE:12: "),
    ];
    for (addition, expected) in mistakes {
        let error = load(format!("{CLEAN}{addition}\n")).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
    assert_eq!(
        load("# nothing\n").unwrap_err(),
        "FILE: it names nothing to watch; add an entry under `watchedResources`"
    );
}

#[test]
fn a_config_that_is_too_large_deep_or_aliased_is_refused() {
    let laughs: String = (1..30)
        .map(|level| format!("  l{level}: &l{level} [{}]\n", format!("*l{},", level - 1).repeat(9)))
        .collect();
    assert!(load(format!("{CLEAN}#{}", "x".repeat(4 << 20))).unwrap_err().contains("larger than 4 MiB"));
    for bomb in [
        format!("spec: {}", "[".repeat(1 << 20)),
        "- ".repeat(1 << 20),
        format!("spec:\n  l0: &l0 x\n{laughs}"),
    ] {
        assert!(load(bomb).unwrap_err().contains("keep nesting and aliases modest"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_configured_cache_filters_indexes_and_ignores_equally_in_both_encodings() -> Outcome {
    let config: Config = r#"
kind: HAProxyTemplateConfig
spec:
  watchedResourcesIgnoreFields: ["metadata.annotations['example.com/build']"]
  podSelector: {matchLabels: {app: proxy}}
  watchedResources:
    haproxy-pods: {apiVersion: v1, resources: services}
    maps:
      apiVersions: [example.com/v9, v1]
      resources: configmaps
      indexBy: [metadata.namespace, 'metadata.labels.example\.com/team']
      fieldSelector: data.app=web
      tier: background
    absent: {apiVersion: example.com/v1, resources: widgets, optional: true}
"#
    .parse()?;
    assert_eq!(config.clone().with_selected_pods_key("mine").entries().len(), config.entries().len() + 1);
    let mut results = Vec::new();
    for protobuf in [true, false] {
        let api = api_with(&["a/plain"]);
        let build = |number: &str| {
            let mut map = config_map("a", "teamed", "web");
            (map["metadata"]["labels"], map["metadata"]["annotations"]) =
                (json!({"example.com/team": "x"}), json!({"example.com/build": number}));
            api.apply(map).unwrap();
        };
        build("1");
        api.load([
            config_map("a", "other", "db"),
            pod("default", "proxy", "proxy"),
            pod("a", "proxy", "proxy"),
        ])?;
        let (cache, maps) = synced(
            Cache::builder(api.client())
                .config(&config)
                .list_options(options(|options| options.protobuf = protobuf)),
        )
        .await;
        assert_eq!(keys(&cache.store_named("haproxy-pods")?), ["default/proxy"]);
        assert_eq!(cache.status().entries[0].tier, Tier::Background);
        assert_eq!(
            [vec!["a"], vec!["a", "x"]].map(|key| maps.query().index(Config::INDEX, key).count().unwrap()),
            [2, 1]
        );

        let mut batches = maps.subscribe().batches();
        build("2");
        pass(1).await;
        assert!(matches!(waiting(&mut batches)[..], [BatchNotice::Synced { count: 2, .. }]));
        results.push(
            maps.list()?
                .iter()
                .map(|map| (map.field("data").unwrap(), map.field("metadata.annotations").unwrap()))
                .collect::<Vec<_>>(),
        );
    }
    assert_eq!(results[0], results[1]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_403_never_narrows_a_configured_entry() -> Outcome {
    let api = FakeApi::new();
    api.inject(Fault::deny().cluster_wide());
    let config = "watchedResources: {maps: {apiVersion: v1, resources: configmaps}}".parse()?;
    let (cache, store) = start(Cache::builder(api.client()).config(&config).scope(Scope::widest()));
    cache.settled().await?;
    assert_eq!(store.state(), State::Forbidden);
    Ok(())
}

#[test]
fn haptics_keys_are_ignored_unless_they_narrow_the_watch() {
    let with = |more: &str| load(format!("{CLEAN}{more}")).map(|config| meaning(&config));
    let harmless = "    enableValidationWebhook: true\n    statusPatch: true\n    cacheTTL: 2m\n    namespaceSelector: ''";
    assert_eq!(with(harmless), with(""));
    for narrowing in ["    namespace: a", "    namespaceSelector: {matchNames: [a]}"] {
        assert_eq!(with(narrowing), with("    namespaces: [a]"));
    }
    let misspelt =
        "spec: {podSelecter: {app: proxy}, watchedResources: {a: {apiVersion: v1, resources: pods}}}";
    assert_eq!(load(misspelt).unwrap_err(), "FILE:1: unknown key `podSelecter`; did you mean `podSelector`?");
    assert!(load(misspelt.replace("podSelecter", "nodeSelector")).is_ok());
    let misplaced = misspelt.replace("podSelecter", "labelSelector");
    assert!(load(&misplaced).is_ok());
    assert!(
        load(format!("kind: HAProxyTemplateConfig\n{misplaced}"))
            .unwrap_err()
            .contains("move it into the entries")
    );
}

#[test]
fn bytes_of_an_old_code_page_are_harmless_in_a_comment_and_refused_in_a_value() {
    assert!(load([CLEAN.as_bytes(), b"# caf\xe9"].concat()).is_ok());
    let error = load([CLEAN.as_bytes(), b"    fieldSelector: type=caf\xe9"].concat()).unwrap_err();
    assert!(error.ends_with("has bytes that are not UTF-8; save the file as UTF-8"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn an_on_demand_entry_keeps_just_the_fields_that_it_is_indexed_by() -> Outcome {
    let api = FakeApi::new();
    let metadata = json!({"namespace": "a", "name": "cert"});
    api.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "tls", "data": {"key": "c2VjcmV0"}}))?;
    let config: Config =
        "watchedResources: {s: {store: on-demand, apiVersion: v1, resources: secrets, indexBy: [metadata.namespace, type]}}".parse()?;
    let (_cache, store) = synced(Cache::from_source(api).config(&config)).await;
    let found = store.query().index(Config::INDEX, ["a", "tls"]).exact()?;
    let held = found[0].held_json()?;
    assert_eq!(Vec::from_iter(held.as_object().unwrap().keys()), ["apiVersion", "kind", "metadata", "type"]);
    assert!(found[0].decode().is_err() && found[0].field("data.key").is_err());
    assert_eq!(store.fetch("a", "cert").await?.unwrap().field("data.key")?, Some("c2VjcmV0".into()));
    Ok(())
}
