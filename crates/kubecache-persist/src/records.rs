//! The parts of the format that are JSON. Their names are fixed by version 1.

use std::sync::LazyLock;

use jiff::Timestamp;
use kubecache_diagnostics::internal::IdentityParts;
use kubecache_store::{
    CallbackError, Collection, Resource, Rules, Shard, ShardBy,
    internal::{PROTOBUF_TABLE, transform_versions},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Stands for the protobuf fields that this release knows.
pub(crate) static OWN_PROTOBUF_TABLE: LazyLock<u32> =
    LazyLock::new(|| crc32fast::hash(PROTOBUF_TABLE.as_bytes()));

/// What holds for the whole file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeaderRecord {
    /// When it was written.
    pub saved_at: Timestamp,
    /// Whose it is.
    pub identity: IdentityParts,
    /// That of the client's context.
    pub namespace: String,
    /// All that the server had, whether or not they are saved. Empty if it has not said.
    pub kinds: Vec<KindRecord>,
}

/// A resource with its other names.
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

/// A [`Resource`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceRecord {
    api_version: String,
    kind: String,
    plural: String,
    namespaced: bool,
}

/// One entry. Its partitions follow it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EntryRecord {
    /// Its key in the cache.
    pub key: String,
    /// What it held.
    pub resource: ResourceRecord,
    /// Which of those, and in what shape.
    pub selection: SelectionRecord,
    /// Set if it chose its namespaces by their labels.
    pub namespace_selector: Option<String>,
    /// Whether it had fallen back to single namespaces.
    pub cluster_wide_forbidden: bool,
    /// Those that were over the limit.
    pub skipped_namespaces: Vec<String>,
    /// The `additionalPrinterColumns` of its CRD, if that could be read.
    pub printer_columns: Option<Vec<Value>>,
    /// Its objects have no protobuf field that a release with this table does not know.
    pub(crate) protobuf_table: u32,
}

/// All that decides which objects an entry holds in a namespace, and in what shape.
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

/// One partition. Its objects follow it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PartitionRecord {
    pub(crate) namespace: Option<String>,
    pub(crate) state: PartitionState,
    /// Empty if no watch can go on from it.
    pub(crate) resource_version: String,
    /// When it was last known to be current.
    pub(crate) as_of: Timestamp,
    pub(crate) objects: usize,
}

/// What was known of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PartitionState {
    /// All its objects are in the file.
    Synced,
    /// The server had no such resource.
    NotServed,
    /// It was left out of the entry's listings, as a candidate that is forbidden is.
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
    /// `None` if a transform has no version.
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

    /// The names of the fields in which they differ.
    pub fn differences_from(&self, other: &Self) -> Vec<String> {
        let [ours, theirs] = [self, other].map(|record| serde_json::to_value(record).unwrap_or_default());
        let fields = ours.as_object().into_iter().flatten();
        fields.filter(|(name, value)| theirs[name] != **value).map(|(name, _)| name.clone()).collect()
    }
}

impl EntryRecord {
    /// What its store held.
    ///
    /// # Errors
    /// If a selector, a path or the shard is none.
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
