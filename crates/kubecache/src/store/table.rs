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

/// A table that somebody may still hold. This keeps neither it nor its columns' closures alive.
pub(super) struct SharedTable {
    /// The columns that were asked for beside the kind's own.
    added: Weak<[Column]>,
    table: WeakTable,
}

#[cfg(feature = "server")]
impl LiveEntry {
    /// Yields its kind's columns, and again whenever they differ.
    pub(crate) fn follow_columns(self: &Arc<Self>) -> futures::stream::BoxStream<'static, Columns> {
        columns::follow(self.clone()).boxed()
    }
}

impl<K> Store<K> {
    /// Its table, with the columns that `kubectl get -o wide` shows. Await it to have its rows made.
    ///
    /// All who ask a live store for its table share one, which is kept up to date until the last of them drops it. The
    /// columns of a custom resource come from its CRD, which needs the rights to `list` and `watch` that. Without them, and
    /// for a frozen or fake store, it has only [Name and Age](Columns::why_incomplete).
    pub fn table(&self) -> Table {
        self.table_with([])
    }

    /// Its [`table`](Self::table) with further columns. One that has the name of an earlier column takes its place.
    /// All who ask for [equal](Column#impl-PartialEq-for-Column) columns share one table.
    pub fn table_with(&self, columns: impl IntoIterator<Item = Column>) -> Table {
        let added: Arc<[Column]> = columns.into_iter().collect();
        if let Some(restriction) = &self.restriction {
            return self.restricted_table(restriction, added);
        }
        let Some(entry) = &self.live else {
            return Table::of_reader(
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

    /// Keeps the result of `make` for each object. Await it to have the rows made.
    ///
    /// `make` runs once for each version, on a task of its own, and skips versions that are replaced before their turn. It
    /// must not block, and must depend on the object alone. If it fails or panics, that object is a named gap.
    ///
    /// On a restricted view it sees only the viewer's objects, and each read first makes the rows that are due.
    pub fn derive<R: Send + Sync + 'static>(
        &self,
        make: impl Fn(&Object<K>) -> Result<R, CallbackError> + Send + Sync + 'static,
    ) -> Derived<R> {
        match (&self.live, &self.restriction) {
            (Some(entry), _) => live_rows(self.as_live_store(entry), make),
            (None, Some(restriction)) => viewers_rows(self.as_restricted_store(restriction, None), make),
            (None, None) => Derived::of_reader(self.reader.clone(), make),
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
        // The shared table only tells the kind's own columns.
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
                // The rows tell of a failure themselves.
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

    /// Tells whether it can be read.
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
                // The rows tell of a failure themselves.
                async move { _ = store.settled(namespace.as_deref()).await }.boxed()
            }),
            spawn: Box::new(move |task| informer.context().tasks.detach(task)),
        }
    }
}
