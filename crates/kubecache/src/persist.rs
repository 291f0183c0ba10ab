//! Warm starts. A cache with a [`StateFile`] shows the last known objects at once, marked as stale, and then
//! fetches only what has changed. [`Cache::offline`] reads such a file without any server.
//!
//! ```
//! use k8s_openapi::api::core::v1::Pod;
//! use kubecache::persist::{Identity, SavedState, StateFile};
//! use kubecache::{Cache, Entry};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let api = kubecache_testkit::FakeApi::new();
//! # api.load(kubecache_testkit::Generator::new(1, 5).objects())?;
//! # let folder = tempfile::tempdir()?;
//! # let (identity, path) = (Identity::new("fake", "", "me"), folder.path().join("state"));
//! let file = StateFile::new(&path, identity);
//! let cache = Cache::builder(api.client()).entry(Entry::of::<Pod>()).state_file(file).build()?;
//! cache.start();
//! cache.first_paint().await?;
//! // Shutting down saves the file. Dropping the cache would not.
//! cache.shutdown().await;
//!
//! let offline = Cache::offline(SavedState::read(&path)?).load().await?;
//! assert_eq!(offline.store::<Pod>()?.count()?, 5);
//! # Ok(())
//! # }
//! ```

mod describe;
mod offline;
mod restore;
mod save;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicBool},
};

use describe::Descriptions;
use kubecache_informer::internal::Task;
use kubecache_persist::internal::{SavedEntry, Settings, nothing_to_save, settings_of};
pub use kubecache_persist::{Identity, SavedState, StateFile, StateFileError, StateFileErrorKind};
pub use offline::Offline;
use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};

use crate::{Cache, CacheBuilder};

/// The state that a cache needs to load and save its state file.
#[derive(Debug)]
pub(crate) struct Persistence {
    settings: Settings,
    has_read: OnceCell<()>,
    was_read: Notify,
    entry_was_added: Notify,
    /// Whether this cache has loaded or saved any objects. Only then may it replace the file with an empty
    /// one.
    has_objects_on_disk: AtomicBool,
    /// The file's entries that no entry of the cache has finished loading yet, by key.
    unclaimed: Mutex<BTreeMap<String, Arc<SavedEntry>>>,
    descriptions: Mutex<Descriptions>,
    /// Held from taking the snapshots until the file is in place, so that an older save never overwrites a
    /// newer one.
    turn_to_save: Arc<tokio::sync::Mutex<()>>,
    routine: Mutex<Option<Task>>,
}

impl CacheBuilder {
    /// Loads each entry from this file if it was saved with the same settings. The cache saves to the file in
    /// the background and at [shutdown](Cache::shutdown).
    ///
    /// Loaded objects are stale until the server has confirmed them, but count as synced for first paint and
    /// every other wait. Controllers and [consistent](crate::Query::consistent) reads wait for a real list
    /// instead. If the file cannot be read or written, the cache logs a warning and carries on.
    pub fn state_file(mut self, file: StateFile) -> Self {
        let (has_read, was_read, has_objects_on_disk, unclaimed, descriptions, turn_to_save, routine) =
            Default::default();
        let settings = settings_of(file);
        let persistence = Persistence {
            settings,
            has_read,
            was_read,
            entry_was_added: Notify::new(),
            has_objects_on_disk,
            unclaimed,
            descriptions,
            turn_to_save,
            routine,
        };
        self.defaults.persistence = Some(Arc::new(persistence));
        self
    }
}

impl Cache {
    /// Saves to the [state file](CacheBuilder::state_file) now.
    ///
    /// # Errors
    /// If the file cannot be written, or there is nothing to save. The previous file is then unchanged.
    pub async fn save_state(&self) -> Result<(), StateFileError> {
        let persistence = self.0.defaults.persistence.as_ref();
        let persistence = persistence.ok_or_else(|| {
            nothing_to_save(match self.0.context.is_offline() {
                true => "an offline cache has nothing newer than its file; copy that",
                false => "the cache has no state file; give its builder one",
            })
        })?;
        persistence.describe(&self.0.context, self.stores()).await;
        persistence.begin_saving(&self.0, persistence.turn().await)?.await
    }
}
