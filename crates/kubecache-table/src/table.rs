use std::sync::Arc;

use futures::future::BoxFuture;
use kubecache_store::{ReadError, Revision, StoreReader};

use crate::{
    Columns, TableQuery,
    engine::{BuildState, Engine},
};

/// One row of typed cells for each object of a store. Clones share the rows, which go with the last of them.
///
/// The rows of a live store are made by a task of their own, and so follow it a moment later. Await this to have them
/// [`synced`](Self::synced). Until then, reads say that they are loading.
#[derive(Clone, Debug)]
pub struct Table(pub(crate) Arc<Engine<Columns>>);

impl Table {
    /// A table of any reader, such as a frozen or fake store. Each read first makes the rows that are due, on its
    /// caller's thread.
    pub fn of_reader(reader: Arc<dyn StoreReader>, columns: Columns) -> Self {
        columns.warn_of_paths_never_found(reader.collection().resource());
        Self(Engine::on_each_read(reader, columns))
    }

    /// Waits until the store can be read, and the rows show all that it holds now.
    ///
    /// # Errors
    /// If a namespace cannot be read. The rows of the others have caught up all the same.
    pub async fn synced(&self) -> Result<(), ReadError> {
        self.0.synced(None).await
    }

    /// Like [`synced`](Self::synced), for one namespace. On a restricted view this reviews no other.
    ///
    /// # Errors
    /// If it cannot be read.
    pub async fn synced_in(&self, namespace: &str) -> Result<(), ReadError> {
        self.0.synced(Some(namespace)).await
    }

    /// Begins a query.
    pub fn rows(&self) -> TableQuery {
        TableQuery::new(self.0.clone())
    }

    /// Its columns, once they are known. Those of a custom resource can change, so draw a page with [its own](crate::Page::columns).
    pub fn columns(&self) -> Option<Columns> {
        if let BuildState::Built(built) = self.0.stage() { Some(built.maker) } else { None }
    }

    /// The revision up to which the rows show every change. `None` until they are made, and if the store has no revisions.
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
