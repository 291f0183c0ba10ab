//! Rows that are derived from a store and kept up to date, and tables with kubectl's columns on top of them.
//!
//! [`Derived`] keeps one value of your own type for each object. A [`Table`] keeps typed [`Cell`]s, and
//! answers a [`TableQuery`] without decoding any object. For a live store, get them from `Store::derive` and
//! `Store::table` in the `kubecache` crate, with its feature `table`.
//!
//! ```
//! use kubecache_store::{FakeStore, Resource};
//! use kubecache_table::{Columns, Table};
//! use serde_json::json;
//!
//! let resource = Resource::namespaced("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
//! let claims = FakeStore::new(resource);
//! claims.sync([("large", "1Gi"), ("small", "900Mi")].map(|(name, size)| json!({
//!     "metadata": {"namespace": "shop", "name": name},
//!     "spec": {"volumeName": name},
//!     "status": {"capacity": {"storage": size}},
//! })))?;
//!
//! // Cells sort by value, so 900Mi comes before 1Gi.
//! let table = Table::from_reader(claims.reader(), Columns::of(&claims.reader().collection()));
//! let page = table.rows().sort_by("Capacity").list()?;
//! assert_eq!(page[0].object().name(), "small");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! As with a store, a read fails if a namespace is loading or forbidden. To show the rest anyway, use
//! [`TableQuery::allow_gaps`] and display the page's [gaps](Page::gaps).

mod built_in;
mod cell;
mod column;
mod columns;
mod derived;
mod engine;
#[doc(hidden)]
pub mod internal;
mod page;
mod query;
mod row;
mod table;

pub use cell::{Cell, ParsedQuantity};
pub use column::{Column, ColumnType};
pub use columns::Columns;
pub use derived::{Derived, DerivedRow, DerivedRows};
pub use page::{Counts, Page};
pub use query::{Comparison, Follow, TableQuery};
pub use row::Row;
pub use table::Table;
