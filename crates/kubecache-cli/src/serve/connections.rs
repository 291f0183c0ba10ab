//! Accepts TLS connections, and requires the token on every route except `/readyz`.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Router, body::Body, http::Request};
use hyper::{body::Incoming, service::Service};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use kubecache_server::internal::refusal_reply;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::sleep,
};
use tokio_rustls::TlsAcceptor;

use super::credentials::Credentials;
use crate::Failure;

/// Stays below the usual limit of 1,024 open files per process.
const MOST_CONNECTIONS: usize = 768;
const MOST_STREAMS: u32 = 1000;
const LARGEST_HEAD: u32 = 64 << 10;
/// A connection that has not sent the token by then is closed, so that unauthenticated clients cannot use up
/// all the connections.
const TIME_TO_SHOW_TOKEN: Duration = Duration::from_secs(10);
/// `accept` keeps failing while the process is out of file descriptors, so pause instead of spinning.
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

pub(super) async fn serve(
    listener: TcpListener,
    credentials: Credentials,
    routes: Router,
) -> Result<(), Failure> {
    let (credentials, places) = (Arc::new(credentials), Arc::new(Semaphore::new(MOST_CONNECTIONS)));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(AFTER_FAILED_ACCEPT).await;
            continue;
        };
        let (credentials, routes) = (credentials.clone(), routes.clone());
        tokio::spawn(async move {
            let (_place, has_shown_token) = (place, Arc::new(AtomicBool::new(false)));
            let is_stranger = async {
                sleep(TIME_TO_SHOW_TOKEN).await;
                !has_shown_token.load(Relaxed)
            };
            let mut conversation =
                std::pin::pin!(converse(socket, credentials, routes, has_shown_token.clone()));
            let outcome = tokio::select! {
                outcome = &mut conversation => outcome,
                is_stranger = is_stranger => if is_stranger { return } else { conversation.await },
            };
            outcome.unwrap_or_else(|error| tracing::debug!(%error, "a client's connection has failed"));
        });
    }
    Ok(())
}

async fn converse(
    socket: TcpStream,
    credentials: Arc<Credentials>,
    routes: Router,
    has_shown_token: Arc<AtomicBool>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    socket.set_nodelay(true)?;
    let (stream, routes) =
        (TlsAcceptor::from(credentials.tls.clone()).accept(socket).await?, TowerToHyperService::new(routes));
    let guarded = hyper::service::service_fn(move |request: Request<Incoming>| {
        let has_token = credentials.admit(request.headers());
        has_shown_token.fetch_or(has_token, Relaxed);
        let reply = (has_token || request.uri().path() == "/readyz").then(|| routes.call(request));
        async move {
            let problem =
                "the token is missing, or from an earlier run; use the kubeconfig that serve has written";
            match reply {
                Some(reply) => reply.await,
                None => Ok::<_, Infallible>(refusal_reply(401, problem).map(Body::new)),
            }
        }
    });
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().max_buf_size(LARGEST_HEAD as usize);
    http.http2().max_concurrent_streams(MOST_STREAMS).max_header_list_size(LARGEST_HEAD);
    http.serve_connection(TokioIo::new(stream), guarded).await
}
