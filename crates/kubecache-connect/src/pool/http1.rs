//! HTTP/1.1, on hyper's pool: one connection for each request that is under way.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{
        Client,
        connect::{Connected, Connection},
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use parking_lot::Mutex;
use tower::Service;

use super::Body;
use crate::{
    dialer::{Dialer, Offer, Stream, in_time},
    failure::Failure,
};

/// The same number as Go keeps. More would only hold on to file descriptors after a burst.
const MOST_IDLE_CONNECTIONS: usize = 25;

pub(super) struct Http1 {
    client: Client<TimeoutConnector<Connector>, Full<Bytes>>,
    spare: Spare,
}

/// A connection that was opened for HTTP/2, but on which the server chose HTTP/1.1. The next request uses it.
#[derive(Clone, Default)]
pub(super) struct Spare(Arc<Mutex<Option<Stream>>>);

impl Spare {
    pub(super) fn put(&self, stream: Stream) {
        *self.0.lock() = Some(stream);
    }
}

impl Http1 {
    pub(super) fn new(dialer: Arc<Dialer>, write_timeout: Option<Duration>) -> Self {
        let spare = Spare::default();
        let mut connector = TimeoutConnector::new(Connector { dialer, spare: spare.clone() });
        connector.set_write_timeout(write_timeout);
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_max_idle_per_host(MOST_IDLE_CONNECTIONS)
            .build(connector);
        Self { client, spare }
    }

    pub(super) fn spare(&self) -> Spare {
        self.spare.clone()
    }

    pub(super) async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, Failure> {
        let response =
            self.client.request(request.map(Full::new)).await.map_err(|error| Failure::of(&error))?;
        Ok(response.map(|body| body.map_err(|error| Failure::of(&error)).boxed_unsync()))
    }
}

#[derive(Clone)]
struct Connector {
    dialer: Arc<Dialer>,
    spare: Spare,
}

impl Service<Uri> for Connector {
    type Response = Socket;
    type Error = Failure;
    type Future = BoxFuture<'static, Result<Socket, Failure>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let (dialer, spare) = (self.dialer.clone(), self.spare.0.lock().take());
        Box::pin(async move {
            let stream = match spare {
                Some(stream) => stream,
                None => in_time(dialer.connect_timeout, dialer.dial(Offer::Http1)).await?.stream,
            };
            Ok(Socket { io: TokioIo::new(stream), is_proxy: dialer.forwarding_proxy().is_some() })
        })
    }
}

/// A stream that tells hyper whether it leads to a proxy, which needs absolute URLs in requests.
struct Socket {
    io: TokioIo<Stream>,
    is_proxy: bool,
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_proxy)
    }
}

impl Read for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl Write for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
