//! The connections to one server that use one client certificate.

mod http1;
mod http2;
mod own_connection;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::FutureExt;
use http::{
    Request, Response,
    header::{PROXY_AUTHORIZATION, UPGRADE},
};
use http_body_util::combinators::UnsyncBoxBody;
use http1::Http1;
use http2::{Http2, Sent};
use kubecache_diagnostics::internal::LargeResponse;

use crate::{
    dialer::{Dialer, Offer},
    failure::Failure,
};

pub(crate) type Body = UnsyncBoxBody<Bytes, Failure>;

/// After the pool is dropped, each connection closes when its last response has ended.
pub(crate) struct Pool {
    dialer: Arc<Dialer>,
    http1: Http1,
    http2: Http2,
    /// True until the server picks HTTP/1.1 in a handshake.
    may_speak_http2: AtomicBool,
}

#[derive(Clone, Copy)]
pub(crate) struct PoolOptions {
    pub(crate) allows_http2: bool,
    pub(crate) write_timeout: Option<Duration>,
}

impl Pool {
    pub(crate) fn new(dialer: Dialer, options: PoolOptions) -> Self {
        let dialer = Arc::new(dialer);
        let http1 = Http1::new(dialer.clone(), options.write_timeout);
        let (for_http2, spare) = (dialer.clone(), http1.spare());
        let dial = move || {
            let (dialer, spare) = (for_http2.clone(), spare.clone());
            async move {
                let dialed = dialer.dial(Offer::Http2OrHttp1).await?;
                if dialed.is_http2 {
                    return Ok(Some(dialed.stream));
                }
                spare.put(dialed.stream);
                Ok(None)
            }
            .boxed()
        };
        Self {
            may_speak_http2: (options.allows_http2 && dialer.server.is_https()).into(),
            http2: Http2::new(dial, dialer.connect_timeout),
            http1,
            dialer,
        }
    }

    pub(crate) fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    /// Sends the request. It is retried only if the server is known not to have processed it.
    pub(crate) async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Body>, Failure> {
        // An upgrade, as for exec or port-forward, takes over a whole connection. Large lists use HTTP/1.1
        // too, because kube-apiserver sends them about 20% faster that way.
        let large = request.extensions().get::<LargeResponse>().copied();
        let needs_http1 = request.headers().contains_key(UPGRADE) || large.is_some();
        if large == Some(LargeResponse::WholeKind) && self.dialer.server.is_https() {
            return Box::pin(own_connection::send(&self.dialer, request)).await;
        }
        if self.may_speak_http2.load(Ordering::Relaxed) && !needs_http1 {
            match self.http2.send(&request).await? {
                Sent::Answered(response) => return Ok(response),
                Sent::NotSpoken => self.may_speak_http2.store(false, Ordering::Relaxed),
            }
        }
        if let Some(authorization) = self.dialer.forwarding_proxy().and_then(|proxy| proxy.authorization()) {
            request.headers_mut().insert(PROXY_AUTHORIZATION, authorization);
        }
        // Boxed, so that this future does not add to the size of the many requests that use HTTP/2.
        Box::pin(self.http1.send(request)).await
    }
}
