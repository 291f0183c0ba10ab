//! One HTTP/1.1 request on a new connection, which is driven by the task that reads the response.
//!
//! A pooled connection runs on a task of its own, and hands over each chunk of the body separately.
//! kube-apiserver sends each object of a list as a chunk, so that would wake another thread for every object.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderValue, Request, Response, Uri, header::HOST};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::{Frame, Incoming},
    client::conn::http1,
};
use hyper_util::rt::TokioIo;

use super::Body;
use crate::{
    dialer::{Dialer, Offer, Stream, in_time},
    failure::Failure,
};

/// The server must be an `https://` one, so that any proxy is only a tunnel.
pub(super) async fn send(dialer: &Dialer, request: Request<Bytes>) -> Result<Response<Body>, Failure> {
    send_on(in_time(dialer.connect_timeout, dialer.dial(Offer::Http1)).await?.stream, request).await
}

async fn send_on(stream: Stream, mut request: Request<Bytes>) -> Result<Response<Body>, Failure> {
    move_host_to_header(&mut request)?;
    let (mut sender, connection) =
        http1::handshake(TokioIo::new(stream)).await.map_err(|error| Failure::of(&error))?;
    let mut connection = Connection(Some(Box::new(connection)));
    let mut response = Box::pin(sender.send_request(request.map(Full::new)));
    let response = poll_fn(|cx| connection.drive(cx, |cx| response.poll_unpin(cx))).await;
    let response = response.map_err(|error| Failure::of(&error))?;
    Ok(response.map(|body| DrivingBody { body, connection }.boxed_unsync()))
}

/// HTTP/1.1 wants only the path in the request line, and the host in a header.
fn move_host_to_header(request: &mut Request<Bytes>) -> Result<(), Failure> {
    let url = std::mem::take(request.uri_mut());
    let host = url.host().unwrap_or_default();
    let host = url
        .port_u16()
        .filter(|&port| port != 443)
        .map_or_else(|| host.into(), |port| format!("{host}:{port}"));
    request
        .headers_mut()
        .entry(HOST)
        .or_insert(HeaderValue::try_from(host).map_err(|error| Failure::of(&error))?);
    *request.uri_mut() = url.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    Ok(())
}

/// `None` once it has ended.
struct Connection(Option<Box<http1::Connection<TokioIo<Stream>, Full<Bytes>>>>);

impl Connection {
    /// Polls something that waits for this connection. If that is not ready, lets the connection work first.
    fn drive<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        if let ready @ Poll::Ready(_) = poll(cx) {
            return ready;
        }
        // The result is not needed, because hyper also reports a failure through the response or its body.
        self.0.take_if(|connection| connection.poll_unpin(cx).is_ready());
        poll(cx)
    }
}

struct DrivingBody {
    body: Incoming,
    connection: Connection,
}

impl hyper::body::Body for DrivingBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let Self { body, connection } = &mut *self;
        connection.drive(cx, |cx| Pin::new(&mut *body).poll_frame(cx)).map_err(|error| Failure::of(&error))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const HEAD: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";

    /// Returns the request as the server got it, and the body as the client got it. The server sends
    /// `response` a few bytes at a time, and then closes the connection.
    async fn exchange(url: &str, response: String) -> (String, Result<Bytes, Failure>) {
        let (client, mut server) = tokio::io::duplex(7);
        let server = tokio::spawn(async move {
            let mut request = Vec::new();
            while !request.ends_with(b"\r\n\r\n") {
                request.push(server.read_u8().await.unwrap());
            }
            server.write_all(response.as_bytes()).await.unwrap();
            String::from_utf8(request).unwrap()
        });
        let request = Request::get(url).body(Bytes::new()).unwrap();
        let body = async { Ok(send_on(Box::new(client), request).await?.collect().await?.to_bytes()) }.await;
        (server.await.unwrap(), body)
    }

    #[tokio::test]
    async fn the_host_goes_into_a_header_and_every_chunk_arrives() {
        let response = format!("{HEAD}{}0\r\n\r\n", "3\r\npod\r\n".repeat(1000));
        for (authority, host) in [("api.invalid:443", "api.invalid"), ("[::1]:6443", "[::1]:6443")] {
            let (request, body) =
                exchange(&format!("https://{authority}/api/v1/pods?a=b"), response.clone()).await;
            assert_eq!(request, format!("GET /api/v1/pods?a=b HTTP/1.1\r\nhost: {host}\r\n\r\n"));
            assert_eq!(body.unwrap(), "pod".repeat(1000));
        }
    }

    #[tokio::test]
    async fn a_response_that_is_cut_short_anywhere_is_a_failure() {
        let response = format!("{HEAD}3\r\npod\r\n3\r\npod\r\n0\r\n\r\n");
        for length in 0..response.len() {
            let (_, body) = exchange("https://api.invalid/", response[..length].into()).await;
            assert!(body.is_err(), "after {length} bytes");
        }
    }
}
