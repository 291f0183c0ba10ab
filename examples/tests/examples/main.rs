//! Each example, with no arguments and on a real server.

mod gateway;
mod operator;

use anyhow::Result;
use kubecache_tests::{Admin, Program, config_map, namespace};
use serde_json::json;
use xtask::cluster::Access;

#[test]
fn the_examples_run_with_no_arguments() -> Result<()> {
    Program::start(env!("CARGO_BIN_EXE_dashboard"), [""; 0])?.line_with("needs a terminal")?;
    Program::start(env!("CARGO_BIN_EXE_controller"), [""; 0])?.line_with("report now says 3")?;

    Program::start(env!("CARGO_BIN_EXE_agent"), [""; 0])?.line_with("(deleted)")?;
    let mut follower = Program::start(env!("CARGO_BIN_EXE_follower"), [""; 0])?;
    follower.line_with("may not look in shop")?;
    follower.line_with("new pod default/")?;

    let mut renderer = Program::start(env!("CARGO_BIN_EXE_renderer"), [""; 0])?;
    let file = renderer.line_with("wrote")?.split(" to ").last().unwrap_or_default().to_owned();
    assert!(std::fs::read_to_string(file)?.contains("  server "));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real API server"]
async fn the_examples_run_on_a_real_cluster() -> Result<()> {
    let access = Access::shared()?;
    let (admin, kubeconfig) = (Admin::of(&access).await?, access.kubeconfig("admin"));
    admin.create(&namespace("examples")).await?;
    admin.grant("user-3", Some("examples"), "pods", &["list", "watch"]).await?;
    let mut report = config_map("examples", "report", "web");
    (report["metadata"]["labels"], report["data"]) =
        (json!({"example.com/report": ""}), json!({"node": "examples"}));
    admin.create(&report).await?;
    let metadata =
        json!({"namespace": "examples", "name": "web", "labels": {"app.kubernetes.io/name": "web"}});
    admin.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 80}]}})).await?;

    let folder = tempfile::tempdir()?;
    let (file, limited) = (folder.path().join("backends"), access.kubeconfig("user-3"));
    let mut controller = Program::start(env!("CARGO_BIN_EXE_controller"), [&kubeconfig])?;
    let mut renderer = Program::start(env!("CARGO_BIN_EXE_renderer"), [&kubeconfig, &file])?;
    let mut follower = Program::start(
        env!("CARGO_BIN_EXE_follower"),
        [limited.as_os_str(), "".as_ref(), "examples".as_ref()],
    )?;
    controller.line_with("report now says 0 pods")?;

    let spec = json!({"nodeName": "examples", "containers": [{"name": "a", "image": "a"}]});
    let status = json!({"phase": "Running", "podIP": "192.0.2.1"});
    admin
        .plant(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}),
        )
        .await?;
    controller.line_with("report now says 1 pods")?;
    follower.line_with("new pod examples/web")?;
    while !std::fs::read_to_string(&file)
        .is_ok_and(|text| text.contains("backend examples/web\n  server web 192.0.2.1\n"))
    {
        renderer.line_with("wrote")?;
    }
    Ok(())
}
