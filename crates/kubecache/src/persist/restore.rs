//! Loads the state file into the entries whose settings match the saved ones.

use std::sync::{Arc, atomic::Ordering};

use kubecache_diagnostics::internal::IdentityParts;
use kubecache_informer::internal::{EntryInformer, ResourceRef, SavedLayout, Tasks};
use kubecache_persist::internal::{PartitionState, SavedEntry, SelectionRecord, parts_of};
use serde_json::json;

use super::{Persistence, SavedState, StateFileError, StateFileErrorKind};
use crate::{CauseKind, Discovery, Resource, ServedResource, store::LiveEntry};

impl Persistence {
    /// Makes `entry` load its objects from the file before it contacts the server.
    pub(crate) fn adopt(self: &Arc<Self>, entry: &Arc<LiveEntry>) {
        self.entry_was_added.notify_one();
        if self.settings.starts_cold {
            return;
        }
        let (this, weak, tasks) =
            (self.clone(), Arc::downgrade(entry), entry.informer.context().tasks.clone());
        entry.informer.restore_with(async move {
            this.read_once(&tasks).await;
            let Some(entry) = weak.upgrade() else { return };
            let key = entry.informer.spec().key.clone();
            if let Some(saved) = this.saved_for(&entry.informer) {
                this.has_objects_on_disk.store(true, Ordering::Relaxed);
                tasks.spawn_blocking(move || restore(&entry, &saved)).await;
            }
            this.unclaimed.lock().remove(&key);
        });
    }

    async fn read_once(self: &Arc<Self>, tasks: &Tasks) {
        let reader = self.clone();
        self.has_read.get_or_init(async || _ = tasks.spawn_blocking(move || reader.read()).await).await;
    }

    /// All kinds that the server had, if the file has been read and includes them.
    #[cfg(feature = "server")]
    pub(crate) fn saved_kinds(&self) -> Option<Arc<Discovery>> {
        Some(self.descriptions.lock().kinds()).filter(|kinds| !kinds.resources().is_empty())
    }

    /// The kinds that have objects in the file which no entry has loaded yet.
    pub(crate) async fn unclaimed_kinds(self: &Arc<Self>, tasks: &Tasks) -> Discovery {
        if !self.settings.starts_cold {
            self.read_once(tasks).await;
        }
        let (kinds, unclaimed) = (self.descriptions.lock().kinds(), self.unclaimed.lock().clone());
        let saved: Vec<_> = unclaimed.values().map(|entry| Resource::from(&entry.record.resource)).collect();
        kinds.resources().iter().filter(|served| saved.contains(&served.resource)).cloned().collect()
    }

    fn read(&self) {
        let path = &self.settings.path;
        let (header, entries) = match SavedState::read(path) {
            Ok(saved) => parts_of(saved),
            Err(error) if error.kind() == StateFileErrorKind::Missing => {
                return tracing::info!(?path, "there is no state file yet; starting cold");
            }
            Err(error) => return tracing::warn!("starting cold: {error}"),
        };
        if let Some(part) = header.identity.difference_from(IdentityParts::of(&self.settings.identity)) {
            return tracing::warn!(?path, "starting cold: the state file was saved for another {part}");
        }
        self.was_read.notify_one();
        self.descriptions.lock().take_over(&header, &entries);
        let allowed = entries
            .into_iter()
            .filter(|entry| self.settings.includes_secrets || !entry.record.selection.is_sensitive());
        *self.unclaimed.lock() = allowed.map(|entry| (entry.record.key.clone(), Arc::new(entry))).collect();
    }

    /// Finds the saved entry with the same key. If there is none, any saved entry with the same settings will
    /// do, because the kind may have been saved under another spelling.
    fn saved_for(&self, informer: &EntryInformer) -> Option<Arc<SavedEntry>> {
        let (key, unclaimed) = (&informer.spec().key, self.unclaimed.lock().clone());
        if informer.context().state_file.is_distrusted() {
            return None;
        }
        let Some(saved) = unclaimed.get(key) else {
            return unclaimed.into_values().find(|saved| self.difference(informer, saved).is_none());
        };
        let difference = self.difference(informer, saved);
        difference.iter().for_each(|difference| log_mismatch(key, difference));
        difference.is_none().then(|| saved.clone())
    }

    fn difference(&self, informer: &EntryInformer, saved: &SavedEntry) -> Option<String> {
        let (selection, resource) = (&informer.spec().selection, Resource::from(&saved.record.resource));
        let is_meant = match &selection.resource {
            _ if informer.is_resolved() => informer.resource() == resource,
            ResourceRef::Named(name) => self.is_called(&resource, name),
            ResourceRef::Versions(api_versions, plural) => {
                resource.plural() == plural
                    && api_versions.iter().any(|version| version == resource.api_version())
            }
            _ => false,
        };
        if !is_meant {
            return Some("resource".into());
        }
        match SelectionRecord::of(&informer.collection_for(resource), &selection.rules) {
            None => Some("a transform without a version".into()),
            Some(own) => Some(own.differences_from(&saved.record.selection).join(", "))
                .filter(|names| !names.is_empty()),
        }
    }

    fn is_called(&self, resource: &Resource, name: &str) -> bool {
        let kinds = self.descriptions.lock().kinds();
        let alone = Discovery::from_iter([ServedResource::new(resource.clone(), &[])]);
        let meant = match kinds.resolve(name) {
            Err(cause) if cause.kind() == CauseKind::NotServed => alone.resolve(name),
            told => told,
        };
        meant.is_ok_and(|meant| meant == resource)
    }
}

fn restore(entry: &LiveEntry, saved: &SavedEntry) {
    let key = &entry.informer.spec().key;
    if saved.partitions.iter().any(|partition| partition.state() == PartitionState::Synced) {
        match fill(entry, saved) {
            Ok(0) => log_mismatch(key, "scope"),
            Ok(partitions) => tracing::info!(key, partitions, "loaded from the state file"),
            Err(error) => tracing::warn!("{error}"),
        }
    }
}

fn log_mismatch(key: &str, difference: &str) {
    tracing::info!(key, difference, "the state file's entry does not fit, and is ignored");
}

/// Loads the partitions that exist in both the entry and the file, and returns their number. This blocks.
pub(super) fn fill(entry: &LiveEntry, saved: &SavedEntry) -> Result<usize, StateFileError> {
    let (record, resource) = (&saved.record, Resource::from(&saved.record.resource));
    if let Some(columns) = &record.printer_columns {
        let version = json!({"name": resource.version(), "additionalPrinterColumns": columns});
        entry.saved_definition.get_or_init(|| json!({"spec": {"versions": [version]}}));
    }
    let namespaces = saved.partitions.iter().filter_map(|partition| {
        Some((partition.namespace()?.to_owned(), partition.state() != PartitionState::Excluded))
    });
    let layout = SavedLayout {
        resource,
        namespace_selector: record.namespace_selector.clone(),
        was_refused: record.cluster_wide_forbidden,
        namespaces: namespaces.collect(),
        skipped: record.skipped_namespaces.clone(),
    };
    entry
        .informer
        .arrange_as_saved(&layout)
        .iter()
        .map(|partition| saved.restore_into(partition).map(usize::from))
        .sum()
}
