//! Resolves the `Location` of a redirect for kube's client, which takes only a path and prefixes it with the
//! server's URL.

use http::Uri;

/// Returns the path to request through the client, if `location` is known to be under the server's URL.
/// Otherwise returns a full URL, which is never followed.
pub(super) fn resolve(location: &str, asked_path: &str, server: Option<&Uri>) -> String {
    let is_url = location.starts_with("//")
        || location.split(['/', '?']).next().is_some_and(|first| first.contains(':'));
    match server {
        _ if location.starts_with('?') => format!("{asked_path}{location}"),
        _ if !is_url && !location.starts_with('/') => {
            format!("{}/{location}", asked_path.rsplit_once('/').unwrap_or_default().0)
        }
        None => location.into(),
        Some(server) => {
            let scheme = server.scheme_str().unwrap_or_default();
            let url = match location.starts_with("//") {
                true => format!("{scheme}:{location}"),
                false if is_url => location.into(),
                false => {
                    format!("{scheme}://{}{location}", server.authority().map_or("", |host| host.as_str()))
                }
            };
            path_under(server, &url).unwrap_or(url)
        }
    }
}

fn path_under(server: &Uri, url: &str) -> Option<String> {
    let url = url.parse::<Uri>().ok().filter(|url| origin(url) == origin(server))?;
    let rest = url.path_and_query()?.as_str().strip_prefix(server.path().trim_end_matches('/'))?;
    rest.starts_with('/').then(|| rest.into())
}

fn origin(url: &Uri) -> (Option<&str>, Option<String>, u16) {
    let usual_port = if url.scheme_str() == Some("http") { 80 } else { 443 };
    (url.scheme_str(), url.host().map(str::to_lowercase), url.port_u16().unwrap_or(usual_port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_lies_under_the_servers_url_becomes_a_path() {
        let server = "https://api.invalid/clusters/one/".parse().unwrap();
        for (location, resolved) in [
            ("https://API.invalid:443/clusters/one/api/v2?a=b", "/api/v2?a=b"),
            ("//api.invalid/clusters/one/api", "/api"),
            ("/clusters/one/api", "/api"),
            ("nodes?a=b:c", "/api/v1/nodes?a=b:c"),
            ("?a=b", "/api/v1/pods?a=b"),
            ("/clusters/one-more/api", "https://api.invalid/clusters/one-more/api"),
            ("http://api.invalid/clusters/one/api", "http://api.invalid/clusters/one/api"),
            ("https://api.invalid:8443/clusters/one/api", "https://api.invalid:8443/clusters/one/api"),
            ("//other.invalid/clusters/one/api", "https://other.invalid/clusters/one/api"),
        ] {
            assert_eq!(resolve(location, "/api/v1/pods", Some(&server)), resolved);
        }
    }
}
