//! Finds the columns of an entry's kind, and follows them as its CRD changes.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use kubecache_informer::internal::{EntryInformer, ResourceRef};
use kubecache_table::{Columns, internal::incomplete_columns};
use tokio::sync::mpsc;

use crate::{CacheBuilder, Entry, Resource, Tier};

/// If the CRD has not been read by then, the table starts without its columns.
const CRD_READ_TIMEOUT: Duration = Duration::from_secs(3);

/// Yields once the entry's resource is known, and again whenever its columns differ.
pub(super) fn follow(informer: Arc<EntryInformer>) -> impl Stream<Item = Columns> + Send {
    let (sender, mut receiver) = mpsc::channel(1);
    let sending = stream::once(send_columns(informer, sender)).filter_map(|()| async { None });
    let mut last = None;
    let has_changed =
        move |columns: &Columns| std::future::ready(last.replace(columns.clone()).as_ref() != Some(columns));
    stream::select(sending, stream::poll_fn(move |context| receiver.poll_recv(context))).filter(has_changed)
}

async fn send_columns(informer: Arc<EntryInformer>, found: mpsc::Sender<Columns>) {
    if matches!(informer.spec().selection.resource, ResourceRef::Known(_)) {
        return send_columns_of_resource(&informer, &found).await;
    }
    // An entry that was given by name gets its resource from discovery, and another if its kind is installed anew.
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
            () = send_columns_of_resource(&informer, &found) => {}
            () = until_resource_changes(&known_resource, &mut writes) => {}
        }
    }
}

/// Returns once the columns can no longer change.
async fn send_columns_of_resource(informer: &EntryInformer, found: &mpsc::Sender<Columns>) {
    let Some(collection) = informer.resolved_collection() else { return };
    let built_in = Columns::of(&collection);
    let may_have_a_definition = collection.resource().group().contains('.') && !collection.reads_protobuf();
    if built_in.why_incomplete().is_none() || collection.is_metadata_only() || !may_have_a_definition {
        // Nobody listens only if the table is gone, and this with it.
        return drop(found.send(built_in).await);
    }
    if let Err(problem) = follow_definition(informer, collection.resource(), found).await {
        drop(found.send(incomplete_columns(problem.to_string())).await);
    }
}

/// Watches the one CRD, in a cache of its own so that the user's has no entry that they did not ask for.
async fn follow_definition(
    informer: &EntryInformer,
    resource: &Resource,
    found: &mpsc::Sender<Columns>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let name = format!("{}.{}", resource.plural(), resource.group());
    let definitions = Resource::cluster_scoped(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "customresourcedefinitions",
    );
    let entry = Entry::resource(definitions)
        .fields(&format!("metadata.name={name}"))
        .metadata_and(["spec.versions[*].name", "spec.versions[*].additionalPrinterColumns"])
        .tier(Tier::Critical);
    let (context, key) = (informer.context(), entry.key().to_owned());
    let cache = CacheBuilder::new(context.source.clone(), None)
        .list_options(context.list_options.clone())
        .entry(entry)
        .build()?;
    let store = cache.store_named(&key)?;
    let mut notices = store.subscribe().states().start();
    cache.start();
    // A failure to read it shows in the columns.
    let _ = cache.settled().timeout(CRD_READ_TIMEOUT).await;
    loop {
        let columns = match store
            .get("", &name)
            .map(|definition| definition.map(|definition| definition.held_json()))
        {
            Ok(Some(Ok(definition))) => Columns::of_definition(&definition, resource.version()),
            Ok(Some(Err(error))) => incomplete_columns(error.to_string()),
            Ok(None) => incomplete_columns(format!("there is no CustomResourceDefinition `{name}`")),
            Err(error) => incomplete_columns(error.to_string()),
        };
        if found.send(columns).await.is_err() || notices.next().await.is_none() {
            return Ok(());
        }
    }
}
