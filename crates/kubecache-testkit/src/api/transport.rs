//! The three ways to reach the fake: as a `Source`, as a tower service, and over loopback.

use std::{io, net::SocketAddr};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{TryStreamExt, stream::BoxStream};
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Frame};
use hyper_util::rt::TokioIo;
use kubecache_diagnostics::{Cause, CauseKind};
use kubecache_lister::{Request, Response, Source};
use serde_json::Value;
use tokio::{
    net::TcpListener,
    task::{JoinHandle, JoinSet},
};

use super::{FakeApi, review};

const NAMESPACE: &str = "default";

type HttpResponse = http::Response<StreamBody<BoxStream<'static, Result<Frame<Bytes>, Cause>>>>;

#[async_trait]
impl Source for FakeApi {
    async fn fetch(&self, request: Request) -> Result<Response, Cause> {
        self.read(request.uri(), request.accept(), request.accepts_gzip()).await
    }

    async fn review_rules(&self, namespace: &str) -> Result<Response, Cause> {
        self.review(namespace).await
    }

    fn default_namespace(&self) -> Option<String> {
        Some(NAMESPACE.into())
    }
}

impl FakeApi {
    /// Returns a kube client that calls this server without a socket. Call it inside a tokio runtime.
    pub fn client(&self) -> kube_client::Client {
        let api = self.clone();
        kube_client::Client::new(tower::service_fn(move |request| api.clone().call(request)), NAMESPACE)
    }

    /// Serves plain HTTP on a free loopback port until the result is dropped. Do not combine this with a
    /// paused clock: tokio would skip ahead to the next timeout while it waits for the socket.
    ///
    /// # Errors
    /// If no port can be opened.
    pub async fn listen(&self) -> io::Result<Listening> {
        let listener = TcpListener::bind(("127.0.0.1", 0)).await?;
        let (address, api) = (listener.local_addr()?, self.clone());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                let _ = socket.set_nodelay(true);
                let api = api.clone();
                let service = hyper::service::service_fn(move |request| api.clone().call(request));
                connections.spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(socket), service),
                );
            }
        });
        Ok(Listening { address, task })
    }

    async fn call<B: Body>(self, request: http::Request<B>) -> Result<HttpResponse, Cause> {
        let (head, body) = request.into_parts();
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let uri = head.uri.path_and_query().map_or("/", |uri| uri.as_str());
        let response = if head.method == http::Method::GET {
            self.read(uri, header(ACCEPT), header(ACCEPT_ENCODING).contains("gzip")).await?
        } else {
            let body = body
                .collect()
                .await
                .map_err(|_| Cause::new(CauseKind::Interrupted, "the request broke off"))?;
            if head.uri.path() == review::PATH {
                let asked: Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
                self.review(asked["spec"]["namespace"].as_str().unwrap_or_default()).await?
            } else {
                self.write(&head.method, uri, header(CONTENT_TYPE), body.to_bytes()).await?
            }
        };
        let mut http =
            http::Response::builder().status(response.code()).header(CONTENT_TYPE, response.content_type());
        if let Some(pause) = response.retry_after() {
            http = http.header(RETRY_AFTER, pause.as_secs());
        }
        if response.is_gzip() {
            http = http.header(CONTENT_ENCODING, "gzip");
        }
        let body = StreamBody::new(Box::pin(response.into_body().map_ok(Frame::data)) as BoxStream<'_, _>);
        http.body(body).map_err(|error| Cause::new(CauseKind::Malformed, error.to_string()))
    }
}

/// A [`FakeApi`] on a loopback port. Dropping it closes the port and every connection.
#[derive(Debug)]
pub struct Listening {
    address: SocketAddr,
    task: JoinHandle<()>,
}

impl Listening {
    /// Returns the server's URL, which has the form `http://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Returns the text of a kubeconfig that points at this server.
    pub fn kubeconfig(&self) -> String {
        format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: fake\n\
             clusters:\n- name: fake\n  cluster:\n    server: {}\n\
             contexts:\n- name: fake\n  context:\n    cluster: fake\n    namespace: {NAMESPACE}\n",
            self.url()
        )
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.task.abort();
    }
}
