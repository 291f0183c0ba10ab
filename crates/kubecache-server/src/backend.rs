//! The traits through which the server gets its kinds and stores.

use std::{fmt::Debug, sync::Arc, time::SystemTime};

use async_trait::async_trait;
use kubecache_diagnostics::{Cause, CauseKind};
use kubecache_fanout::Subscribe;
use kubecache_lister::{Request, Response, ServedResource};
use kubecache_store::{Object, ReadError, StoreReader};
use serde_json::Value;
use tokio::sync::watch;

/// Provides the kinds and stores that an [`ApiServer`](crate::ApiServer) answers from. If a method fails, the
/// client gets the error's status code. An error without one, or with 401, becomes a 503.
#[async_trait]
pub trait Backend: Debug + Send + Sync + 'static {
    /// Returns the kinds to list in discovery. Groups, and the versions within each group, must be in order
    /// of preference.
    ///
    /// # Errors
    /// If the kinds are not known.
    async fn kinds(&self) -> Result<Vec<ServedResource>, Cause>;

    /// Returns the API versions, such as `metrics.k8s.io/v1beta1`, that are registered in the cluster but
    /// whose discovery fails.
    #[doc(hidden)]
    fn broken_versions(&self) -> Vec<String> {
        Vec::new()
    }

    /// Returns the stores that hold this resource in exactly this API version. The first one that can answer
    /// a request completely is used.
    ///
    /// # Errors
    /// If there is no such store. Use the code 404 only if the cluster has no such resource, because clients
    /// take it to mean that the objects do not exist.
    async fn stores_of(&self, api_version: &str, plural: &str) -> Result<Vec<Arc<dyn ServedStore>>, Cause>;

    /// Returns the cluster's `/version` document, if it is known.
    async fn version(&self) -> Option<Value> {
        None
    }

    /// Forwards a `GET` to the cluster. The server does this only for pod logs, OpenAPI documents and the
    /// metrics API.
    ///
    /// # Errors
    /// If there is no response. The default implementation always fails.
    #[doc(hidden)]
    async fn pass_on(&self, request: Request) -> Result<Response, Cause> {
        let _ = request;
        Err(Cause::new(CauseKind::Unsupported, "there is no server to pass it on to"))
    }
}

/// One store of a [`Backend`]. It is held for as long as a request or a watch uses it.
#[async_trait]
pub trait ServedStore: Debug + Send + Sync + 'static {
    /// Returns the reader of the store's objects.
    fn reader(&self) -> &Arc<dyn StoreReader>;

    /// Returns a builder for a subscription to the store's changes, which feeds watches.
    fn subscribe(&self) -> Subscribe;

    /// Returns a channel that is notified whenever the store's state or resourceVersion may have changed.
    /// Without one, a request for a store that is loading is refused at once instead of waiting.
    fn writes(&self) -> Option<watch::Receiver<()>> {
        None
    }

    /// Whether objects that arrive from now on are stored as protobuf. Only then can a watch be served as
    /// protobuf.
    #[doc(hidden)]
    fn stores_protobuf(&self) -> bool {
        false
    }

    /// Whether this field, spelt as in a field selector, may differ between the stored objects and the
    /// cluster's. Requests that select by such a field are refused.
    #[doc(hidden)]
    fn alters(&self, field: &str) -> bool {
        let _ = field;
        false
    }

    /// Returns the columns for `Table` responses. With `None`, the store is not served as a `Table`.
    #[doc(hidden)]
    async fn columns(&self) -> Option<Arc<dyn PrinterColumns>> {
        None
    }
}

/// The columns of a `Table` of `meta.k8s.io/v1`.
pub trait PrinterColumns: Debug + Send + Sync + 'static {
    /// Returns the Table's `columnDefinitions`.
    fn definitions(&self) -> Value;

    /// Returns the `cells` of an object's row, with ages measured up to `now`.
    ///
    /// # Errors
    /// If the object cannot be read.
    fn cells(&self, object: &Object, now: SystemTime) -> Result<Value, ReadError>;

    /// Returns the reason why some of the cluster's columns may be missing. The client gets it as a warning.
    fn why_incomplete(&self) -> Option<&str> {
        None
    }
}
