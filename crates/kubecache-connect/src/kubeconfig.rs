//! Turns one context of a kubeconfig into settings, by kubectl's rules.

mod files;
mod write_back;

use std::path::PathBuf;

use base64::{Engine, prelude::BASE64_STANDARD};
use files::Files;
use http::Uri;
use kube_client::{
    Config,
    config::{AuthInfo, Cluster, ExecAuthCluster},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
pub(crate) use write_back::{provider_config, update_provider_config};

use crate::{
    ConnectError,
    environment::Environment,
    settings::{Settings, UserEntry},
    tls,
};

/// The cluster's extension that is meant for its credential plugin.
const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";

/// Loads the settings of `context`, or else of the current context, or else of the pod's service account.
pub(crate) fn load(
    named_file: Option<PathBuf>,
    context: Option<&str>,
    environment: &Environment,
) -> Result<Settings, ConnectError> {
    let files = Files::read(named_file, environment)?;
    let context = context.filter(|name| !name.is_empty()).map(Into::into).or_else(|| files.current_context());
    if context.is_none()
        && let Some(config) = environment.in_cluster()
    {
        return config.map(Settings::new);
    }
    files.check_one_exists()?;
    let settings = context
        .ok_or_else(|| "it has no current context; set one, or name the context".to_owned())
        .and_then(|name| settings_of(&files, &name, environment));
    settings.map_err(|problem| ConnectError::kubeconfig(format_args!("kubeconfig {files}: {problem}")))
}

fn settings_of(files: &Files, context_name: &str, environment: &Environment) -> Result<Settings, String> {
    let (context, _) = files.find("context", context_name)?;
    let (cluster_name, user_name) = (files::text(&context["cluster"]), files::text(&context["user"]));
    let namespace: Option<String> = typed(context["namespace"].clone(), "context", context_name)?;
    let (mut cluster, _) = files.find("cluster", &cluster_name)?;
    let extensions = cluster.get_mut("extensions").map(Value::take).unwrap_or_default();
    let cluster: Cluster = typed(cluster, "cluster", &cluster_name)?;
    let (user, user_entry) = match user_name.as_str() {
        "" => (AuthInfo::default(), None),
        name => {
            let (mut user, file) = files.find("user", name)?;
            user.get_mut("extensions").map(Value::take);
            (typed(user, "user", name)?, Some(UserEntry { file: file.into(), name: name.into() }))
        }
    };

    let in_cluster = |problem| format!("cluster `{cluster_name}` {problem}");
    let mut config = config_of(&cluster).map_err(in_cluster)?;
    config.default_namespace = namespace.unwrap_or_else(|| environment.default_namespace());
    check_user(&user).map_err(|problem| format!("user `{user_name}` {problem}"))?;
    if config.cluster_url.scheme_str() == Some("http") {
        config.auth_info = without_credentials(user);
        return Ok(Settings::new(config));
    }
    config.auth_info = user;
    if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some(cluster_info(cluster, &extensions).map_err(in_cluster)?);
    }
    Ok(Settings { config, user_entry })
}

fn typed<T: DeserializeOwned>(entry: Value, what: &str, name: &str) -> Result<T, String> {
    // serde's message would quote the value, which may be a credential.
    serde_json::from_value(entry)
        .map_err(|_| format!("{what} `{name}` has a field of the wrong type; compare it with a working one"))
}

fn config_of(cluster: &Cluster) -> Result<Config, String> {
    let server = url(cluster.server.as_deref().unwrap_or_default())
        .filter(|server| matches!(server.scheme_str(), Some("http" | "https")))
        .ok_or("has no usable server; write a URL such as https://host:6443")?;
    let mut config = Config::new(server);
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.disable_compression = cluster.disable_compression.unwrap_or_default();
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    if let Some(proxy) = &cluster.proxy_url {
        config.proxy_url =
            Some(url(proxy).ok_or("has no usable proxy-url; write a URL such as http://host:3128")?);
    }
    if config.cluster_url.scheme_str() == Some("http") {
        return Ok(config);
    }
    let has_authority =
        cluster.certificate_authority_data.is_some() || cluster.certificate_authority.is_some();
    if has_authority && config.accept_invalid_certs {
        return Err("has both a certificate authority and insecure-skip-tls-verify; remove one".into());
    }
    match authority_data(cluster)? {
        Some(pem) => {
            config.root_cert = Some(tls::certificates(&pem).iter().map(|der| der.to_vec()).collect())
        }
        None => config.root_cert_file = cluster.certificate_authority.as_ref().map(Into::into),
    }
    Ok(config)
}

/// Parses a URL. Without a scheme it is `http`, as it is for kubectl.
pub(crate) fn url(text: &str) -> Option<Uri> {
    let text = if text.contains("://") { text.into() } else { format!("http://{text}") };
    let url: Uri = text.split(['?', '#']).next()?.parse().ok()?;
    let host = url.host().filter(|host| !host.is_empty())?;
    // Reject an invalid port. `Uri` accepts any text after the colon, and then just reports no port.
    let address = url.authority()?.as_str().rsplit('@').next()?;
    (url.port_u16().is_some() || address.trim_end_matches(':') == host).then_some(url)
}

fn authority_data(cluster: &Cluster) -> Result<Option<Vec<u8>>, String> {
    let data = cluster.certificate_authority_data.as_deref();
    data.map(|data| {
        decode_data(data, "certificate-authority-data").map_err(|problem| format!("is wrong: {problem}"))
    })
    .transpose()
}

/// Decodes a `…-data` field. Line breaks are allowed, because the `base64` command writes them.
pub(crate) fn decode_data(data: &str, field: &str) -> Result<Vec<u8>, String> {
    BASE64_STANDARD
        .decode(data.split_ascii_whitespace().collect::<String>())
        .map_err(|_| format!("{field} is not base64; put the output of `base64 FILE` there"))
}

/// Rejects a user with two conflicting ways to authenticate, because it would be unclear which is meant.
fn check_user(user: &AuthInfo) -> Result<(), &'static str> {
    let has_token = user.token.is_some() || user.token_file.is_some();
    if has_token && (user.username.is_some() || user.password.is_some()) {
        return Err("has both a token and a username or password; remove one");
    }
    if user.exec.is_some() && user.auth_provider.is_some() {
        return Err("has both `exec` and `auth-provider`; remove one");
    }
    Ok(())
}

/// Keeps only the impersonation settings. Credentials are not sent to an `http://` server, because anyone on
/// the network path could read them.
fn without_credentials(user: AuthInfo) -> AuthInfo {
    AuthInfo {
        impersonate: user.impersonate,
        impersonate_uid: user.impersonate_uid,
        impersonate_groups: user.impersonate_groups,
        impersonate_user_extra: user.impersonate_user_extra,
        ..AuthInfo::default()
    }
}

/// The cluster information that is passed to a plugin with `provideClusterInfo`.
fn cluster_info(cluster: Cluster, extensions: &Value) -> Result<ExecAuthCluster, String> {
    let certificate_authority_data = match (authority_data(&cluster)?, &cluster.certificate_authority) {
        (None, Some(file)) => Some(
            tls::read_pem(file.as_ref(), "certificate-authority")
                .map_err(|error| format!("is wrong: {error}"))?,
        ),
        (data, _) => data,
    };
    let extension = extensions.as_array().into_iter().flatten().find(|entry| entry["name"] == EXEC_EXTENSION);
    Ok(ExecAuthCluster {
        server: cluster.server,
        insecure_skip_tls_verify: cluster.insecure_skip_tls_verify.filter(|&skips| skips),
        certificate_authority_data,
        proxy_url: cluster.proxy_url,
        tls_server_name: cluster.tls_server_name,
        config: extension.map(|entry| entry["extension"].clone()),
    })
}
