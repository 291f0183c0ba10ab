//! The requests for one collection, and what its partitions learn together.

mod list;
mod pace;
mod watch;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use kubecache_codec::{RawObject, WireError};
use kubecache_diagnostics::{Cause, Encoding, State, Verb};
use kubecache_store::{Collection, Object, Packed, Packer, Rules, StoreWriter};
pub(crate) use list::{ListFailure, Listed, Session};
use parking_lot::Mutex;
use tokio::sync::watch::Sender;
pub(crate) use watch::{Watch, WatchOutcome};

use crate::{
    ListLimiter, ListOptions, ListStrategy, Reflector, Source, limiter::Lane, reply::Reply,
    request::RequestUrl,
};

/// Reads one collection from a [`Source`]. Clones share what they learn: which strategy works, and whether
/// protobuf does.
#[derive(Clone, Debug)]
pub struct Lister {
    source: Arc<dyn Source>,
    pub(crate) collection: Arc<Collection>,
    pub(crate) options: ListOptions,
    rules: Rules,
    pub(crate) lane: Lane,
    learned: Arc<Learned>,
    /// Counts the relists that were asked for. Any change cuts a pause short.
    pub(crate) relist_signal: Sender<u64>,
}

#[derive(Debug, Default)]
struct Learned {
    fallback: Mutex<Option<ListStrategy>>,
    needs_json: AtomicBool,
    /// Whether `Auto` turns to a whole list after its first page. Unknown until there has been a second.
    prefer_unpaged: Mutex<Option<bool>>,
}

impl Lister {
    /// A lister with the default trimming, and a limiter of its own.
    pub fn new(source: Arc<dyn Source>, collection: Arc<Collection>, options: ListOptions) -> Self {
        let lane = ListLimiter::default().lane(0);
        Self {
            source,
            collection,
            options,
            rules: Rules::default(),
            lane,
            learned: Arc::default(),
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

    /// Lists one namespace, or all, into `store` once, falling back as needed but not retrying.
    ///
    /// # Errors
    /// Why the list failed. The store's objects are then untouched.
    pub async fn list(&self, namespace: Option<&str>, store: &dyn StoreWriter) -> Result<(), Cause> {
        let mut session = self.session(namespace);
        let mut strategy = self.strategy().max(ListStrategy::Paged);
        let _turn = self.lane.enter().await;
        loop {
            match session.list(strategy, false, store).await {
                Ok(listed) => {
                    store.replace(listed.objects, &listed.version, State::Ready.into());
                    return Ok(());
                }
                Err(ListFailure::Strategy(_)) if strategy != ListStrategy::Whole => {
                    strategy = ListStrategy::Whole
                }
                Err(ListFailure::Strategy(cause) | ListFailure::Other(cause)) => return Err(cause),
            }
        }
    }

    /// Lists at most one object's metadata, to learn whether listing is allowed. It gives the server's current version.
    ///
    /// # Errors
    /// Why the list failed.
    pub async fn probe(&self, namespace: Option<&str>) -> Result<String, Cause> {
        self.session(namespace).probe().await.map_err(|cause| cause.with_verb(Verb::List))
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
            Ok(self.packer().pack(&RawObject::new(Encoding::Json, &body).scan()?)?)
        };
        match fetched.await.map_err(|cause: Cause| cause.with_verb(Verb::Get)) {
            Ok(Packed::Kept(object)) => Ok(Some(object)),
            Err(cause) if cause.code() != Some(404) => Err(cause),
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
        if protobuf && !self.learned.needs_json.load(Ordering::Relaxed) {
            Encoding::Protobuf
        } else {
            Encoding::Json
        }
    }

    /// The strategy of the next list.
    pub fn strategy(&self) -> ListStrategy {
        match (*self.learned.fallback.lock(), self.options.strategy) {
            (Some(fallback), _) => fallback,
            (None, ListStrategy::Auto) => ListStrategy::Paged,
            (None, chosen) => chosen,
        }
    }

    /// Later pages may each cost the server a read of etcd. A whole list comes from its cache, and from 1.33
    /// on is encoded item by item, in little memory.
    async fn should_list_unpaged(&self) -> bool {
        if self.options.strategy != ListStrategy::Auto {
            return false;
        }
        if self.learned.prefer_unpaged.lock().is_none() {
            let minor = crate::discovery::minor_version(&*self.source, self.options.stall_timeout).await;
            self.learned.prefer_unpaged.lock().get_or_insert(minor >= Some(33));
        }
        *self.learned.prefer_unpaged.lock() == Some(true)
    }

    pub(crate) fn fall_back_to(&self, strategy: ListStrategy) {
        let mut fallback = self.learned.fallback.lock();
        if *fallback < Some(strategy) {
            *fallback = Some(strategy);
            tracing::info!(key = self.collection.key(), ?strategy, "listing another way");
        }
    }

    /// Whether `error` is cured by asking again as JSON, which is what happens from now on if so.
    fn falls_back_to_json(&self, error: &WireError) -> bool {
        let is_cured = matches!(error, WireError::UnknownField { .. });
        if is_cured && !self.learned.needs_json.swap(true, Ordering::Relaxed) {
            tracing::info!(key = self.collection.key(), %error, "the server is newer than the protobuf table; using JSON");
        }
        is_cured
    }

    fn packer(&self) -> Packer {
        Packer::new(self.collection.clone(), self.rules.clone())
    }

    fn session(&self, namespace: Option<&str>) -> Session {
        Session {
            lister: self.clone(),
            namespace: namespace.map(Into::into),
            packer: self.packer(),
            most_stored: 0,
        }
    }

    async fn open(&self, url: RequestUrl, verb: Verb, encoding: Encoding) -> Result<Reply, Cause> {
        let mut request = url.request(verb, encoding, self.collection.is_metadata_only());
        request.gzip = self.options.gzip && verb != Verb::Watch;
        let reply = Reply::open(&*self.source, request, self.options.stall_timeout).await?;
        match (encoding, reply.encoding) {
            // Asking again as JSON would never end.
            (Encoding::Json, Encoding::Protobuf) => {
                return Err(WireError::Malformed("protobuf was sent instead of JSON").into());
            }
            (Encoding::Protobuf, Encoding::Json) => self.learned.needs_json.store(true, Ordering::Relaxed),
            _ => {}
        }
        Ok(reply)
    }
}
