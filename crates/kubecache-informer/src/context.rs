//! What all entries of one cache share.

mod namespaces;
mod tasks;

use std::sync::Arc;

use kubecache_diagnostics::CacheName;
use kubecache_fanout::Hub;
use kubecache_lister::{ListLimiter, ListOptions, Source};
use kubecache_store::DecodeMemory;
pub use namespaces::ClusterNamespaces;
pub(crate) use tasks::Task;
pub use tasks::Tasks;

use crate::plan::CandidateRules;

/// What all entries of one cache share.
#[derive(Debug)]
pub struct Context {
    /// Where requests go.
    pub source: Arc<dyn Source>,
    /// Strategies and deadlines for listing and watching.
    pub list_options: ListOptions,
    /// Caps the lists in flight.
    pub limiter: ListLimiter,
    /// How namespaces are chosen after a refusal.
    pub candidates: CandidateRules,
    /// The cluster's namespaces, as further candidates.
    pub namespaces: ClusterNamespaces,
    /// Remembers decoded objects.
    pub memory: DecodeMemory,
    /// Where changes go, and revisions come from.
    pub hub: Hub,
    /// The cache's name, for its metrics.
    pub name: Option<CacheName>,
    /// Runs the entries' tasks.
    pub tasks: Tasks,
}
