//! Compares `get` with kubectl on a real server, and tests what it does beyond kubectl.

use std::{ffi::OsStr, path::Path, process::Command};

use anyhow::Result;
use kubecache_testkit::Fault;
use kubecache_tests::{Program, awkward, config_map};
use regex_lite::Regex;
use serde_json::{Value, json};
use xtask::tools::Tools;

use crate::{BINARY, Server, run_with};

/// One invocation per line, run as `admin` in `shop` unless it says otherwise. Spaces separate arguments, and
/// `␣` stands for a space within one.
pub(crate) const INVOCATIONS: &str = r#"
pods
po -o wide
pods -A -o wide
pods -n random -o wide
pods -n default
pods web-9
pods web-9 web-10 -o wide
pod/web-9 svc/web deploy/web deploy/idle
pods,svc
deploy,rs web
all
all -o wide -A
toys
all -o name
pods -l app=web
pods -l app␣in␣(web,db) -A --show-labels
pods -L app,app.kubernetes.io/name,absent
pods,cm --no-headers
pods --no-headers=true --show-labels=false -o json -o wide --request-timeout 30s --chunk-size 2
pods,svc web
pods --field-selector status.phase=Running
pods nothing
pods nothing --ignore-not-found
pods nothing --ignore-not-found -o json
pods web-9 nothing
pods web-9 nothing -o name
pods --sort-by .spec.nodeName -o wide
pods --sort-by={.status.containerStatuses[0].restartCount}
pods --sort-by spec.containers[0].resources.requests.memory -o name
events --sort-by .lastTimestamp -l none
events --sort-by count --field-selector count!=
pv --sort-by .spec.capacity.storage
pods -o json
pods web-10 -o json
pods -n default -o json
cm/mixed svc/web -o json
pods -o name
deploy,gd -o name
pods -o jsonpath={.items[*].metadata.name}
pods -o jsonpath={range␣.items[*]}{.metadata.name}{"\t"}{.status.podIP}{'\n'}{end}
pods -o jsonpath={range␣.items[*]}[{range␣.spec.containers[*]}{.name}={.image},{end}]{end}
pods -o jsonpath={.items[?(@.status.phase=="Running")].metadata.name}
pods -o jsonpath={.items[*]['metadata.name',␣'status.phase']}
pods -o jsonpath={.items[-1:].metadata.labels}
pods -o jsonpath={.items[7].metadata.name}
pods web-10 -o jsonpath={.metadata.labels.app\.kubernetes\.io/name}:{.metadata.annotations}
pods web-10 -o jsonpath={.status.conditions[?(@.type=='Ready')].status}␣{..containerPort}
cm mixed -o jsonpath={.data.a\.conf}{.data['a\.conf']}{.nothing}
gd -o jsonpath={.items[*].spec.value}
pods -o custom-columns=NAME:.metadata.name,IMAGES:.spec.containers[*].image,NODE:spec.nodeName,L:{.metadata.labels}
pods -o custom-columns=N:.metadata.name,PORTS:.spec.containers[0].ports --no-headers --sort-by .spec.nodeName
pods -n default -o custom-columns=NAME:.metadata.name
gd -o custom-columns=NAME:.metadata.name,VALUE:.spec.value
deploy,ds,sts,rs,job,cj,hpa,pdb -o wide
svc,ing,ingressclass,netpol,endpointslices -o wide
cm,secrets,pvc,pv,sc -o wide
no,ns,sa,lease -o wide
limits,quota -A
roles,rolebindings -o wide
clusterrole admin
events
events -o wide
events,pods -o wide
crd
gadgets
gadgets -o wide --show-labels
gadgets.b.example.com
Gadget.v1.b.example.com plain
endpoints
endpoints web
priorityclasses
apiservices v1.apps
hpa.v1.autoscaling
events.events.k8s.io
pods web-9 --as user-1
pods web-9 -o json --as user-1
gadgets text whole -o wide --as user-1
endpoints/web --as user-1
gadgets --sort-by .metadata.name --as user-2
"#;

fn arguments(invocation: &str) -> Vec<String> {
    let place = if invocation.contains(" -n ") || invocation.contains(" -A") { "" } else { " -n shop" };
    format!("get {invocation}{place}").split(' ').map(|argument| argument.replace('␣', " ")).collect()
}

/// Whether it succeeded, and what it printed, with the ages hidden.
pub(crate) fn output(
    program: impl AsRef<OsStr>,
    kubeconfig: &Path,
    invocation: &str,
) -> Result<(bool, String)> {
    let mut command = Command::new(program);
    command
        .arg("--kubeconfig")
        .arg(kubeconfig)
        .args(arguments(invocation))
        .env("KUBECACHEDIR", kubeconfig.with_file_name("cache"));
    let output = command.output()?;
    // A Job has two ages in a row: its duration, and its own.
    let text = Regex::new(r"(?m) ((\d+m)?\d+[sm]( +|$))+")?
        .replace_all(str::from_utf8(&output.stdout)?, " AGE ")
        .into();
    Ok((output.status.success(), text))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real API server"]
async fn get_prints_what_kubectl_prints() -> Result<()> {
    let (cluster, admin) = awkward::cluster("get", 40).await?;
    let (kubectl, kubeconfig) = (Tools::from_environment()?.kubectl, cluster.access().kubeconfig("admin"));
    let (mut wrong, mut failing) = (Vec::new(), 0);
    for invocation in INVOCATIONS.trim().lines() {
        let both = || {
            anyhow::Ok((output(BINARY, &kubeconfig, invocation)?, output(&kubectl, &kubeconfig, invocation)?))
        };
        // Retry once on a difference: between the two runs, an age may have grown and widened its column.
        let (ours, theirs) =
            both().and_then(|(ours, theirs)| if ours == theirs { Ok((ours, theirs)) } else { both() })?;
        failing += usize::from(!theirs.0);
        if ours != theirs {
            wrong.push(format!(
                "get {invocation}\nours ({}):\n{}\nkubectl's ({}):\n{}",
                ours.0, ours.1, theirs.0, theirs.1
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(failing, 6);

    let yaml = |program: &OsStr| {
        anyhow::Ok(serde_saphyr::from_str::<Value>(&output(program, &kubeconfig, "cm,pods,gd -o yaml")?.1)?)
    };
    assert_eq!(yaml(BINARY.as_ref())?, yaml(kubectl.as_ref())?);
    // A released behaviour that must stay: a user who may `list` but not `get` can still name an object.
    assert_eq!(run_with(&kubeconfig, "get cm mixed -n shop -o name --as user-2").out, "configmap/mixed\n");

    let start = |program: &str, kind| {
        Program::start(
            program,
            [
                "get",
                kind,
                "-w",
                "-n",
                "shop",
                "--as=user-2",
                &format!("--kubeconfig={}", kubeconfig.display()),
            ],
        )
    };
    let (mut ours, mut servers) = (start(BINARY, "cm")?, start(BINARY, "endpoints")?);
    ours.line_with("mixed   3 ")?;
    servers.line_with("10.0.0.1:80")?;
    let added = admin.create(&config_map("shop", "new", "web")).await?;
    ours.line_with("new     1 ")?;
    admin.delete(&added).await?;
    ours.line_with("new     1 ")?;
    let endpoints =
        json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": {"namespace": "shop", "name": "web"}});
    admin.patch(&endpoints, json!({"subsets": null})).await?;
    servers.line_with("web    <none> ")?;
    admin.delete(&endpoints).await?;
    assert_eq!(servers.line_with("web")?.trim_end(), "web");
    assert_eq!(ours.interrupt()?, Some(0));
    Ok(())
}

#[test]
fn get_counts_and_sorts_by_a_column() -> Result<()> {
    let server = Server::new()?;
    let mut large = config_map("other", "large", "web");
    large["data"] = (0..10).map(|key| (key.to_string(), "")).collect();
    server.api.load([large])?;
    assert_eq!(server.run("get cm -A --count-by data").out, "DATA   COUNT\n1      3\n10     1\n");
    assert_eq!(server.run("get cm -A --count-by Namespace --no-headers").out, "default   2\nother     2\n");
    server.api.load([config_map("other", "z", "web")])?;
    assert_eq!(
        server.run("get cm -n other --sort-by Data -o name").out,
        "configmap/c\nconfigmap/z\nconfigmap/large\n"
    );
    assert!(server.run("get cm -n other --sort-by DATA").out.lines().last().unwrap().starts_with("large "));
    Ok(())
}

#[test]
fn an_entry_that_holds_only_metadata_prints_its_table_and_its_bodies_under_watch_too() -> Result<()> {
    let server = Server::new()?;
    let entry = "watchedResources:\n  slim: {apiVersion: v1, resources: configmaps, store: on-demand, fieldSelector: data.app=web}";
    let config = server.file("config", entry)?;
    assert!(server.run(&format!("get slim --no-headers --config {config}")).out.starts_with("b "));
    let kubeconfig = server.kubeconfig().display().to_string();
    let arguments = [
        "get",
        "slim",
        "-w",
        "-o",
        "custom-columns=APP:.data.app",
        "--config",
        &config,
        "--kubeconfig",
        &kubeconfig,
    ];
    Program::start(BINARY, arguments)?.line_with("web")?;
    Ok(())
}

#[test]
fn watch_takes_single_objects_and_explains_a_name_that_it_takes_for_a_kind() -> Result<()> {
    let server = Server::new()?;
    for (targets, adds) in [("cm/a", 1), ("cm/a configmaps/c", 2), ("cm/a,cm", 3)] {
        let mut watch = server.watch(targets)?;
        watch.line_with("SYNCED")?;
        assert_eq!(watch.seen().matches("ADD").count(), adds, "{targets}");
    }
    server.watch("cm a")?.line_with("to watch one object, write cm/a")?;
    Ok(())
}

#[test]
fn sync_sums_up_what_a_namespaced_user_may_not_read() -> Result<()> {
    let server = Server::new()?;
    server.api.inject(Fault::deny().except_namespaces(["other"]));
    let ran = server.run("sync");
    let lines: Vec<_> = ran.err.lines().filter(|line| line.starts_with("error")).collect();
    assert!(ran.code == 3 && lines.len() == 2, "{}", ran.err);
    assert!(
        lines[0].ends_with("name them with --fallback-namespaces") && lines[0].contains(", deployments"),
        "{}",
        ran.err
    );
    assert!(!server.run("sync --fallback-namespaces other").err.contains("--fallback-namespaces"));
    Ok(())
}
