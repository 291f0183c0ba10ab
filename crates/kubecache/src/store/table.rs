//! Tables and derived rows of a store.

mod columns;

use std::sync::{Arc, Weak};

use futures::{FutureExt, StreamExt};
use kubecache_table::{
    Column, Columns, Derived, Table,
    internal::{
        LiveStore, RestrictedStore, WeakTable, is_from_closure, live_rows, live_table, shared_table,
        viewers_rows, viewers_table,
    },
};

use super::{LiveEntry, Restriction};
use crate::{CallbackError, Object, Store};

/// A weak reference to a table, so that callers who ask for the same columns can share it. It keeps neither
/// the table nor its columns' closures alive.
pub(super) struct SharedTable {
    /// The columns that were asked for beside the kind's own.
    added: Weak<[Column]>,
    table: WeakTable,
}

#[cfg(feature = "server")]
impl LiveEntry {
    /// Yields the kind's columns, and yields them again whenever they change.
    pub(crate) fn follow_columns(self: &Arc<Self>) -> futures::stream::BoxStream<'static, Columns> {
        columns::follow(self.clone()).boxed()
    }
}

impl<K> Store<K> {
    /// Returns a live table of this store, with the columns that `kubectl get -o wide` shows. Await the table
    /// to wait until its rows have been computed.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # use kubecache::{Cache, Entry};
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let api = kubecache_testkit::FakeApi::new();
    /// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
    /// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
    /// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
    /// # });
    /// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
    /// # let cache = Cache::builder(api.client()).entry(Entry::of::<Pod>()).build()?;
    /// # cache.start();
    /// # cache.all_synced().await?;
    /// let table = cache.store::<Pod>()?.table().await?;
    ///
    /// let page = table.rows().namespace("shop").sort_by_desc("Node").limit(1).list()?;
    /// assert_eq!((page[0].object().name(), page.total()), ("web-1", 2));
    /// assert_eq!(page[0].cell("Node"), Some("n2".into()));
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// All callers share one table for each live store, which is kept up to date until the last of them drops
    /// it. Hold on to the table between queries, or its rows are computed again each time.
    ///
    /// The columns of a custom resource come from its CRD, which needs `list` and `watch` on CRDs. Without
    /// those rights, or on a frozen or fake store, such a table has only [Name and
    /// Age](Columns::why_incomplete).
    pub fn table(&self) -> Table {
        self.table_with([])
    }

    /// Returns the [`table`](Self::table) with additional columns. A column with the same name as an earlier
    /// one replaces it. Callers who pass [equal](Column#impl-PartialEq-for-Column) columns share one table.
    pub fn table_with(&self, columns: impl IntoIterator<Item = Column>) -> Table {
        let added: Arc<[Column]> = columns.into_iter().collect();
        if let Some(restriction) = &self.restriction {
            return self.restricted_table(restriction, added);
        }
        let Some(entry) = &self.live else {
            return Table::from_reader(
                self.reader.clone(),
                Columns::of(&self.collection()).with(added.to_vec()),
            );
        };
        let mut shared = entry.tables.lock();
        shared.retain(|other| other.added.strong_count() > 0);
        let mut alike =
            shared.iter().filter(|other| other.added.upgrade().is_some_and(|theirs| theirs == added));
        if let Some(table) = alike.find_map(|other| other.table.upgrade()) {
            return table;
        }
        let weak = Arc::downgrade(&added);
        // The stream never ends, so it holds `added` for as long as the table lives.
        let columns = columns::follow(entry.clone())
            .chain(futures::stream::pending())
            .map(move |own| own.with(added.to_vec()));
        let table = live_table(self.as_live_store(entry), columns.boxed());
        shared.push(SharedTable { added: weak, table: WeakTable::new(&table) });
        table
    }

    /// Computes a value for each object with `make`, and keeps the values up to date. Await the result to
    /// wait until they have been computed.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # use kubecache::{Cache, Entry};
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let api = kubecache_testkit::FakeApi::new();
    /// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
    /// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
    /// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
    /// # });
    /// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
    /// # let cache = Cache::builder(api.client()).entry(Entry::of::<Pod>()).build()?;
    /// # cache.start();
    /// # cache.all_synced().await?;
    /// let nodes = cache.store::<Pod>()?.derive(|pod| Ok(pod.field("spec.nodeName")?)).await?;
    /// assert_eq!(*nodes.get("shop", "web-1")?.unwrap(), Some("n2".into()));
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// `make` runs on a background task, at most once for each version of an object: a version that is
    /// replaced before its turn is skipped. It must not block, and must depend only on the object. If it
    /// fails or panics, the object is reported as a gap.
    ///
    /// On a restricted view, `make` sees only the viewer's objects, and each read first computes the rows
    /// that are out of date.
    pub fn derive<R: Send + Sync + 'static>(
        &self,
        make: impl Fn(&Object<K>) -> Result<R, CallbackError> + Send + Sync + 'static,
    ) -> Derived<R> {
        match (&self.live, &self.restriction) {
            (Some(entry), _) => live_rows(self.as_live_store(entry), make),
            (None, Some(restriction)) => viewers_rows(self.as_restricted_store(restriction, None), make),
            (None, None) => Derived::from_reader(self.reader.clone(), make),
        }
    }

    fn restricted_table(&self, restriction: &Restriction, added: Arc<[Column]>) -> Table {
        let Some(full) = restriction.entry.clone().map(Store::<K>::live) else {
            let columns = Columns::of(&self.collection()).with(added.to_vec());
            return viewers_table(self.as_restricted_store(restriction, None), move || Some(columns.clone()));
        };
        if !added.iter().any(is_from_closure) {
            let table = full.table_with(added.to_vec());
            return shared_table(self.as_restricted_store(restriction, Some(table.clone())), table);
        }
        // The user's closures must see only the viewer's objects, so the shared table is used only to learn
        // the kind's columns.
        let table = full.table();
        let store = self.as_restricted_store(restriction, Some(table.clone()));
        viewers_table(store, move || Some(table.columns()?.with(added.to_vec())))
    }

    fn as_restricted_store(&self, restriction: &Restriction, full_table: Option<Table>) -> RestrictedStore {
        let store = self.untyped();
        let settled = move |namespace: Option<&str>| {
            let (store, full_table, namespace) =
                (store.clone(), full_table.clone(), namespace.map(str::to_owned));
            async move {
                let is_readable = store.settled(namespace.as_deref()).await;
                // A failure is ignored here, because reading the rows reports it.
                match (full_table.filter(|_| is_readable), namespace) {
                    (Some(table), Some(namespace)) => drop(table.synced_in(&namespace).await),
                    (Some(table), None) => drop(table.synced().await),
                    (None, _) => {}
                }
            }
            .boxed()
        };
        RestrictedStore { reader: restriction.reader.clone(), settled: Box::new(settled) }
    }

    /// Waits until the store is synced or has failed, and returns whether it can be read.
    async fn settled(&self, namespace: Option<&str>) -> bool {
        match namespace {
            Some(namespace) => self.synced_in(namespace).await.is_ok(),
            None => self.synced().await.is_ok(),
        }
    }

    fn as_live_store(&self, entry: &Arc<LiveEntry>) -> LiveStore {
        let (store, informer) = (self.untyped(), entry.informer.clone());
        LiveStore {
            store: informer.store().clone(),
            subscribe: store.subscribe(),
            settled: Box::new(move |namespace| {
                let (store, namespace) = (store.clone(), namespace.map(str::to_owned));
                // A failure is ignored here, because reading the rows reports it.
                async move { _ = store.settled(namespace.as_deref()).await }.boxed()
            }),
            spawn: Box::new(move |task| informer.context().tasks.detach(task)),
        }
    }
}
