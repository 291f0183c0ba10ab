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

/// Describes what a store holds: the objects of one resource, optionally narrowed by selectors or a shard.
/// Every object has a reference to its collection.
///
/// An object that does not match the selectors is not stored, so a read cannot tell it from one that does not
/// exist. Check the store's [`Coverage`](crate::Coverage) before you conclude that an object is gone.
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
    /// Creates a collection of all objects of `resource`. They are stored whole, and decoded objects are not
    /// cached.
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

    /// Limits the collection to the objects that match this label selector, which is sent to the server.
    #[must_use]
    pub fn with_labels(mut self, selector: Selector) -> Self {
        self.labels = selector;
        self
    }

    /// Limits the collection to the objects that match this field selector, which is sent to the server. The
    /// server rejects lists that select by a field that it does not support. For such fields, use
    /// [`with_local_fields`](Self::with_local_fields).
    #[must_use]
    pub fn with_fields(mut self, selector: FieldSelector) -> Self {
        self.fields = selector;
        self
    }

    /// Limits the collection to the objects that match this field selector, which is tested locally as each
    /// object arrives. It can therefore use any path.
    #[must_use]
    pub fn with_local_fields(mut self, selector: FieldSelector) -> Self {
        self.local_fields = selector;
        self
    }

    /// Limits the collection to the objects of this shard. This has no effect if there is only one shard, or
    /// if a cluster-scoped kind is sharded by namespace.
    #[must_use]
    pub fn with_shard(mut self, shard: Shard) -> Self {
        let holds_all =
            shard.count() == 1 || (shard.by() == ShardBy::Namespace && !self.resource.is_namespaced());
        self.shard = (!holds_all).then_some(shard);
        self
    }

    /// Protects the objects in the same way as Secrets. They are never used as a compression dictionary for
    /// other objects, decoded copies are not cached, and errors and diffs do not show their values.
    #[must_use]
    pub fn with_sensitive_objects(mut self) -> Self {
        self.sensitive = true;
        self
    }

    /// Requests and stores only the objects' metadata. Decoding such an object is an error.
    #[must_use]
    pub fn with_metadata_only(self) -> Self {
        self.with_metadata_and(Vec::new())
    }

    /// Like [`with_metadata_only`](Self::with_metadata_only), but also stores `kept_fields`. If there are
    /// any, whole objects have to be requested, and the other fields are removed as they arrive.
    #[must_use]
    #[doc(hidden)]
    pub fn with_metadata_and(mut self, kept_fields: Vec<FieldPath>) -> Self {
        let object_type = if kept_fields.is_empty() { ObjectType::metadata_only } else { ObjectType::new };
        self.object_type = object_type(self.resource.api_version(), self.resource.kind());
        (self.metadata_only, self.kept_fields) = (true, kept_fields);
        self
    }

    /// Caches decoded objects in `memory`, unless they are sensitive.
    #[must_use]
    pub fn with_memory(mut self, memory: DecodeMemory) -> Self {
        self.memory = Some(memory);
        self
    }

    /// The entry key, such as `pods`, which is unique within a cache.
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

    /// The collection's shard. `None` if it has none, or if the shard would include every object.
    pub fn shard(&self) -> Option<Shard> {
        self.shard
    }

    /// Whether all objects in `namespace` belong to another shard.
    #[inline]
    pub(crate) fn is_in_another_shard(&self, namespace: &str) -> bool {
        self.shard.is_some_and(|shard| !shard.may_hold_in(namespace))
    }

    /// Whether its objects are Secrets, or are treated as such.
    pub fn is_sensitive(&self) -> bool {
        self.sensitive
    }

    /// The fields that a metadata-only collection stores in addition to the metadata.
    #[doc(hidden)]
    pub fn kept_fields(&self) -> &[FieldPath] {
        &self.kept_fields
    }

    /// Whether only the objects' metadata is stored, together with any fields that the entry explicitly
    /// keeps.
    pub fn is_metadata_only(&self) -> bool {
        self.metadata_only
    }

    /// Whether the stored objects include the field at `path`.
    pub(crate) fn holds(&self, path: &FieldPath) -> bool {
        !self.metadata_only
            || matches!(path.leading_keys().next(), Some("metadata" | "apiVersion" | "kind"))
            || self.kept_fields.iter().any(|kept| path.is_within(kept))
    }

    /// Whether its objects can be decoded from protobuf, and so can be requested in that encoding.
    pub fn reads_protobuf(&self) -> bool {
        self.object_type.reads_protobuf()
    }

    /// Runs a user's callback. If it panics, logs and counts the panic and returns `None`. `callback` names
    /// it in the log.
    pub fn guard<T>(&self, callback: &'static str, run: impl FnOnce() -> T) -> Option<T> {
        let result = catch_unwind(AssertUnwindSafe(run)).ok();
        if result.is_none() {
            self.panics.fetch_add(1, Ordering::Relaxed);
            // Do not log the panic's message, because it may quote an object. The panic hook reports it.
            tracing::error!(key = self.key, callback, "a callback panicked; the cache goes on");
        }
        result
    }

    /// The number of times that a callback has panicked on this collection's objects.
    pub fn panics(&self) -> u64 {
        self.panics.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn memory(&self) -> Option<&DecodeMemory> {
        self.memory.as_ref().filter(|_| !self.sensitive)
    }

    /// Returns `detail`, or a placeholder if the objects are sensitive. Use this for any error text that
    /// might quote an object.
    pub(crate) fn redact(&self, detail: impl ToString) -> String {
        if self.sensitive {
            "details are withheld, as they may quote a secret".into()
        } else {
            detail.to_string()
        }
    }
}
