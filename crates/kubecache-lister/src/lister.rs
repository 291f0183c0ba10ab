//! Sends the requests for one collection, and holds what its partitions have learned about the server.

mod catch_up;
mod check;
mod learned;
mod list;
mod pace;
mod server_table;
mod session;
mod watch;

use std::{sync::Arc, time::Duration};

pub use catch_up::{CatchUpRequest, CatchUps, has_reached};
use kubecache_codec::{ObjectType, RawObject, WireError};
use kubecache_diagnostics::{Cause, CauseKind, Encoding, State, Verb};
use kubecache_store::{Collection, Object, Packed, Rules, StoreWriter};
use learned::Learned;
pub(crate) use list::{ListFailure, Listed};
pub use server_table::{ServerColumn, ServerTable, TableRows};
pub(crate) use session::Session;
use tokio::{sync::watch::Sender, time::Instant};
use watch::SHORTEST_WATCH_WITH_BOOKMARK;
pub(crate) use watch::{CatchUpEnd, Watch, WatchOutcome};

use crate::{
    ListLimiter, ListOptions, ListStrategy, Reflector, Source,
    discovery::{self, Presence},
    limiter::{Lane, Urgency},
    reply::Reply,
    request::RequestUrl,
};

/// Reads one collection from a [`Source`]. Clones share what they learn about the server: which list strategy
/// works, whether protobuf works, and which fields of the local field selector the server can select by.
///
/// [`list`](Self::list), [`get`](Self::get) and [`probe`](Self::probe) return their failures to the caller.
/// To retry automatically and keep a store up to date, run a [`reflector`](Self::reflector).
#[derive(Clone, Debug)]
pub struct Lister {
    source: Arc<dyn Source>,
    pub(crate) collection: Arc<Collection>,
    pub(crate) options: ListOptions,
    rules: Rules,
    pub(crate) lane: Lane,
    pub(crate) learned: Arc<Learned>,
    pub(crate) catch_ups: Arc<CatchUps>,
    /// The number of relists requested so far. Any notification ends the reflectors' backoff, even if the
    /// number is unchanged.
    pub(crate) relist_signal: Sender<u64>,
}

impl Lister {
    /// Creates a lister with the default trimming and its own [`ListLimiter`].
    pub fn new(source: Arc<dyn Source>, collection: Arc<Collection>, options: ListOptions) -> Self {
        let lane = ListLimiter::default().lane(0);
        Self {
            source,
            learned: Arc::new(Learned::nothing(&collection)),
            collection,
            options,
            rules: Rules::default(),
            lane,
            catch_ups: Arc::default(),
            relist_signal: Sender::new(0),
        }
    }

    /// Transforms and trims objects by these rules.
    #[must_use]
    pub fn with_rules(mut self, rules: Rules) -> Self {
        self.rules = rules;
        self
    }

    /// Shares `limiter`'s cap on concurrent lists with the other listers that use it. Among equally urgent
    /// lists, a lower `rank` goes first.
    #[must_use]
    pub fn with_limiter(mut self, limiter: &ListLimiter, rank: u8) -> Self {
        self.lane = limiter.lane(rank);
        self
    }

    /// Creates a reflector that keeps `store` in sync with one namespace, or with all of them. It does
    /// nothing until it is [run](Reflector::run).
    pub fn reflector(&self, namespace: Option<&str>, store: Arc<dyn StoreWriter>) -> Reflector {
        Reflector::new(self.session(namespace), store)
    }

    /// Lists one namespace, or all of them, into `store` once. It falls back to another strategy or encoding
    /// if necessary, and requests a page again when the server asks it to. It does not retry other failures.
    ///
    /// # Errors
    /// If the list fails. The store's objects are then unchanged.
    pub async fn list(&self, namespace: Option<&str>, store: &dyn StoreWriter) -> Result<(), Cause> {
        let mut session = self.session(namespace);
        let signs = session.signs.clone();
        let list = async {
            let mut strategy = self.strategy().max(ListStrategy::Paged);
            loop {
                match session.list(strategy, false, store).await {
                    Ok(listed) => return Ok(listed),
                    Err(ListFailure::Strategy(_)) if strategy != ListStrategy::Whole => {
                        strategy = ListStrategy::Whole
                    }
                    Err(ListFailure::Strategy(cause) | ListFailure::Other(cause)) => return Err(cause),
                }
            }
        };
        let listed = self.lane.enter(Urgency::First).await.run(list, &signs.has_new_objects, || {}).await?;
        store.replace(listed.objects, &listed.version, State::Ready.into());
        Ok(())
    }

    /// Checks whether listing is allowed, by listing the metadata of at most one object. Returns the server's
    /// current resourceVersion.
    ///
    /// # Errors
    /// If the list is forbidden, or fails for another reason.
    pub async fn probe(&self, namespace: Option<&str>) -> Result<String, Cause> {
        Ok(self.probe_page(namespace).await?.version)
    }

    /// Fetches one object, or only its metadata if the collection is metadata-only. It is transformed and
    /// trimmed like the objects of a list. Returns `None` if it does not exist, does not match the local
    /// field selector, or belongs to another shard.
    ///
    /// The label and field selectors that lists send to the server are not applied.
    ///
    /// # Errors
    /// If the request fails. A 404 is an error only if listing the resource gets a 404 too.
    pub async fn get(&self, namespace: &str, name: &str) -> Result<Option<Object>, Cause> {
        let url = RequestUrl::new(self.collection.resource(), Some(namespace)).named(name);
        let fetched = async {
            let body = self.open(url, Verb::Get, Encoding::Json).await?.read_all().await?;
            Ok(self.session(None).packer.pack(&RawObject::new(Encoding::Json, &body).scan()?)?)
        };
        match fetched.await.map_err(|cause: Cause| cause.with_verb(Verb::Get)) {
            Ok(Packed::Kept(object)) => Ok(Some(object)),
            Err(cause) if cause.code() != Some(404) => Err(cause),
            // A gateway that has lost its route answers 404 even for an object that exists. It then does so
            // for the list too, which tells the two cases apart.
            Err(cause)
                if self
                    .probe(Some(namespace))
                    .await
                    .is_err_and(|probed| probed.kind() == CauseKind::NotServed) =>
            {
                Err(cause)
            }
            _ => Ok(None),
        }
    }

    /// Makes every reflector of this lister list again now.
    pub fn relist(&self) {
        self.relist_signal.send_modify(|relists| *relists += 1);
    }

    /// Makes every reflector that is waiting to retry do so now.
    pub fn retry_now(&self) {
        self.relist_signal.send_modify(|_| {});
    }

    /// The encoding that the next list or watch asks for.
    pub fn encoding(&self) -> Encoding {
        let protobuf = self.options.protobuf && self.collection.reads_protobuf();
        if protobuf && !self.learned.needs_json() { Encoding::Protobuf } else { Encoding::Json }
    }

    /// The strategy of the next list.
    pub fn strategy(&self) -> ListStrategy {
        match (self.learned.fallback(), self.options.strategy) {
            (Some(fallback), _) => fallback,
            (None, ListStrategy::Auto) => ListStrategy::Paged,
            (None, chosen) => chosen,
        }
    }

    /// Whether to request the whole list instead of further pages. Each further page may cost the server a
    /// read from etcd. A whole list is served from the watch cache, and since Kubernetes 1.33 it is encoded
    /// item by item, which takes little memory.
    async fn should_list_unpaged(&self) -> bool {
        if self.options.strategy != ListStrategy::Auto
            || self.learned.fallback().is_some()
            || !self.has_watch_cache()
        {
            return false;
        }
        let known = &self.learned.minor_version;
        if known.get().is_none()
            && let Some(minor) = discovery::minor_version(&*self.source, self.options.stall_timeout).await
        {
            known.get_or_init(|| minor);
        }
        known.get() >= Some(&33)
    }

    /// Whether the server is known to have a watch cache for this resource. Without one, a whole list is a
    /// single unbounded read from etcd. Events have none, and a kind that is not built in may come from an
    /// aggregated API that has none.
    fn has_watch_cache(&self) -> bool {
        let resource = self.collection.resource();
        resource.kind() != "Event"
            && ObjectType::new(resource.api_version(), resource.kind()).reads_protobuf()
    }

    /// Asks discovery whether the resource still exists, after a 404. All partitions get that 404 at about
    /// the same time, so they share one answer.
    pub(crate) async fn presence(&self) -> Presence {
        const SHARED_FOR: Duration = Duration::from_secs(2);
        let mut last = self.learned.presence.lock().await;
        if let Some((presence, _)) = last.filter(|(_, at)| at.elapsed() < SHARED_FOR) {
            return presence;
        }
        let asking =
            discovery::presence(&*self.source, self.collection.resource(), self.options.stall_timeout);
        last.insert((asking.await, Instant::now())).0
    }

    /// Returns whether repeating the request as JSON would avoid `error`. If so, switches all further
    /// requests to JSON.
    fn falls_back_to_json(&self, error: &WireError) -> bool {
        let is_cured = matches!(error, WireError::UnknownField { .. });
        if is_cured && self.learned.switch_to_json() {
            tracing::info!(key = self.collection.key(), %error, "the server is newer than the protobuf table; using JSON");
        }
        is_cured
    }

    fn session(&self, namespace: Option<&str>) -> Session {
        Session::new(self.clone(), namespace)
    }

    async fn open(&self, url: RequestUrl, verb: Verb, encoding: Encoding) -> Result<Reply, Cause> {
        let needs_no_body = self.collection.is_metadata_only() && self.collection.kept_fields().is_empty();
        let mut request = url.request(verb, encoding, needs_no_body);
        request.gzip = self.options.gzip && verb != Verb::Watch;
        let mut reply = Reply::open(&*self.source, request, self.options.stall_timeout).await?;
        self.learned.note_warnings(std::mem::take(&mut reply.warnings));
        match (encoding, reply.encoding) {
            // This must be an error. Falling back to JSON would repeat the same request for ever.
            (Encoding::Json, Encoding::Protobuf) => {
                return Err(WireError::Malformed("protobuf was sent instead of JSON").into());
            }
            (Encoding::Protobuf, Encoding::Json) => _ = self.learned.switch_to_json(),
            _ => {}
        }
        Ok(reply)
    }
}
