//! The parts of the format that are JSON. Their field names are part of format version 1, and must not
//! change.

use std::sync::LazyLock;

use jiff::Timestamp;
use kubecache_diagnostics::internal::IdentityParts;
use kubecache_store::{
    CallbackError, Collection, Resource, Rules, Shard, ShardBy,
    internal::{PROTOBUF_TABLE, transform_versions},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A checksum of the table of protobuf fields that this release knows.
pub(crate) static OWN_PROTOBUF_TABLE: LazyLock<u32> =
    LazyLock::new(|| crc32fast::hash(PROTOBUF_TABLE.as_bytes()));

/// The information that applies to the whole file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeaderRecord {
    /// When the file was written.
    pub saved_at: Timestamp,
    /// The cluster and the user that the file was saved for.
    pub identity: IdentityParts,
    /// The default namespace of the client's context.
    pub namespace: String,
    /// All kinds that the server had, whether or not their objects are saved. Empty if discovery had not
    /// answered.
    pub kinds: Vec<KindRecord>,
}

/// A resource as discovery describes it, with its short names, categories and verbs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the fields are those of discovery")]
pub struct KindRecord {
    #[serde(flatten)]
    pub resource: ResourceRecord,
    pub singular: String,
    pub short_names: Vec<String>,
    pub categories: Vec<String>,
    pub verbs: Vec<String>,
}

/// The serialized form of a [`Resource`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceRecord {
    api_version: String,
    kind: String,
    plural: String,
    namespaced: bool,
}

/// Describes one entry. Its partitions follow it in the file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EntryRecord {
    /// The entry's key in the cache.
    pub key: String,
    /// The resource that the entry watched.
    pub resource: ResourceRecord,
    /// The entry's selectors, and how its objects were trimmed and transformed.
    pub selection: SelectionRecord,
    /// The label selector for namespaces, if the entry's scope had one.
    pub namespace_selector: Option<String>,
    /// Whether the entry had fallen back to single namespaces after a cluster-wide 403.
    pub cluster_wide_forbidden: bool,
    /// The namespaces that were not watched because of the limit on partitions.
    pub skipped_namespaces: Vec<String>,
    /// The `additionalPrinterColumns` of its CRD, if that could be read.
    pub printer_columns: Option<Vec<Value>>,
    /// The checksum of the writer's protobuf table. A reader with the same table need not check the objects
    /// for unknown fields.
    pub(crate) protobuf_table: u32,
}

/// The settings that decide which objects an entry holds in a namespace, and which of their fields. A saved
/// entry is loaded only if these match.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SelectionRecord {
    label_selector: String,
    field_selector: String,
    local_field_selector: String,
    shard: Option<ShardRecord>,
    sensitive: bool,
    metadata_only: bool,
    kept_fields: Vec<String>,
    ignored_fields: Vec<String>,
    keep_managed_fields: bool,
    keep_last_applied: bool,
    transform_versions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ShardRecord {
    index: u32,
    count: u32,
    by: String,
}

/// Describes one partition. Its objects follow it in the file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PartitionRecord {
    pub(crate) namespace: Option<String>,
    pub(crate) state: PartitionState,
    /// Empty if a watch cannot resume from the saved objects, as after an etcd restore.
    pub(crate) resource_version: String,
    /// The last time at which the partition was known to be current.
    pub(crate) as_of: Timestamp,
    pub(crate) objects: usize,
}

/// The state of a partition when it was saved.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PartitionState {
    /// All its objects are in the file.
    Synced,
    /// The server had no such resource.
    NotServed,
    /// It was left out of the entry's listings, like a forbidden candidate namespace.
    Excluded,
    /// It could not be read.
    Unknown,
}

impl From<&Resource> for ResourceRecord {
    fn from(resource: &Resource) -> Self {
        Self {
            api_version: resource.api_version().into(),
            kind: resource.kind().into(),
            plural: resource.plural().into(),
            namespaced: resource.is_namespaced(),
        }
    }
}

impl From<&ResourceRecord> for Resource {
    fn from(record: &ResourceRecord) -> Self {
        let new = if record.namespaced { Self::namespaced } else { Self::cluster_scoped };
        new(&record.api_version, &record.kind, &record.plural)
    }
}

impl SelectionRecord {
    /// Records an entry's settings. `None` if a transform has no version, because a reader could not tell
    /// whether it has changed.
    pub fn of(collection: &Collection, rules: &Rules) -> Option<Self> {
        let shard = |shard: Shard| ShardRecord {
            index: shard.index(),
            count: shard.count(),
            by: shard.by().to_string(),
        };
        Some(Self {
            label_selector: collection.labels().to_string(),
            field_selector: collection.fields().to_string(),
            local_field_selector: collection.local_fields().to_string(),
            shard: collection.shard().map(shard),
            sensitive: collection.is_sensitive(),
            metadata_only: collection.is_metadata_only(),
            kept_fields: collection.kept_fields().iter().map(ToString::to_string).collect(),
            ignored_fields: rules.ignored_fields.iter().map(ToString::to_string).collect(),
            keep_managed_fields: rules.trim.keep_managed_fields,
            keep_last_applied: rules.trim.keep_last_applied,
            transform_versions: transform_versions(rules)?,
        })
    }

    /// Whether its objects are Secrets, or are treated as such.
    pub fn is_sensitive(&self) -> bool {
        self.sensitive
    }

    /// Returns the names of the settings that differ between the two.
    pub fn differences_from(&self, other: &Self) -> Vec<String> {
        let [ours, theirs] = [self, other].map(|record| serde_json::to_value(record).unwrap_or_default());
        let fields = ours.as_object().into_iter().flatten();
        fields.filter(|(name, value)| theirs[name] != **value).map(|(name, _)| name.clone()).collect()
    }
}

impl EntryRecord {
    /// Rebuilds the description of the entry's store.
    ///
    /// # Errors
    /// If a saved selector, path or shard is invalid.
    pub fn collection(&self) -> Result<Collection, CallbackError> {
        let selection = &self.selection;
        let mut collection = Collection::new(&self.key, (&self.resource).into())
            .with_labels(selection.label_selector.parse()?)
            .with_fields(selection.field_selector.parse()?)
            .with_local_fields(selection.local_field_selector.parse()?);
        if let Some(shard) = &selection.shard {
            let by = [ShardBy::Uid, ShardBy::Namespace].into_iter().find(|by| by.to_string() == shard.by);
            collection = collection.with_shard(Shard::new(
                shard.index,
                shard.count,
                by.ok_or("its shard goes by nothing known")?,
            )?);
        }
        if selection.metadata_only {
            let kept_fields = selection.kept_fields.iter().map(|path| path.parse());
            collection = collection.with_metadata_and(kept_fields.collect::<Result<_, _>>()?);
        }
        Ok(if selection.sensitive { collection.with_sensitive_objects() } else { collection })
    }
}
