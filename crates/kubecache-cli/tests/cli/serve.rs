//! `kubecache serve`

use std::{
    io::{Read, Write},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use kubecache::Connect;
use kubecache_tests::{Admin, Program, awkward, config_map};
use serde_json::Value;
use xtask::tools::Tools;

use crate::{BINARY, Server, get, run_with};

/// A running `serve`, and the kubeconfig that it has written beside `kubeconfig`.
fn serve(kubeconfig: &Path, args: &str) -> Result<(Program, PathBuf)> {
    let written = kubeconfig.with_file_name("served");
    let args = format!(
        "serve --listen=0 --kubeconfig={} --write-kubeconfig={} {args}",
        kubeconfig.display(),
        written.display()
    );
    let mut program = Program::start(BINARY, args.split_whitespace())?;
    program.line_with("serving on")?;
    Ok((program, written))
}

/// The status code of a `GET`.
async fn code_of(kubeconfig: &Path, path: &str) -> Result<u16> {
    let client = Connect::new().kubeconfig(kubeconfig).client().await?;
    Ok(client.send(axum::http::Request::get(path).body(Vec::new().into())?).await?.status().as_u16())
}

#[test]
fn every_route_but_readyz_needs_this_runs_token() -> Result<()> {
    let server = Server::new()?;
    let (first, written) = serve(&server.kubeconfig(), "cm")?;
    let earlier: Value = serde_json::from_slice(&std::fs::read(&written)?)?;
    assert_eq!(first.interrupt()?, Some(0));
    // kubectl writes YAML when it changes the namespace.
    std::fs::write(&written, serde_saphyr::to_string(&earlier)?)?;
    let (_serving, written) = serve(&server.kubeconfig(), "cm")?;
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::PermissionsExt::mode(&written.metadata()?.permissions()) & 0o777, 0o600);
    assert_eq!(run_with(&written, "get cm -A -o name").out, "configmap/a\nconfigmap/b\nconfigmap/c\n");

    let mut config: Value = serde_json::from_slice(&std::fs::read(&written)?)?;
    let token = config["users"][0]["user"]["token"].as_str().context("no token")?.to_owned();
    let wrong = [Value::Null, earlier["users"][0]["user"]["token"].clone(), token[..token.len() - 1].into()];
    for (given, expected) in wrong.map(|token| (token, 401)).into_iter().chain([(token.into(), 200)]) {
        config["users"][0]["user"]["token"] = given;
        let file = server.file("edited", &config.to_string())?;
        for path in ["/api/v1/configmaps", "/version", "/apis", "/status", "/metrics", "/readyz"] {
            let code = server.runtime.block_on(code_of(file.as_ref(), path))?;
            assert_eq!(code, if path == "/readyz" { 200 } else { expected }, "{path}");
        }
    }

    let address =
        config["clusters"][0]["cluster"]["server"].as_str().context("no server")?.replace("https://", "");
    let (mut plain, mut reply) = (std::net::TcpStream::connect(&address)?, Vec::new());
    plain.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
    let _ = plain.read_to_end(&mut reply);
    assert!(!reply.starts_with(b"HTTP"));
    Ok(())
}

#[test]
fn connections_without_the_token_cannot_keep_every_place_and_large_heads_are_refused() -> Result<()> {
    let server = Server::new()?;
    let (_serving, written) = serve(&server.kubeconfig(), "cm")?;
    let config: Value = serde_json::from_slice(&std::fs::read(&written)?)?;
    let address =
        config["clusters"][0]["cluster"]["server"].as_str().context("no server")?.replace("https://", "");
    let mut silent =
        (0..768).map(|_| std::net::TcpStream::connect(&address)).collect::<Result<Vec<_>, _>>()?;
    assert_eq!(server.runtime.block_on(code_of(&written, "/version"))?, 200);
    // That request had to wait until one of them was closed.
    let is_closed = |socket: &mut std::net::TcpStream| {
        socket.set_nonblocking(true).is_ok() && matches!(socket.read(&mut [0]), Ok(0))
    };
    assert!(silent.iter_mut().any(is_closed));

    let large = axum::http::Request::get("/version")
        .header("x-padding", "x".repeat(70_000))
        .body(Vec::new().into())?;
    let reply = server.runtime.block_on(async {
        anyhow::Ok(Connect::new().kubeconfig(&written).client().await?.send(large).await?)
    })?;
    assert_eq!(reply.status(), 431);
    Ok(())
}

#[test]
fn it_listens_on_loopback_only_and_replaces_no_other_file() -> Result<()> {
    let server = Server::new()?;
    let (first, written) = serve(&server.kubeconfig(), "")?;
    drop(first);
    let mut merged: Value = serde_json::from_slice(&std::fs::read(&written)?)?;
    merged["users"].as_array_mut().context("no users")?.push(serde_json::json!({"name": "mine"}));
    let files = [
        server.file("notes", "mine")?,
        server.file("merged", &merged.to_string())?,
        server.file("copy", &server.listening.kubeconfig())?,
    ];
    for file in files {
        let (before, ran) =
            (std::fs::read(&file)?, server.run(&format!("serve --listen 0 --write-kubeconfig {file}")));
        assert!(
            ran.code == 2 && ran.err.contains("another path") && std::fs::read(&file)? == before,
            "{}",
            ran.err
        );
    }
    let new = server.folder.path().join("new");
    for address in ["0.0.0.0:0", "[::]:0"] {
        let ran = server.run(&format!("serve --listen {address} --write-kubeconfig {}", new.display()));
        assert!(ran.code == 2 && ran.err.contains("use 127.0.0.1") && !new.exists(), "{}", ran.err);
    }
    Ok(())
}

#[test]
fn it_tells_of_a_named_kind_that_it_will_not_serve_and_of_one_path_for_two_files() -> Result<()> {
    let server = Server::new()?;
    let path = server.folder.path().join("both").display().to_string();
    let ran = server.run(&format!("serve --listen 0 --write-kubeconfig {path} --state-file {path}"));
    assert!(ran.code == 2 && ran.err.contains("a path of its own"), "{}", ran.err);
    for (kinds, words) in [("cm,podz", "did you mean `pods`?"), ("secrets", "without --include-secrets")] {
        let args = format!(
            "serve {kinds} --listen 0 --write-kubeconfig {path} --kubeconfig {}",
            server.kubeconfig().display()
        );
        Program::start(BINARY, args.split(' '))?.line_with(words)?;
    }
    Ok(())
}

#[test]
fn it_serves_the_named_kinds_or_any_or_a_state_file_and_secrets_only_if_asked() -> Result<()> {
    let server = Server::new()?;
    let state = server.file("state", "")?;
    assert_eq!(server.run(&format!("sync cm,secrets --include-secrets --state-file {state}")).code, 0);
    for (args, expected) in [
        ("cm,secrets".into(), [200, 403, 403]),
        (String::new(), [200, 200, 403]),
        ("--all-kinds".into(), [200, 200, 403]),
        ("--include-secrets".into(), [200, 200, 200]),
        ("-n other".into(), [403, 403, 403]),
        (format!("--state-file {state} --offline"), [200, 403, 403]),
        (format!("secrets --state-file {state} --offline --include-secrets"), [403, 403, 200]),
    ] {
        let (_serving, written) = serve(&server.kubeconfig(), &args)?;
        let code = |kind| server.runtime.block_on(code_of(&written, &format!("/api/v1/{kind}"))).unwrap();
        assert_eq!(["configmaps", "pods", "secrets"].map(code), expected, "{args}");
    }
    Ok(())
}

/// Invocations that `serve` answers differently: only the real server has these kinds' columns, and `serve`
/// refuses impersonation.
const NOT_AS_THE_REAL_SERVER: [&str; 5] = ["endpoints", "priorityclasses", "apiservices", "hpa.v1", " --as "];

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real API server"]
async fn kubectl_gives_what_it_gives_on_the_real_server() -> Result<()> {
    let (cluster, admin) = awkward::cluster("serve", 20).await?;
    let (kubectl, real) = (Tools::from_environment()?.kubectl, cluster.access().kubeconfig("admin"));
    let (_serving, served) = serve(&real, "--include-secrets")?;
    let related = kubecache_tests::related::objects("shop");
    admin
        .create(
            related
                .iter()
                .find(|object| object["kind"] == "ReplicationController")
                .context("no controller")?,
        )
        .await?;
    let mut wrong = Vec::new();
    let is_comparable = |line: &&str| NOT_AS_THE_REAL_SERVER.iter().all(|words| !line.contains(words));
    for invocation in get::INVOCATIONS.trim().lines().filter(is_comparable).chain([
        "cm,gd -o yaml",
        "events.events.k8s.io,rc -o wide",
        "endpoints -o json",
    ]) {
        let both = || {
            anyhow::Ok((
                get::output(&kubectl, &served, invocation)?,
                get::output(&kubectl, &real, invocation)?,
            ))
        };
        // Retry once on a difference: between the two runs, an age may have grown and widened its column.
        let (ours, theirs) =
            both().and_then(|(ours, theirs)| if ours == theirs { Ok((ours, theirs)) } else { both() })?;
        wrong.extend(
            (ours != theirs).then(|| format!("get {invocation}\nours: {}\nreal: {}", ours.1, theirs.1)),
        );
    }
    let command = |kubeconfig: &Path, args: &str| {
        let cache = format!("--cache-dir={}", kubeconfig.with_extension("cache").display());
        let fixed = [cache, format!("--kubeconfig={}", kubeconfig.display()), "-n=shop".into()];
        Vec::from_iter(args.split(' ').map(String::from).chain(fixed))
    };
    let ages = regex_lite::Regex::new(r"\s+(\d+m)?\d+[sm]\b *")?;
    for args in [
        "describe pod web-9",
        "describe svc web",
        "describe gadgets",
        "wait pod/web-9 --for=condition=Ready --timeout=60s",
        "api-resources -o wide",
        "api-versions",
        "explain deployment.spec.replicas",
        "explain gadgets",
        "version -o json",
    ] {
        let [ours, theirs] = [&served, &real].map(|kubeconfig| {
            let output = Command::new(&kubectl).args(command(kubeconfig, args)).output().unwrap();
            assert!(output.status.success(), "{args}: {}", String::from_utf8_lossy(&output.stderr));
            ages.replace_all(&String::from_utf8_lossy(&output.stdout), " AGE ").into_owned()
        });
        wrong.extend((ours != theirs).then(|| format!("{args}\nours: {ours}\nreal: {theirs}")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));

    let start = |args| Program::start(&kubectl.to_string_lossy(), command(&served, args));
    let mut watch = start("get cm -w --output-watch-events")?;
    watch.line_with("mixed")?;
    let added = admin.create(&config_map("shop", "new", "web")).await?;
    assert!(watch.line_with("new")?.starts_with("ADDED"));
    start("delete cm new")?
        .line_with(&format!("send writes to the real server, {}", cluster.access().url()?))?;
    start("auth can-i delete cm")?.line_with("no")?;
    start("auth can-i list cm")?.line_with("yes")?;
    assert_eq!(
        Admin(Connect::new().kubeconfig(&served).client().await?)
            .get("/api/v1/namespaces/shop/configmaps/new")
            .await?["data"],
        added["data"]
    );
    admin.delete(&added).await?;
    assert!(watch.line_with("new")?.starts_with("DELETED"));
    Ok(())
}
