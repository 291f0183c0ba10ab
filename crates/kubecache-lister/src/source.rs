use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{Stream, StreamExt, stream::BoxStream};
use kubecache_diagnostics::{Cause, CauseKind, Verb, internal::Peer};

/// The origin of responses: a Kubernetes API server, or a fake of one. A source never modifies the cluster.
#[async_trait]
pub trait Source: fmt::Debug + Send + Sync + 'static {
    /// Sends a `GET`, and returns as soon as the headers have arrived. It need not retry or time out, because
    /// the caller does both.
    ///
    /// # Errors
    /// Only if there is no response. A response with any status code is `Ok`.
    async fn fetch(&self, request: Request) -> Result<Response, Cause>;

    /// Posts a SelfSubjectRulesReview for `namespace`, and returns the JSON response as
    /// [`fetch`](Self::fetch) does. Implementing this is optional, because reviews only decide which
    /// namespaces are tried first.
    ///
    /// # Errors
    /// If there is no response. The default implementation always fails.
    async fn review_rules(&self, namespace: &str) -> Result<Response, Cause> {
        let _ = namespace;
        Err(Cause::new(CauseKind::Unsupported, "this source makes no rules reviews"))
    }

    /// The namespace of the kubeconfig's context, or of the pod that this runs in.
    fn default_namespace(&self) -> Option<String> {
        None
    }
}

/// A `GET` to the API server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub(crate) verb: Verb,
    pub(crate) uri: String,
    pub(crate) accept: String,
    pub(crate) gzip: bool,
    pub(crate) if_none_match: Option<String>,
}

impl Request {
    /// A request for an uncompressed response.
    pub fn new(verb: Verb, uri: impl Into<String>, accept: impl Into<String>) -> Self {
        Self { verb, uri: uri.into(), accept: accept.into(), gzip: false, if_none_match: None }
    }

    /// What the request is for, such as a list or a watch.
    pub fn verb(&self) -> Verb {
        self.verb
    }

    /// The path and query, percent-encoded.
    pub fn uri(&self) -> &str {
        &self.uri
    }

    /// The `Accept` header.
    pub fn accept(&self) -> &str {
        &self.accept
    }

    /// Whether the response may be compressed with gzip.
    pub fn accepts_gzip(&self) -> bool {
        self.gzip
    }

    /// The `If-None-Match` header. It is only ever the [`ETag`](Response::with_etag) of an earlier response.
    pub fn if_none_match(&self) -> Option<&str> {
        self.if_none_match.as_deref()
    }
}

/// A response whose body is still arriving.
pub struct Response {
    pub(crate) code: u16,
    pub(crate) content_type: String,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) gzip: bool,
    pub(crate) location: Option<String>,
    pub(crate) etag: Option<String>,
    pub(crate) warnings: Vec<String>,
    pub(crate) peer: Option<Arc<Peer>>,
    pub(crate) body: BoxStream<'static, Result<Bytes, Cause>>,
}

impl Response {
    /// Creates a response. If the connection breaks, `body` must yield an error and not just end. Otherwise a
    /// broken watch would look like one that the server had ended normally.
    pub fn new(
        code: u16,
        content_type: impl Into<String>,
        body: impl Stream<Item = Result<Bytes, Cause>> + Send + 'static,
    ) -> Self {
        let (retry_after, gzip, location, etag, warnings, peer) = Default::default();
        Self {
            code,
            content_type: content_type.into(),
            retry_after,
            gzip,
            location,
            etag,
            warnings,
            peer,
            body: body.boxed(),
        }
    }

    /// With a `Retry-After` header.
    #[must_use]
    pub fn with_retry_after(mut self, pause: Duration) -> Self {
        self.retry_after = Some(pause);
        self
    }

    /// With `Content-Encoding: gzip`.
    #[must_use]
    pub fn with_gzip(mut self) -> Self {
        self.gzip = true;
        self
    }

    /// With a `Location` header. A redirect is followed only if this is a path that can be passed to
    /// [`Source::fetch`], and not a full URL.
    #[must_use]
    pub fn with_location(mut self, location: impl Into<String>) -> Self {
        self.location = Some(location.into());
        self
    }

    /// With an `ETag` header. It is used only for discovery responses.
    #[must_use]
    pub fn with_etag(mut self, etag: impl Into<String>) -> Self {
        self.etag = Some(etag.into());
        self
    }

    /// With one more `Warning` header, such as `299 - "v1 Endpoints is deprecated"`.
    #[must_use]
    pub fn with_warning(mut self, header: impl Into<String>) -> Self {
        self.warnings.push(header.into());
        self
    }

    /// The status code.
    pub fn code(&self) -> u16 {
        self.code
    }

    /// The `Content-Type` header.
    pub fn content_type(&self) -> &str {
        &self.content_type
    }

    /// The `Retry-After` header.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// The `Location` header.
    pub fn location(&self) -> Option<&str> {
        self.location.as_deref()
    }

    /// The `ETag` header.
    pub fn etag(&self) -> Option<&str> {
        self.etag.as_deref()
    }

    /// The `Warning` headers.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether the body is compressed.
    pub fn is_gzip(&self) -> bool {
        self.gzip
    }

    /// The body, as it was sent.
    pub fn into_body(self) -> BoxStream<'static, Result<Bytes, Cause>> {
        self.body
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response")
            .field("code", &self.code)
            .field("content_type", &self.content_type)
            .finish_non_exhaustive()
    }
}
