//! A kube client that reads from the cache where it can, and records its writes so that later reads can wait
//! for them.

mod read;
mod record;
mod replace;
mod target;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use http::{Method, Request, Response, Uri, header::UPGRADE};
use kube_client::{Client, client::Body};
use kubecache_diagnostics::parse_duration;
use kubecache_lister::ClientSource;
use kubecache_server::{ApiServer, ReplyBody};
use record::WriteInFlight;
use target::Target;
use tower::BoxError;

use crate::{Cache, Cause, CauseKind, SetupError, Store, cache::Shared};

type AnyBody = http_body_util::Either<ReplyBody, Body>;

/// How long after a write's timeout to keep waiting for the server's response.
const REPLY_OVERTIME: Duration = Duration::from_secs(10);
/// Caps a write's timeout. The API server itself allows at most 34 s, but an aggregated API may allow more.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

impl Cache {
    /// Returns a kube client for the same cluster that answers gets, lists and watches from the cache's
    /// stores. It works with `Api<K>` and with anything else that takes a client.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # use kubecache::{Cache, Entry};
    /// use kube_client::api::{Api, Patch};
    /// use serde_json::json;
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let api = kubecache_testkit::FakeApi::new();
    /// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
    /// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
    /// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
    /// # });
    /// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
    /// # let cache = Cache::builder(api.client()).entry(Entry::of::<Pod>()).build()?;
    /// # cache.start();
    /// # cache.all_synced().await?;
    /// let pods = Api::<Pod>::namespaced(cache.cached_client()?, "shop");
    ///
    /// api.take_requests();
    /// assert_eq!(pods.list(&Default::default()).await?.items.len(), 2);
    /// assert!(api.requests().is_empty(), "the list came from memory");
    ///
    /// let patch = Patch::Merge(json!({"metadata": {"labels": {"canary": "true"}}}));
    /// pods.patch("web-0", &Default::default(), &patch).await?;
    /// let canaries = cache.store::<Pod>()?.query().namespace("shop").labels("canary").consistent().await?;
    /// assert_eq!(canaries.count()?, 1);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Reads
    ///
    /// A read can lag behind other clients' writes, as the watch does. But it always includes the earlier
    /// writes through any cached client of this cache, and so does a [consistent](crate::Query::consistent)
    /// query. A plain read of a [`Store`] has no such guarantee.
    ///
    /// Everything else goes to the server: writes, subresources, kinds that are not watched, and any read
    /// that no ready entry without transforms can answer completely.
    ///
    /// # Writes
    ///
    /// Each write carries the [write timeout](crate::CacheBuilder::write_timeout) and is sent once. However,
    /// kube's own client repeats a write after a 504. To prevent that, build the cache on a client from
    /// `connect`, or turn off `default_retry` in kube's `Config`.
    ///
    /// Cached objects lack the fields that were trimmed. So that a replace of a watched kind does not delete
    /// those fields, the client first fetches the object and puts them back.
    ///
    /// # Errors
    /// If the cache was built [from a source](Self::from_source), and so has no client.
    pub fn cached_client(&self) -> Result<Client, SetupError> {
        let source = self.0.client_source()?.clone();
        let namespace = source.client().default_namespace().to_owned();
        let (cache, write_timeout) = (Arc::downgrade(&self.0), self.0.write_timeout);
        let reads = self.0.cached_reads.get_or_init(|| read::server(cache.clone())).clone();
        let service = CachedClient { source, reads, cache, write_timeout };
        Ok(Client::new(tower::service_fn(move |request| service.clone().send(request)), namespace))
    }
}

#[derive(Clone)]
struct CachedClient {
    source: Arc<ClientSource>,
    /// This is weak, so that a client does not keep the cache running.
    cache: Weak<Shared>,
    reads: ApiServer,
    write_timeout: Duration,
}

impl CachedClient {
    async fn send(self, request: Request<Body>) -> Result<Response<AnyBody>, BoxError> {
        let is_write = !request.method().is_safe() && !request.headers().contains_key(UPGRADE);
        let (mut head, body) = request.into_parts();
        let target = Target::of(head.uri.path()).filter(|it| !it.plural.is_empty() && !target::is_stream(it));
        if let Some(target) = target.as_ref().filter(|_| head.method == Method::GET)
            && let Some(reply) = self.read(&head, target).await
        {
            return Ok(reply.map(AnyBody::Left));
        }
        let Some(target) = target.filter(|_| is_write) else {
            return Ok(self.source.client().send(Request::from_parts(head, body)).await?.map(AnyBody::Right));
        };
        let (mut body, timeout) = (body.collect_bytes().await?, self.add_timeout(&mut head.uri)?);
        let mut stores = self.stores_of(&target);
        if head.method == Method::PUT {
            body = replace::with_trimmed_fields(body, &target, &stores).await?;
        }
        let is_dry_run = target::is_dry_run(&head, &body);
        if is_dry_run {
            stores.clear();
        }
        // From here on, dropping this future leaves the write's outcome unknown.
        let mut write = WriteInFlight::new(stores, target.clone(), &head.method, &body, timeout);
        let exchange = async {
            let (head, body) =
                self.source.client().send(Request::from_parts(head, body.into())).await?.into_parts();
            Ok::<_, kube_client::Error>((head, body.collect_bytes().await?))
        };
        let (head, reply) =
            tokio::time::timeout(timeout + REPLY_OVERTIME, exchange).await.map_err(|_| {
                Cause::new(
                    CauseKind::Stalled,
                    "the write got no reply, and may have taken effect; read before you repeat it",
                )
            })??;
        // An entry that was added during the request may have listed before the write took effect, so it must
        // wait for the write too.
        if !is_dry_run {
            write.include(self.stores_of(&target));
        }
        write.finish(head.status, &reply);
        Ok(Response::from_parts(head, AnyBody::Right(reply.into())))
    }

    /// Adds the `timeout` parameter unless the request has one, and returns the timeout that applies.
    fn add_timeout(&self, uri: &mut Uri) -> Result<Duration, BoxError> {
        if let Some(own) = target::parameter(uri, "timeout") {
            // To the server, zero means its own limit of a minute.
            let own = parse_duration(&own).ok().filter(|timeout| !timeout.is_zero());
            return Ok(own.unwrap_or(Duration::from_secs(60)).min(LONGEST_TIMEOUT));
        }
        let timeout = self.write_timeout.min(LONGEST_TIMEOUT);
        let separator = if uri.query().is_some() { '&' } else { '?' };
        *uri = format!("{uri}{separator}timeout={}ms", timeout.as_millis()).parse()?;
        Ok(timeout)
    }

    /// The stores that a write to `target` may affect. That includes entries whose resource has not been
    /// resolved yet.
    fn stores_of(&self, target: &Target) -> Vec<Store> {
        let stores = self.cache.upgrade().map(|cache| cache.stores()).unwrap_or_default();
        let may_hold = |store: &&Store| {
            target::is_in(target, store.collection().resource())
                || store.live_entry().is_some_and(|it| !it.informer.is_resolved())
        };
        stores.iter().filter(may_hold).cloned().collect()
    }
}
