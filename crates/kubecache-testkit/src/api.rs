//! An API server in this process.

mod damage;
mod discovery;
mod encode;
mod list;
mod patch;
mod request;
mod review;
mod route;
mod storage;
mod transport;
mod verbs;
mod watch;
mod write;

use std::{collections::VecDeque, fmt, sync::Arc};

use kubecache_diagnostics::{Cause, Resource};
use kubecache_lister::{Discovery, ServedResource};
use parking_lot::Mutex;
pub use request::Served;
use serde_json::Value;
pub use storage::Backup;
use storage::Storage;
use tokio::time::Instant;
pub use transport::Listening;

use crate::{Fault, FaultId, fault::Ending};

/// How many requests, and how many changes of each kind, are remembered.
const HISTORY: usize = 10_000;

/// An API server in this process, with discovery, paging, watches, streaming lists, selectors, metadata-only
/// responses, protobuf, gzip, rules reviews and writes. Clones share it.
///
/// It does not validate, default or collect garbage, and answers 501 to a write that it cannot do as a real
/// server would. Pass it as a `Source`, or take a [`client`](Self::client);
/// neither touches a socket, so both work with tokio's paused clock. Kinds are named by their plural.
///
/// ```
/// # use serde_json::json;
/// let api = kubecache_testkit::FakeApi::new();
/// let stored = api.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "shop", "name": "web-0"}}))?;
/// assert!(stored["metadata"]["uid"].is_string());
/// assert_eq!(api.objects("pods"), [stored]);
/// # Ok::<(), kubecache_diagnostics::Cause>(())
/// ```
#[derive(Clone)]
pub struct FakeApi(Arc<Mutex<Server>>);

struct Server {
    storage: Storage,
    faults: Vec<(FaultId, Fault)>,
    faults_injected: u64,
    requests: VecDeque<Served>,
    writes: VecDeque<Served>,
    began: Instant,
    minor_version: u32,
    broken_versions: Vec<String>,
    /// Each response holds a clone of one of these until it is dropped.
    open_lists: Arc<()>,
    open_watches: Arc<()>,
    most_open_lists: usize,
}

impl Default for FakeApi {
    fn default() -> Self {
        Self::new()
    }
}

impl FakeApi {
    /// An empty server with the 28 built-in kinds, Endpoints, EndpointSlices, Leases and CRDs. Applying a
    /// CustomResourceDefinition serves its storage version.
    pub fn new() -> Self {
        let more = [
            ServedResource::new(Resource::namespaced("v1", "Endpoints", "endpoints"), &["ep"]),
            ServedResource::new(
                Resource::namespaced("discovery.k8s.io/v1", "EndpointSlice", "endpointslices"),
                &[],
            ),
            ServedResource::new(Resource::namespaced("coordination.k8s.io/v1", "Lease", "leases"), &[]),
            ServedResource::new(
                Resource::cluster_scoped(
                    "apiextensions.k8s.io/v1",
                    write::DEFINITION,
                    "customresourcedefinitions",
                ),
                &["crd"],
            ),
        ];
        let mut storage = Storage::default();
        for served in Discovery::builtin().resources().iter().cloned().chain(more) {
            let has_status = write::has_status(&served.resource);
            storage.serve(served, Some(has_status));
        }
        Self(Arc::new(Mutex::new(Server {
            storage,
            faults: Vec::new(),
            faults_injected: 0,
            requests: VecDeque::new(),
            writes: VecDeque::new(),
            began: Instant::now(),
            minor_version: 34,
            broken_versions: Vec::new(),
            open_lists: Arc::default(),
            open_watches: Arc::default(),
            most_open_lists: 0,
        })))
    }

    /// Serves one more resource, as installing its CRD would.
    pub fn serve(&self, resource: Resource) {
        self.0.lock().storage.serve(ServedResource::new(resource, &[]), None);
    }

    /// Deletes a kind's objects and stops serving it, as deleting its CRD would.
    pub fn unserve(&self, kind: &str) {
        self.0.lock().storage.unserve(|resource| resource.plural() == kind);
    }

    /// Lists `api_version` in discovery, and answers 503 for all below it, as a broken APIService does.
    pub fn register_broken(&self, api_version: &str) {
        self.0.lock().broken_versions.push(api_version.into());
    }

    /// Says that it is Kubernetes 1.`minor`, in place of 1.34. Before 1.27 it has no aggregated discovery.
    pub fn set_minor_version(&self, minor: u32) {
        self.0.lock().minor_version = minor;
    }

    /// Creates or replaces an object, status and all, and returns it as stored. A new one gets a uid and a creation time
    /// unless it has them.
    ///
    /// # Errors
    /// If its kind is not served, it has no name, or a field of a built-in kind has the wrong type.
    pub fn apply(&self, object: Value) -> Result<Value, Cause> {
        let stored = self.0.lock().storage.apply(object)?;
        Ok(stored.json())
    }

    /// Applies many objects, such as a [`Generator`](crate::Generator)'s.
    ///
    /// # Errors
    /// As [`apply`](Self::apply), for the first that fails.
    pub fn load(&self, objects: impl IntoIterator<Item = Value>) -> Result<(), Cause> {
        objects.into_iter().try_for_each(|object| self.0.lock().storage.apply(object).map(drop))
    }

    /// Deletes an object, or marks it as terminating if it has finalizers.
    ///
    /// # Errors
    /// If there is no such object.
    pub fn delete(&self, kind: &str, namespace: &str, name: &str) -> Result<(), Cause> {
        let storage = &mut self.0.lock().storage;
        storage.delete(storage.by_plural(kind)?, namespace, name).map(drop)
    }

    /// One object as stored.
    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        let storage = &self.0.lock().storage;
        storage.get(storage.by_plural(kind).ok()?, namespace, name).ok().map(|stored| stored.json())
    }

    /// Every object of a kind, by namespace and name.
    pub fn objects(&self, kind: &str) -> Vec<Value> {
        let storage = &self.0.lock().storage;
        storage
            .by_plural(kind)
            .into_iter()
            .flat_map(|id| storage.table(id).objects.values())
            .map(|stored| stored.json())
            .collect()
    }

    /// Starts to misbehave. Watches that are open are not affected.
    pub fn inject(&self, fault: Fault) -> FaultId {
        let mut server = self.0.lock();
        server.faults_injected += 1;
        let id = FaultId(server.faults_injected);
        server.faults.retain(|(_, fault)| fault.times != Some(0));
        server.faults.push((id, fault));
        id
    }

    /// Ends one fault.
    pub fn lift(&self, fault: FaultId) {
        self.0.lock().faults.retain(|(id, _)| *id != fault);
    }

    /// Ends all faults.
    pub fn heal(&self) {
        self.0.lock().faults.clear();
    }

    /// Ends the open watches cleanly, as their timeout would.
    pub fn close_watches(&self) {
        self.0.lock().storage.end_watches(Ending::Clean);
    }

    /// Breaks the connections of the open watches.
    pub fn break_watches(&self) {
        self.0.lock().storage.end_watches(Ending::Broken);
    }

    /// Leaves the open watches open, and never sends on them again.
    pub fn silence_watches(&self) {
        self.0.lock().storage.end_watches(Ending::Silent);
    }

    /// Forgets all history, so that older versions and page tokens get 410.
    pub fn compact(&self) {
        self.0.lock().storage.compact();
    }

    /// A backup of its etcd.
    pub fn backup(&self) -> Backup {
        self.0.lock().storage.backup()
    }

    /// Rewinds objects and versions to a backup, and breaks the open watches.
    pub fn restore(&self, backup: &Backup) {
        self.0.lock().storage.restore(backup);
    }

    /// The latest 10,000 reads, oldest first.
    pub fn requests(&self) -> Vec<Served> {
        self.0.lock().requests.iter().cloned().collect()
    }

    /// The reads since this was last called, which are then forgotten.
    pub fn take_requests(&self) -> Vec<Served> {
        std::mem::take(&mut self.0.lock().requests).into()
    }

    /// The latest 10,000 writes that came through a client, oldest first, whether or not they took effect.
    pub fn writes(&self) -> Vec<Served> {
        self.0.lock().writes.iter().cloned().collect()
    }

    /// How many watches a client still holds.
    pub fn open_watches(&self) -> usize {
        Arc::strong_count(&self.0.lock().open_watches) - 1
    }

    /// The most list requests that were ever open at once.
    pub fn most_open_lists(&self) -> usize {
        self.0.lock().most_open_lists
    }
}

impl fmt::Debug for FakeApi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FakeApi").finish_non_exhaustive()
    }
}
