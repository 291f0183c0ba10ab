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
pub use state_file::StateFileUsers;
pub use tasks::{Task, Tasks};

use crate::plan::CandidateRules;

/// The settings that a cache's builder has chosen for all of its entries.
#[derive(Debug)]
pub struct Settings {
    /// Sends the requests to the API server.
    pub source: Arc<dyn Source>,
    /// Strategies and deadlines for listing and watching.
    pub list_options: ListOptions,
    /// Limits how many lists run at the same time.
    pub limiter: ListLimiter,
    /// How namespaces are chosen when a cluster-wide list is forbidden.
    pub candidates: CandidateRules,
    /// The cache of decoded objects.
    pub memory: DecodeMemory,
    /// Delivers changes to subscribers, and issues revisions.
    pub hub: Hub,
    /// The cache's name, for its metrics.
    pub name: Option<CacheName>,
    /// Runs the entries' tasks.
    pub tasks: Tasks,
    /// Set if the cache runs from a state file with no server. Holds the kinds that were saved in the file.
    pub offline_kinds: Option<Arc<Discovery>>,
}

/// What all entries of one cache share. It dereferences to the settings.
#[derive(Debug)]
pub struct Context {
    settings: Settings,
    /// Which kinds the server has.
    pub discovery: SharedDiscovery,
    /// The cluster's namespaces, which an entry tries one by one when its cluster-wide list is forbidden.
    pub(crate) namespaces: ClusterNamespaces,
    pub(crate) labelled: LabelledNamespaces,
    pub(crate) pacer: Pacer,
    reviews: Reviews,
    /// Which entries may start from a state file.
    pub state_file: StateFileUsers,
}

impl Context {
    /// Creates the context. No request is sent until an entry needs one.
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

    /// Whether the cache runs from a state file, with no server.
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
