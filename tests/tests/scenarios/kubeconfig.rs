//! Kubeconfigs as they are found in the wild.

use kubecache::{Cache, Connect, ConnectError, ConnectErrorKind};
use serde_json::json;

use crate::support::*;

async fn connect(text: &str, context: Option<&str>) -> Result<kube_client::Client, ConnectError> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("config"), text).unwrap();
    std::fs::write(folder.path().join("token"), "from-a-file").unwrap();
    context
        .into_iter()
        .fold(Connect::new().kubeconfig(folder.path().join("config")), Connect::context)
        .client()
        .await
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
    let with_user = |user| format!("{clean}    user: me\nusers: [{{name: me, user: {user}}}]\n");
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
async fn a_proxy_in_the_kubeconfig_carries_the_requests() -> Outcome {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    let server = api_with(&["a/one"]).listen().await?;
    let (proxy, upstream) =
        (tokio::net::TcpListener::bind("127.0.0.1:0").await?, server.url().replace("http://", ""));
    let proxied = format!("{}\n    proxy-url: http://me:word@{}", server.url(), proxy.local_addr()?);
    let client = connect(&server.kubeconfig().replace(&server.url(), &proxied), None).await?;
    let tunnel = tokio::spawn(async move {
        let (mut near, mut head) = (BufReader::new(proxy.accept().await?.0), String::new());
        while near.read_line(&mut head).await? > 2 {}
        near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        let mut far = tokio::net::TcpStream::connect(&upstream).await?;
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        anyhow::Ok(head.starts_with(&format!("CONNECT {upstream} ")) && head.contains("Basic bWU6d29yZA=="))
    });
    let (_cache, store) = synced(Cache::builder(client).entry(maps())).await;
    assert_eq!((keys(&store), tunnel.await??), (vec!["a/one".into()], true));
    Ok(())
}
