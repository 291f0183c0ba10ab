//! Warm starts. A cache with a [`StateFile`] shows the last known cluster at once, as stale, and then fetches only what has
//! changed. [`Cache::offline`] reads such a file with no server.
//!
//! ```
//! use k8s_openapi::api::core::v1::Pod;
//! use kubecache::{Cache, Entry, persist::{Identity, SavedState, StateFile}};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let (api, folder) = (kubecache_testkit::FakeApi::new(), tempfile::tempdir()?);
//! # api.load(kubecache_testkit::Generator::new(1, 5).objects())?;
//! # let (client, identity, path) = (api.client(), Identity::new("fake", "", "me"), folder.path().join("state"));
//! let cache = Cache::builder(client).entry(Entry::of::<Pod>()).state_file(StateFile::new(&path, identity)).build()?;
//! cache.start();
//! cache.first_paint().await?;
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

/// A cache's dealings with its state file.
#[derive(Debug)]
pub(crate) struct Persistence {
    settings: Settings,
    has_read: OnceCell<()>,
    was_read: Notify,
    entry_was_added: Notify,
    /// Whether this cache has loaded or saved any. Only then may it replace the file with one that has none.
    has_objects_on_disk: AtomicBool,
    /// By key, what the file has and no entry has finished loading.
    unclaimed: Mutex<BTreeMap<String, Arc<SavedEntry>>>,
    descriptions: Mutex<Descriptions>,
    /// Held from freezing the views until the file is in place, so that a later save is never overtaken.
    turn_to_save: Arc<tokio::sync::Mutex<()>>,
    routine: Mutex<Option<Task>>,
}

impl CacheBuilder {
    /// Starts from this file as far as it fits, and saves to it in the background and at [shutdown](Cache::shutdown).
    ///
    /// What is loaded reads as stale until the server has confirmed it, and counts as synced for first paint and every other
    /// wait. Controllers and [consistent](crate::Query::consistent) reads wait for a real list. A file that cannot be read or
    /// written costs only a warning.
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
    /// If it cannot be written, or there is nothing to save. The last file is then as it was.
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
