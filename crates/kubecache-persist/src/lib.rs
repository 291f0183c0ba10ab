//! The state file: the objects of a cache on disk, with the versions from which their watches can go on.
//!
//! A [`StateFile`] says where a cache saves itself, and a [`SavedState`] is such a file, read. The manual's page on state files
//! describes the format.
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let saved = kubecache_persist::SavedState::read("cluster.state")?;
//! for pod in saved.objects("pods")? {
//!     println!("{}", pod.key());
//! }
//! # Ok(()) }
//! ```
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
        error::{nothing_to_save, unusable_entry},
        frames::with_right_checksums,
        records::{EntryRecord, HeaderRecord, KindRecord, PartitionState, ResourceRecord, SelectionRecord},
        saved::{SavedEntry, SavedPartition, parts_of, read_bytes},
        state_file::{Settings, settings_of},
    };
}
