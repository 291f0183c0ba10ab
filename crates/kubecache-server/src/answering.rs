//! Finds a store that can answer a read in full.

use std::{sync::Arc, time::Duration};

use http::Response;
use kubecache_store::{
    Collection, PartitionStatus, ReadError, ShardBy, State, StoreReader, internal::has_requirements_of,
};
use tokio::time::{Instant, timeout_at};

use crate::{
    ApiServer, ReplyBody, ServedStore,
    fields::is_selectable,
    form::Accepted,
    read::{Read, Verb, Version},
    refusal::Refusal,
    reply,
    target::Target,
};

/// How long a request waits for a kind to load, or for a version to be reached.
const PATIENCE: Duration = Duration::from_secs(3);
pub(crate) const NO_SECRETS: &str = "this cache does not serve Secrets or sensitive entries; ask the real server, or start it with --include-secrets";

/// The store that answers a read, with a snapshot of it. Each read is answered from a single partition, so
/// the response can carry the cluster's own resourceVersion.
pub(crate) struct Answering {
    pub(crate) store: Arc<dyn ServedStore>,
    pub(crate) view: Arc<dyn StoreReader>,
    pub(crate) partition: PartitionStatus,
}

impl Answering {
    pub(crate) fn version(&self) -> &str {
        self.partition.resource_version.as_deref().unwrap_or_default()
    }

    pub(crate) fn not_found(&self, target: &Target) -> Response<ReplyBody> {
        let mut reply = Refusal::no_such_object(target).into_reply();
        self.warn_if_stale(&mut reply);
        reply
    }

    pub(crate) fn warn_if_stale(&self, reply: &mut Response<ReplyBody>) {
        let health = &self.partition.health;
        if health.state() == State::Stale {
            let because = health.cause().map(|cause| format!(": {cause}")).unwrap_or_default();
            reply::warn(
                reply,
                &format!("the cache's copy of {} may be out of date{because}", self.view.collection().key()),
            );
        }
    }
}

impl ApiServer {
    pub(crate) async fn answering(&self, read: &Read) -> Result<Answering, Refusal> {
        let target = &read.target;
        if target.is_secret() && !self.includes_secrets {
            return Err(Refusal::new(403, NO_SECRETS));
        }
        let stores = self.shared.backend.stores_of(&target.api_version(), &target.plural).await?;
        let (deadline, mut first_refusal) =
            (Instant::now() + if self.is_only_source { PATIENCE } else { Duration::ZERO }, None);
        for store in stores {
            let mut writes = store.writes();
            let refusal = loop {
                match self.try_store(&store, read) {
                    Ok(answering) => return Ok(answering),
                    Err(refusal) if !matches!(refusal.code, 503 | 504) || Instant::now() >= deadline => {
                        break refusal;
                    }
                    Err(refusal) => {
                        let Some(writes) = &mut writes else { break refusal };
                        if !matches!(timeout_at(deadline, writes.changed()).await, Ok(Ok(()))) {
                            break refusal;
                        }
                    }
                }
            };
            // Prefer a temporary refusal. A store that is still loading may soon answer a read that a
            // narrower store never will.
            if first_refusal.is_none() || matches!(refusal.code, 503 | 504) {
                first_refusal = Some(refusal);
            }
        }
        Err(first_refusal.unwrap_or_else(|| ReadError::kind_not_watched(&target.plural).into()))
    }

    fn try_store(&self, store: &Arc<dyn ServedStore>, read: &Read) -> Result<Answering, Refusal> {
        let (view, target) = (store.reader().freeze(), &read.target);
        let collection = view.collection();
        let is_namespaced = collection.resource().is_namespaced();
        if collection.is_sensitive() && !self.includes_secrets {
            return Err(Refusal::new(403, NO_SECRETS));
        }
        if (!is_namespaced && target.namespace().is_some())
            || (is_namespaced && target.namespace().is_none() && !target.name.is_empty())
        {
            return Err(Refusal::no_such_path());
        }
        let partition = partition_for(&*view, target.namespace())?;
        ReadError::of_partition(&collection, &partition).map_or(Ok(()), Err)?;
        if !self.is_only_source && (partition.health.state() != State::Ready || partition.saved_at.is_some())
        {
            return Err(Refusal::new(503, "the real server may know better"));
        }
        let is_held = || matches!(view.get(&target.namespace, &target.name), Ok(Some(_)));
        match lacking(&collection, read) {
            // A get of an object that the store holds can be answered, whatever else the store leaves out.
            Some(_) if matches!(read.verb, Verb::Get) && is_held() => {}
            Some(lack) => {
                return Err(Refusal::new(
                    403,
                    format_args!("this cache has {lack}; ask for no more, or ask the real server"),
                ));
            }
            None => {}
        }
        let needs_bodies = !read.accepted.contains(&Accepted::Metadata);
        if collection.is_metadata_only() && needs_bodies {
            return Err(Refusal::new(
                403,
                format_args!("this cache has only the metadata of {}; ask the real server", collection.key()),
            ));
        }
        let is_unknown = |path: &str| {
            store.alters(path) || (collection.is_metadata_only() && !path.starts_with("metadata."))
        };
        if let Some(path) =
            read.fields.terms().map(|(path, ..)| path.to_string()).find(|path| is_unknown(path))
        {
            let problem = format_args!(
                "this cache does not keep {path} as it is, and cannot select by it; ask the real server"
            );
            return Err(Refusal::new(403, problem));
        }
        if !self.is_only_source
            && read
                .fields
                .terms()
                .any(|(path, ..)| is_selectable(&target.group, &target.plural, path).is_none())
        {
            return Err(Refusal::new(400, "only the real server knows whether it selects by that field"));
        }
        let answering = Answering { store: store.clone(), view, partition };
        let reached = answering.version().parse::<u64>().ok();
        match (read.version, &read.verb) {
            (Version::Current, _) | (Version::Exact(_), Verb::Watch(_)) => Ok(answering),
            (Version::NotOlderThan(wanted) | Version::Exact(wanted), _)
                if reached.is_none_or(|reached| reached < wanted) =>
            {
                Err(Refusal::too_large_version(wanted, answering.version()))
            }
            (Version::Exact(wanted), _) if reached != Some(wanted) => Err(too_old(wanted)),
            _ => Ok(answering),
        }
    }
}

pub(crate) fn too_old(version: u64) -> Refusal {
    Refusal::new(
        410,
        format_args!("too old resource version: {version}; this cache does not have it, so list again"),
    )
}

/// Finds the partition that holds all objects of `namespace`, or of the whole cluster if that is `None`.
pub(crate) fn partition_for(
    view: &dyn StoreReader,
    namespace: Option<&str>,
) -> Result<PartitionStatus, Refusal> {
    let (mut partitions, key) = (view.partitions(), view.collection().key().to_owned());
    let position = |wanted: Option<&str>| {
        partitions.iter().position(|partition| partition.namespace.as_deref() == wanted)
    };
    match (position(namespace).or_else(|| position(None)), namespace) {
        (Some(position), _) => Ok(partitions.swap_remove(position)),
        (None, Some(name)) => Err(Refusal::new(
            403,
            format_args!("this cache does not watch {key} in namespace {name}; ask the real server"),
        )),
        (None, None) => {
            Err(Refusal::new(403, format_args!("this cache watches {key} only in some namespaces; name one")))
        }
    }
}

/// Describes how the collection's selectors or shard leave out objects that `read` asks for. `None` if they
/// do not.
fn lacking(collection: &Collection, read: &Read) -> Option<String> {
    let key = collection.key();
    let is_asked_for = |term| read.fields.terms().any(|asked| asked == term);
    let is_in_shard = |shard: &kubecache_store::Shard| {
        shard.by() == ShardBy::Namespace
            && read.target.namespace().is_some_and(|name| shard.may_hold_in(name))
    };
    if !has_requirements_of(&read.labels, collection.labels()) {
        Some(format!("only the {key} with the labels `{}`", collection.labels()))
    } else if !collection.fields().terms().all(is_asked_for) {
        Some(format!("only the {key} with the fields `{}`", collection.fields()))
    } else if !collection.local_fields().is_empty() {
        Some(format!("only the {key} with the fields `{}`", collection.local_fields()))
    } else {
        collection
            .shard()
            .filter(|shard| !is_in_shard(shard))
            .map(|shard| format!("only shard {shard} of {key}"))
    }
}
