//! HTTP/2, on as many connections as the server's stream limit calls for.
//!
//! hyper's own pool keeps one connection per host, and queues the requests that exceed the limit. Watches
//! last for minutes, so a request that is queued behind them would hang. So each request here first reserves
//! a stream:
//!
//! 1. It takes the first connection that has room, even one that is still being opened, or else opens
//!    another.
//! 2. It waits until the server has announced that connection's stream limit. If the reservation is over the
//!    limit, it starts again.
//! 3. It gives the stream back when its response is dropped.

mod connection;
mod liveness;
#[cfg(test)]
mod tests;

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use connection::{Connection, Reservation};
use futures::future::BoxFuture;
use h2::{Reason, RecvStream, client::SendRequest};
use http::{Request, Response, Version, header::CONTENT_LENGTH};
use http_body_util::BodyExt;
use hyper::body::Frame;
use parking_lot::Mutex;

use super::Body;
use crate::{dialer::Stream, failure::Failure};

/// How many times a request is attempted if the server keeps rejecting it without processing it.
const MOST_ATTEMPTS: usize = 5;

/// Resolves to `None` if the server chooses HTTP/1.1.
type Dialing = BoxFuture<'static, Result<Option<Stream>, Failure>>;

pub(super) struct Http2 {
    dial: Box<dyn Fn() -> Dialing + Send + Sync>,
    connect_timeout: Option<Duration>,
    connections: Mutex<Vec<Connection>>,
}

pub(super) enum Sent {
    Answered(Response<Body>),
    /// The server does not speak HTTP/2, so nothing was sent.
    NotSpoken,
}

/// Why an attempt brought no response.
enum Unanswered {
    /// The server has not processed the request and never will, so it is safe to retry.
    Unseen(h2::Error),
    Lost(h2::Error),
}

impl Http2 {
    pub(super) fn new(
        dial: impl Fn() -> Dialing + Send + Sync + 'static,
        connect_timeout: Option<Duration>,
    ) -> Self {
        Self { dial: Box::new(dial), connect_timeout, connections: Mutex::default() }
    }

    pub(super) async fn send(&self, request: &Request<Bytes>) -> Result<Sent, Failure> {
        let mut attempts = 0;
        loop {
            let reservation = self.reserve();
            let Some(sender) = reservation.sender().await? else { return Ok(Sent::NotSpoken) };
            if !reservation.is_within_limit(&sender) {
                continue;
            }
            attempts += 1;
            match exchange(sender, request).await {
                Ok(response) => {
                    let response = response.map(|stream| ResponseBody { stream, reservation }.boxed_unsync());
                    return Ok(Sent::Answered(response));
                }
                Err(Unanswered::Unseen(_)) if attempts < MOST_ATTEMPTS => reservation.retire_connection(),
                Err(Unanswered::Unseen(error) | Unanswered::Lost(error)) => {
                    return Err(reservation.explain(&error));
                }
            }
        }
    }

    fn reserve(&self) -> Reservation {
        let mut connections = self.connections.lock();
        connections.retain(|connection| !connection.is_retired());
        connections.iter().find_map(Connection::reserve).unwrap_or_else(|| {
            let (connection, reservation) = Connection::open((self.dial)(), self.connect_timeout);
            connections.push(connection);
            reservation
        })
    }
}

async fn exchange(
    sender: SendRequest<Bytes>,
    request: &Request<Bytes>,
) -> Result<Response<RecvStream>, Unanswered> {
    let body = request.body().clone();
    let mut head = Request::new(());
    *head.method_mut() = request.method().clone();
    *head.uri_mut() = request.uri().clone();
    *head.version_mut() = Version::HTTP_2;
    *head.headers_mut() = request.headers().clone();
    // HTTP/2 forbids the headers that manage an HTTP/1.1 connection.
    for name in ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding"] {
        head.headers_mut().remove(name);
    }
    if !body.is_empty() {
        head.headers_mut().insert(CONTENT_LENGTH, body.len().into());
    }
    let response = {
        let mut sender = sender.ready().await.map_err(Unanswered::Unseen)?;
        let (response, mut upload) =
            sender.send_request(head, body.is_empty()).map_err(Unanswered::Unseen)?;
        if !body.is_empty() {
            // If the stream has failed already, the response says why.
            let _ = upload.send_data(body, true);
        }
        response
    };
    response.await.map_err(|error| {
        // h2 reports a GOAWAY to the streams after the last one that the server accepted, and those are safe
        // to retry. But if the GOAWAY has an error code, the accepted streams get it too when the connection
        // ends, so only `NO_ERROR` proves that a request was not processed.
        let is_turned_away = error.is_go_away() && error.reason() == Some(Reason::NO_ERROR);
        let is_refused = error.is_reset() && error.reason() == Some(Reason::REFUSED_STREAM);
        if error.is_remote() && (is_turned_away || is_refused) {
            Unanswered::Unseen(error)
        } else {
            Unanswered::Lost(error)
        }
    })
}

struct ResponseBody {
    // Declared first so that it is dropped first: the stream must be closed before its reservation is
    // released.
    stream: RecvStream,
    reservation: Reservation,
}

impl hyper::body::Body for ResponseBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        Poll::Ready(ready!(self.stream.poll_data(cx)).map(|data| {
            let data = data.map_err(|error| self.reservation.explain(&error))?;
            // This fails only if the stream has ended, and then the server needs no more flow-control
            // capacity.
            let _ = self.stream.flow_control().release_capacity(data.len());
            Ok(Frame::data(data))
        }))
    }
}
