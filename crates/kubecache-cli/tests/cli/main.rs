//! The command, as a user runs it. Every run names its kubeconfig, or is a demo.

mod breadth;
mod get;
mod like_kubectl;
mod many_namespaces;
mod plugins;
mod related;
mod serve;
mod state_file;

use std::{
    io::Read,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::Result;
use kubecache::Verb;
use kubecache_testkit::{FakeApi, Fault, Generator, Listening};
use kubecache_tests::{Admin, Program, config_map, custom, definition, http_get, namespace};
use serde_json::{Value, json};
use xtask::cluster::Access;

const BINARY: &str = env!("CARGO_BIN_EXE_kubecache");

struct Ran {
    code: i32,
    out: String,
    err: String,
}

impl Ran {
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{}{}", self.out, self.err))
    }
}

fn run_with(kubeconfig: &std::path::Path, args: &str) -> Ran {
    let output =
        Command::new(BINARY).arg("--kubeconfig").arg(kubeconfig).args(args.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

struct Server {
    api: FakeApi,
    folder: tempfile::TempDir,
    listening: Listening,
    runtime: tokio::runtime::Runtime,
}

impl Server {
    fn new() -> Result<Self> {
        let (api, folder, runtime) = (FakeApi::new(), tempfile::tempdir()?, tokio::runtime::Runtime::new()?);
        api.load([
            config_map("default", "b", "web"),
            config_map("default", "a", "db"),
            config_map("other", "c", "web"),
        ])?;
        let server = Self { listening: runtime.block_on(api.listen())?, api, folder, runtime };
        server.file("kubeconfig", &server.listening.kubeconfig())?;
        Ok(server)
    }

    fn file(&self, name: &str, text: &str) -> Result<String> {
        std::fs::write(self.folder.path().join(name), text)?;
        Ok(self.folder.path().join(name).display().to_string())
    }

    fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    fn run(&self, args: &str) -> Ran {
        run_with(&self.kubeconfig(), args)
    }

    fn watch(&self, args: &str) -> Result<Program> {
        Program::start(
            BINARY,
            format!("watch --kubeconfig={} {args}", self.kubeconfig().display()).split(' '),
        )
    }
}

#[test]
fn the_demo_syncs_28_kinds_and_reads_no_kubeconfig() {
    let ran = run_with("absent".as_ref(), "sync --demo=200");
    assert_eq!((ran.code, &*ran.err), (0, ""));
    assert!(
        ran.out.contains("28 of 28 kinds ready") && ran.out.lines().nth(1).unwrap().starts_with("pods "),
        "{}",
        ran.out
    );
}

#[test]
fn get_prints_what_kubectl_would_in_each_format() -> Result<()> {
    let server = Server::new()?;
    assert_eq!(server.run("get cm -o name").out, "configmap/a\nconfigmap/b\n");
    assert_eq!(server.run("get ConfigMap -A -l app=web -o name").out, "configmap/b\nconfigmap/c\n");
    assert_eq!(
        server.run("get cm c -n other -o json").json(),
        server.api.get("configmaps", "other", "c").unwrap()
    );
    let list = json!({"apiVersion": "v1", "kind": "List", "items": server.api.objects("configmaps"), "metadata": {"resourceVersion": ""}});
    assert_eq!(server.run("get cm -n other,default -o json").json(), list);
    assert_eq!(serde_saphyr::from_str::<Value>(&server.run("get cm -A -o yaml").out)?, list);

    server.api.load(Generator::new(1, 3).objects())?;
    let table = server.run("get po -A").out;
    let words = |line: usize| table.lines().nth(line).unwrap().split_whitespace().collect::<Vec<_>>();
    assert_eq!(
        (words(0), words(1)[3]),
        (vec!["NAMESPACE", "NAME", "READY", "STATUS", "RESTARTS", "AGE"], "Running")
    );
    let owner = server.api.objects("pods")[0]["metadata"]["ownerReferences"][0]["uid"].clone();
    assert!(
        server.run(&format!("get po -A -o name --owner {}", owner.as_str().unwrap())).out.starts_with("pod/")
    );
    assert_eq!(server.run("get po -A -o name --owner nobody").out, "");
    Ok(())
}

#[test]
fn each_mistake_gets_one_clear_line_and_its_exit_code() -> Result<()> {
    let server = Server::new()?;
    server.api.inject(Fault::status(401).kind("secrets"));
    server.api.inject(Fault::deny().kind("nodes"));
    server.api.inject(Fault::stall().kind("services"));
    let config =
        server.file("config", "watchedResources:\n  maps: {apiVersion: v1, resource: configmaps}\n")?;
    let mut results = [
        ("get cm nothing", 1, "not found in namespace default"),
        ("sync --namespace-selector a=b -n c", 2, "contradicts"),
        ("sync --namespace-selector a>b", 2, "write it like app=web"),
        ("get secrets", 1, "refuses the credentials"),
        ("get cm -l a>b", 2, "write it like app=web"),
        ("get cm --field-selector data.app=web", 2, "check the selectors"),
        ("get cm --index a", 2, "has no `indexBy`"),
        ("get cm cm/a", 2, "write every argument so"),
        ("get cm/", 2, "a name is empty"),
        ("get cm,pods -w", 2, "takes one kind"),
        ("get cm -o jsonpath={.a", 2, "is not closed"),
        ("get cm -o custom-columns=A", 2, "HEADER:PATH"),
        ("get cm -o jsonpath={.items[2]}", 1, "an index lies outside its list"),
        ("get cm --sort-by Size", 2, "use one of Name, Data, Age"),
        ("get cm --sort-by .data", 1, "is a map or a list"),
        ("get cm --count-by Data -o json", 2, "leave out -o"),
        ("get cm,nodes", 3, "grant `list` and `watch`"),
        ("get nodes one", 3, "grant `get`"),
        ("sync -n a -A", 2, "give only one"),
        ("sync -n=", 2, "never means all"),
        ("sync --timeout 5", 2, "write a number with a unit"),
        ("sync --context prod", 2, "there is no context `prod`"),
        (
            &format!("watch --config {config}"),
            2,
            ":2: entry `maps`: unknown key `resource`; did you mean `resources`?",
        ),
        ("get podz", 3, "did you mean `pods`?"),
        ("get nodes", 3, "grant `list` and `watch`"),
        ("get svc --timeout 200ms", 3, "still loading"),
    ]
    .map(|(args, code, words)| (server.run(args), code, words))
    .into_iter()
    .collect::<Vec<_>>();
    results.push((run_with(&server.folder.path().join("absent"), "sync"), 2, "check the path"));
    let Server { folder, .. } = { server };
    results.push((run_with(&folder.path().join("kubeconfig"), "sync"), 1, "cannot reach the server"));
    for (ran, code, words) in results {
        assert!(
            ran.code == code && ran.out.is_empty() && ran.err.lines().count() == 1 && ran.err.contains(words),
            "{}: {}",
            ran.code,
            ran.err
        );
    }
    Ok(())
}

#[test]
fn sync_falls_back_to_namespaces_and_explains_each_kind_that_is_not_ready() -> Result<()> {
    let server = Server::new()?;
    server.api.inject(Fault::deny().except_namespaces(["other"]));
    let ran = server.run("sync cm --fallback-namespaces other,third");
    assert!(ran.code == 0 && ran.out.contains("other (forbidden: default,third)"), "{}", ran.out);

    let ran = server.run("sync cm,no -o json --fallback-namespaces other");
    let informers = &ran.json()["informers"];
    assert_eq!(
        (&informers[0]["items"], &informers[1]["state"], &ran.json()["phase"]),
        (&json!(1), &json!("forbidden"), &json!("complete"))
    );
    assert!(ran.code == 3 && ran.err.starts_with("error: cannot read nodes:"), "{}", ran.err);
    Ok(())
}

#[test]
fn a_config_names_entries_with_indexes_bodies_on_demand_and_optional_kinds() -> Result<()> {
    let server = Server::new()?;
    let entries = "watchedResources:
  maps: {apiVersion: v1, resources: configmaps, store: on-demand, indexBy: [metadata.labels.app, metadata.namespace]}
  maybe: {apiVersion: example.com/v1, resources: widgets, optional: true}";
    let config = server.file("config", entries)?;
    assert_eq!(server.run(&format!("sync --config {config}")).code, 0);
    let found =
        server.run(&format!("get maps -A --index web --index other -o json --config {config}")).json();
    assert_eq!(found["items"], json!([server.api.get("configmaps", "other", "c")]));
    assert_eq!(server.api.requests().iter().filter(|request| request.verb == Verb::Get).count(), 1);
    Ok(())
}

#[test]
fn watch_prints_json_lines_serves_its_status_and_ends_cleanly_on_ctrl_c() -> Result<()> {
    let server = Server::new()?;
    let mut watch = server.watch("cm -n other --diff -o json --listen 0")?;
    let address = watch.line_with("http://127.0.0.1:")?.split("http://").last().unwrap().to_owned();
    let mut next = || anyhow::Ok(serde_json::from_str::<Value>(&watch.line_with("")?)?);
    let state = |state| json!({"op": "state", "key": "configmaps", "kind": "ConfigMap", "namespace": "other", "state": state, "cause": null});
    let change = |op, (field, value): (&str, Value)| {
        let metadata = &server.api.get("configmaps", "other", "c").unwrap()["metadata"];
        json!({"op": op, "key": "configmaps", "kind": "ConfigMap", "namespace": "other", "name": "c", "uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"], field: value})
    };
    assert_eq!(
        [next()?, next()?, next()?, next()?],
        [state("loading"), change("add", ("initial", true.into())), state("ready"), json!({"op": "synced"})]
    );
    let mut changed = config_map("other", "c", "web");
    changed["data"]["app"] = "new".into();
    server.api.apply(changed)?;
    assert_eq!(
        next()?,
        change("update", ("diff", json!([{"path": "data.app", "old": "web", "new": "new"}])))
    );
    server.api.delete("configmaps", "other", "c")?;
    assert_eq!(next()?["reason"], "deleted");

    assert_eq!(
        [http_get(&address, "/readyz", "ok")?.0, http_get(&address, "/status", r#""phase":"complete""#)?.0],
        [200; 2]
    );
    assert_eq!(
        http_get(&address, "/metrics", r#"kubecache_objects{name="kubecache",key="configmaps"} 0"#)?.0,
        200
    );
    assert_eq!(watch.interrupt()?, Some(0));
    Ok(())
}

#[test]
fn watch_keeps_trying_and_with_unique_prints_only_what_is_new() -> Result<()> {
    let server = Server::new()?;
    server.api.inject(Fault::refuse().times(1));
    let mut watch = server.watch("cm --unique")?;
    watch.line_with("SYNCED")?;
    server.api.load([config_map("other", "c", "changed"), config_map("other", "new", "web")])?;
    assert!(watch.line_with("other/")?.ends_with("other/new"));
    Ok(())
}

#[test]
fn a_closed_pipe_ends_watch_quietly_even_when_nothing_changes() -> Result<()> {
    let server = Server::new()?;
    let mut command = Command::new(BINARY);
    let mut watch = command
        .args(["watch", "secrets", "--kubeconfig"])
        .arg(server.kubeconfig())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    watch.stdout.take().unwrap().read_exact(&mut [0; 10])?;
    let output = watch.wait_with_output()?;
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &[][..]));
    Ok(())
}

#[test]
fn control_characters_never_reach_the_terminal_and_survive_in_json_and_yaml() -> Result<()> {
    const NASTY: &str = "a\u{1b}[2J\u{9b}\u{7f}\u{202e}\r\nb";
    let server = Server::new()?;
    let spec = json!({NASTY: NASTY, "\u{9b}": "\u{202e}", "looks": ["yes", "1e3", "null", "0o7", "2026-01-02", " a", "a: b", "x\n\n"]});
    server.api.load([
        definition("example.com", "Widget"),
        custom("example.com", "Widget", "default", NASTY, spec.clone()),
    ])?;
    let [table, name, json, yaml] =
        ["table", "name", "json", "yaml"].map(|format| server.run(&format!("get widgets -o {format}")).out);
    for text in [&table, &name, &json, &yaml, &server.watch("widgets")?.line_with("ADD")?] {
        assert!(
            text.contains("[2J") && !text.contains(['\u{1b}', '\u{9b}', '\u{7f}', '\u{202e}', '\r']),
            "{text:?}"
        );
    }
    assert_eq!(serde_json::from_str::<Value>(&json)?["items"][0]["spec"], spec);
    assert_eq!(serde_saphyr::from_str::<Value>(&yaml)?["items"][0]["spec"], spec);
    Ok(())
}

#[test]
fn the_list_options_reach_the_server() -> Result<()> {
    let server = Server::new()?;
    assert_eq!(server.run("sync cm --page-size 1 --encoding json").code, 0);
    let lists: Vec<_> =
        server.api.requests().into_iter().filter(|request| request.verb == Verb::List).collect();
    assert_eq!(lists.len(), 3);
    assert!(
        lists.iter().all(|list| list.accept == "application/json" && list.parameter("limit").unwrap() == "1")
    );
    Ok(())
}

#[test]
fn completions_name_the_options() {
    assert!(run_with("absent".as_ref(), "completions bash").out.contains("--fallback-namespaces"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real API server"]
async fn sync_get_and_watch_work_on_a_real_server() -> Result<()> {
    let access = Access::shared()?;
    let (admin, kubeconfig) = (Admin::of(&access).await?, access.kubeconfig("admin"));
    admin.create(&namespace("command")).await?;
    let mut created = admin.create(&config_map("command", "one", "web")).await?;
    created["metadata"].as_object_mut().unwrap().remove("managedFields");
    assert_eq!(run_with(&kubeconfig, "get cm one -n command -o json").json(), created);

    let status = run_with(&kubeconfig, "sync -o json").json();
    let is_good = |informer: &&Value| informer["state"] == "ready" && informer["encoding"] == "protobuf";
    assert_eq!(status["informers"].as_array().unwrap().iter().filter(is_good).count(), 28);
    assert_eq!(run_with(&access.kubeconfig("user-15"), "sync pods").code, 3);

    let mut watch = Program::start(
        BINARY,
        ["watch", "cm", "-n", "command", "--diff", &format!("--kubeconfig={}", kubeconfig.display())],
    )?;
    watch.line_with("SYNCED")?;
    admin.patch(&created, json!({"data": {"app": "db"}})).await?;
    assert!(watch.line_with("UPDATE")?.ends_with("data.app: web → db"));
    Ok(())
}

#[test]
fn what_is_past_a_limit_fails_at_once_and_prints_nothing() -> Result<()> {
    let server = Server::new()?;
    let deep = (0..129).fold(json!(1), |inner, _| json!([inner]));
    let mut crowded = custom("example.com", "Crowd", "default", "one", json!({}));
    crowded["metadata"]["ownerReferences"] = vec![json!({}); 270_000].into();
    server.api.load(["Pit", "Crowd"].map(|kind| definition("example.com", kind)))?;
    server.api.load([custom("example.com", "Pit", "default", "one", deep), crowded])?;
    for (args, code, limit) in [
        ("get pits -o json", 1, "the limit of 128 levels"),
        ("get pits -o yaml", 1, "the limit of 128 levels"),
        ("get crowds --timeout 0", 3, "the limit of 262,144"),
        ("sync crowds,configmaps --timeout 0", 3, "the limit of 262,144"),
    ] {
        let ran = server.run(args);
        assert_eq!((ran.code, ran.out.as_str()), (code, ""), "{args}");
        assert!(ran.err.contains(limit), "{}", ran.err);
    }
    Ok(())
}

#[test]
fn watch_says_why_a_kind_stays_loading() -> Result<()> {
    let server = Server::new()?;
    server.api.inject(Fault::status(500).kind("pods"));
    let kubeconfig = server.folder.path().join("kubeconfig").display().to_string();
    let mut watch = Program::start(BINARY, ["watch", "cm,pods", "-o", "json", "--kubeconfig", &kubeconfig])?;
    watch.line_with(r#""state":"loading","cause":"the deferred tier starts after the critical kinds""#)?;
    watch.line_with(r#""state":"loading","cause":"list failed with 500"#)?;
    Ok(())
}
