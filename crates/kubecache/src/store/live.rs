//! The state that all live stores of one entry share.

use std::sync::Arc;

use kubecache_informer::internal::{EntryInformer, EntrySpec};
use kubecache_lister::ClientSource;
use kubecache_sync::Orchestrator;

use crate::{Index, SetupError, SetupErrorKind, cache::Shared, entry::check_held};

pub(crate) struct LiveEntry {
    pub(crate) informer: Arc<EntryInformer>,
    pub(super) orchestrator: Orchestrator,
    #[cfg_attr(not(feature = "controller"), expect(dead_code, reason = "only leader election uses it"))]
    pub(super) client: Option<Arc<ClientSource>>,
    #[cfg(feature = "controller")]
    pub(super) write_timeout: std::time::Duration,
    #[cfg(feature = "graph")]
    pub(super) relations: Option<crate::graph::Relations>,
    #[cfg(feature = "table")]
    pub(super) tables: parking_lot::Mutex<Vec<super::table::SharedTable>>,
    /// The parts of the kind's CRD that were loaded from a state file.
    #[cfg(any(feature = "persist", feature = "table"))]
    pub(crate) saved_definition: std::sync::OnceLock<serde_json::Value>,
    /// Only a named cache has metrics.
    #[cfg(feature = "prometheus")]
    pub(crate) histograms: Option<Arc<crate::metrics::Histograms>>,
}

impl LiveEntry {
    pub(crate) fn new(spec: EntrySpec, cache: &Shared) -> Self {
        let context = &cache.context;
        #[cfg(feature = "prometheus")]
        let histograms = context.name.is_some().then(Arc::<crate::metrics::Histograms>::default);
        #[cfg(feature = "prometheus")]
        let timer = histograms.clone().map(|histograms| histograms as _);
        #[cfg(not(feature = "prometheus"))]
        let timer = None;
        Self {
            informer: EntryInformer::new(spec, context.clone(), timer),
            orchestrator: cache.orchestrator.clone(),
            client: cache.client.clone(),
            #[cfg(feature = "controller")]
            write_timeout: cache.write_timeout,
            #[cfg(feature = "graph")]
            relations: cache.defaults.relations.clone(),
            #[cfg(feature = "table")]
            tables: Default::default(),
            #[cfg(any(feature = "persist", feature = "table"))]
            saved_definition: Default::default(),
            #[cfg(feature = "prometheus")]
            histograms,
        }
    }

    /// Checks that all these indexes could be added, without adding any.
    pub(crate) fn check_indexes(&self, new: &[Index]) -> Result<(), SetupError> {
        let view = self.informer.store().view();
        for index in new.iter().filter(|index| !view.indexes().contains(index)) {
            index.check_name(view.indexes()).map_err(|error| self.invalid(error))?;
            check_held(&self.informer.spec().selection, index.paths())
                .map_err(|problem| self.invalid(problem))?;
        }
        Ok(())
    }

    /// Adding an index that is there already does nothing.
    pub(crate) fn add_index(&self, index: Index) -> Result<(), SetupError> {
        self.check_indexes(std::slice::from_ref(&index))?;
        self.informer.add_index(index).map_err(|error| self.invalid(error))
    }

    fn invalid(&self, problem: impl std::fmt::Display) -> SetupError {
        SetupError::of_entry(SetupErrorKind::InvalidEntry, &self.informer.spec().key, problem)
    }
}
