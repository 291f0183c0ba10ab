//! Credentials that change during a client's life, and the pod's service account. No user here has any
//! rights, so the message of a 403 shows who a request was authenticated as.

use std::{collections::HashMap, path::Path, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{Method, Request, StatusCode};
use kube_client::Client;
use kubecache::ConnectErrorKind;
use kubecache_tests::{
    Admin,
    pki::{Certificate, Pki},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use xtask::cluster::Access;

use crate::{real_faults::own_cluster, support::*};

/// Returns the user that the server saw, or else the error's text.
async fn who_by(method: Method, client: &Client) -> String {
    let request = Request::builder().method(method).uri("/api/v1/nodes").body(Vec::new()).unwrap();
    let said = client.request_text(request).await.unwrap_err().to_string();
    said.split_once("User \"").and_then(|(_, rest)| rest.split('"').next()).unwrap_or(&said).into()
}

async fn who(client: &Client) -> String {
    who_by(Method::GET, client).await
}

fn write_kubeconfig(access: &Access, dir: &Path, user: Value) -> anyhow::Result<kubecache::Connect> {
    let cluster = json!({"server": access.url()?, "certificate-authority": access.authority()});
    let text = format!(
        "# Mine.\ncurrent-context: c\ncontexts: [{{name: c, context: {{cluster: k, user: u}}}}]\n\
         clusters: [{{name: k, cluster: {cluster}}}]\nusers: [{{name: u, user: {user}}}]\n"
    );
    std::fs::write(dir.join("kubeconfig"), text)?;
    Ok(alone(dir, &[]).kubeconfig(dir.join("kubeconfig")))
}

/// A plugin that counts its runs, and prints the file `reply`.
fn plugin_in(dir: &Path) -> Value {
    json!({"exec": {"command": "sh", "args": ["-c", "cd \"$0\"; printf x >> runs; cat reply", dir]}})
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn a_refused_token_is_renewed_once_for_all_and_only_reads_are_sent_again() -> Outcome {
    let ((access, _), folder) = (real(&[]).await?, tempfile::tempdir()?);
    let (dir, runs) = (folder.path(), || std::fs::read_to_string(folder.path().join("runs")).unwrap().len());
    let reply = |status: Value| std::fs::write(dir.join("reply"), json!({"status": status}).to_string());
    let connect = write_kubeconfig(&access, dir, plugin_in(dir))?;
    reply(json!({"token": "revoked"}))?;
    let (reader, writer) = (connect.clone().client().await?, connect.clone().client().await?);
    reply(json!({"token": "user-10-token"}))?;
    assert_eq!(futures::future::join_all((0..40).map(|_| who(&reader))).await, ["user-10"; 40]);
    assert_eq!(runs(), 3);
    assert!(who_by(Method::POST, &writer).await.contains("Unauthorized"));
    assert_eq!(who_by(Method::POST, &writer).await, "user-10");

    reply(json!({"token": "user-10-token", "expirationTimestamp": "2001-01-01T00:00:00Z"}))?;
    let expiring = connect.client().await?;
    reply(json!({"token": "user-11-token"}))?;
    eventually("the expired token is replaced", async || who(&expiring).await == "user-11").await;
    Ok(())
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn a_new_certificate_from_a_plugin_or_a_file_gets_new_connections() -> Outcome {
    let pki = Pki::new()?;
    pki.issue(Certificate::authority("ca"))?;
    for (name, days) in [("old", 0), ("ann", 1), ("bob", 1)] {
        pki.issue(Certificate { days, ..Certificate::new(name, Some("ca"), "extendedKeyUsage=clientAuth") })?;
    }
    let cluster =
        own_cluster("certificates", &[&format!("--client-ca-file={}", pki.path("ca.crt").display())]).await?;
    let rotate_to = |name: &str| {
        let (certificate, key) = (pki.read(&format!("{name}.crt"))?, pki.read(&format!("{name}.key"))?);
        let reply =
            json!({"status": {"clientCertificateData": certificate, "clientKeyData": key}}).to_string();
        let files = [("reply", reply), ("current.crt", certificate), ("current.key", key)];
        files
            .iter()
            .try_for_each(|(file, text)| std::fs::write(pki.path(file), text))
            .map_err(anyhow::Error::from)
    };
    rotate_to("old")?;
    let files = json!({"client-certificate": "current.crt", "client-key": "current.key"});
    let of_files = write_kubeconfig(cluster.access(), pki.dir(), files)?.client().await?;
    let of_plugin = write_kubeconfig(cluster.access(), pki.dir(), plugin_in(pki.dir()))?.client().await?;
    rotate_to("ann")?;
    assert_eq!([who(&of_files).await, who(&of_plugin).await], ["ann"; 2]);
    rotate_to("bob")?;
    eventually("files are read again without a refusal", async || who(&of_files).await == "bob").await;
    Ok(())
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn without_a_context_the_pods_account_is_used_and_follows_its_files() -> Outcome {
    let ((access, _), pki) = (real(&[]).await?, Pki::new()?);
    pki.issue(Certificate::authority("ca"))?;
    for (name, text) in [("token", "expired"), ("namespace", "of-account\n"), ("empty", "")] {
        std::fs::write(pki.path(name), text)?;
    }
    let port = access.address()?.port().to_string();
    let pod = [("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", &port)];
    let client = alone(pki.dir(), &pod).client().await?;
    assert_eq!(client.default_namespace(), "of-account");
    assert!(who(&client).await.contains("not signed by a trusted authority"));
    std::fs::copy(access.authority(), pki.path("ca.crt"))?;
    std::fs::write(pki.path("token"), "user-12-token")?;
    assert_eq!(who(&client).await, "user-12");

    let connect =
        alone(pki.dir(), &[pod[0], pod[1], ("POD_NAMESPACE", "named")]).kubeconfig(pki.path("empty"));
    let client = connect.clone().client().await?;
    assert_eq!((who(&client).await.as_str(), client.default_namespace()), ("user-12", "named"));
    for not_the_pods in [connect.clone().context("prod"), connect.kubeconfig(pki.path("missing"))] {
        assert_eq!(not_the_pods.client().await.err().unwrap().kind(), ConnectErrorKind::Kubeconfig);
    }
    Ok(())
}

/// A token that the server accepts, and that has an expiry as an ID token has.
async fn account_token(Admin(client): &Admin, name: &str) -> anyhow::Result<String> {
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": "oidc", "name": name}});
    Admin(client.clone()).create(&account).await?;
    let request = Request::post(format!("/api/v1/namespaces/oidc/serviceaccounts/{name}/token"))
        .header("content-type", "application/json");
    let reply: Value = client.request(request.body(b"{}".into())?).await?;
    Ok(reply["status"]["token"].as_str().unwrap().into())
}

/// An issuer that takes each refresh token once, and wants the client's login in the form.
async fn issuer(grants: HashMap<&'static str, Value>) -> anyhow::Result<String> {
    let grants = Arc::new(Mutex::new(grants));
    let refresh = async move |body: String| {
        let form: HashMap<_, _> = form_urlencoded::parse(body.as_bytes()).collect();
        let is_known_client = form.get("client_secret").is_some_and(|secret| secret == "s&cret");
        match is_known_client.then(|| grants.lock().remove(&*form["refresh_token"])).flatten() {
            Some(tokens) => (StatusCode::OK, tokens.to_string()),
            None => (
                StatusCode::BAD_REQUEST,
                json!({"error": "invalid_grant", "error_description": body}).to_string(),
            ),
        }
    };
    let discover = async |headers: http::HeaderMap| {
        json!({"token_endpoint": format!("http://{}/token", headers["host"].to_str().unwrap())}).to_string()
    };
    let routes = axum::Router::new().route("/.well-known/openid-configuration", axum::routing::get(discover));
    mock(routes.route("/token", axum::routing::post(refresh))).await
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn oidc_tokens_are_refreshed_and_shared_through_the_kubeconfig() -> Outcome {
    let ((access, admin), folder) = (real(&["oidc"]).await?, tempfile::tempdir()?);
    let id_token = |expiry: u64| {
        format!("e30.{}.forged", BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": expiry}).to_string()))
    };
    let (expired, revoked, good) =
        (id_token(1), id_token(99_999_999_999), account_token(&admin, "ann").await?);
    let grants = [
        ("hunter1", json!({"id_token": revoked, "refresh_token": "hunter2"})),
        ("hunter2", json!({"id_token": good, "refresh_token": "hunter3"})),
    ];
    let config = json!({
        "idp-issuer-url": issuer(grants.into()).await?, "client-id": "me", "client-secret": "s&cret",
        "id-token": expired, "refresh-token": "hunter1",
    });
    let user = json!({"auth-provider": {"name": "oidc", "config": config}});
    let connect = write_kubeconfig(&access, folder.path(), user.clone())?;
    let saved = || std::fs::read_to_string(folder.path().join("kubeconfig")).unwrap();
    let before = saved();
    let (first, second) = (connect.clone().client().await?, connect.client().await?);
    // The second finds its refresh token used up, and takes what the first has saved.
    assert_eq!([who(&first).await, who(&second).await], ["system:serviceaccount:oidc:ann"; 2]);
    assert_eq!(saved(), before.replace(&expired, &good).replace("hunter1", "hunter3"));

    let error = write_kubeconfig(&access, folder.path(), user)?.client().await.err().unwrap();
    assert_eq!(error.kind(), ConnectErrorKind::Credentials);
    assert!(error.to_string().ends_with("the issuer answers invalid_grant; log in again"), "{error}");
    Ok(())
}
