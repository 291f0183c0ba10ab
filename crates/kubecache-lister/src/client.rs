mod redirect;

use std::{error::Error, fmt, io, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::TryStreamExt;
use http::header::{
    ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, ETAG, IF_NONE_MATCH, LOCATION, RETRY_AFTER,
    WARNING,
};
use http_body_util::BodyExt;
use kube_client::{Client, client::Body};
use kubecache_diagnostics::{
    Cause, CauseKind, Verb,
    internal::{LargeResponse, Peer},
};
use parking_lot::RwLock;

use crate::{Request, Response, Source};

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews";

/// The [`Source`] that sends requests to a real API server, through kube's client.
///
/// Build the client with `Config::default_retry` turned off. Otherwise kube silently retries 429, 503 and 504
/// responses for minutes, and the cache can only report that nothing is arriving.
pub struct ClientSource {
    client: RwLock<Client>,
}

impl ClientSource {
    /// Creates a source that uses `client`.
    pub fn new(client: Client) -> Self {
        Self { client: RwLock::new(client) }
    }

    /// The client in use.
    pub fn client(&self) -> Client {
        self.client.read().clone()
    }

    /// Sends later requests through another client, which must reach the same cluster.
    pub fn replace(&self, client: Client) {
        *self.client.write() = client;
    }

    async fn send(&self, request: http::request::Builder, body: Body) -> Result<Response, Cause> {
        let request = request.body(body).map_err(|error| cause(CauseKind::Rejected, &error))?;
        let asked = request.uri().clone();
        // `send` is the only method of kube's client that keeps the response's headers, and the status code
        // of an error in protobuf.
        let (head, body) = self
            .client()
            .send(request)
            .await
            .map_err(|error| cause(CauseKind::Unreachable, &error))?
            .into_parts();
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        let peer = head.extensions.get::<Arc<Peer>>();
        let server = || peer?.url.parse().ok();
        let warnings = head.headers.get_all(WARNING).iter();
        let body = body.into_data_stream().map_err(|error| cause(CauseKind::Interrupted, &error));
        Ok(Response {
            retry_after: header(RETRY_AFTER)
                .and_then(|text| text.trim().parse().ok())
                .map(Duration::from_secs),
            gzip: header(CONTENT_ENCODING).is_some_and(|text| text.eq_ignore_ascii_case("gzip")),
            location: header(LOCATION)
                .map(|location| redirect::resolve(location, asked.path(), server().as_ref())),
            etag: header(ETAG).map(Into::into),
            peer: peer.cloned(),
            warnings: warnings.map(|value| String::from_utf8_lossy(value.as_bytes()).into()).collect(),
            ..Response::new(head.status.as_u16(), header(CONTENT_TYPE).unwrap_or_default(), body)
        })
    }
}

#[async_trait]
impl Source for ClientSource {
    async fn fetch(&self, request: Request) -> Result<Response, Cause> {
        let (uri, is_list) = (request.uri(), request.verb() == Verb::List);
        // Tell the transport which responses are likely to be large. Most lists end with their first page, so
        // the large ones are later pages and unpaged lists.
        let is_large = is_list && (!uri.contains("limit=") || uri.contains("continue="));
        let mut head = http::Request::get(uri)
            .header(ACCEPT, request.accept())
            // Always set this header. Otherwise kube's `gzip` feature would ask for compression on watches
            // too.
            .header(ACCEPT_ENCODING, if request.accepts_gzip() { "gzip" } else { "identity" });
        if is_large {
            let is_part = uri.contains("limit=") || uri.contains("/namespaces/");
            head = head.extension(if is_part { LargeResponse::Part } else { LargeResponse::WholeKind });
        }
        if let Some(etag) = request.if_none_match() {
            head = head.header(IF_NONE_MATCH, etag);
        }
        self.send(head, Body::empty()).await
    }

    async fn review_rules(&self, namespace: &str) -> Result<Response, Cause> {
        let review = serde_json::json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectRulesReview",
            "spec": {"namespace": namespace},
        });
        let request = http::Request::post(REVIEWS)
            .header(ACCEPT, "application/json")
            .header(ACCEPT_ENCODING, "identity")
            .header(CONTENT_TYPE, "application/json");
        self.send(request, review.to_string().into_bytes().into()).await
    }

    fn default_namespace(&self) -> Option<String> {
        Some(self.client.read().default_namespace().into())
    }
}

/// Converts a transport error to a cause. If the error contains a `Cause`, as those of `kubecache-connect`
/// do, that is returned. Otherwise the chain of errors is joined into one line, leaving out each error whose
/// text ends with that of the next.
fn cause(kind: CauseKind, error: &(dyn Error + 'static)) -> Cause {
    let links = || std::iter::successors(Some(error), |&error| error.source());
    // Look inside `io::Error` too, because its `source` skips the error that it wraps.
    let given = links().find_map(|link| {
        link.downcast_ref::<Cause>().or_else(|| link.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref())
    });
    if let Some(given) = given {
        return given.clone();
    }
    let chain: Vec<_> = links().map(ToString::to_string).collect();
    let adds_something = |&(position, text): &(usize, &String)| {
        chain.get(position + 1).is_none_or(|next| !text.ends_with(next))
    };
    Cause::new(
        kind,
        chain
            .iter()
            .enumerate()
            .filter(adds_something)
            .map(|(_, text)| text.as_str())
            .collect::<Vec<_>>()
            .join(": "),
    )
}

impl fmt::Debug for ClientSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientSource").finish_non_exhaustive()
    }
}
