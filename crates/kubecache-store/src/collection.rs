use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use kubecache_codec::{FieldPath, ObjectType};
use kubecache_diagnostics::Resource;

use crate::{DecodeMemory, FieldSelector, Selector, Shard, ShardBy};

/// What a store holds: a resource under a key, narrowed by selectors. Every object knows its collection.
#[derive(Clone, Debug)]
pub struct Collection {
    key: String,
    resource: Resource,
    pub(crate) object_type: ObjectType,
    labels: Selector,
    fields: FieldSelector,
    local_fields: FieldSelector,
    shard: Option<Shard>,
    sensitive: bool,
    metadata_only: bool,
    kept_fields: Vec<FieldPath>,
    memory: Option<DecodeMemory>,
    panics: Arc<AtomicU64>,
}

impl Collection {
    /// Every object of `resource`, whole, with no memory of decoded objects.
    pub fn new(key: impl Into<String>, resource: Resource) -> Self {
        Self {
            key: key.into(),
            object_type: ObjectType::new(resource.api_version(), resource.kind()),
            labels: Selector::default(),
            fields: FieldSelector::default(),
            local_fields: FieldSelector::default(),
            shard: None,
            sensitive: resource.is_secret(),
            metadata_only: false,
            kept_fields: Vec::new(),
            memory: None,
            panics: Arc::default(),
            resource,
        }
    }

    /// Only objects that the server finds with this label selector.
    #[must_use]
    pub fn with_labels(mut self, selector: Selector) -> Self {
        self.labels = selector;
        self
    }

    /// Only objects that the server finds with this field selector.
    #[must_use]
    pub fn with_fields(mut self, selector: FieldSelector) -> Self {
        self.fields = selector;
        self
    }

    /// Only objects that match this selector as they arrive. It may name any path.
    #[must_use]
    pub fn with_local_fields(mut self, selector: FieldSelector) -> Self {
        self.local_fields = selector;
        self
    }

    /// Only the objects of this shard.
    #[must_use]
    pub fn with_shard(mut self, shard: Shard) -> Self {
        let holds_all =
            shard.count() == 1 || (shard.by() == ShardBy::Namespace && !self.resource.is_namespaced());
        self.shard = (!holds_all).then_some(shard);
        self
    }

    /// Treats objects as Secrets are treated: their bytes serve as no dictionary, decoded objects are
    /// not remembered, and errors and diffs show no values.
    #[must_use]
    pub fn with_sensitive_objects(mut self) -> Self {
        self.sensitive = true;
        self
    }

    /// Objects arrive as their metadata alone, and decoding one is an error.
    #[must_use]
    pub fn with_metadata_only(self) -> Self {
        self.with_metadata_and(Vec::new())
    }

    /// Like [`with_metadata_only`](Self::with_metadata_only), but these fields are held too. If there are any,
    /// objects arrive whole and are cut down.
    #[must_use]
    #[doc(hidden)]
    pub fn with_metadata_and(mut self, kept_fields: Vec<FieldPath>) -> Self {
        let object_type = if kept_fields.is_empty() { ObjectType::metadata_only } else { ObjectType::new };
        self.object_type = object_type(self.resource.api_version(), self.resource.kind());
        (self.metadata_only, self.kept_fields) = (true, kept_fields);
        self
    }

    /// Remembers decoded objects in `memory`.
    #[must_use]
    pub fn with_memory(mut self, memory: DecodeMemory) -> Self {
        self.memory = Some(memory);
        self
    }

    /// The key, unique within a cache.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The resource.
    pub fn resource(&self) -> &Resource {
        &self.resource
    }

    /// The label selector that is sent to the server.
    pub fn labels(&self) -> &Selector {
        &self.labels
    }

    /// The field selector that is sent to the server.
    pub fn fields(&self) -> &FieldSelector {
        &self.fields
    }

    /// The field selector that is applied as objects arrive.
    pub fn local_fields(&self) -> &FieldSelector {
        &self.local_fields
    }

    /// Its shard, if that leaves any object out.
    pub fn shard(&self) -> Option<Shard> {
        self.shard
    }

    /// Whether `namespace` belongs to another shard, whole.
    #[inline]
    pub(crate) fn is_in_another_shard(&self, namespace: &str) -> bool {
        self.shard.is_some_and(|shard| !shard.may_hold_in(namespace))
    }

    /// Whether its objects are Secrets, or are treated as such.
    pub fn is_sensitive(&self) -> bool {
        self.sensitive
    }

    /// The fields that a metadata-only collection holds beside the metadata.
    #[doc(hidden)]
    pub fn kept_fields(&self) -> &[FieldPath] {
        &self.kept_fields
    }

    /// Whether only metadata is held, and any [kept fields](Self::kept_fields).
    pub fn is_metadata_only(&self) -> bool {
        self.metadata_only
    }

    /// Whether its objects are stored with what lies at `path`.
    pub(crate) fn holds(&self, path: &FieldPath) -> bool {
        !self.metadata_only
            || matches!(path.leading_keys().next(), Some("metadata" | "apiVersion" | "kind"))
            || self.kept_fields.iter().any(|kept| path.is_within(kept))
    }

    /// Whether its objects can travel as protobuf.
    pub fn reads_protobuf(&self) -> bool {
        self.object_type.reads_protobuf()
    }

    /// Runs a user's callback. A panic is logged and counted, and gives `None`.
    pub fn guard<T>(&self, callback: &'static str, run: impl FnOnce() -> T) -> Option<T> {
        let result = catch_unwind(AssertUnwindSafe(run)).ok();
        if result.is_none() {
            self.panics.fetch_add(1, Ordering::Relaxed);
            // The panic's message may quote an object, so it is left to the panic hook.
            tracing::error!(key = self.key, callback, "a callback panicked; the cache goes on");
        }
        result
    }

    /// How many callbacks have panicked on its objects.
    pub fn panics(&self) -> u64 {
        self.panics.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn memory(&self) -> Option<&DecodeMemory> {
        self.memory.as_ref().filter(|_| !self.sensitive)
    }

    /// What may be said of a failure whose text might quote one of these objects.
    pub(crate) fn redact(&self, detail: impl ToString) -> String {
        if self.sensitive {
            "details are withheld, as they may quote a secret".into()
        } else {
            detail.to_string()
        }
    }
}
