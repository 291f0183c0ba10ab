//! The requests for one collection, and what its partitions learn together.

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

/// Reads one collection from a [`Source`]. Clones share what they learn: which strategy works, whether
/// protobuf does, and which of the local fields the server can select by.
#[derive(Clone, Debug)]
pub struct Lister {
    source: Arc<dyn Source>,
    pub(crate) collection: Arc<Collection>,
    pub(crate) options: ListOptions,
    rules: Rules,
    pub(crate) lane: Lane,
    pub(crate) learned: Arc<Learned>,
    pub(crate) catch_ups: Arc<CatchUps>,
    /// Counts the relists that were asked for. Any change cuts a pause short.
    pub(crate) relist_signal: Sender<u64>,
}

impl Lister {
    /// A lister with the default trimming, and a limiter of its own.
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

    /// Takes turns with the other listers of `limiter`. A lower rank goes first.
    #[must_use]
    pub fn with_limiter(mut self, limiter: &ListLimiter, rank: u8) -> Self {
        self.lane = limiter.lane(rank);
        self
    }

    /// A reflector that keeps `store` equal to one namespace, or to all.
    pub fn reflector(&self, namespace: Option<&str>, store: Arc<dyn StoreWriter>) -> Reflector {
        Reflector::new(self.session(namespace), store)
    }

    /// Lists one namespace, or all, into `store` once. It falls back as needed, and asks again for a
    /// page when the server says to, but does not retry otherwise.
    ///
    /// # Errors
    /// Why the list failed. The store's objects are then untouched.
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

    /// Lists at most one object's metadata, to learn whether listing is allowed. It gives the server's current version.
    ///
    /// # Errors
    /// Why the list failed.
    pub async fn probe(&self, namespace: Option<&str>) -> Result<String, Cause> {
        Ok(self.probe_page(namespace).await?.version)
    }

    /// Fetches one object, whole or as metadata as the collection says, by the same rules as a list.
    /// `None` if it does not exist or fails the local field selector.
    ///
    /// # Errors
    /// Why the request failed.
    pub async fn get(&self, namespace: &str, name: &str) -> Result<Option<Object>, Cause> {
        let url = RequestUrl::new(self.collection.resource(), Some(namespace)).named(name);
        let fetched = async {
            let body = self.open(url, Verb::Get, Encoding::Json).await?.read_all().await?;
            Ok(self.session(None).packer.pack(&RawObject::new(Encoding::Json, &body).scan()?)?)
        };
        match fetched.await.map_err(|cause: Cause| cause.with_verb(Verb::Get)) {
            Ok(Packed::Kept(object)) => Ok(Some(object)),
            Err(cause) if cause.code() != Some(404) => Err(cause),
            // A gateway that has lost its route gives 404 for an object that exists, and for its collection too.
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

    /// Has every reflector of this lister list again now.
    pub fn relist(&self) {
        self.relist_signal.send_modify(|relists| *relists += 1);
    }

    /// Has every reflector that is waiting to retry do so now.
    pub fn retry_now(&self) {
        self.relist_signal.send_modify(|_| {});
    }

    /// How objects travel now.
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

    /// Later pages may each cost the server a read of etcd. A whole list comes from its watch cache, and from 1.33
    /// on is encoded item by item, in little memory.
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

    /// Without one, a whole list is a single read of etcd with no bound. Events have none, and a kind that is not
    /// built in may come from an aggregated API that has none.
    fn has_watch_cache(&self) -> bool {
        let resource = self.collection.resource();
        resource.kind() != "Event"
            && ObjectType::new(resource.api_version(), resource.kind()).reads_protobuf()
    }

    /// What discovery says of the resource, after a 404. All its partitions get that 404 at about the same time, so
    /// they share the answer.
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

    /// Whether `error` is cured by asking again as JSON, which is what happens from now on if so.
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
            // Asking again as JSON would never end.
            (Encoding::Json, Encoding::Protobuf) => {
                return Err(WireError::Malformed("protobuf was sent instead of JSON").into());
            }
            (Encoding::Protobuf, Encoding::Json) => _ = self.learned.switch_to_json(),
            _ => {}
        }
        Ok(reply)
    }
}
