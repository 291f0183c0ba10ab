//! `/status`, `/metrics` and `/readyz`, which never show an object.

use std::net::SocketAddr;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use kubecache::{Cache, diagnostics::EntryStatus, metrics};
use tokio::net::TcpListener;

use crate::Failure;

pub(crate) async fn bind(address: SocketAddr) -> Result<TcpListener, Failure> {
    let taken =
        |error| Failure::usage(format_args!("cannot listen on {address} ({error}); choose another port"));
    TcpListener::bind(address).await.map_err(taken)
}

/// With `opens_kinds`, `/readyz` succeeds even if no kind can be read, because the cache then holds only the
/// kinds that clients have asked for.
pub(crate) fn routes(cache: Cache, opens_kinds: bool) -> Router {
    let ready = async move |State(cache): State<Cache>| {
        let has_something = opens_kinds || cache.status().entries.iter().any(EntryStatus::is_satisfied);
        if cache.first_paint().is_reached() && has_something {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready; see /status\n")
        }
    };
    Router::new()
        .route("/status", get(status))
        .route("/metrics", get(async || ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render())))
        .route("/readyz", get(ready))
        .with_state(cache)
}

async fn status(State(cache): State<Cache>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], serde_json::to_string(&cache.status()).unwrap_or_default())
}
