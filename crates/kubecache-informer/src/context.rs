//! What all entries of one cache share.

mod definitions;
mod discovery;
mod labelled;
mod namespaces;
mod pacer;
mod reviews;
mod state_file;
mod tasks;

use std::{ops::Deref, sync::Arc};

pub use discovery::{Answer, SharedDiscovery};
use kubecache_diagnostics::CacheName;
use kubecache_fanout::Hub;
use kubecache_lister::{Discovery, ListLimiter, ListOptions, Source};
use kubecache_store::DecodeMemory;
use labelled::LabelledNamespaces;
pub(crate) use labelled::{MatchingNamespaces, namespaces_unknown};
use namespaces::ClusterNamespaces;
use pacer::Pacer;
pub(crate) use pacer::Purpose;
pub(crate) use reviews::NamespaceReviews;
use reviews::Reviews;
use state_file::StateFileUsers;
pub use tasks::{Task, Tasks};

use crate::plan::CandidateRules;

/// What a cache's builder has decided for all its entries.
#[derive(Debug)]
pub struct Settings {
    /// Where requests go.
    pub source: Arc<dyn Source>,
    /// Strategies and deadlines for listing and watching.
    pub list_options: ListOptions,
    /// Caps the lists in flight.
    pub limiter: ListLimiter,
    /// How namespaces are chosen after a refusal.
    pub candidates: CandidateRules,
    /// Remembers decoded objects.
    pub memory: DecodeMemory,
    /// Where changes go, and revisions come from.
    pub hub: Hub,
    /// The cache's name, for its metrics.
    pub name: Option<CacheName>,
    /// Runs the entries' tasks.
    pub tasks: Tasks,
    /// Set if the cache comes from a state file alone: the kinds that the server had.
    pub offline_kinds: Option<Arc<Discovery>>,
}

/// What all entries of one cache share. It dereferences to the settings.
#[derive(Debug)]
pub struct Context {
    settings: Settings,
    /// Which kinds the server has.
    pub discovery: SharedDiscovery,
    /// The cluster's namespaces, as further candidates.
    pub(crate) namespaces: ClusterNamespaces,
    pub(crate) labelled: LabelledNamespaces,
    pub(crate) pacer: Pacer,
    reviews: Reviews,
    /// Which entries may start from a state file.
    pub state_file: StateFileUsers,
}

impl Context {
    /// It sends nothing until an entry asks.
    pub fn new(settings: Settings) -> Self {
        Self {
            namespaces: ClusterNamespaces::new(settings.source.clone(), settings.list_options.clone()),
            discovery: SharedDiscovery::new(&settings),
            labelled: LabelledNamespaces::default(),
            pacer: Pacer::default(),
            state_file: StateFileUsers::default(),
            reviews: Reviews::new(settings.source.clone(), &settings.limiter),
            settings,
        }
    }

    /// Whether the cache comes from a state file alone.
    pub fn is_offline(&self) -> bool {
        self.offline_kinds.is_some()
    }
}

impl Deref for Context {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        &self.settings
    }
}
