//! Fetches the discovery data and CRD columns that are saved in the state file, because an offline reader
//! cannot ask a server for them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kubecache_informer::internal::Context;
use kubecache_lister::{Lister, internal::whole_object};
use kubecache_persist::internal::{HeaderRecord, KindRecord, SavedEntry};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::Persistence;
use crate::{
    Cause, CauseKind, Collection, Discovery, ObjectKey, Resource, ServedResource, Store, Stores, catalogue,
};

/// How long fetched descriptions are reused. They seldom change, and only an offline reader depends on them.
const LIFETIME: Duration = Duration::from_secs(3600);
/// How long a save waits for descriptions before it goes on without them.
const PATIENCE: Duration = Duration::from_secs(5);
const REQUESTS_AT_ONCE: usize = 8;

/// The known kinds and columns, each with the time at which it was fetched.
#[derive(Debug, Default)]
pub(super) struct Descriptions {
    kinds: Option<(Arc<Discovery>, Instant)>,
    /// `None` for a kind that has no CRD, or whose CRD may not be read.
    columns: HashMap<Resource, (Option<Vec<Value>>, Instant)>,
}

impl Descriptions {
    pub(super) fn take_over(&mut self, header: &HeaderRecord, entries: &[SavedEntry]) {
        self.kinds =
            (!header.kinds.is_empty()).then(|| (Arc::new(discovery_of(&header.kinds)), Instant::now()));
        for record in
            entries.iter().map(|entry| &entry.record).filter(|record| record.printer_columns.is_some())
        {
            self.columns.insert((&record.resource).into(), (record.printer_columns.clone(), Instant::now()));
        }
    }

    pub(super) fn kinds(&self) -> Arc<Discovery> {
        self.kinds.as_ref().map(|(kinds, _)| kinds.clone()).unwrap_or_default()
    }

    pub(super) fn columns_of(&self, resource: &Resource) -> Option<Vec<Value>> {
        self.columns.get(resource)?.0.clone()
    }

    fn needs_kinds_for(&self, held: &[Resource]) -> bool {
        self.kinds.as_ref().is_none_or(|(kinds, at)| {
            let is_new = |resource| {
                kinds.preferred_version_of(resource).is_none() && !self.columns.contains_key(resource)
            };
            at.elapsed() > LIFETIME || held.iter().any(is_new)
        })
    }
}

impl Persistence {
    /// Fetches the descriptions that are missing or have expired.
    pub(super) async fn describe(&self, context: &Context, stores: Stores) {
        if !super::save::has_heard_from_server(&stores) {
            return;
        }
        let has_objects =
            |store: &&Store| store.reader().partitions().iter().any(|partition| partition.items > 0);
        let collections = stores.iter().filter(has_objects).map(Store::collection);
        let custom: Vec<_> = collections
            .filter(|it| catalogue::may_have_definition(it))
            .map(|it| it.resource().clone())
            .collect();
        let ask = async {
            if self.descriptions.lock().needs_kinds_for(&custom)
                && let Ok(kinds) = context.discovery.refreshed().await.result
            {
                self.descriptions.lock().kinds = Some((kinds, Instant::now()));
            }
            let learn = async |resource: Resource| {
                let is_known = self
                    .descriptions
                    .lock()
                    .columns
                    .get(&resource)
                    .is_some_and(|(_, at)| at.elapsed() <= LIFETIME);
                if !is_known && let Ok(columns) = printer_columns(context, &resource).await {
                    self.descriptions.lock().columns.insert(resource, (columns, Instant::now()));
                }
            };
            stream::iter(custom).for_each_concurrent(REQUESTS_AT_ONCE, learn).await;
        };
        if timeout(PATIENCE, ask).await.is_err() {
            tracing::debug!("saving without some names and columns, which the server has not told in time");
        }
    }
}

async fn printer_columns(context: &Context, resource: &Resource) -> Result<Option<Vec<Value>>, Cause> {
    let definitions = Arc::new(Collection::new("definitions", catalogue::definitions()));
    let (lister, name) = (
        Lister::new(context.source.clone(), definitions, context.list_options.clone()),
        resource.to_string(),
    );
    let is_final = |cause: &Cause| matches!(cause.kind(), CauseKind::Forbidden | CauseKind::NotServed);
    let definition = match lister.get("", &name).await {
        Ok(found) => found.and_then(|definition| definition.held_json().ok()),
        // A user may be allowed to list CRDs but not to get one, so try a list by name.
        Err(cause) if is_final(&cause) => whole_object(&lister, &ObjectKey::new("", name))
            .await
            .or_else(|cause| is_final(&cause).then_some(None).ok_or(cause))?,
        Err(cause) => return Err(cause),
    };
    let versions = definition.iter().filter_map(|definition| definition["spec"]["versions"].as_array());
    let served = versions.flatten().find(|version| version["name"] == resource.version());
    Ok(served.map(|version| version["additionalPrinterColumns"].as_array().cloned().unwrap_or_default()))
}

pub(super) fn discovery_of(kinds: &[KindRecord]) -> Discovery {
    let served = |kind: &KindRecord| {
        let mut served = ServedResource::new((&kind.resource).into(), &[]);
        let KindRecord { singular, short_names, categories, verbs, .. } = kind.clone();
        (served.singular, served.short_names, served.categories, served.verbs) =
            (singular, short_names, categories, verbs);
        served
    };
    kinds.iter().map(served).collect()
}

pub(super) fn records_of(kinds: &Discovery) -> Vec<KindRecord> {
    let record = |served: &ServedResource| {
        let ServedResource { resource, singular, short_names, categories, verbs, .. } = served.clone();
        KindRecord { resource: (&resource).into(), singular, short_names, categories, verbs }
    };
    kinds.resources().iter().map(record).collect()
}
