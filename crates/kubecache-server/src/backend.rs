//! What a server answers from.

use std::{fmt::Debug, sync::Arc, time::SystemTime};

use async_trait::async_trait;
use kubecache_diagnostics::{Cause, CauseKind};
use kubecache_fanout::Subscribe;
use kubecache_lister::{Request, Response, ServedResource};
use kubecache_store::{Object, ReadError, StoreReader};
use serde_json::Value;
use tokio::sync::watch;

/// The kinds and stores behind an [`ApiServer`](crate::ApiServer). An error's status code, or else 503, goes to the client.
#[async_trait]
pub trait Backend: Debug + Send + Sync + 'static {
    /// What discovery tells of. Groups, and the versions within each, come in the order in which they are preferred.
    ///
    /// # Errors
    /// If that is not known.
    async fn kinds(&self) -> Result<Vec<ServedResource>, Cause>;

    /// The versions, such as `metrics.k8s.io/v1beta1`, that the cluster has, and whose kinds it does not tell.
    fn broken_versions(&self) -> Vec<String> {
        Vec::new()
    }

    /// The stores that hold this resource in this very version. The first that can answer a request in full does.
    ///
    /// # Errors
    /// If there is none. The code must be 404 only if the cluster has no such resource, since clients take that for an absence.
    async fn stores_of(&self, api_version: &str, plural: &str) -> Result<Vec<Arc<dyn ServedStore>>, Cause>;

    /// The cluster's `/version`, if that is known.
    async fn version(&self) -> Option<Value> {
        None
    }

    /// Sends one of the few `GET`s that are passed on to the cluster.
    ///
    /// # Errors
    /// If there is no response, as by default.
    async fn pass_on(&self, request: Request) -> Result<Response, Cause> {
        let _ = request;
        Err(Cause::new(CauseKind::Unsupported, "there is no server to pass it on to"))
    }
}

/// One store of a [`Backend`]. It is held for as long as a request or a watch uses it.
#[async_trait]
pub trait ServedStore: Debug + Send + Sync + 'static {
    /// Its objects.
    fn reader(&self) -> &Arc<dyn StoreReader>;

    /// Its changes.
    fn subscribe(&self) -> Subscribe;

    /// Changes whenever its state or its version may have. Without it, no request waits.
    fn writes(&self) -> Option<watch::Receiver<()>> {
        None
    }

    /// Whether the objects that it gets from now on are stored as protobuf.
    fn stores_protobuf(&self) -> bool {
        false
    }

    /// Whether this field, as a field selector spells it, may differ from the cluster's in its objects.
    fn alters(&self, field: &str) -> bool {
        let _ = field;
        false
    }

    /// Without any, it is not served as a `Table`.
    async fn columns(&self) -> Option<Arc<dyn PrinterColumns>> {
        None
    }
}

/// The columns of a `Table` of `meta.k8s.io/v1`.
pub trait PrinterColumns: Debug + Send + Sync + 'static {
    /// Its `columnDefinitions`.
    fn definitions(&self) -> Value;

    /// The `cells` of an object's row.
    ///
    /// # Errors
    /// If the object cannot be read.
    fn cells(&self, object: &Object, now: SystemTime) -> Result<Value, ReadError>;

    /// Why the cluster may have more, which the client is warned of.
    fn why_incomplete(&self) -> Option<&str> {
        None
    }
}
