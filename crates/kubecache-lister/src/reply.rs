//! Reads the body of a successful response, with a stall timeout, and decompresses it.

use std::{io::Write, time::Duration};

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use futures::{
    StreamExt,
    stream::{BoxStream, Fuse},
};
use kubecache_codec::{MAX_OBJECT_BYTES, WireError, cause_of_response};
use kubecache_diagnostics::{Cause, CauseKind, Encoding, internal::Peer};

use crate::{Request, Response, Source};

const MOST_REDIRECTS: usize = 10;
const ERROR_BODY_LIMIT: usize = 64 << 10;
/// Larger chunks are split, because a reader can yield to other tasks only between chunks.
const LARGEST_CHUNK: usize = 32 << 10;

pub(crate) struct Reply {
    pub(crate) encoding: Encoding,
    /// The `Warning` headers.
    pub(crate) warnings: Vec<String>,
    pub(crate) etag: Option<String>,
    body: Fuse<BoxStream<'static, Result<Bytes, Cause>>>,
    gzip: Option<Inflater>,
    /// The unread remainder of a chunk that was split.
    rest: Bytes,
    /// How long to wait for the next chunk. `None` for a watch, which may be quiet for any length of time.
    pub(crate) stall_timeout: Option<Duration>,
}

impl Reply {
    /// Sends the request, and follows redirects that stay on the same server. Any status other than 2xx
    /// becomes an error.
    pub(crate) async fn open(
        source: &dyn Source,
        mut request: Request,
        stall_timeout: Duration,
    ) -> Result<Self, Cause> {
        let mut redirects = 0;
        loop {
            let response = within(Some(stall_timeout), source.fetch(request.clone())).await??;
            let is_redirect = matches!(response.code, 301..=303 | 307 | 308);
            let Some(location) = response.location.as_ref().filter(|_| is_redirect) else {
                return Self::of(response, stall_timeout).await;
            };
            redirects += 1;
            if !location.starts_with('/') || location.starts_with("//") {
                // Leave the query out of the message, because that of a login page may contain a token.
                let place = location.split('?').next().unwrap_or_default();
                let problem = format!(
                    "it redirects to {place}, which is not known to be the server; log in there, or put the API server's own address in the kubeconfig"
                );
                return Err(Cause::from_status(response.code, problem));
            }
            if redirects > MOST_REDIRECTS {
                let problem = format!(
                    "it redirects more than {MOST_REDIRECTS} times; check the proxy before the server"
                );
                return Err(Cause::from_status(response.code, problem));
            }
            request.uri.clone_from(location);
        }
    }

    /// Wraps a response. Any status other than 2xx becomes an error.
    pub(crate) async fn of(response: Response, stall_timeout: Duration) -> Result<Self, Cause> {
        let encoding = match response.content_type.as_str() {
            "" => Some(Encoding::Json),
            named => Encoding::from_content_type(named),
        };
        let mut reply = Self {
            encoding: encoding.unwrap_or_default(),
            warnings: response.warnings,
            etag: response.etag,
            body: response.body.fuse(),
            gzip: response.gzip.then(Inflater::default),
            rest: Bytes::new(),
            stall_timeout: Some(stall_timeout),
        };
        if !(200..300).contains(&response.code) {
            // Report the status code even if the body never arrives.
            let body = within(Some(stall_timeout), reply.read_up_to(ERROR_BODY_LIMIT))
                .await
                .flatten()
                .unwrap_or_default();
            let cause = cause_of_response(response.code, &response.content_type, &body);
            let cause =
                response.peer.as_deref().and_then(|peer| denial_naming(peer, &cause)).unwrap_or(cause);
            return Err(response.retry_after.into_iter().fold(cause, Cause::with_retry_after));
        }
        if encoding.is_none() {
            let problem = format!(
                "the server answered with `{}`; check that it is a Kubernetes API",
                response.content_type
            );
            return Err(Cause::new(CauseKind::Malformed, problem));
        }
        Ok(reply)
    }

    /// The next part of the body, or `None` at its end.
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, Cause> {
        if self.rest.is_empty() {
            let Some(chunk) = self.whole_chunk().await? else { return Ok(None) };
            self.rest = chunk;
        }
        Ok(Some(self.rest.split_to(self.rest.len().min(LARGEST_CHUNK))))
    }

    async fn whole_chunk(&mut self) -> Result<Option<Bytes>, Cause> {
        loop {
            if let Some(inflated) = self.gzip.as_mut().map(Inflater::inflate_some).transpose()?.flatten() {
                return Ok(Some(inflated));
            }
            match (within(self.stall_timeout, self.body.next()).await?.transpose()?, &mut self.gzip) {
                (Some(chunk), Some(gzip)) => gzip.input = chunk,
                (Some(chunk), None) => return Ok(Some(chunk)),
                (None, gzip) => return gzip.take().map(Inflater::finish).transpose(),
            }
        }
    }

    /// The whole body of a response that is one object.
    pub(crate) async fn read_all(mut self) -> Result<Vec<u8>, Cause> {
        let body = self.read_up_to(MAX_OBJECT_BYTES).await?;
        if body.len() > MAX_OBJECT_BYTES { Err(WireError::TooLarge.into()) } else { Ok(body) }
    }

    /// Reads the body, but stops after the chunk that exceeds `limit`.
    async fn read_up_to(&mut self, limit: usize) -> Result<Vec<u8>, Cause> {
        let mut body = Vec::new();
        while body.len() <= limit
            && let Some(chunk) = self.chunk().await?
        {
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}

/// Adds the server's URL to the message of a 401, which says only "Unauthorized". Adds the URL and the user
/// to a gateway's 403, which unlike the API server's own does not name the user.
fn denial_naming(peer: &Peer, cause: &Cause) -> Option<Cause> {
    let user = peer.user.as_ref().map_or("this user".into(), |name| format!("user `{name}`"));
    let what = match cause.kind() {
        CauseKind::Unauthorized => format!("{} does not accept the credentials", peer.url),
        CauseKind::Forbidden if !cause.message().contains("User \"") => {
            format!("{} refuses {user}", peer.url)
        }
        _ => return None,
    };
    let message = if cause.message().is_empty() { what } else { format!("{what}: {}", cause.message()) };
    Some(Cause::from_status(cause.code()?, message))
}

pub(crate) async fn within<T>(timeout: Option<Duration>, work: impl Future<Output = T>) -> Result<T, Cause> {
    let Some(timeout) = timeout else { return Ok(work.await) };
    tokio::time::timeout(timeout, work)
        .await
        .map_err(|_| Cause::new(CauseKind::Stalled, format!("the server sent nothing for {timeout:?}")))
}

/// Inflates a little at a time, so that a small input cannot become a huge allocation.
struct Inflater {
    decoder: Box<MultiGzDecoder<Vec<u8>>>,
    input: Bytes,
}

impl Default for Inflater {
    fn default() -> Self {
        Self { decoder: Box::new(MultiGzDecoder::new(Vec::new())), input: Bytes::new() }
    }
}

impl Inflater {
    const ENOUGH: usize = 128 << 10;
    const DAMAGED: WireError = WireError::Malformed("invalid gzip");

    fn inflate_some(&mut self) -> Result<Option<Bytes>, WireError> {
        while !self.input.is_empty() && self.decoder.get_ref().len() < Self::ENOUGH {
            let consumed = self.decoder.write(&self.input).ok().filter(|&consumed| consumed > 0);
            self.input.advance(consumed.ok_or(Self::DAMAGED)?);
        }
        Ok(Some(Bytes::from(std::mem::take(self.decoder.get_mut()))).filter(|inflated| !inflated.is_empty()))
    }

    fn finish(self) -> Result<Bytes, Cause> {
        Ok(self.decoder.finish().map_err(|_| Self::DAMAGED)?.into())
    }
}
