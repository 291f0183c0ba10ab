//! Replies, whole or streamed.

use std::{
    fmt::{self, Display},
    io,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use http::{
    HeaderValue, Response,
    header::{CONTENT_TYPE, WARNING},
};
use http_body::{Body, Frame};
use serde_json::Value;

/// The body of an [`ApiServer`](crate::ApiServer)'s response. It is encoded piece by piece as it is read.
pub struct ReplyBody(BoxStream<'static, io::Result<Bytes>>);

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.poll_next_unpin(context).map_ok(Frame::data)
    }
}

impl fmt::Debug for ReplyBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyBody").finish_non_exhaustive()
    }
}

/// Builds a response from a stream. An error aborts the body, which the client notices. `held`, such as a
/// permit, is kept alive until the body is dropped.
pub(crate) fn streamed<E: Display>(
    content_type: &str,
    chunks: impl Stream<Item = Result<Bytes, E>> + Send + 'static,
    held: impl Send + 'static,
) -> Response<ReplyBody> {
    let chunks = chunks.map_err(move |error| {
        let _held = &held;
        io::Error::other(error.to_string())
    });
    let mut reply = Response::new(ReplyBody(chunks.boxed()));
    reply.headers_mut().extend(HeaderValue::try_from(content_type).ok().map(|value| (CONTENT_TYPE, value)));
    reply
}

pub(crate) fn whole(content_type: &str, body: impl Into<Bytes>) -> Response<ReplyBody> {
    streamed(content_type, futures::stream::iter([io::Result::Ok(body.into())]), ())
}

pub(crate) fn json(document: &Value) -> Response<ReplyBody> {
    whole("application/json", document.to_string())
}

/// Adds a `Warning` header, which kubectl prints.
pub(crate) fn warn(reply: &mut Response<ReplyBody>, text: &str) {
    let plain = text.chars().map(|c| match c {
        '"' | '\\' => '\'',
        ' '..='~' => c,
        _ => '?',
    });
    if let Ok(value) = HeaderValue::try_from(format!("299 - \"{}\"", String::from_iter(plain))) {
        reply.headers_mut().append(WARNING, value);
    }
}
