//! A dashboard's back end, which answers from the first instant: `dashboard [KUBECONFIG]`.

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response, Sse, sse::Event},
    routing::get,
};
use futures::{StreamExt, future::ready};
use kubecache::{Cache, Scope};
use serde_json::json;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = kubecache_examples::client(|_| Ok(())).await?;
    let cache = Cache::builder(client).builtin_kinds().scope(Scope::widest()).build()?;
    cache.start();

    let routes = Router::new()
        .route("/status", get(async |State(cache): State<Cache>| Json(cache.status())))
        .route("/kinds/{kind}", get(names))
        .route("/progress", get(progress))
        .route("/changes", get(changes));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("try /status, /kinds/pods, /progress and /changes at http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, routes.with_state(cache)).await?)
}

/// 200 with a page of names, 403 if the kind is forbidden, or 503 while it loads.
async fn names(State(cache): State<Cache>, Path(kind): Path<String>) -> Response {
    match cache.store_named(&kind).and_then(|store| store.query().limit(100).list()) {
        Ok(page) => {
            let names: Vec<_> = page.iter().map(|object| object.key()).collect();
            Json(json!({"total": page.total(), "stale": page.stale().is_some(), "names": names}))
                .into_response()
        }
        Err(error) => {
            (StatusCode::from_u16(error.http_hint()).unwrap_or_default(), error.to_string()).into_response()
        }
    }
}

async fn progress(State(cache): State<Cache>) -> impl IntoResponse {
    Sse::new(cache.progress().map(|progress| Event::default().json_data(progress)))
}

/// A browser that reads slowly skips versions, and holds up nobody.
async fn changes(State(cache): State<Cache>) -> impl IntoResponse {
    let changes = cache.subscribe().skip_initial().start().filter_map(|notice| ready(notice.into_change()));
    Sse::new(changes.map(|change| {
        Event::default().json_data(
            json!({"op": change.operation(), "kind": change.object().kind(), "key": change.object().key()}),
        )
    }))
}
