use std::sync::Arc;

use futures::future::BoxFuture;
use kubecache_store::{ReadError, Revision, StoreReader};

use crate::{
    Columns, TableQuery,
    engine::{BuildState, Engine},
};

/// One row of typed cells for each object of a store, which can be filtered, sorted and paged without
/// decoding any object. Clones share the rows, which are freed when the last clone is dropped.
///
/// ```
/// use kubecache_store::{FakeStore, Resource, State};
/// use kubecache_table::{Columns, Table};
/// use serde_json::json;
///
/// let namespaces = FakeStore::new(Resource::cluster_scoped("v1", "Namespace", "namespaces"));
/// namespaces.sync([json!({"metadata": {"name": "shop"}, "status": {"phase": "Active"}})])?;
/// let table = Table::from_reader(namespaces.reader(), Columns::of(&namespaces.reader().collection()));
///
/// let page = table.rows().list()?;
/// assert_eq!(Vec::from_iter(page.columns().iter().map(|it| it.name())), ["Name", "Status", "Age"]);
/// assert_eq!(page[0].texts()[..2], ["shop", "Active"]);
///
/// // A store that cannot be read gives an error, never an empty table.
/// namespaces.set_health(State::Forbidden);
/// assert_eq!(table.rows().list().unwrap_err().http_hint(), 403);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// For a live store, get one from `Store::table`. A background task then computes the rows, so they lag
/// slightly behind the store, and reads fail as loading until the first rows are ready. Await the table, or
/// call [`synced`](Self::synced), to wait until they have caught up.
#[derive(Clone, Debug)]
pub struct Table(pub(crate) Arc<Engine<Columns>>);

impl Table {
    /// Creates a table over any reader, such as a frozen or fake store. There is no background task: each
    /// read first updates the rows on the caller's thread.
    pub fn from_reader(reader: Arc<dyn StoreReader>, columns: Columns) -> Self {
        columns.warn_of_paths_never_found(reader.collection().resource());
        Self(Engine::on_each_read(reader, columns))
    }

    /// Waits until the store can be read, and the rows show all that it holds now.
    ///
    /// # Errors
    /// If a namespace cannot be read. The rows of the other namespaces have still caught up.
    pub async fn synced(&self) -> Result<(), ReadError> {
        self.0.synced(None).await
    }

    /// Like [`synced`](Self::synced), for one namespace. On a restricted view, this reviews the viewer's
    /// rights only in that namespace.
    ///
    /// # Errors
    /// If that namespace cannot be read.
    pub async fn synced_in(&self, namespace: &str) -> Result<(), ReadError> {
        self.0.synced(Some(namespace)).await
    }

    /// Starts a [`TableQuery`] that matches every row until you add conditions.
    pub fn rows(&self) -> TableQuery {
        TableQuery::new(self.0.clone())
    }

    /// Returns the columns, once they are known. The columns of a custom resource can change, so draw each
    /// page with [its own columns](crate::Page::columns).
    pub fn columns(&self) -> Option<Columns> {
        if let BuildState::Built(built) = self.0.stage() { Some(built.maker) } else { None }
    }

    /// Returns the revision up to which the rows show every change. `None` until the rows have been computed,
    /// or if the store has no revisions.
    pub fn revision(&self) -> Option<Revision> {
        self.0.revision()
    }
}

impl IntoFuture for Table {
    type Output = Result<Self, ReadError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.synced().await.map(|()| self) })
    }
}
