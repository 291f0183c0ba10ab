//! The columns of the Tables that are served.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::StreamExt;
use kubecache_server::internal::PrinterColumns;
use kubecache_table::{
    Columns,
    internal::{definition, served_cell},
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use crate::{Object, ReadError, store::LiveEntry};

/// After a request for a Table, its CRD is watched for this long.
const LIFETIME: Duration = Duration::from_secs(300);

/// The current columns of each entry, keyed by the entry's address. The task that updates them holds the
/// entry, so the address cannot be reused while that task runs.
#[derive(Debug, Default)]
pub(crate) struct ColumnsByEntry(Mutex<HashMap<usize, watch::Receiver<Option<Columns>>>>);

impl ColumnsByEntry {
    pub(crate) async fn of(&self, entry: &Arc<LiveEntry>) -> Option<Arc<dyn PrinterColumns>> {
        let mut latest = {
            let mut followed = self.0.lock();
            followed.retain(|_, latest| latest.has_changed().is_ok());
            followed.entry(Arc::as_ptr(entry).addr()).or_insert_with(|| follow(entry)).clone()
        };
        let columns = latest.wait_for(Option::is_some).await.ok()?.clone()?;
        Some(Arc::new(ServedColumns(columns)))
    }
}

fn follow(entry: &Arc<LiveEntry>) -> watch::Receiver<Option<Columns>> {
    let (sender, latest) = watch::channel(None);
    let held = entry.clone();
    let task = async move {
        let mut columns = std::pin::pin!(held.follow_columns().take_until(tokio::time::sleep(LIFETIME)));
        while let Some(columns) = columns.next().await {
            sender.send_replace(Some(columns));
        }
        drop(sender);
    };
    // This is not one of the cache's own tasks, because shutdown must not wait for it.
    tokio::spawn(task);
    latest
}

#[derive(Debug)]
struct ServedColumns(Columns);

impl PrinterColumns for ServedColumns {
    fn definitions(&self) -> Value {
        self.0.iter().map(definition).collect()
    }

    fn cells(&self, object: &Object, now: SystemTime) -> Result<Value, ReadError> {
        let row = self.0.row(object)?;
        Ok(self.0.iter().zip(row.cells()).map(|(column, cell)| served_cell(column, &cell, now)).collect())
    }

    fn why_incomplete(&self) -> Option<&str> {
        self.0.why_incomplete()
    }
}
