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

/// An in-memory Kubernetes API server. It supports discovery, paging, watches, streaming lists, selectors,
/// metadata-only responses, protobuf, gzip, rules reviews and writes. Clones share the same server.
///
/// Take a kube [`client`](Self::client) from it, or pass it as a `Source`. Neither uses a socket, so both
/// work with tokio's paused clock. Methods that take a `kind` expect its plural, such as `pods`.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use kube_client::Api;
/// use kubecache_testkit::FakeApi;
/// use serde_json::json;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let api = FakeApi::new();
/// api.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "shop", "name": "web"}}))?;
///
/// let pods = Api::<Pod>::namespaced(api.client(), "shop");
/// assert!(pods.get("web").await?.metadata.uid.is_some());
/// pods.delete("web", &Default::default()).await?;
///
/// assert!(api.objects("pods").is_empty());
/// assert_eq!(api.writes().len(), 1);
/// # Ok(())
/// # }
/// ```
///
/// # Differences from a real server
///
/// It does not validate objects, fill in defaults, run controllers or collect garbage. When it cannot perform
/// a write the way a real server would, such as a foreground deletion, it answers 501. Test such behaviour
/// against a real API server. An unknown kind gets 404: add it with [`serve`](Self::serve), or apply its CRD.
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
    /// These count the open responses: each response holds a clone of one of them until it is dropped.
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
    /// Creates an empty server that has the 28 built-in kinds, Endpoints, EndpointSlices, Leases and CRDs. If
    /// you apply a CustomResourceDefinition, the server serves its storage version too.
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

    /// Lists `api_version` in discovery but answers 503 for every path under it, as a broken APIService does.
    pub fn register_broken(&self, api_version: &str) {
        self.0.lock().broken_versions.push(api_version.into());
    }

    /// Makes the server behave as Kubernetes 1.`minor`. The default is 1.34. Before 1.27 it has no aggregated
    /// discovery.
    pub fn set_minor_version(&self, minor: u32) {
        self.0.lock().minor_version = minor;
    }

    /// Creates or replaces an object, including its status, and returns it as stored. A new object gets a uid
    /// and a creation time unless it has them. Faults do not affect this.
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
    /// As [`apply`](Self::apply). It stops at the first object that fails.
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

    /// Returns one object as it is stored. For a cluster-scoped kind, pass an empty `namespace`.
    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        let storage = &self.0.lock().storage;
        storage.get(storage.by_plural(kind).ok()?, namespace, name).ok().map(|stored| stored.json())
    }

    /// Returns every object of a kind, sorted by namespace and name. An unknown kind has none.
    pub fn objects(&self, kind: &str) -> Vec<Value> {
        let storage = &self.0.lock().storage;
        storage
            .by_plural(kind)
            .into_iter()
            .flat_map(|id| storage.table(id).objects.values())
            .map(|stored| stored.json())
            .collect()
    }

    /// Applies `fault` to the requests that arrive from now on. Watches that are already open are not
    /// affected, so call [`break_watches`](Self::break_watches) too if the client should notice at once.
    pub fn inject(&self, fault: Fault) -> FaultId {
        let mut server = self.0.lock();
        server.faults_injected += 1;
        let id = FaultId(server.faults_injected);
        server.faults.retain(|(_, fault)| fault.times != Some(0));
        server.faults.push((id, fault));
        id
    }

    /// Removes one injected fault.
    pub fn lift(&self, fault: FaultId) {
        self.0.lock().faults.retain(|(id, _)| *id != fault);
    }

    /// Removes all injected faults.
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

    /// Discards all history, as an etcd compaction does. Requests with an older resourceVersion or continue
    /// token then get 410.
    pub fn compact(&self) {
        self.0.lock().storage.compact();
    }

    /// Takes a backup of all objects and of the current resourceVersion, for [`restore`](Self::restore).
    pub fn backup(&self) -> Backup {
        self.0.lock().storage.backup()
    }

    /// Rewinds objects and versions to a backup, and breaks the open watches.
    pub fn restore(&self, backup: &Backup) {
        self.0.lock().storage.restore(backup);
    }

    /// Returns the latest 10,000 read requests, oldest first.
    pub fn requests(&self) -> Vec<Served> {
        self.0.lock().requests.iter().cloned().collect()
    }

    /// Returns the recorded read requests and clears the record.
    pub fn take_requests(&self) -> Vec<Served> {
        std::mem::take(&mut self.0.lock().requests).into()
    }

    /// The latest 10,000 writes that came through a client, oldest first, whether or not they took effect.
    pub fn writes(&self) -> Vec<Served> {
        self.0.lock().writes.iter().cloned().collect()
    }

    /// Returns the number of watch responses that clients have not dropped yet.
    pub fn open_watches(&self) -> usize {
        Arc::strong_count(&self.0.lock().open_watches) - 1
    }

    /// Returns the highest number of list requests that were open at the same time.
    pub fn most_open_lists(&self) -> usize {
        self.0.lock().most_open_lists
    }
}

impl fmt::Debug for FakeApi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FakeApi").finish_non_exhaustive()
    }
}
