//! The handle to one stored object.

mod body;
mod decode;
mod key;
mod memory;
mod record;
mod shared_meta;

use std::{
    fmt,
    marker::PhantomData,
    sync::Arc,
    time::{Duration, SystemTime},
};

pub(crate) use body::Body;
pub use decode::{DecodeError, DecodeErrorKind};
pub use key::ObjectKey;
use kubecache_codec::{Encoding, RawObject};
use kubecache_diagnostics::Resource;
pub use memory::DecodeMemory;
pub(crate) use record::Record;
use serde_json::Value;
pub use shared_meta::{Labels, OwnerRef};
pub(crate) use shared_meta::{SharedMeta, SharedMetaText};

use crate::{Collection, Packer, Rules};

/// One version of one object. It is immutable, and as cheap to clone as an `Arc`. It does not follow later
/// changes: read the store again for those.
///
/// Its name, namespace, uid, resourceVersion, timestamps, labels and owners can be read without decoding. The
/// rest is stored compressed, and is decoded on demand by [`decode`](Self::decode), [`view`](Self::view) or
/// [`field`](Self::field). So an object that does not fit your type fails there, with a [`DecodeError`], and
/// not when it is stored.
///
/// `K` only sets the type that `decode` returns; by default that is JSON. `Debug` shows which object this is,
/// but none of its content.
pub struct Object<K = Value> {
    pub(crate) record: Record,
    decodes_to: PhantomData<fn() -> K>,
}

/// The error for JSON that [`Object::from_json`] cannot turn into an object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a Kubernetes object: {0}")]
pub struct InvalidObject(&'static str);

impl Object {
    pub(crate) fn new(record: Record) -> Self {
        Self { record, decodes_to: PhantomData }
    }

    /// Makes an object from its JSON, untrimmed, for tests and fakes. Its entry key is the kind in lower
    /// case with an `s`.
    ///
    /// # Errors
    /// If `apiVersion`, `kind` or `metadata.name` is missing, or the metadata has the wrong shape.
    pub fn from_json(json: &Value) -> Result<Self, InvalidObject> {
        let (api_version, kind) = json["apiVersion"]
            .as_str()
            .zip(json["kind"].as_str())
            .ok_or(InvalidObject("give it an apiVersion and a kind"))?;
        let plural = format!("{}s", kind.to_lowercase());
        let resource = match json["metadata"]["namespace"].as_str() {
            None | Some("") => Resource::cluster_scoped(api_version, kind, &plural),
            Some(_) => Resource::namespaced(api_version, kind, &plural),
        };
        Self::from_json_in(Arc::new(Collection::new(plural, resource)), json)
    }

    /// Like [`from_json`](Self::from_json), for an object of `collection`, which supplies its type.
    ///
    /// # Errors
    /// If `metadata.name` is missing, or the metadata has the wrong shape.
    pub fn from_json_in(collection: Arc<Collection>, json: &Value) -> Result<Self, InvalidObject> {
        let text = json.to_string();
        let rules = Rules { trim: kubecache_codec::Trim::NOTHING, ..Rules::default() };
        RawObject::new(Encoding::Json, text.as_bytes())
            .scan()
            .and_then(|scanned| Packer::new(collection, rules).pack(&scanned))
            .map(|packed| packed.into_object())
            .map_err(|_| InvalidObject("give it a metadata.name, and strings as labels"))
    }
}

impl<K> Object<K> {
    /// `metadata.name`
    #[inline]
    pub fn name(&self) -> &str {
        self.record.name()
    }

    /// `metadata.namespace`, which is empty for a cluster-scoped object.
    #[inline]
    pub fn namespace(&self) -> &str {
        self.record.namespace()
    }

    /// Its namespace and name.
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(self.namespace(), self.name())
    }

    /// `metadata.uid`
    pub fn uid(&self) -> &str {
        self.record.uid()
    }

    /// `metadata.resourceVersion`
    pub fn resource_version(&self) -> &str {
        self.record.resource_version()
    }

    /// `metadata.generation`, for kinds that have one.
    pub fn generation(&self) -> Option<i64> {
        Some(self.record.generation).filter(|&generation| generation != 0)
    }

    /// `metadata.creationTimestamp`
    pub fn created_at(&self) -> Option<SystemTime> {
        self.record.created().and_then(system_time)
    }

    /// `metadata.deletionTimestamp`, which is set while the object is terminating.
    pub fn deleted_at(&self) -> Option<SystemTime> {
        self.record.deleted().and_then(system_time)
    }

    /// `metadata.labels`
    pub fn labels(&self) -> Labels<'_> {
        self.record.shared.labels()
    }

    /// `metadata.ownerReferences`
    pub fn owners(&self) -> impl ExactSizeIterator<Item = OwnerRef<'_>> {
        self.record.shared.owners()
    }

    /// The owner that is its managing controller.
    pub fn controller(&self) -> Option<OwnerRef<'_>> {
        self.owners().find(OwnerRef::is_controller)
    }

    /// The collection that it was stored for.
    #[inline]
    pub fn collection(&self) -> &Collection {
        &self.record.shared.collection
    }

    /// The key of the entry that holds it.
    pub fn entry(&self) -> &str {
        self.collection().key()
    }

    /// Its kind, such as `Pod`.
    pub fn kind(&self) -> &str {
        self.collection().resource().kind()
    }

    /// The encoding in which it is stored.
    pub fn encoding(&self) -> Encoding {
        self.record.encoding
    }

    /// The number of bytes that it takes in a store, not counting what it shares with other objects.
    pub fn packed_size(&self) -> usize {
        self.record.size()
    }

    /// Whether both are handles to the very same stored version.
    pub fn is_same<T>(&self, other: &Object<T>) -> bool {
        self.record.is(&other.record)
    }

    /// The same object, decoding to `T`. Its kind is not checked.
    #[inline]
    pub fn cast<T>(self) -> Object<T> {
        Object { record: self.record, decodes_to: PhantomData }
    }

    /// The same object, decoding to JSON.
    pub fn untyped(&self) -> Object {
        self.clone().cast()
    }

    /// The key by which listings are sorted.
    #[inline]
    pub(crate) fn sort_key(&self) -> (&str, &str) {
        (self.namespace(), self.name())
    }
}

fn system_time(unix_seconds: i64) -> Option<SystemTime> {
    let distance = Duration::from_secs(unix_seconds.unsigned_abs());
    if unix_seconds < 0 {
        SystemTime::UNIX_EPOCH.checked_sub(distance)
    } else {
        SystemTime::UNIX_EPOCH.checked_add(distance)
    }
}

impl<K> Clone for Object<K> {
    fn clone(&self) -> Self {
        Self { record: self.record.clone(), decodes_to: PhantomData }
    }
}

impl<K> fmt::Debug for Object<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Object")
            .field("kind", &self.kind())
            .field("namespace", &self.namespace())
            .field("name", &self.name())
            .field("uid", &self.uid())
            .field("resource_version", &self.resource_version())
            .finish_non_exhaustive()
    }
}
