//! Decides which handler a request goes to. Any request that is not listed here is refused.

use http::{Method, header::UPGRADE, request::Parts};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    read::Read,
    refusal::Refusal,
    target::{Target, segments},
};

/// The API group of the metrics server. It cannot be watched, so its requests are forwarded to the cluster.
pub const METRICS_GROUP: &str = "metrics.k8s.io";
const LONGEST_URI: usize = 32 << 10;
const NOT_IN_A_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Debug)]
pub(crate) enum Route {
    Version,
    /// `/api`
    CoreVersions,
    /// `/apis`
    Groups,
    Group(String),
    Resources(String),
    Read(Box<Read>),
    AccessReview,
    /// Forward the request to this URI, which has been rebuilt from the validated parts of the original.
    PassOn(String),
    /// Forward a request for logs, but only if the cache serves that pod.
    Logs(Box<Read>, String),
    Write,
}

pub(crate) fn route(head: &Parts) -> Result<Route, Refusal> {
    if head.headers.keys().any(|name| name.as_str().starts_with("impersonate-")) {
        return Err(Refusal::new(
            403,
            "this cache has the view of one user, and cannot impersonate; ask the real server",
        ));
    }
    if head.uri.path_and_query().is_some_and(|uri| uri.as_str().len() > LONGEST_URI) {
        return Err(Refusal::new(414, "the URL is longer than 32 KiB; shorten the selectors"));
    }
    let segments = segments(head.uri.path());
    // The API server allows none of these in a name, and a proxy on the way to it might interpret them as
    // path traversal.
    if segments.iter().any(|segment| matches!(segment.as_str(), "." | "..") || segment.contains(['/', '%'])) {
        return Err(Refusal::new(
            400,
            "a part of the path is `.` or `..`, or holds `/` or `%`; no name does",
        ));
    }
    let target = Target::of(head.uri.path()).filter(|target| !target.plural.is_empty());
    let leads_inside =
        |target: &Target| matches!(target.subresource.as_str(), "exec" | "attach" | "portforward" | "proxy");
    if head.headers.contains_key(UPGRADE) || target.as_ref().is_some_and(leads_inside) {
        return Err(Refusal::new(
            403,
            "this cache opens no connection into the cluster; use the real server for that",
        ));
    }
    let uri = || uri_of(&segments, head);
    let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
    Ok(match (&segments[..], target) {
        (["apis", "authorization.k8s.io", "v1", "selfsubjectaccessreviews"], _)
            if head.method == Method::POST =>
        {
            Route::AccessReview
        }
        (["apis", "authorization.k8s.io" | "authentication.k8s.io", ..], _)
            if head.method == Method::POST =>
        {
            return Err(Refusal::new(
                405,
                "this cache tells only whether one request is allowed; ask the real server",
            ));
        }
        _ if head.method != Method::GET => Route::Write,
        (["version"], _) => Route::Version,
        (["api"], _) => Route::CoreVersions,
        (["apis"], _) => Route::Groups,
        (["apis", group], _) => Route::Group((*group).into()),
        (["api", version], _) => Route::Resources((*version).into()),
        (["apis", group, version], _) => Route::Resources(format!("{group}/{version}")),
        (["openapi", "v2"] | ["openapi", "v3", ..], _) => Route::PassOn(uri()),
        (["api", "v1", "namespaces", _, "pods", _, "log"], Some(pod)) => {
            Route::Logs(Read::of_object(pod).into(), uri())
        }
        (_, Some(target)) if !target.subresource.is_empty() => {
            return Err(Refusal::new(
                403,
                format_args!("this cache does not serve `{}`; ask the real server", target.subresource),
            ));
        }
        (_, Some(target)) if target.group == METRICS_GROUP => Route::PassOn(uri()),
        (_, Some(target)) => Route::Read(Read::parse(target, head)?.into()),
        _ => return Err(Refusal::no_such_path()),
    })
}

fn uri_of(segments: &[String], head: &Parts) -> String {
    let path = segments
        .iter()
        .flat_map(|segment| ["/"].into_iter().chain(utf8_percent_encode(segment, NOT_IN_A_SEGMENT)));
    let pairs = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    format!("{}?{query}", String::from_iter(path)).trim_end_matches('?').into()
}

/// Parses a request, for the fuzzer. Returns `None` if the request is refused, `Some(Some(uri))` if it would
/// be forwarded, and otherwise `Some(None)`.
pub fn parse_request(head: &Parts, body: &[u8]) -> Option<Option<String>> {
    match route(head).ok()? {
        Route::PassOn(uri) | Route::Logs(_, uri) => Some(Some(uri)),
        Route::AccessReview => crate::review::Attributes::parse(body).ok().map(|_| None),
        _ => Some(None),
    }
}
