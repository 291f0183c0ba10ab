//! Which proxy a server is reached through, by the rules of Go's `ProxyFromEnvironment`.

use std::net::IpAddr;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri};
use ipnet::IpNet;

use crate::{ConnectError, environment::Environment, kubeconfig};

/// An address, without the user name and password that its URL may hold.
#[derive(Clone)]
pub(crate) struct Address {
    /// Safe to print.
    pub(crate) url: Uri,
    pub(crate) login: Option<(String, String)>,
}

impl Address {
    pub(crate) fn of(url: &Uri) -> Self {
        let parts = url.authority().and_then(|authority| authority.as_str().rsplit_once('@'));
        let Some((login, host)) = parts else { return Self { url: url.clone(), login: None } };
        let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let bare = format!("{}://{host}{}", url.scheme_str().unwrap_or("http"), url.path());
        Self { url: bare.parse().unwrap_or_default(), login: Some((decode(user), decode(password))) }
    }

    /// Without the brackets of an IPv6 address.
    pub(crate) fn host(&self) -> &str {
        self.url.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub(crate) fn port(&self) -> u16 {
        self.url.port_u16().unwrap_or(match self.url.scheme_str() {
            Some("https") => 443,
            Some("socks5" | "socks5h") => 1080,
            _ => 80,
        })
    }

    pub(crate) fn is_https(&self) -> bool {
        self.url.scheme_str() == Some("https")
    }

    pub(crate) fn is_socks(&self) -> bool {
        matches!(self.url.scheme_str(), Some("socks5" | "socks5h"))
    }

    fn ip(&self) -> Option<IpAddr> {
        self.host().parse().ok().map(|ip: IpAddr| ip.to_canonical())
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.host().eq_ignore_ascii_case("localhost") || self.ip().is_some_and(|ip| ip.is_loopback())
    }

    pub(crate) fn authorization(&self) -> Option<HeaderValue> {
        self.login.as_ref().and_then(|(user, password)| basic_authorization(user, password))
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.url.to_string().trim_end_matches('/'))
    }
}

pub(crate) fn basic_authorization(user: &str, password: &str) -> Option<HeaderValue> {
    let login = BASE64_STANDARD.encode(format!("{user}:{password}"));
    let mut header = HeaderValue::try_from(format!("Basic {login}")).ok()?;
    header.set_sensitive(true);
    Some(header)
}

/// Returns the configured proxy, or else the one from the environment. The latter is not used for loopback,
/// or for servers that `NO_PROXY` names.
pub(crate) fn proxy_for(
    server: &Address,
    configured: Option<&Uri>,
    environment: &Environment,
) -> Result<Option<Address>, ConnectError> {
    let usable = |url: Option<&Uri>| {
        url.map(Address::of)
            .filter(|proxy| proxy.is_socks() || matches!(proxy.url.scheme_str(), Some("http" | "https")))
    };
    // The URL is not quoted, since it may hold a password.
    let unusable = |setting: &str, or_else: &str| {
        ConnectError::kubeconfig(format_args!(
            "the proxy in {setting} cannot be used; write an http://, https:// or socks5:// URL{or_else}"
        ))
    };
    if configured.is_some() {
        return usable(configured).map(Some).ok_or_else(|| unusable("proxy-url", ""));
    }
    let variable =
        |name: &str| environment.variable(name).or_else(|| environment.variable(&name.to_lowercase()));
    let name = if server.is_https() { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let exceptions = variable("NO_PROXY").unwrap_or_default().to_lowercase();
    let is_excepted =
        server.is_loopback() || exceptions.split(',').any(|entry| excepts(entry.trim(), server));
    let Some(proxy) = variable(name).filter(|_| !is_excepted) else { return Ok(None) };
    let proxy = usable(kubeconfig::url(proxy.trim()).as_ref());
    proxy.map(Some).ok_or_else(|| unusable(name, ", or add the server to NO_PROXY"))
}

/// Whether one entry of `NO_PROXY`, in lower case, covers the server.
fn excepts(entry: &str, server: &Address) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return server.ip().is_some_and(|ip| network.contains(&ip));
    }
    let (host, port) = match entry.rsplit_once(':') {
        // The colons in an IPv6 address without brackets do not introduce a port.
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            (host.trim_matches(['[', ']']), port)
        }
        _ => (entry, ""),
    };
    if host.is_empty() || (!port.is_empty() && port != server.port().to_string()) {
        return false;
    }
    if let Ok(ip) = host.parse::<IpAddr>() {
        return server.ip() == Some(ip.to_canonical());
    }
    let name = server.host().to_lowercase();
    match host.strip_prefix("*.").or(host.strip_prefix('.')) {
        _ if server.ip().is_some() => false,
        Some(domain) => name.ends_with(&format!(".{domain}")),
        None => name == host || name.ends_with(&format!(".{host}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(server: &str, variables: &[(&str, &str)]) -> Result<Option<String>, String> {
        let environment = Environment::new(variables.iter().copied(), "");
        let proxy = proxy_for(&Address::of(&server.parse().unwrap()), None, &environment);
        proxy.map(|proxy| proxy.map(|proxy| proxy.to_string())).map_err(|error| error.to_string())
    }

    #[test]
    fn each_scheme_has_its_variable_and_upper_case_wins() {
        let set = [("https_proxy", "lower.invalid:1"), ("HTTPS_PROXY", "me:word@upper.invalid:2")];
        assert_eq!(proxy("https://api.invalid", &set), Ok(Some("http://upper.invalid:2".into())));
        assert_eq!(proxy("https://api.invalid", &set[..1]), Ok(Some("http://lower.invalid:1".into())));
        assert_eq!(proxy("http://api.invalid", &set), Ok(None));
        assert_eq!(proxy("https://api.invalid", &[("ALL_PROXY", "all.invalid")]), Ok(None));
    }

    #[test]
    fn a_broken_variable_matters_only_where_it_would_be_used() {
        let broken = [("HTTPS_PROXY", "http://me:hunter2@bad host")];
        for loopback in ["https://127.0.0.2:6443", "https://[::1]:6443", "https://localhost"] {
            assert_eq!(proxy(loopback, &broken), Ok(None));
        }
        let error = proxy("https://api.invalid", &broken).unwrap_err();
        assert!(error.contains("HTTPS_PROXY") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn no_proxy_means_what_it_does_to_go() {
        for (entry, server, is_direct) in [
            ("*", "192.0.2.7", true),
            ("a, *", "api.invalid", true),
            ("api.invalid", "API.invalid", true),
            ("api.invalid", "one.api.invalid", true),
            ("api.invalid", "myapi.invalid", false),
            (".api.invalid", "api.invalid", false),
            (".api.invalid", "one.api.invalid", true),
            ("*.api.invalid", "api.invalid", false),
            ("*.API.invalid", "one.api.invalid", true),
            ("api.invalid:443", "api.invalid", true),
            ("api.invalid:443", "api.invalid:6443", false),
            ("192.0.2.7:6443", "192.0.2.7:6443", true),
            ("192.0.2.7:443", "192.0.2.7:6443", false),
            ("192.0.2.9/24", "192.0.2.7", true),
            ("2.7", "192.0.2.7", false),
            ("2001:db8::7", "[2001:db8::7]:6443", true),
            ("[2001:db8::7]:6443", "[2001:db8::7]:6443", true),
            ("2001:db8::/32", "[2001:db8::7]", true),
            (",:443,", "api.invalid", false),
        ] {
            let found =
                proxy(&format!("https://{server}"), &[("HTTPS_PROXY", "p.invalid"), ("no_proxy", entry)]);
            assert_eq!(found.unwrap().is_none(), is_direct, "{entry} and {server}");
        }
    }
}
