//! `--listen`: status, metrics and readiness, and never an object.

use std::net::SocketAddr;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use kubecache::{Cache, metrics};

use crate::{Failure, output};

pub(super) async fn serve(address: SocketAddr, cache: Cache) -> Result<(), Failure> {
    let listener = tokio::net::TcpListener::bind(address).await.map_err(|error| {
        Failure::usage(format_args!("cannot listen on {address} ({error}); choose another port"))
    })?;
    output::note(format_args!("serving /status, /metrics and /readyz on http://{}", listener.local_addr()?));
    let routes = Router::new()
        .route("/status", get(status))
        .route("/metrics", get(async || ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render())))
        .route("/readyz", get(ready));
    tokio::spawn(axum::serve(listener, routes.with_state(cache)).into_future());
    Ok(())
}

async fn status(State(cache): State<Cache>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], serde_json::to_string(&cache.status()).unwrap_or_default())
}

async fn ready(State(cache): State<Cache>) -> (StatusCode, &'static str) {
    let has_something = cache.status().entries.iter().any(|entry| entry.is_satisfied());
    if cache.first_paint().is_reached() && has_something {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready; see /status\n")
    }
}
