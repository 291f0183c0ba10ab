//! Decodes the packed body of an object.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering},
};

use kubecache_codec::{Encoding, FieldPath, Mismatch, ObjectType, RawObject};
use kubecache_diagnostics::printable;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Body, Object, ObjectKey};

/// The error for one object that cannot be read in the way that was asked. Other objects are not affected, so
/// a loop over a listing can report it and continue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DecodeError {
    kind: DecodeErrorKind,
    object: ObjectKey,
    message: String,
}

/// The class of a [`DecodeError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DecodeErrorKind {
    /// The object does not fit the Rust type. Fix the object or the type, or read the object as JSON.
    Mismatch,
    /// The entry holds only metadata. Read that with [`Object::metadata`], or fetch the whole object.
    MetadataOnly,
    /// A transform failed on this object, so only its header was kept. The log says why.
    TransformFailed,
    /// The given text is not a valid field path.
    BadPath,
}

impl DecodeError {
    /// The class of failure.
    pub fn kind(&self) -> DecodeErrorKind {
        self.kind
    }

    /// Which object it is.
    pub fn object(&self) -> &ObjectKey {
        &self.object
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for DecodeError {}

impl<K: DeserializeOwned + Send + Sync + 'static> Object<K> {
    /// Decodes the whole object. The result is cached within the cache's decode budget, except for Secrets
    /// and other sensitive objects.
    ///
    /// # Errors
    /// If the object does not fit `K`, its entry holds only metadata, or its transform failed.
    pub fn decode(&self) -> Result<Arc<K>, DecodeError> {
        let Some(memory) = self.collection().memory() else { return self.view().map(Arc::new) };
        let record = &*self.record;
        if record.remembered.load(Ordering::Relaxed)
            && let Some(decoded) = memory.recall(record.address())
        {
            return Ok(decoded);
        }
        let decoded = Arc::new(self.view::<K>()?);
        record.remembered.store(true, Ordering::Relaxed);
        memory.remember(record.address(), decoded.clone(), size_of::<K>() + self.decoded_size());
        Ok(decoded)
    }
}

impl<K> Object<K> {
    /// Decodes the object into any serde type, skipping the fields that the type does not name. With a small
    /// type this is many times faster than [`decode`](Self::decode). The result is not cached.
    ///
    /// # Errors
    /// If the object does not fit `T`, its entry holds only metadata, or its transform failed.
    pub fn view<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        self.require_body()?;
        self.read(|object_type, raw| object_type.decode(raw))
    }

    /// The object's `metadata` as any serde type. This works on metadata-only entries too.
    ///
    /// # Errors
    /// If it does not fit `T`, or the object's transform failed.
    pub fn metadata<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        #[derive(Deserialize)]
        struct Only<T> {
            metadata: T,
        }
        self.read(|object_type, raw| object_type.decode(raw)).map(|only: Only<T>| only.metadata)
    }

    /// The value at a [`FieldPath`], or `None` if it is absent or null. A path with a wildcard, a filter or
    /// the like gives an array of the values that it finds.
    ///
    /// # Errors
    /// If `path` is not a field path, or the field is not held.
    pub fn field(&self, path: &str) -> Result<Option<Value>, DecodeError> {
        let path: FieldPath = path.parse().map_err(|error| self.error(DecodeErrorKind::BadPath, error))?;
        let mut values = self.select(&path)?;
        Ok(if path.has_wildcard() { Some(Value::Array(values)) } else { values.pop() })
    }

    /// Every value at `path`, leaving out nulls.
    ///
    /// # Errors
    /// If the field is not held.
    pub fn select(&self, path: &FieldPath) -> Result<Vec<Value>, DecodeError> {
        let keys: smallvec::SmallVec<[&str; 4]> = path.leading_keys().collect();
        let at_hand = |text: Option<&str>| Ok(text.map(Value::from).into_iter().collect());
        match (&*keys, path.depth()) {
            (["metadata", "name"], 2) => return at_hand(Some(self.name())),
            (["metadata", "namespace"], 2) => {
                return at_hand(Some(self.namespace()).filter(|name| !name.is_empty()));
            }
            (["metadata", "labels", key], 3) => return at_hand(self.labels().get(key)),
            _ if self.collection().holds(path) => {}
            _ => self.require_body()?,
        }
        self.read(|object_type, raw| object_type.select(raw, path))
    }

    /// Returns everything that is stored of the object, as JSON. For a metadata-only object that is only its
    /// type, its metadata and the kept fields.
    ///
    /// # Errors
    /// If its transform failed, or it nests deeper than 128 levels.
    pub fn held_json(&self) -> Result<Value, DecodeError> {
        self.read(|object_type, raw| object_type.decode(raw))
    }

    /// Whether both objects have the same content, even if their encodings differ.
    pub(crate) fn has_same_content(&self, other: &Self) -> bool {
        match (self.record.body.as_deref(), other.record.body.as_deref()) {
            (Some(ours), Some(theirs)) if ours.unpack() == theirs.unpack() => true,
            _ => self.held_json().ok() == other.held_json().ok(),
        }
    }

    fn read<T>(
        &self,
        read: impl FnOnce(&ObjectType, RawObject<'_>) -> Result<T, Mismatch>,
    ) -> Result<T, DecodeError> {
        let Some(body) = &self.record.body else {
            let problem =
                "its transform failed, so only its header is kept; see the log, and mend the transform";
            return Err(self.error(DecodeErrorKind::TransformFailed, problem));
        };
        read(&self.collection().object_type, RawObject::new(self.encoding(), &body.unpack()))
            .map_err(|error| self.mismatch(&error))
    }

    fn require_body(&self) -> Result<(), DecodeError> {
        if self.collection().is_metadata_only() {
            let problem = "only its metadata is cached; read that with `metadata()`, or `fetch` the body from its store";
            return Err(self.error(DecodeErrorKind::MetadataOnly, problem));
        }
        Ok(())
    }

    fn mismatch(&self, mismatch: &Mismatch) -> DecodeError {
        // serde_json's message is the only way to tell this error from the others.
        if mismatch.detail() == "recursion limit exceeded" {
            let problem =
                "it nests deeper than the limit of 128 levels; read single fields of it, or mend the object";
            return self.error(DecodeErrorKind::Mismatch, problem);
        }
        let place = if mismatch.path().is_empty() { "it" } else { mismatch.path() };
        let detail: String = self.collection().redact(mismatch.detail()).chars().take(256).collect();
        self.error(DecodeErrorKind::Mismatch, format!("{place} does not fit the Rust type ({detail}); mend the object or the type, or read it untyped"))
    }

    fn error(&self, kind: DecodeErrorKind, problem: impl fmt::Display) -> DecodeError {
        let object = self.key();
        let message = printable(&format!("cannot read {} {object}: {problem}", self.kind())).into();
        DecodeError { kind, object, message }
    }

    /// Estimates how much memory the decoded object takes. The growth factors are those of a pod. Bytes
    /// beyond the first 64 KiB count for less, because very large objects are mostly long strings, which do
    /// not grow when decoded.
    fn decoded_size(&self) -> usize {
        const STRUCTURED: usize = 64 << 10;
        let length = self.record.body.as_deref().map_or(0, Body::length);
        let growth = if self.encoding() == Encoding::Protobuf { 8 } else { 7 };
        length.min(STRUCTURED) * growth + length.saturating_sub(STRUCTURED) * 2
    }
}

/// Serializes [all that is held](Object::held_json) of the object, with sorted keys.
impl<K> Serialize for Object<K> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.held_json().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}
