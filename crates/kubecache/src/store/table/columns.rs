//! Finds the columns of an entry's kind, and follows them as its CRD changes.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use kubecache_informer::internal::ResourceRef;
use kubecache_table::{Columns, internal::incomplete_columns};
use tokio::sync::mpsc;

use crate::{CacheBuilder, Entry, ReadErrorKind, Resource, Tier, catalogue, store::LiveEntry};

/// If the CRD has not been read by then, the table starts without its columns.
const CRD_READ_TIMEOUT: Duration = Duration::from_secs(3);

/// Yields the columns once the entry's resource is known, and again whenever they change.
pub(super) fn follow(entry: Arc<LiveEntry>) -> impl Stream<Item = Columns> + Send {
    let (sender, mut receiver) = mpsc::channel(1);
    let sending = stream::once(send_columns(entry, sender)).filter_map(|()| async { None });
    let mut last = None;
    let has_changed =
        move |columns: &Columns| std::future::ready(last.replace(columns.clone()).as_ref() != Some(columns));
    stream::select(sending, stream::poll_fn(move |context| receiver.poll_recv(context))).filter(has_changed)
}

async fn send_columns(entry: Arc<LiveEntry>, found: mpsc::Sender<Columns>) {
    let informer = &entry.informer;
    if matches!(informer.spec().selection.resource, ResourceRef::Known(_)) {
        return send_columns_of_resource(&entry, &found).await;
    }
    // An entry that was given by name gets its resource from discovery, and may get a different one if its
    // CRD is reinstalled.
    let (mut writes, mut known_resource) = (informer.writes(), None);
    loop {
        let current = || informer.resolved_collection().map(|collection| collection.resource().clone());
        let until_resource_changes =
            async |known: &Option<Resource>, writes: &mut tokio::sync::watch::Receiver<()>| {
                while current() == *known && writes.changed().await.is_ok() {}
            };
        until_resource_changes(&known_resource, &mut writes).await;
        known_resource = current();
        tokio::select! {
            () = send_columns_of_resource(&entry, &found) => {}
            () = until_resource_changes(&known_resource, &mut writes) => {}
        }
    }
}

/// Returns once the columns can no longer change.
async fn send_columns_of_resource(entry: &LiveEntry, found: &mpsc::Sender<Columns>) {
    let Some(collection) = entry.informer.resolved_collection() else { return };
    let built_in = Columns::of(&collection);
    if built_in.why_incomplete().is_none() || !catalogue::may_have_definition(&collection) {
        // Sending fails only if the table has been dropped, which also drops this future.
        return drop(found.send(built_in).await);
    }
    if entry.informer.context().is_offline() {
        let missing =
            || incomplete_columns("its CustomResourceDefinition is not in the state file".to_owned());
        return drop(found.send(saved_columns(entry, collection.resource()).unwrap_or_else(missing)).await);
    }
    if let Err(problem) = follow_definition(entry, collection.resource(), found).await {
        drop(found.send(incomplete_columns(problem.to_string())).await);
    }
}

fn saved_columns(entry: &LiveEntry, resource: &Resource) -> Option<Columns> {
    entry.saved_definition.get().map(|definition| Columns::of_definition(definition, resource.version()))
}

/// Watches the kind's CRD. It uses a separate cache, so that the user's cache gains no entry that they did
/// not ask for.
async fn follow_definition(
    live: &LiveEntry,
    resource: &Resource,
    found: &mpsc::Sender<Columns>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let name = format!("{}.{}", resource.plural(), resource.group());
    let entry = Entry::resource(catalogue::definitions())
        .fields(&format!("metadata.name={name}"))
        .metadata_and(["spec.versions[*].name", "spec.versions[*].additionalPrinterColumns"])
        .tier(Tier::Critical);
    let (context, key) = (live.informer.context(), entry.key().to_owned());
    let cache = CacheBuilder::new(context.source.clone(), None)
        .list_options(context.list_options.clone())
        .entry(entry)
        .build()?;
    let store = cache.store_named(&key)?;
    let mut notices = store.subscribe().states().start();
    cache.start();
    if live.saved_definition.get().is_none() {
        // A timeout is ignored here. The loop below reports an unreadable CRD as incomplete columns.
        let _ = cache.settled().timeout(CRD_READ_TIMEOUT).await;
    }
    loop {
        let columns = match store
            .get("", &name)
            .map(|definition| definition.map(|definition| definition.held_json()))
        {
            Ok(Some(Ok(definition))) => Columns::of_definition(&definition, resource.version()),
            Ok(Some(Err(error))) => incomplete_columns(error.to_string()),
            Ok(None) => incomplete_columns(format!("there is no CustomResourceDefinition `{name}`")),
            Err(error) => saved_columns(live, resource)
                .filter(|_| error.kind() != ReadErrorKind::Forbidden)
                .unwrap_or_else(|| incomplete_columns(error.to_string())),
        };
        if found.send(columns).await.is_err() || notices.next().await.is_none() {
            return Ok(());
        }
    }
}
