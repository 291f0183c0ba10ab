//! Keeps one entry of a cache filled. Programs use it through the `kubecache` crate, whose `Entry` and `Scope`
//! say what to watch; it has no stable interface of its own.
//!
//! An entry's informer has three parts:
//!
//! | Part | Does | Knows nothing of |
//! |---|---|---|
//! | The store | Holds the partitions, and tells subscribers and waits of each write | Who fills it |
//! | The plan | A pure function from the scope and the known rights to the partitions that should exist | I/O and time |
//! | The supervisor | One task, which finds the resource, learns the rights, and runs a reflector for each partition | Objects |
//!
//! A one-off list uses the same plan and the same kind of store, with no supervisor.

mod context;
mod deleted;
mod informer;
mod listener;
mod plan;
mod scope;
mod spec;
mod supervisor;

/// Items that other kubecache crates need, but users do not. They may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        context::{Answer, Context, Settings, SharedDiscovery, StateFileUsers, Task, Tasks},
        deleted::{DeletedObjects, Retention, Tombstone},
        informer::{BodyError, EntryInformer, Expectation, SavedLayout},
        listener::EntryTimer,
        plan::CandidateRules,
        scope::ResolvedScope,
        spec::{EntrySpec, ResourceRef, Selection},
    };
}
