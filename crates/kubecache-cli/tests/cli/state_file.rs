//! `--state-file` and `--offline`.

use anyhow::Result;
use kubecache::Verb;
use kubecache_testkit::{Fault, Generator};
use kubecache_tests::{Admin, config_map, custom, definition, namespace};
use serde_json::json;
use xtask::cluster::Access;

use crate::{Ran, Server, run_with};

/// Runs a command offline, with a kubeconfig that does not exist, to prove that it needs none.
fn offline(file: &str, args: &str) -> Ran {
    run_with("absent".as_ref(), &format!("{args} --state-file {file} --offline"))
}

#[test]
fn offline_prints_what_the_server_would_have() -> Result<()> {
    let server = Server::new()?;
    server.api.load(Generator::new(1, 30).objects())?;
    let file = server.file("state", "")?;
    let synced = server.run(&format!("sync --all-kinds --include-secrets --state-file {file}"));
    assert_eq!((synced.code, &*synced.err), (0, ""));
    let pod = &server.api.objects("pods")[0]["metadata"];
    let related = format!(
        "related pod/{} -n {} -o json",
        pod["name"].as_str().unwrap(),
        pod["namespace"].as_str().unwrap()
    );
    let invocations = [
        "get cm -o name",
        "get cm,svc -A -o json",
        "get ConfigMap -A -l app=web -o name",
        "get cm c -n other -o yaml",
        "get cm nothing",
        "get po -A --count-by Status",
        "get po -A --field-selector status.phase=Running -o name",
        "get secrets -A -o name",
        "get no -o custom-columns=NAME:.metadata.name",
        &related,
    ];
    for args in invocations {
        let (live, saved) = (server.run(args), offline(&file, args));
        assert_eq!((saved.code, saved.out), (live.code, live.out), "{args}: {}", saved.err);
        assert!(saved.err.starts_with("offline: ") && saved.err.contains("s ago"), "{}", saved.err);
    }
    Ok(())
}

#[test]
fn what_the_file_does_not_cover_is_never_printed_as_nothing() -> Result<()> {
    let server = Server::new()?;
    let file = server.file("state", "")?;
    assert_eq!(server.run(&format!("sync cm,secrets -n default -l app=web --state-file {file}")).code, 0);
    let cases = [
        ("get cm -l app=web,x!=y -o name", 0, "configmap/b\n"),
        ("get cm b -o name", 0, "configmap/b\n"),
        ("get cm", 3, "only those with the labels `app=web`"),
        ("get cm a", 3, "only those with the labels"),
        ("related cm/a", 3, "only those with the labels"),
        ("get cm -l app=web -A", 3, "in all namespaces"),
        ("get cm -l app=web -n other", 3, "in namespace other"),
        ("get pods", 3, "kubecache sync pods"),
        ("get secrets", 3, "--include-secrets"),
        ("get nonsense", 3, "nonsense"),
        ("related cm/b", 3, "pods"),
        ("get cm --as somebody", 2, "leave out --as"),
        ("get cm -w", 2, "cannot be used with"),
    ];
    for (args, code, text) in cases {
        let ran = offline(&file, args);
        assert!(
            ran.code == code && if code == 0 { ran.out == text } else { ran.err.contains(text) },
            "{args}: {} {}{}",
            ran.code,
            ran.out,
            ran.err
        );
    }
    Ok(())
}

#[test]
fn a_file_that_is_something_else_is_never_overwritten() -> Result<()> {
    let server = Server::new()?;
    let notes = server.file("notes", "mine")?;
    let ran = server.run(&format!("sync cm --state-file {notes}"));
    assert!(
        ran.code == 2
            && ran.err.contains("is something else")
            && server.api.requests().iter().all(|it| it.verb != Verb::List)
    );
    let mut watch = server.watch(&format!("cm --state-file {notes}"))?;
    watch.line_with("is something else")?;
    watch.line_with("SYNCED")?;
    assert_eq!((watch.interrupt()?, std::fs::read_to_string(&notes)?), (Some(0), "mine".into()));
    assert_eq!(server.run(&format!("sync cm --state-file {notes}.d/state")).code, 2);
    for file in [notes.clone(), format!("{notes}.absent"), server.file("cut", "kubecache state\n\x01")?] {
        assert_eq!(offline(&file, "get cm").code, 2);
    }
    Ok(())
}

#[test]
fn watch_saves_when_it_is_interrupted_and_starts_from_there() -> Result<()> {
    let server = Server::new()?;
    let file = server.file("state", "")?;
    let mut watch = server.watch(&format!("cm --state-file {file}"))?;
    watch.line_with("SYNCED")?;
    server.api.apply(config_map("default", "late", "web"))?;
    watch.line_with("late")?;
    assert_eq!(watch.interrupt()?, Some(0));
    assert_eq!(offline(&file, "get cm late -o name").out, "configmap/late\n");

    server.api.delete("configmaps", "default", "a")?;
    let outage = server.api.inject(Fault::status(503));
    let mut watch = server.watch(&format!("cm --state-file {file} -o json"))?;
    watch.line_with(r#""name":"late""#)?;
    watch.line_with("from the state file")?;
    server.api.lift(outage);
    assert!(watch.line_with(r#""op":"delete""#)?.contains(r#""reason":"deleted""#));
    Ok(())
}

#[test]
fn a_custom_kind_is_shown_from_the_file_while_the_server_is_silent() -> Result<()> {
    let server = Server::new()?;
    server.api.load([
        definition("example.com", "Widget"),
        custom("example.com", "Widget", "a", "mine", json!({})),
    ])?;
    let file = server.file("state", "")?;
    assert_eq!(server.run(&format!("sync widgets --state-file {file}")).code, 0);
    server.api.inject(Fault::delay(std::time::Duration::from_secs(3600)));
    for kinds in ["widget --timeout 0", "--all-kinds"] {
        server.watch(&format!("{kinds} --state-file {file}"))?.line_with("mine")?;
    }
    Ok(())
}

#[test]
fn sync_tells_when_it_writes_nothing_or_less_than_there_was() -> Result<()> {
    let server = Server::new()?;
    let file = server.file("state", "")?;
    for (kinds, code, words) in [
        ("secrets", 1, "only if Secrets are included"),
        ("cm,po", 0, ""),
        ("cm,pdos", 3, "the last state file stays"),
        ("cm", 0, "no longer has pods"),
    ] {
        let ran = server.run(&format!("sync {kinds} --state-file {file}"));
        assert!(ran.code == code && ran.err.contains(words), "{kinds}: {} {}", ran.code, ran.err);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real API server"]
async fn a_custom_kind_has_its_short_name_category_and_columns_offline() -> Result<()> {
    let (access, folder) = (Access::shared()?, tempfile::tempdir()?);
    let (admin, file) = (Admin::of(&access).await?, folder.path().join("state").display().to_string());
    let mut crd = definition("offline.example.com", "Relic");
    crd["spec"]["names"]["shortNames"] = json!(["rlc"]);
    crd["spec"]["names"]["categories"] = json!(["antiques"]);
    crd["spec"]["versions"][0]["additionalPrinterColumns"] =
        json!([{"name": "Size", "type": "integer", "jsonPath": ".spec.size"}]);
    for object in [
        namespace("offline"),
        crd,
        custom("offline.example.com", "Relic", "offline", "urn", json!({"size": 7})),
    ] {
        admin.plant(&object).await?;
    }
    let sync = || run_with(&access.kubeconfig("admin"), &format!("sync relics --state-file {file}"));
    // Discovery may be a moment behind.
    assert!((0..50).any(|_| sync().code == 0));
    for kind in ["rlc", "antiques", "relics.v1.offline.example.com"] {
        assert_eq!(
            offline(&file, &format!("get {kind} -n offline")).out,
            "NAME   SIZE\nurn    7\n",
            "{kind}"
        );
    }
    Ok(())
}
