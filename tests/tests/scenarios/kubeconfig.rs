//! Kubeconfigs as they are found in the wild.

use kubecache::{Cache, Connect, ConnectError, ConnectErrorKind};
use kubecache_tests::{
    Greeting, Relay, front_that_demands_a_certificate,
    pki::{Certificate, Pki},
};
use serde_json::json;

use crate::support::*;

async fn connect(text: &str, context: Option<&str>) -> Result<kube_client::Client, ConnectError> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("config"), text).unwrap();
    std::fs::write(folder.path().join("token"), "from-a-file").unwrap();
    let connect = alone(folder.path(), &[]).kubeconfig(folder.path().join("config"));
    context.into_iter().fold(connect, Connect::context).client().await
}

#[tokio::test]
async fn a_kubeconfig_with_null_lists_or_broken_unused_entries_works() -> Outcome {
    let api = api_with(&["a/one"]);
    let server = api.listen().await?;
    let clean = server.kubeconfig();
    let broken = "- name: other\n  context: {}\n- {}\nusers:\n- name: other\n  user: {exec: 7, client-key: /nowhere}\n";
    let variants = [
        format!("{clean}users: null\npreferences: {{}}\nextensions: null\n"),
        format!("{clean}{broken}"),
        format!("{clean}    user: me\nusers: [{{name: me, user: {{tokenFile: token, token: null}}}}]\n"),
        format!("\u{feff}---\n{}", clean.replace('\n', "\r\n")),
    ];
    for variant in variants {
        let (_cache, store) = synced(Cache::builder(connect(&variant, None).await?).entry(maps())).await;
        assert_eq!(keys(&store), ["a/one"], "{variant}");
    }
    assert!(api.requests().iter().all(|request| !request.accepts_gzip), "loopback is faster without it");
    Ok(())
}

#[tokio::test]
async fn a_kubeconfig_that_cannot_work_names_the_cause_and_quotes_no_credential() -> Outcome {
    let server = api_with(&[]).listen().await?;
    let clean = server.kubeconfig();
    let secure = clean.replace("http://", "https://");
    let with_user = |user| format!("{secure}    user: me\nusers: [{{name: me, user: {user}}}]\n");
    let plugin = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", "echo hunter2; exit 4"], "interactiveMode": "Never"}});
    let cases = [
        (
            clean.clone(),
            Some("prod"),
            "there is no context `prod`; it has fake",
            ConnectErrorKind::Kubeconfig,
        ),
        (String::new(), None, "no current context", ConnectErrorKind::Kubeconfig),
        (clean.replace("http://", "ftp://"), None, "no usable server", ConnectErrorKind::Kubeconfig),
        (
            format!("{clean}users: [{{token: hunter2"),
            None,
            "not valid YAML at line",
            ConnectErrorKind::Kubeconfig,
        ),
        (with_user(json!({"exec": "hunter2"})), None, "wrong type", ConnectErrorKind::Kubeconfig),
        (with_user(plugin), None, "the credential plugin failed", ConnectErrorKind::Credentials),
    ];
    for (text, context, words, kind) in cases {
        let error = connect(&text, context).await.err().unwrap();
        assert!(
            error.kind() == kind
                && error.to_string().contains(words)
                && !error.to_string().contains("hunter2"),
            "{error}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_proxy_in_the_kubeconfig_carries_the_requests_of_an_http_server() -> Outcome {
    let server = api_with(&["a/one"]).listen().await?;
    let proxy = Relay::start(server.url().replace("http://", "").parse()?, Greeting::HttpProxy, None).await?;
    let proxied = format!("{}\n    proxy-url: http://me:word@{}", server.url(), proxy.address);
    let client = connect(&server.kubeconfig().replace(&server.url(), &proxied), None).await?;
    let (_cache, store) = synced(Cache::builder(client).entry(maps())).await;
    assert!(keys(&store) == ["a/one"] && proxy.connections() > 0);
    Ok(())
}

/// A server that answers with the headers that it got, one on a line.
async fn echo() -> anyhow::Result<String> {
    let lines = async |headers: http::HeaderMap| {
        headers
            .iter()
            .map(|(name, value)| format!("{name}: {}\n", value.to_str().unwrap()))
            .collect::<String>()
    };
    mock(axum::Router::new().route("/", axum::routing::get(lines)).fallback(std::future::pending::<()>)).await
}

fn kubeconfig_for(server: &str, user: serde_json::Value) -> String {
    let context = json!({"cluster": "k", "user": "u"});
    let (clusters, users) =
        (json!([{"name": "k", "cluster": {"server": server}}]), json!([{"name": "u", "user": user}]));
    json!({"current-context": "c", "contexts": [{"name": "c", "context": context}], "clusters": clusters, "users": users})
        .to_string()
}

async fn text_of(client: &kube_client::Client, path: &str) -> Result<String, kube_client::Error> {
    client.request_text(http::Request::get(path).body(Vec::new()).unwrap()).await
}

#[tokio::test]
async fn a_kubeconfigs_credentials_never_go_to_an_http_server_but_a_programs_own_do() -> Outcome {
    let server = echo().await?;
    let plugin = json!({"exec": {"command": "false"}});
    for user in [json!({"token": "hunter2"}), json!({"username": "me", "password": "hunter2"}), plugin] {
        // Without a scheme it is http too.
        let client = connect(&kubeconfig_for(server.trim_start_matches("http://"), user), None).await?;
        let headers = text_of(&client, "/").await?;
        assert!(
            headers.contains("user-agent: kubecache/") && !headers.contains("authorization"),
            "{headers}"
        );
    }
    let mut config = kube_client::Config::new(server.parse()?);
    config.auth_info =
        serde_json::from_value(json!({"auth-provider": {"name": "gcp", "config": {"id-token": "mine"}}}))?;
    assert!(text_of(&Connect::client_for(config).await?, "/").await?.contains("authorization: Bearer mine"));
    Ok(())
}

#[tokio::test]
async fn the_builder_sets_the_agent_the_impersonation_and_a_timeout() -> Outcome {
    let (server, folder) = (echo().await?, tempfile::tempdir()?);
    std::fs::write(
        folder.path().join("config"),
        kubeconfig_for(&server, json!({"as": "other", "as-groups": ["old"]})),
    )?;
    let connect = alone(folder.path(), &[]).kubeconfig(folder.path().join("config"));
    let dev =
        connect.clone().user_agent("mine/1").impersonate("dev").impersonate_group("a").impersonate_group("b");
    let headers = text_of(&dev.client().await?, "/").await?;
    let mut lines: Vec<_> = headers.lines().filter(|line| !line.starts_with("host")).collect();
    lines.sort_unstable();
    assert_eq!(
        lines,
        ["impersonate-group: a", "impersonate-group: b", "impersonate-user: dev", "user-agent: mine/1"]
    );
    assert!(connect.clone().impersonate("dev\r\nx: y").client().await.is_err());

    let hasty = connect.response_timeout(std::time::Duration::from_millis(1)).client().await?;
    let error = text_of(&hasty, "/never").await.unwrap_err().to_string();
    assert!(error.contains(&format!("{server}: it has not answered within 1ms")), "{error}");
    Ok(())
}

#[tokio::test]
async fn the_files_of_the_variable_are_merged_and_the_first_wins() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name);
    std::fs::write(path("first"), "contexts: [{name: c, context: {cluster: k, namespace: first}}]")?;
    std::fs::write(path("second"), kubeconfig_for(&echo().await?, json!({})))?;
    let list = std::env::join_paths(["missing", "first", "second"].map(path))?;
    let client = alone(folder.path(), &[("KUBECONFIG", &list.to_string_lossy())]).client().await?;
    assert_eq!(client.default_namespace(), "first");
    let error = alone(folder.path(), &[("KUBECONFIG", &path("missing").to_string_lossy())])
        .client()
        .await
        .err()
        .unwrap();
    assert!(error.to_string().contains("missing: it cannot be read"), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_gateways_denial_names_the_server_and_the_user() -> Outcome {
    let server = mock(axum::Router::new().fallback(async || http::StatusCode::FORBIDDEN)).await?;
    let client = connect(&kubeconfig_for(&server, json!({"as": "dev"})), None).await?;
    let (cache, store) = start(Cache::builder(client).entry(maps()));
    cache.settled().await?;
    assert_eq!(store.health().cause().unwrap().message(), format!("{server} refuses user `dev`"));
    Ok(())
}

#[tokio::test]
async fn a_handshake_that_fails_for_the_clients_certificate_runs_the_plugin_again() -> Outcome {
    let pki = Pki::new()?;
    pki.issue(Certificate::new("front", None, "subjectAltName=IP:127.0.0.1"))?;
    let mut config = kube_client::Config::new(
        format!("https://{}", front_that_demands_a_certificate(&pki, "front").await?).parse()?,
    );
    let script = r#"printf x >> "$0"; echo '{"status": {"token": "t"}}'"#;
    config.root_cert_file = Some(pki.path("front.crt"));
    config.auth_info = serde_json::from_value(
        json!({"token": "", "exec": {"command": "sh", "args": ["-c", script, pki.path("runs")]}}),
    )?;
    let error = text_of(&Connect::client_for(config).await?, "/").await.unwrap_err().to_string();
    assert!(error.contains("it wants a client certificate that it trusts"), "{error}");
    assert_eq!(pki.read("runs")?, "xx");
    Ok(())
}
