use std::{
    convert::Infallible,
    fmt,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response, header::ACCEPT, request::Parts};
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError, Limited, combinators::UnsyncBoxBody};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tower::BoxError;

use crate::{
    Backend, ReplyBody,
    discovery::Groups,
    history::Histories,
    open_lists::{self, OpenLists, PagePosition},
    read::{Paging, Read, Verb},
    refusal::Refusal,
    reply,
    review::Attributes,
    route::{Route, route},
};

const MOST_WATCHES: usize = 4096;
const MOST_LISTS_AT_ONCE: usize = 256;
const LARGEST_BODY: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// A tower `Service` that answers Kubernetes API reads from stores. Clones share their watch history and
/// their limits. It needs a tokio runtime.
///
/// Serve it with hyper or axum, or use it in the same process as the transport of a kube client:
///
/// ```
/// use k8s_openapi::api::core::v1::{Node, Pod};
/// use kube_client::{Api, Client, Error};
/// use kubecache::{Cache, Entry};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
/// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
/// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
/// # });
/// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
/// let cache = Cache::builder(api.client()).entry(Entry::of::<Pod>()).build()?;
/// cache.start();
///
/// let client = Client::new(cache.api_server(), "shop");
/// let pods = Api::<Pod>::default_namespaced(client.clone());
/// assert_eq!(pods.list(&Default::default()).await?.items.len(), 2);
///
/// // A kind that is not watched is refused, and so is every write.
/// let nodes = Api::<Node>::all(client).list(&Default::default()).await;
/// assert!(matches!(nodes, Err(Error::Api(status)) if status.code == 403));
/// let deleted = pods.delete("web-0", &Default::default()).await;
/// assert!(matches!(deleted, Err(Error::Api(status)) if status.code == 405));
/// # Ok(())
/// # }
/// ```
///
/// **Whoever can call it reads with the rights of the client that filled the stores**, so put authentication
/// in front of it.
///
/// # Errors that clients get
///
/// | Code | Meaning | What to do |
/// |---|---|---|
/// | 403 | The stores lack part of the answer, or it is a Secret | Watch more, or ask the real server |
/// | 405 | The request is a write | Send it to the real server |
/// | 410 | The resourceVersion or continue token is too old | List again |
/// | 429 | Too many watches or lists are open | Retry, or close some |
/// | 503 | The kind is still loading | Retry |
#[derive(Clone)]
#[must_use]
pub struct ApiServer {
    pub(crate) shared: Arc<Shared>,
    pub(crate) includes_secrets: bool,
    /// True if clients have no other server to ask, so a request waits briefly for a store and accepts stale
    /// data. False for the cached client, which falls back to the real server.
    pub(crate) is_only_source: bool,
    real_server: Option<Arc<str>>,
}

pub(crate) struct Shared {
    pub(crate) backend: Box<dyn Backend>,
    pub(crate) histories: Histories,
    pub(crate) open_lists: OpenLists,
    pub(crate) watches: Arc<Semaphore>,
    pub(crate) lists: Arc<Semaphore>,
}

impl ApiServer {
    /// Creates a server over `backend`. It refuses Secrets unless you call
    /// [`include_secrets`](Self::include_secrets).
    pub fn new(backend: impl Backend) -> Self {
        let [watches, lists] =
            [MOST_WATCHES, MOST_LISTS_AT_ONCE].map(|permits| Arc::new(Semaphore::new(permits)));
        let shared = Shared {
            backend: Box::new(backend),
            histories: Histories::default(),
            open_lists: OpenLists::default(),
            watches,
            lists,
        };
        Self { shared: Arc::new(shared), includes_secrets: false, is_only_source: true, real_server: None }
    }

    /// Serves Secrets and other sensitive entries too.
    pub fn include_secrets(self) -> Self {
        Self { includes_secrets: true, ..self }
    }

    /// Adds the real server's URL to the error message that a write gets. Writes are still refused, not
    /// forwarded.
    pub fn real_server_url(self, url: &str) -> Self {
        Self { real_server: Some(url.into()), ..self }
    }

    pub(crate) fn read_only(&self) -> String {
        let place = self.real_server.as_ref().map(|url| format!(", {url}")).unwrap_or_default();
        format!("this is a read-only cache; send writes to the real server{place}")
    }

    async fn answer(
        &self,
        head: &Parts,
        body: UnsyncBoxBody<Bytes, BoxError>,
    ) -> Result<Response<ReplyBody>, Refusal> {
        match route(head)? {
            Route::Read(read) => self.read(&read).await,
            Route::Version => {
                let unknown = || json!({"major": "0", "minor": "0", "gitVersion": "v0.0.0-unknown"});
                Ok(reply::json(&self.shared.backend.version().await.unwrap_or_else(unknown)))
            }
            Route::CoreVersions => self.discovery_root(true, head).await,
            Route::Groups => self.discovery_root(false, head).await,
            Route::Group(name) => self.discovery(|groups| groups.group(&name)).await,
            Route::Resources(api_version) if self.shared.backend.broken_versions().contains(&api_version) => {
                Err(Refusal::new(503, format_args!("{api_version} does not answer on the real server")))
            }
            Route::Resources(api_version) => self.discovery(|groups| groups.resources(&api_version)).await,
            Route::AccessReview => Ok(self.review(Attributes::parse(&whole_body(body).await?)?).await),
            Route::PassOn(uri) => self.pass_on(uri, head).await,
            Route::Logs(pod, uri) => self.pass_on_logs(&pod, uri, head).await,
            Route::Write => Err(Refusal::new(405, self.read_only())),
        }
    }

    async fn read(&self, read: &Read) -> Result<Response<ReplyBody>, Refusal> {
        match &read.verb {
            Verb::Get => self.get(read).await,
            Verb::List(paging) => self.list(read, paging).await,
            Verb::Watch(watching) => self.watch(read, watching).await,
        }
    }

    async fn discovery_root(&self, is_core: bool, head: &Parts) -> Result<Response<ReplyBody>, Refusal> {
        let is_aggregated = |range: &str| {
            AGGREGATED.split(';').all(|wanted| range.split(';').any(|part| part.trim() == wanted))
        };
        let ranges = head.headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
        let is_aggregated = ranges.flat_map(|ranges| ranges.split(',')).any(is_aggregated);
        let root = self.with_groups(|groups| groups.root(is_core, is_aggregated)).await?;
        Ok(reply::whole(if is_aggregated { AGGREGATED } else { "application/json" }, root.to_string()))
    }

    async fn discovery(
        &self,
        document: impl FnOnce(Groups<'_>) -> Option<Value>,
    ) -> Result<Response<ReplyBody>, Refusal> {
        self.with_groups(document).await?.as_ref().map(reply::json).ok_or_else(Refusal::no_such_path)
    }

    async fn with_groups<T>(&self, read: impl FnOnce(Groups<'_>) -> T) -> Result<T, Refusal> {
        let (kinds, broken) = (self.shared.backend.kinds().await?, self.shared.backend.broken_versions());
        let mut groups = Groups::of(&kinds);
        for (group, version) in broken.iter().filter_map(|api_version| api_version.split_once('/')) {
            groups.add_broken(group, version);
        }
        Ok(read(groups))
    }
}

async fn whole_body(body: UnsyncBoxBody<Bytes, BoxError>) -> Result<Bytes, Refusal> {
    // Boxed, since the compiler cannot prove otherwise that a future with this error type is `Send`.
    let collected: BoxFuture<'static, Result<_, BoxError>> =
        Limited::new(body, LARGEST_BODY).collect().boxed();
    match tokio::time::timeout(BODY_TIMEOUT, collected).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            Err(Refusal::new(413, "the body is larger than 64 KiB"))
        }
        _ => Err(Refusal::new(400, "the body broke off, or has not come within 10 s")),
    }
}

/// Whether [`answer_in_full`] would find a store for this request now.
pub async fn can_answer_in_full(server: &ApiServer, head: &Parts) -> bool {
    let Ok(Route::Read(read)) = route(head) else { return false };
    ApiServer { is_only_source: false, ..server.clone() }.answering(&read).await.is_ok()
}

/// Answers a get, a list or a watch if a store can do so completely and without waiting. `None` if the real
/// server should be asked instead.
pub async fn answer_in_full(server: &ApiServer, head: &Parts) -> Option<Response<ReplyBody>> {
    let Ok(Route::Read(read)) = route(head) else { return None };
    let server = ApiServer { is_only_source: false, ..server.clone() };
    let is_continued =
        matches!(&read.verb, Verb::List(Paging { token: Some(token), .. }) if PagePosition::is_ours(token));
    match server.read(&read).await {
        Ok(reply) => Some(reply),
        // The real server would not understand our continue token, so the client has to start the list again.
        Err(_) if is_continued => Some(open_lists::expired().into_reply()),
        Err(_) => None,
    }
}

impl<B> tower::Service<Request<B>> for ApiServer
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ReplyBody>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (server, (head, body)) = (self.clone(), request.into_parts());
        let body = body.map_err(Into::into).boxed_unsync();
        async move { Ok(server.answer(&head, body).await.unwrap_or_else(Refusal::into_reply)) }.boxed()
    }
}

impl fmt::Debug for ApiServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiServer").field("backend", &self.shared.backend).finish_non_exhaustive()
    }
}
