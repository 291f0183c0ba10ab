//! Adapts an entry's store for `kubecache-server`.

use std::sync::Arc;

use async_trait::async_trait;
use kubecache_fanout::Subscribe;
use kubecache_server::ServedStore;
use kubecache_store::StoreReader;
use serde_json::json;
use tokio::sync::watch;

use crate::{Store, diagnostics::Encoding};

#[derive(Debug)]
pub(crate) struct ServedEntry {
    store: Store,
    /// Keeps a kind that was opened on demand watched.
    #[cfg(feature = "server")]
    pub(crate) _handle: Option<crate::OpenStore>,
    #[cfg(feature = "server")]
    pub(crate) columns: Option<Arc<crate::server::ColumnsByEntry>>,
}

impl ServedEntry {
    pub(crate) fn new(store: Store) -> Self {
        Self {
            store,
            #[cfg(feature = "server")]
            _handle: None,
            #[cfg(feature = "server")]
            columns: None,
        }
    }
}

/// Whether `store` is known to hold this resource in exactly this API version.
pub(crate) fn holds(store: &Store, api_version: &str, plural: &str) -> bool {
    let collection = store.live_entry().and_then(|entry| entry.informer.resolved_collection());
    collection
        .is_some_and(|it| (it.resource().api_version(), it.resource().plural()) == (api_version, plural))
}

#[async_trait]
impl ServedStore for ServedEntry {
    fn reader(&self) -> &Arc<dyn StoreReader> {
        self.store.reader()
    }

    fn subscribe(&self) -> Subscribe {
        self.store.subscribe()
    }

    fn writes(&self) -> Option<watch::Receiver<()>> {
        Some(self.store.live_entry()?.informer.writes())
    }

    fn stores_protobuf(&self) -> bool {
        let lister = self.store.live_entry().and_then(|entry| entry.informer.lister());
        lister.is_some_and(|lister| lister.encoding() == Encoding::Protobuf)
    }

    fn alters(&self, field: &str) -> bool {
        let Some(rules) = self.store.live_entry().map(|entry| &entry.informer.spec().selection.rules) else {
            return false;
        };
        // To find out whether an ignored path covers the field, remove the ignored paths from an object that
        // has only that field.
        let whole = field.rsplit('.').fold(json!("value"), |inner, key| json!({key: inner}));
        let mut kept = whole.clone();
        rules.ignored_fields.iter().for_each(|path| path.remove(&mut kept));
        !matches!(field, "metadata.name" | "metadata.namespace")
            && (kept != whole || !rules.transforms.is_empty())
    }

    #[cfg(feature = "server")]
    async fn columns(&self) -> Option<Arc<dyn kubecache_server::internal::PrinterColumns>> {
        self.columns.as_ref()?.of(self.store.live_entry()?).await
    }
}
