//! The layers under the client: TCP, proxy, TLS, credentials and headers.

use std::{net::IpAddr, time::Duration};

use http::{
    HeaderValue, Request, Response, Uri,
    header::{ACCEPT_ENCODING, USER_AGENT},
};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{
                Connection, HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::{Intercept, Matcher},
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube_client::{
    Client, Config,
    client::{AuthError, Body, ConfigExt},
};
use kubecache_lister::internal::ServerUrl;
use tower::{BoxError, Service, ServiceBuilder};

use super::{ConnectError, ConnectErrorKind};

const KEEPALIVE: Duration = Duration::from_secs(30);
const AGENT: HeaderValue = HeaderValue::from_static(concat!("kubecache/", env!("CARGO_PKG_VERSION")));

pub(super) fn client(config: &Config) -> Result<Client, ConnectError> {
    // With two providers in the build and none chosen, rustls panics. One that is installed stays.
    #[allow(deprecated, reason = "ring is kube's default too, and needs no CMake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    let Some(proxy) = proxy(config, |name| std::env::var(name).ok())? else { return over(tcp, config) };
    match proxy.uri().scheme_str() {
        Some("http") => over(
            proxy
                .basic_auth()
                .cloned()
                .into_iter()
                .fold(Tunnel::new(proxy.uri().clone(), tcp), Tunnel::with_auth),
            config,
        ),
        Some("socks5" | "socks5h") => {
            let socks = SocksV5::new(proxy.uri().clone(), tcp);
            over(
                proxy
                    .raw_auth()
                    .into_iter()
                    .fold(socks, |socks, (user, password)| socks.with_auth(user.into(), password.into())),
                config,
            )
        }
        _ => Err(unusable_proxy()),
    }
}

fn unusable_proxy() -> ConnectError {
    ConnectError::new(
        "the proxy cannot be used; write an http:// or socks5:// URL, or add the server to NO_PROXY",
    )
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// The configuration's proxy, or else the environment's, which spares loopback and what `NO_PROXY` names.
fn proxy(
    config: &Config,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Intercept>, ConnectError> {
    let server = &config.cluster_url;
    if let Some(url) = &config.proxy_url {
        return Matcher::builder()
            .all(url.to_string())
            .build()
            .intercept(server)
            .map(Some)
            .ok_or_else(unusable_proxy);
    }
    let either = |name: &str| {
        [name.to_owned(), name.to_lowercase()]
            .iter()
            .filter_map(|name| variable(name))
            .find(|value| !value.is_empty())
            .unwrap_or_default()
    };
    let matcher = Matcher::builder()
        .https(either("HTTPS_PROXY"))
        .http(either("HTTP_PROXY"))
        .no(either("NO_PROXY"))
        .build();
    Ok(matcher.intercept(server).filter(|_| !is_loopback(server)))
}

fn over<C>(connector: C, config: &Config) -> Result<Client, ConnectError>
where
    C: Service<Uri, Error: Into<BoxError>, Future: Send + 'static> + Clone + Send + Sync + 'static,
    C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static,
{
    let mut connector =
        TimeoutConnector::new(config.rustls_https_connector_with_connector(connector).map_err(describe)?);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_write_timeout(config.write_timeout);
    let http: legacy::Client<_, Body> =
        legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
    let compresses = !config.disable_compression && !is_loopback(&config.cluster_url);
    let server = ServerUrl(config.cluster_url.clone());
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().map_err(describe)?)
        .layer(config.extra_headers_layer().map_err(describe)?)
        .map_request(move |mut request: Request<Body>| {
            request.headers_mut().entry(USER_AGENT).or_insert(AGENT);
            if !compresses {
                request.headers_mut().remove(ACCEPT_ENCODING);
            }
            request
        })
        .map_response(move |mut response: Response<_>| {
            // Without it, a redirect to a full URL could not be known to stay within the server.
            response.extensions_mut().insert(server.clone());
            response
        })
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}

fn describe(error: kube_client::Error) -> ConnectError {
    let plugin = |problem: &dyn std::fmt::Display| ConnectError {
        kind: ConnectErrorKind::Credentials,
        ..ConnectError::new(format!(
            "the credential plugin {problem}; run it by hand to see why, or log in again"
        ))
    };
    match error {
        // kube's text holds all that the plugin printed.
        kube_client::Error::Auth(AuthError::AuthExecRun { out, .. }) => {
            plugin(&format!("failed ({})", out.status))
        }
        kube_client::Error::Auth(AuthError::AuthExecParse(_)) => plugin(&"printed no credential"),
        kube_client::Error::Auth(AuthError::AuthExecStart(error)) => {
            plugin(&format!("cannot be started ({error})"))
        }
        other => ConnectError::new(format!("{other}; check the kubeconfig's user and certificates")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy_for(server: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| {
            variables.iter().find(|(found, _)| *found == name).map(|(_, value)| value.to_string())
        };
        proxy(&Config::new(server.parse().unwrap()), variable).unwrap().map(|proxy| proxy.uri().to_string())
    }

    #[test]
    fn proxy_variables_mean_what_they_do_to_kubectl() {
        let set = ("https_proxy", "proxy.invalid:3128");
        assert_eq!(proxy_for("https://api.invalid", &[set]).as_deref(), Some("http://proxy.invalid:3128/"));
        assert_eq!(proxy_for("http://api.invalid", &[set]), None);
        assert_eq!(proxy_for("https://127.0.0.1:6443", &[set]), None);
        assert_eq!(proxy_for("https://[::1]:6443", &[set]), None);
        assert_eq!(proxy_for("https://api.invalid", &[set, ("NO_PROXY", "a,.invalid")]), None);
        assert_eq!(proxy_for("https://192.0.2.7", &[set, ("no_proxy", "192.0.2.0/24")]), None);
    }
}
