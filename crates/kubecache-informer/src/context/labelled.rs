//! Tracks which namespaces match a label selector. Entries with the same selector share one watch.

use std::{
    collections::{BTreeSet, HashMap},
    panic::AssertUnwindSafe,
    sync::{Arc, Weak},
};

use futures::FutureExt;
use kubecache_diagnostics::{Cause, CauseKind, Health, PartitionStatus, State};
use kubecache_lister::Lister;
use kubecache_store::{Commit, Listener, Partition, Selector, StoreWriter, internal::NAMESPACES_UNKNOWN};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    Settings, Task,
    namespaces::{names_in, namespace_metadata},
};

#[derive(Debug, Default)]
pub(crate) struct LabelledNamespaces(Mutex<HashMap<Selector, Weak<MatchingNamespaces>>>);

/// The namespaces that match one selector. They are watched until this is dropped.
#[derive(Debug)]
pub(crate) struct MatchingNamespaces {
    partition: Arc<Partition>,
    lister: Lister,
    writes: Arc<Writes>,
    _reflector: Task,
}

#[derive(Debug, Default)]
struct Writes(watch::Sender<()>);

impl Listener for Writes {
    fn commit(&self, write: &mut dyn FnMut() -> Commit) {
        write();
        self.0.send_replace(());
    }
}

impl LabelledNamespaces {
    pub(crate) fn watch(&self, selector: &Selector, settings: &Settings) -> Arc<MatchingNamespaces> {
        let mut watches = self.0.lock();
        watches.retain(|_, watch| watch.strong_count() > 0);
        watches.get(selector).and_then(Weak::upgrade).unwrap_or_else(|| {
            let watch = Arc::new(MatchingNamespaces::start(selector, settings));
            watches.insert(selector.clone(), Arc::downgrade(&watch));
            watch
        })
    }

    /// Why the watch for this selector is failing, in which case its namespaces may be out of date.
    pub(crate) fn trouble(&self, selector: &Selector) -> Option<Cause> {
        let watch = self.0.lock().get(selector)?.upgrade()?;
        watch.status().health.cause().cloned()
    }
}

impl MatchingNamespaces {
    fn start(selector: &Selector, settings: &Settings) -> Self {
        let ((lister, partition), writes) = (lister_and_store(selector, settings), Arc::<Writes>::default());
        let partition = Arc::new(partition.with_listener(writes.clone()));
        let (reflector, store) = (lister.reflector(None, partition.clone()), partition.clone());
        let reflect = async move {
            // The reflector ends only if the source, which can be user code, panics.
            let _ = AssertUnwindSafe(reflector.run()).catch_unwind().await;
            let cause = Cause::new(CauseKind::Interrupted, "the source panicked");
            store.set_health(Health::new(State::Loading, Some(cause)));
        };
        Self { partition, lister, writes, _reflector: settings.tasks.spawn(reflect) }
    }

    /// Lists the matching namespaces once, without starting a watch.
    pub(crate) async fn list(selector: &Selector, settings: &Settings) -> Result<BTreeSet<String>, Cause> {
        let (lister, partition) = lister_and_store(selector, settings);
        lister.list(None, &partition).await.map_err(|cause| namespaces_unknown(&cause))?;
        Ok(names_in(&partition).unwrap_or_default())
    }

    /// The matching namespaces, or `None` while they cannot be listed.
    pub(crate) fn names(&self) -> Option<BTreeSet<String>> {
        names_in(&self.partition)
    }

    pub(crate) fn status(&self) -> PartitionStatus {
        self.partition.status()
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.writes.0.subscribe()
    }

    pub(crate) fn retry_now(&self) {
        self.lister.retry_now();
    }
}

fn lister_and_store(selector: &Selector, settings: &Settings) -> (Lister, Partition) {
    let collection = Arc::new(namespace_metadata().with_labels(selector.clone()));
    let lister = Lister::new(settings.source.clone(), collection.clone(), settings.list_options.clone());
    (lister.with_limiter(&settings.limiter, 0), Partition::new(collection, None))
}

/// Rewrites the failure to list namespaces as a cause for the entry that depends on them.
pub(crate) fn namespaces_unknown(cause: &Cause) -> Cause {
    let message = format!("{NAMESPACES_UNKNOWN}: {}", cause.message());
    match (cause.kind(), cause.code()) {
        // Passing on a 404 would wrongly say that the entry's own kind is not served.
        (CauseKind::NotServed, _) => Cause::new(CauseKind::Malformed, message),
        (_, Some(code)) => Cause::from_status(code, message),
        (kind, None) => Cause::new(kind, message),
    }
}
