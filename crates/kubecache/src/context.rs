//! What all entries of one cache share.

mod namespaces;

use std::sync::Arc;

use kubecache_diagnostics::CacheName;
use kubecache_fanout::Hub;
use kubecache_lister::{ListLimiter, ListOptions, Source};
use kubecache_store::{DecodeMemory, Rules};
use kubecache_sync::Notifier;
pub(crate) use namespaces::ClusterNamespaces;
use tokio::runtime::Handle;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{SetupError, SetupErrorKind, scope::Reach};

/// The defaults and limits that entries are checked against.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) reach: Reach,
    pub(crate) rules: Rules,
    pub(crate) list: ListOptions,
    pub(crate) max_partitions: usize,
    pub(crate) own_namespace: String,
}

impl Settings {
    pub(crate) fn check_reach(&self, key: &str, reach: Reach) -> Result<Reach, SetupError> {
        reach
            .checked(&self.own_namespace, self.max_partitions)
            .map_err(|problem| SetupError::of_entry(SetupErrorKind::InvalidScope, key, problem))
    }
}

#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) settings: Settings,
    pub(crate) source: Arc<dyn Source>,
    pub(crate) limiter: ListLimiter,
    pub(crate) memory: DecodeMemory,
    pub(crate) hub: Hub,
    pub(crate) notifier: Notifier,
    pub(crate) name: Option<CacheName>,
    pub(crate) namespaces: ClusterNamespaces,
    pub(crate) tasks: Tasks,
}

/// A task, which is cancelled when this is dropped.
pub(crate) type Task = DropGuard;

#[derive(Debug)]
pub(crate) struct Tasks {
    runtime: Handle,
    tracker: TaskTracker,
}

impl Tasks {
    pub(crate) fn on(runtime: Handle) -> Self {
        Self { runtime, tracker: TaskTracker::new() }
    }

    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> Task {
        let token = CancellationToken::new();
        self.detach(token.clone().run_until_cancelled_owned(work));
        token.drop_guard()
    }

    /// For work that ends by itself at shutdown.
    pub(crate) fn detach(&self, work: impl Future<Output: Send> + Send + 'static) {
        self.tracker.spawn_on(work, &self.runtime);
    }

    pub(crate) async fn ended(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }
}
