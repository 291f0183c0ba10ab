//! The fake's etcd: current objects, and a history to page and watch through.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use kubecache_codec::{Encoding, ObjectType, RawObject};
use kubecache_diagnostics::{Cause, Resource};
use kubecache_lister::ServedResource;
use serde_json::Value;
use tokio::sync::watch;

use super::HISTORY;
use crate::fault::Ending;

/// Namespace and name.
pub(super) type Key = (String, String);

/// One version of an object. It is stored as protobuf if its kind supports that, and otherwise as JSON.
pub(super) struct Stored {
    pub(super) key: Key,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) object_type: Arc<ObjectType>,
    pub(super) bytes: Bytes,
}

impl Stored {
    pub(super) fn raw(&self) -> RawObject<'_> {
        RawObject::new(
            if self.object_type.reads_protobuf() { Encoding::Protobuf } else { Encoding::Json },
            &self.bytes,
        )
    }

    pub(super) fn json(&self) -> Value {
        self.object_type.decode(self.raw()).unwrap_or_default()
    }
}

pub(super) struct Revision {
    pub(super) version: u64,
    pub(super) previous: Option<Arc<Stored>>,
    /// For a deletion, the last state with the deletion's version.
    pub(super) object: Arc<Stored>,
    pub(super) is_deletion: bool,
}

pub(super) struct Table {
    pub(super) served: ServedResource,
    pub(super) is_served: bool,
    /// Whether the kind has a status subresource. `None` if that was not specified: the status can then be
    /// written through either path.
    pub(super) has_status: Option<bool>,
    /// What each field manager last applied to an object, by the object's uid.
    pub(super) applied: HashMap<String, BTreeMap<String, Value>>,
    pub(super) object_type: Arc<ObjectType>,
    pub(super) objects: BTreeMap<Key, Arc<Stored>>,
    history: VecDeque<Revision>,
    /// Everything after this version is in the history.
    complete_after: u64,
    /// Wakes the open watches, and tells them how to end. Watches that open later get a new one.
    pub(super) signal: watch::Sender<Option<Ending>>,
}

impl Table {
    pub(super) fn since(&self, version: u64) -> Result<impl Iterator<Item = &Revision>, Cause> {
        if version < self.complete_after {
            return Err(Cause::from_status(
                410,
                format!("too old resource version: {version} ({})", self.complete_after),
            ));
        }
        Ok(self.history.range(self.history.partition_point(|revision| revision.version <= version)..))
    }

    fn end_watches(&mut self, ending: Ending) {
        std::mem::take(&mut self.signal).send_replace(Some(ending));
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct TableId(usize);

pub(super) struct Storage {
    tables: Vec<Table>,
    pub(super) version: u64,
    /// The resourceVersion of the last list. From Kubernetes 1.31 on, a list advances the watch cache to its
    /// version, and later bookmarks report that version.
    pub(super) listed_at: u64,
    /// A restore does not rewind this counter, because a real server never issues a uid twice.
    pub(super) uids_issued: u64,
}

impl Default for Storage {
    fn default() -> Self {
        // Version 0 means "any" in the API.
        Self { tables: Vec::new(), version: 1, listed_at: 0, uids_issued: 0 }
    }
}

/// The contents of a [`FakeApi`](super::FakeApi) at one moment.
pub struct Backup {
    version: u64,
    tables: Vec<BTreeMap<Key, Arc<Stored>>>,
}

impl std::fmt::Debug for Backup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Backup").field("version", &self.version).finish_non_exhaustive()
    }
}

impl Storage {
    pub(super) fn serve(&mut self, served: ServedResource, has_status: Option<bool>) {
        if let Some(table) = self.tables.iter_mut().find(|table| table.served.resource == served.resource) {
            (table.served, table.is_served, table.has_status) = (served, true, has_status);
            return;
        }
        self.tables.push(Table {
            object_type: Arc::new(ObjectType::new(served.resource.api_version(), served.resource.kind())),
            served,
            is_served: true,
            has_status,
            applied: HashMap::new(),
            objects: BTreeMap::new(),
            history: VecDeque::new(),
            complete_after: 0,
            signal: watch::Sender::default(),
        });
    }

    pub(super) fn unserve(&mut self, is_meant: impl Fn(&Resource) -> bool) {
        let Ok(id) = self.find(is_meant) else { return };
        while let Some((_, stored)) = self.table(id).objects.first_key_value() {
            if self.write(id, stored.json(), true).is_err() {
                break;
            }
        }
        self.tables[id.0].is_served = false;
        self.tables[id.0].signal.send_modify(|_| {});
    }

    pub(super) fn served(&self) -> impl Iterator<Item = &ServedResource> {
        self.tables.iter().filter(|table| table.is_served).map(|table| &table.served)
    }

    pub(super) fn find(&self, is_meant: impl Fn(&Resource) -> bool) -> Result<TableId, Cause> {
        let position =
            self.tables.iter().position(|table| table.is_served && is_meant(&table.served.resource));
        position
            .map(TableId)
            .ok_or_else(|| Cause::from_status(404, "the server could not find the requested resource"))
    }

    pub(super) fn by_plural(&self, plural: &str) -> Result<TableId, Cause> {
        self.find(|resource| resource.plural() == plural)
    }

    pub(super) fn table(&self, id: TableId) -> &Table {
        &self.tables[id.0]
    }

    pub(super) fn table_mut(&mut self, id: TableId) -> &mut Table {
        &mut self.tables[id.0]
    }

    pub(super) fn get(&self, id: TableId, namespace: &str, name: &str) -> Result<&Arc<Stored>, Cause> {
        let table = self.table(id);
        let not_found = || Cause::from_status(404, format!("{} \"{name}\" not found", table.served.resource));
        table.objects.get(&(namespace.into(), name.into())).ok_or_else(not_found)
    }

    /// Stores or removes `object` at the next version.
    pub(super) fn write(
        &mut self,
        id: TableId,
        mut object: Value,
        is_deletion: bool,
    ) -> Result<Arc<Stored>, Cause> {
        object["metadata"]["resourceVersion"] = (self.version + 1).to_string().into();
        let table = &mut self.tables[id.0];
        let stored = Arc::new(super::encode::stored(&table.object_type, &object)?);
        let previous = match is_deletion {
            true => table.objects.remove(&stored.key),
            false => table.objects.insert(stored.key.clone(), stored.clone()),
        };
        self.version += 1;
        if is_deletion {
            table.applied.remove(super::write::text(&object, "/metadata/uid"));
        }
        if table.history.len() == HISTORY {
            table.complete_after = table.history.pop_front().map_or(0, |oldest| oldest.version);
        }
        table.history.push_back(Revision {
            version: self.version,
            previous,
            object: stored.clone(),
            is_deletion,
        });
        table.signal.send_modify(|_| {});
        Ok(stored)
    }

    pub(super) fn end_watches(&mut self, ending: Ending) {
        self.tables.iter_mut().for_each(|table| table.end_watches(ending));
    }

    pub(super) fn compact(&mut self) {
        for table in &mut self.tables {
            // Keep the version of the kind's last change valid, so that an open watch which has seen it does
            // not get 410.
            table.complete_after = table.history.back().map_or(table.complete_after, |latest| latest.version);
            table.history = VecDeque::new();
        }
    }

    pub(super) fn backup(&self) -> Backup {
        Backup {
            version: self.version,
            tables: self.tables.iter().map(|table| table.objects.clone()).collect(),
        }
    }

    pub(super) fn restore(&mut self, backup: &Backup) {
        (self.version, self.listed_at) = (backup.version, 0);
        for (position, table) in self.tables.iter_mut().enumerate() {
            table.objects = backup.tables.get(position).cloned().unwrap_or_default();
            (table.history, table.complete_after) = (VecDeque::new(), backup.version);
            table.end_watches(Ending::Broken);
        }
    }
}
