//! Fetches a collection as a server-side Table, which is what `kubectl get` prints.

use kubecache_diagnostics::{Cause, CauseKind, Encoding, Verb};
use kubecache_store::ObjectKey;
use serde::Deserialize;
use serde_json::Value;

use crate::{Lister, reply::Reply, request::RequestUrl};

const AS_TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json";
const NOT_ACCEPTABLE: u16 = 406;

/// Which rows of a [`ServerTable`] to ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TableRows<'a> {
    /// The rows of all objects that match the collection's label and field selectors. Of its local field
    /// selector, only requirements on `metadata.name` apply. This needs the right to `list`.
    All,
    /// Only the first of those rows, for a caller that just needs the column definitions.
    First,
    /// The row of the object with this name. This needs the right to `get`.
    Named(&'a str),
}

/// The columns and rows that the server has rendered for some objects. `Debug` does not show the cells.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ServerTable {
    /// The column definitions, in the order of each row's cells.
    pub columns: Vec<ServerColumn>,
    /// Each object's key, with its cells.
    pub rows: Vec<(ObjectKey, Vec<Value>)>,
}

/// One column of a [`ServerTable`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ServerColumn {
    name: String,
    format: String,
    priority: i64,
}

impl ServerColumn {
    /// The column's heading, such as `Nominated Node`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether kubectl shows it only under `-o wide`.
    pub fn is_wide(&self) -> bool {
        self.priority != 0
    }

    /// Whether its cells are the objects' names.
    pub fn holds_names(&self) -> bool {
        self.format == "name"
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    kind: Option<String>,
    #[serde(default)]
    metadata: Metadata,
    column_definitions: Option<Vec<ServerColumn>>,
    rows: Option<Vec<Row>>,
}

#[derive(Deserialize)]
struct Row {
    cells: Option<Vec<Value>>,
    object: Option<Object>,
}

#[derive(Deserialize)]
struct Object {
    #[serde(default)]
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: String,
    name: String,
    r#continue: String,
}

impl Lister {
    /// Fetches the server's Table for one namespace, or for all of them. Returns `None` if the server cannot
    /// render this kind as a Table, or does not say which object each row is for.
    ///
    /// # Errors
    /// If a request fails. Nothing is retried.
    #[doc(hidden)]
    pub async fn server_table(
        &self,
        namespace: Option<&str>,
        rows: TableRows<'_>,
    ) -> Result<Option<ServerTable>, Cause> {
        let (mut table, mut token) = (ServerTable::default(), String::new());
        loop {
            let list =
                || RequestUrl::of(&self.collection, namespace, self.collection.local_fields().names_only());
            let (verb, url) = match rows {
                TableRows::Named(name) => {
                    (Verb::Get, RequestUrl::new(self.collection.resource(), namespace).named(name))
                }
                TableRows::First => (Verb::List, list().with("limit", 1)),
                TableRows::All => {
                    let token = Some(&token).filter(|token| !token.is_empty());
                    (Verb::List, list().with("limit", self.options.page_size).with_any("continue", token))
                }
            };
            let page = match self.table_page(url, verb).await {
                Ok(page) if page.kind.as_deref() == Some("Table") => page,
                Err(cause) if cause.code() != Some(NOT_ACCEPTABLE) => return Err(cause.with_verb(verb)),
                _ => return Ok(None),
            };
            if table.columns.is_empty() {
                table.columns = page.column_definitions.unwrap_or_default();
            }
            for Row { cells, object } in page.rows.into_iter().flatten() {
                // Without its metadata, a row cannot be matched to an object, so the Table is of no use.
                let Some(Object { metadata }) = object else { return Ok(None) };
                table
                    .rows
                    .push((ObjectKey::new(metadata.namespace, metadata.name), cells.unwrap_or_default()));
            }
            if rows != TableRows::All || page.metadata.r#continue.is_empty() {
                return Ok(Some(table));
            }
            if std::mem::replace(&mut token, page.metadata.r#continue) == token {
                return Err(
                    Cause::new(CauseKind::Malformed, "the server sends the same page again").with_verb(verb)
                );
            }
        }
    }

    async fn table_page(&self, url: RequestUrl, verb: Verb) -> Result<Page, Cause> {
        let mut request = url.request(verb, Encoding::Json, false);
        (request.accept, request.gzip) = (AS_TABLE.into(), self.options.gzip);
        let body = Reply::open(&*self.source, request, self.options.stall_timeout).await?.read_all().await?;
        serde_json::from_slice(&body).map_err(|_| {
            Cause::new(
                CauseKind::Malformed,
                "the reply is no Table; check that the server is a Kubernetes API",
            )
        })
    }
}

impl std::fmt::Debug for ServerTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ServerTable").field("columns", &self.columns).field("rows", &self.rows.len()).finish()
    }
}
