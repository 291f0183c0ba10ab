//! The reads that a cached client answers from the stores.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use async_trait::async_trait;
use http::{
    Response,
    header::{ACCEPT, AUTHORIZATION},
    request::Parts,
};
use kubecache_server::{
    ApiServer, Backend, ReplyBody, ServedStore,
    internal::{answer_in_full, can_answer_in_full},
};

use super::{
    CachedClient,
    target::{Target, parameter},
};
use crate::{
    Cause, ServedResource, Store,
    cache::Shared,
    served_entry::{ServedEntry, holds},
};

/// How long a read waits for the store to show an earlier write. After that, asking the server is quicker.
const OWN_WRITE_PATIENCE: Duration = Duration::from_millis(200);

/// Serves only the entries without transforms or ignored fields, whose objects equal the server's except for
/// trimmed metadata.
#[derive(Debug)]
struct UnalteredEntries(Weak<Shared>);

pub(super) fn server(cache: Weak<Shared>) -> ApiServer {
    ApiServer::new(UnalteredEntries(cache)).include_secrets()
}

fn unaltered_stores(cache: &Weak<Shared>, api_version: &str, plural: &str) -> Vec<Store> {
    let is_unaltered = |store: &&Store| {
        let rules = store.live_entry().map(|entry| &entry.informer.spec().selection.rules);
        rules.is_some_and(|rules| rules.transforms.is_empty() && rules.ignored_fields.is_empty())
    };
    let stores = cache.upgrade().map(|cache| cache.stores()).unwrap_or_default();
    stores.iter().filter(|store| holds(store, api_version, plural)).filter(is_unaltered).cloned().collect()
}

#[async_trait]
impl Backend for UnalteredEntries {
    async fn kinds(&self) -> Result<Vec<ServedResource>, Cause> {
        Ok(Vec::new())
    }

    async fn stores_of(&self, api_version: &str, plural: &str) -> Result<Vec<Arc<dyn ServedStore>>, Cause> {
        let stores = unaltered_stores(&self.0, api_version, plural);
        Ok(stores.into_iter().map(|store| Arc::new(ServedEntry::new(store)) as _).collect())
    }
}

impl CachedClient {
    /// Answers a read from the cache. `None` if the request must go to the server.
    pub(super) async fn read(&self, head: &Parts, target: &Target) -> Option<Response<ReplyBody>> {
        let wants_table =
            head.headers.get_all(ACCEPT).iter().any(|it| it.to_str().is_ok_and(|it| it.contains("as=Table")));
        // A request with its own credentials may have different rights than the cache.
        if wants_table || head.headers.contains_key(AUTHORIZATION) || !target.subresource.is_empty() {
            return None;
        }
        // Only the first page waits for writes, because later pages come from the same snapshot.
        if parameter(&head.uri, "continue").is_none_or(|token| token.is_empty()) {
            // Check first that the cache can answer. Waiting for writes may cost a request, which is wasted
            // if the read goes to the server anyway.
            can_answer_in_full(&self.reads, head).await.then_some(())?;
            tokio::time::timeout(OWN_WRITE_PATIENCE, self.until_own_writes_show(target)).await.ok()??;
        }
        answer_in_full(&self.reads, head).await
    }

    async fn until_own_writes_show(&self, target: &Target) -> Option<()> {
        let name = Some(target.name.as_str()).filter(|name| !name.is_empty());
        // An object that has a name and no namespace is cluster-scoped.
        let namespace = target.namespace().or(name.map(|_| ""));
        for store in unaltered_stores(&self.cache, &target.api_version(), &target.plural) {
            let informer = &store.live_entry()?.informer;
            // A write whose outcome is unknown may yet take effect.
            if informer.writes_are_over_at(namespace).is_some_and(|over| over > tokio::time::Instant::now()) {
                return None;
            }
            informer.until_own_writes_show(namespace, name, OWN_WRITE_PATIENCE).await.ok()?;
        }
        Some(())
    }
}
