//! The state file: a cache's objects on disk, together with the resourceVersions from which their watches can
//! resume. Use it through `kubecache::persist`, with the feature `persist`.
//!
//! A [`StateFile`] says where a cache saves itself. A [`SavedState`] is such a file after it has been read,
//! and needs neither a cache nor a server:
//!
//! ```
//! use kubecache_persist::{SavedState, StateFileErrorKind};
//! # use k8s_openapi::api::core::v1::Pod;
//! # use kubecache::{Cache, Entry};
//! # use kubecache_persist::{Identity, StateFile};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let api = kubecache_testkit::FakeApi::new();
//! # api.load(kubecache_testkit::Generator::new(1, 5).objects())?;
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("cluster.state");
//! # let file = StateFile::new(&path, Identity::new("fake", "", "me"));
//! # let cache = Cache::builder(api.client()).entry(Entry::of::<Pod>()).state_file(file).build()?;
//! # cache.start();
//! # cache.all_synced().await?;
//! # cache.shutdown().await;
//! // A cache with five pods has saved itself at `path`.
//! let saved = SavedState::read(&path)?;
//! assert_eq!(saved.objects("pods")?.len(), 5);
//! assert_eq!(saved.objects("nodes").unwrap_err().kind(), StateFileErrorKind::NoSuchEntry);
//! # Ok(())
//! # }
//! ```
//!
//! [`StateFileErrorKind`] lists what can be wrong with a file. The manual's page on state files describes the
//! format. A save passes through these modules:
//!
//! ```text
//! stores → contents ─┬─ records (JSON)       ─┬─ frames (checksums) → replace (a new file, renamed)
//!                    └─ objects (LZ4 blocks) ─┘
//! ```

mod contents;
mod error;
mod frames;
mod objects;
mod records;
mod replace;
mod saved;
mod state_file;

pub use error::{StateFileError, StateFileErrorKind};
pub use kubecache_diagnostics::Identity;
pub use saved::SavedState;
pub use state_file::StateFile;

/// What the other kubecache crates need, and users do not. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        contents::{Contents, EntryContents},
        error::{invalid_settings, nothing_to_save, unusable_entry},
        frames::with_right_checksums,
        records::{EntryRecord, HeaderRecord, KindRecord, PartitionState, ResourceRecord, SelectionRecord},
        saved::{SavedEntry, SavedPartition, parts_of, read_bytes},
        state_file::{Settings, settings_of},
    };
}
