//! Stands between the operator and a real server, sees each of its writes, and misbehaves on request.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use anyhow::Result;
use axum::{body::Body, extract::Request, response::Response};
use futures::{StreamExt, stream};
use http_body_util::BodyExt;
use kube_client::Client;
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Gateway {
    /// Each as its method, path and body.
    pub(crate) writes: Mutex<Vec<String>>,
    /// So many creates of pods will take effect, and their replies break off.
    pub(crate) replies_to_lose: AtomicUsize,
    /// Raising it makes the open watches of pods silent.
    pub(crate) silences: AtomicUsize,
}

impl Gateway {
    /// Gives its URL.
    pub(crate) async fn listen(self: &Arc<Self>, server: Client) -> Result<String> {
        let (listener, gateway) = (tokio::net::TcpListener::bind("127.0.0.1:0").await?, self.clone());
        let url = format!("http://{}", listener.local_addr()?);
        let forward = async move |request| {
            let unavailable = |_| Response::builder().status(502).body(Body::empty()).unwrap();
            gateway.forward(&server, request).await.unwrap_or_else(unavailable)
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(forward)).into_future());
        Ok(url)
    }

    async fn forward(self: Arc<Self>, server: &Client, request: Request) -> Result<Response> {
        let (mut head, body) = request.into_parts();
        let (body, is_about_pods) = (body.collect().await?.to_bytes(), head.uri.path().ends_with("/pods"));
        let is_create = head.method == http::Method::POST;
        if !head.method.is_safe() {
            self.writes.lock().push(format!(
                "{} {} {}",
                head.method,
                head.uri.path(),
                String::from_utf8_lossy(&body)
            ));
        }
        head.headers.remove(http::header::HOST);
        let (mut head, body) = server.send(http::Request::from_parts(head, body.into())).await?.into_parts();
        head.version = http::Version::HTTP_11;
        if is_about_pods
            && is_create
            && self.replies_to_lose.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
        {
            return Ok(Response::new(Body::from_stream(stream::iter([Err::<Vec<u8>, _>("lost")]))));
        }
        let silences = self.silences.load(Relaxed);
        let chunks = body.into_data_stream().then(move |chunk| {
            let is_silent = is_about_pods && self.silences.load(Relaxed) != silences;
            async move { if is_silent { std::future::pending().await } else { chunk } }
        });
        Ok(Response::from_parts(head, Body::from_stream(chunks)))
    }
}
