//! A kube client that reads from the cache where it can, and whose writes the cache remembers.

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

/// How long past its timeout the server may take to say so.
const REPLY_OVERTIME: Duration = Duration::from_secs(10);
/// The server allows a write 34 s at most, whatever it asks for. An aggregated API may allow more.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

impl Cache {
    /// A kube client for the same cluster, which answers gets, lists and watches from the stores. `Api<K>` and all else that
    /// takes a client works with it.
    ///
    /// A read is as fresh as the watch, but never from before a write through such a client of this cache. Nor is a
    /// [consistent](crate::Query::consistent) query. The server gets all else: writes, subresources, other kinds, and any
    /// read that no ready, untransformed entry can answer in full.
    ///
    /// Each write carries the [write timeout](crate::CacheBuilder::write_timeout), and is sent once. But kube's own
    /// client repeats a write after a 504, so build the cache on `connect`, or with `Config::default_retry` off.
    ///
    /// A replace of a watched kind first fetches the object, and puts back what was trimmed from the cached copy.
    ///
    /// # Errors
    /// If the cache was made from a source.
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
    /// A client does not keep the cache running.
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
        // An entry that has begun meanwhile may have listed before the write took effect.
        if !is_dry_run {
            write.include(self.stores_of(&target));
        }
        write.finish(head.status, &reply);
        Ok(Response::from_parts(head, AnyBody::Right(reply.into())))
    }

    /// Has the server give up on the write in time, unless the request says when. Gives that time.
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

    /// An entry whose resource is not known yet may turn out to hold this one.
    fn stores_of(&self, target: &Target) -> Vec<Store> {
        let stores = self.cache.upgrade().map(|cache| cache.stores()).unwrap_or_default();
        let may_hold = |store: &&Store| {
            target::is_in(target, store.collection().resource())
                || store.live_entry().is_some_and(|it| !it.informer.is_resolved())
        };
        stores.iter().filter(may_hold).cloned().collect()
    }
}
