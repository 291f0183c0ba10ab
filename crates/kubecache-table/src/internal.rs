//! What the other kubecache crates need, and users do not. It may change in any release.

use std::sync::{Arc, Weak};

use futures::{StreamExt, stream::BoxStream};
use kubecache_store::{CallbackError, Object, StoreReader};

use crate::{Column, Columns, Derived, Table, column::Source, derived::Closure, engine::Engine};
pub use crate::{
    cell::jsonpath_text,
    engine::{LiveStore, RestrictedStore},
    page::json::{definition, served_cell},
};

/// Creates a table that follows `store`. It has no rows until `columns` yields, and recomputes them each time
/// that yields again.
pub fn live_table(store: LiveStore, columns: BoxStream<'static, Columns>) -> Table {
    let objects = store.store.clone();
    let columns =
        columns.inspect(move |columns| columns.warn_of_paths_never_found(objects.collection().resource()));
    Table(Engine::following(store, columns.boxed()))
}

/// Creates derived rows that follow `store`.
pub fn live_rows<K, R: Send + Sync + 'static>(
    store: LiveStore,
    make: impl Fn(&Object<K>) -> Result<R, CallbackError> + Send + Sync + 'static,
) -> Derived<R> {
    Derived(Engine::following(store, futures::stream::iter([Closure::new(make)]).boxed()))
}

/// Creates a view of the shared table `full` that shows only what a viewer may read.
pub fn shared_table(store: RestrictedStore, full: Table) -> Table {
    Table(Engine::sharing(store, full.0))
}

/// Creates a table whose rows are computed only from the viewer's objects. It has no rows until `columns`
/// returns `Some`.
pub fn viewers_table(
    store: RestrictedStore,
    columns: impl Fn() -> Option<Columns> + Send + Sync + 'static,
) -> Table {
    Table(Engine::of_own_rows(store, columns))
}

/// Creates derived rows that are computed only from the viewer's objects.
pub fn viewers_rows<K, R: Send + Sync + 'static>(
    store: RestrictedStore,
    make: impl Fn(&Object<K>) -> Result<R, CallbackError> + Send + Sync + 'static,
) -> Derived<R> {
    let maker = Closure::new(make);
    Derived(Engine::of_own_rows(store, move || Some(maker.clone())))
}

/// Whether a closure computes the column's cells.
pub fn is_from_closure(column: &Column) -> bool {
    matches!(column.source, Source::Closure(_))
}

/// Returns just Name and Age, marked as incomplete for this `reason`.
pub fn incomplete_columns(reason: String) -> Columns {
    Columns::incomplete(reason)
}

/// A weak reference to a table.
#[derive(Debug)]
pub struct WeakTable(Weak<Engine<Columns>>);

impl WeakTable {
    /// Creates a reference that does not keep `table` alive.
    pub fn new(table: &Table) -> Self {
        Self(Arc::downgrade(&table.0))
    }

    /// The table, unless it has been freed.
    pub fn upgrade(&self) -> Option<Table> {
        self.0.upgrade().map(Table)
    }
}
