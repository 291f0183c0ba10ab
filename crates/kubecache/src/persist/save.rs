//! Saves the cache periodically and at shutdown.

use std::{
    sync::{Arc, Weak, atomic::Ordering},
    time::{Duration, SystemTime},
};

use kubecache_diagnostics::internal::{IdentityParts, is_unconfirmed};
use kubecache_persist::internal::{Contents, EntryContents, HeaderRecord, SelectionRecord, nothing_to_save};
use tokio::{sync::OwnedMutexGuard, time::sleep};

use super::{Persistence, StateFileError, StateFileErrorKind, describe::records_of};
use crate::{Store, Stores, cache::Shared, catalogue::UNDISCOVERED, diagnostics::PartitionStatus};

/// How long the file's entries stay in memory, so that an entry which is added or opened later can still
/// start from them.
const UNCLAIMED_LIFETIME: Duration = Duration::from_secs(300);
/// How long a new entry gets to load before descriptions are fetched, since only kinds with objects are
/// described. A slower entry is described at the next periodic save.
const TIME_TO_LOAD: Duration = Duration::from_secs(3);
const STOPPED: &str = "the cache was shut down";

pub(super) type Turn = OwnedMutexGuard<()>;

impl Persistence {
    pub(crate) fn start(self: &Arc<Self>, cache: &Arc<Shared>) {
        let (this, weak) = (self.clone(), Arc::downgrade(cache));
        let (settled_at_first, settled_later) = (cache.orchestrator.settled(), cache.orchestrator.settled());
        let routine = async move {
            let free_unclaimed = async {
                this.was_read.notified().await;
                sleep(UNCLAIMED_LIFETIME).await;
                let _ = settled_later.await;
                this.unclaimed.lock().clear();
            };
            // Fetch descriptions early: the save at shutdown sends no requests, and may come before the first
            // periodic save.
            let describe_early = async {
                let _ = settled_at_first.await;
                loop {
                    this.describe_if_alive(&weak).await;
                    this.entry_was_added.notified().await;
                    sleep(TIME_TO_LOAD).await;
                }
            };
            tokio::join!(free_unclaimed, describe_early, this.save_routinely(&weak));
        };
        *self.routine.lock() = Some(cache.context.tasks.spawn(routine));
    }

    pub(crate) fn stop(&self) {
        *self.routine.lock() = None;
        self.unclaimed.lock().clear();
    }

    async fn describe_if_alive(&self, cache: &Weak<Shared>) {
        if let Some((context, stores)) = cache.upgrade().map(|cache| (cache.context.clone(), cache.stores()))
        {
            self.describe(&context, stores).await;
        }
    }

    async fn save_routinely(&self, cache: &Weak<Shared>) {
        let mut last_failure = None;
        loop {
            sleep(self.settings.interval).await;
            self.describe_if_alive(cache).await;
            let turn = self.turn().await;
            let failure = match cache.upgrade().map(|cache| self.begin_saving(&cache, turn)) {
                Some(Ok(saving)) => saving.await.err(),
                _ => continue,
            };
            // Log a recurring failure only once, instead of at every save.
            if let Some(error) = failure.as_ref().filter(|error| Some(error.kind()) != last_failure) {
                tracing::warn!("{error}");
            }
            last_failure = failure.as_ref().map(StateFileError::kind);
        }
    }

    /// Stops `cache`, and saves what it held until then.
    pub(crate) async fn save_and_stop(&self, cache: &Shared) {
        let saving = self.begin_saving(cache, self.turn().await);
        cache.stop();
        let saved = async { saving?.await }.await;
        if let Some(error) = saved.err().filter(|error| error.kind() != StateFileErrorKind::NothingToSave) {
            tracing::warn!("{error}");
        }
    }

    pub(super) async fn turn(&self) -> Turn {
        self.turn_to_save.clone().lock_owned().await
    }

    /// Takes the snapshots now, and writes them on a blocking thread, whether or not the result is awaited.
    pub(super) fn begin_saving(
        &self,
        cache: &Shared,
        turn: Turn,
    ) -> Result<impl Future<Output = Result<(), StateFileError>> + use<>, StateFileError> {
        let (contents, path) = (self.contents(cache)?, self.settings.path.clone());
        let written = cache.context.tasks.spawn_blocking(move || {
            let _turn = turn;
            contents.save(&path).inspect(|()| tracing::debug!(?path, "saved the state file"))
        });
        Ok(async { written.await.unwrap_or_else(|| Err(nothing_to_save("the runtime is shutting down"))) })
    }

    fn contents(&self, cache: &Shared) -> Result<Contents, StateFileError> {
        // Copy these before taking the snapshots. An entry leaves `unclaimed` only after its store has the
        // objects, so this order cannot miss both.
        let mut unclaimed = self.unclaimed.lock().clone();
        let (saved_at, live) = (SystemTime::now(), cache.stores());
        let views = live.freeze();
        if !cache.is_running() {
            return Err(nothing_to_save(STOPPED));
        }
        if !has_heard_from_server(&views) {
            return Err(nothing_to_save(
                "the server has not answered yet, so the last file is the best there is",
            ));
        }
        let mut entries = Vec::new();
        for (store, view) in live.iter().zip(views.iter()) {
            entries.extend(
                unclaimed
                    .remove(store.key())
                    .map(EntryContents::Saved)
                    .or_else(|| self.contents_of(store, view)),
            );
        }
        if live.with_key(UNDISCOVERED).is_some() {
            entries.extend(unclaimed.into_values().map(EntryContents::Saved));
        }
        // An empty file must be written when access was revoked, to remove those objects from disk. But a run
        // that never had any objects, perhaps because of a misspelt kind, must not overwrite a good file.
        if !self.has_objects_on_disk.fetch_or(!entries.is_empty(), Ordering::Relaxed) && entries.is_empty() {
            return Err(nothing_to_save(
                "no kind can be read, or only sensitive ones, which are saved only if Secrets are included",
            ));
        }
        let kinds = cache.context.discovery.known().unwrap_or_else(|| self.descriptions.lock().kinds());
        let header = HeaderRecord {
            saved_at: saved_at.try_into().unwrap_or_default(),
            identity: IdentityParts::of(&self.settings.identity).clone(),
            namespace: cache.context.candidates.own_namespace.clone(),
            kinds: records_of(&kinds),
        };
        Ok(Contents { header, entries })
    }

    fn contents_of(&self, store: &Store, view: &Store) -> Option<EntryContents> {
        let (informer, collection) = (&store.live_entry()?.informer, view.collection());
        // An unresolved entry has only a name in place of its resource, so it cannot be saved.
        if !informer.is_resolved() || (collection.is_sensitive() && !self.settings.includes_secrets) {
            return None;
        }
        let Some(selection) = SelectionRecord::of(&collection, &informer.spec().selection.rules) else {
            tracing::info!(
                key = store.key(),
                "not saved in the state file, as a transform of it has no version"
            );
            return None;
        };
        EntryContents::of_view(view.reader().clone(), selection, |record| {
            record.namespace_selector = informer.namespace_selector().as_ref().map(ToString::to_string);
            record.printer_columns = self.descriptions.lock().columns_of(collection.resource());
        })
    }
}

pub(super) fn has_heard_from_server(stores: &Stores) -> bool {
    let mut partitions = stores.iter().flat_map(|store| store.reader().partitions());
    // After a fallback to single namespaces, the cluster-wide partition only records the 403. That may have
    // come from the file too, so it does not prove that the server has answered.
    let is_refusal = |partition: &PartitionStatus| partition.excluded && partition.namespace.is_none();
    partitions.any(|partition| {
        partition.health.state().is_settled() && !is_unconfirmed(&partition) && !is_refusal(&partition)
    })
}
