//! Turns scanned objects from a response into stored objects.

mod blocks;
mod transform;
mod weak_table;

use std::{
    fmt,
    hash::BuildHasher,
    sync::{Arc, Weak},
};

pub use blocks::{Block, BlockReader};
use kubecache_codec::{Encoding, FieldPath, Header, RawObject, Scanned, Trim, WireError};
pub use transform::Transform;
pub(crate) use weak_table::Listed;
use weak_table::WeakTable;

use crate::{
    Collection, FieldSelector, Object,
    object::{Body, Record, SharedMeta, SharedMetaText},
};

/// Larger objects are not used as a dictionary, because lz4 hashes the dictionary again for every object that
/// it compresses.
const LARGEST_DICTIONARY: usize = 24 << 10;

/// What is done to an object before it is stored. The steps run in the order of these fields.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Rules {
    /// They run first, so they see the object before any field is ignored or trimmed.
    pub transforms: Vec<Transform>,
    /// Fields to remove. The name, namespace, uid and resourceVersion are kept even if they are listed here.
    pub ignored_fields: Vec<FieldPath>,
    /// Bulky metadata to drop.
    pub trim: Trim,
}

/// The result of packing one object.
#[derive(Debug)]
pub enum Packed {
    /// It belongs in the store.
    Kept(Object),
    /// It does not match the collection's local field selector, or belongs to another shard. Only its header
    /// was packed.
    Excluded(Object),
}

impl Packed {
    /// Returns the object, whether it was kept or excluded.
    pub fn into_object(self) -> Object {
        let (Self::Kept(object) | Self::Excluded(object)) = self;
        object
    }
}

/// Packs the objects of one partition, so that they share what they have in common. It holds only weak
/// references, and so keeps no object alive.
pub struct Packer {
    collection: Arc<Collection>,
    rules: Rules,
    /// The requirements of the collection's local field selector that were also sent to the server.
    pub(crate) applied_by_server: FieldSelector,
    hasher: foldhash::fast::RandomState,
    shared_metas: WeakTable<SharedMeta>,
    /// The base for each controller's objects, by a hash of the controller's uid. A collision only makes the
    /// compression worse.
    siblings: WeakTable<Body>,
    /// The first object that was packed, and its encoding. It is the base for objects that have no sibling.
    first: (Weak<Body>, Encoding),
    scratch: SharedMetaText,
}

impl Packer {
    /// Creates a packer.
    pub fn new(collection: Arc<Collection>, rules: Rules) -> Self {
        Self {
            collection,
            rules,
            applied_by_server: FieldSelector::default(),
            hasher: Default::default(),
            shared_metas: WeakTable::default(),
            siblings: WeakTable::default(),
            first: Default::default(),
            scratch: SharedMetaText::default(),
        }
    }

    /// Filters, transforms, trims and packs one object. If a transform fails, the object keeps only its
    /// header.
    ///
    /// # Errors
    /// [`WireError::UnknownField`] if the object must be fetched again as JSON, or another if it is
    /// damaged or has no name.
    pub fn pack(&mut self, scanned: &Scanned<'_>) -> Result<Packed, WireError> {
        let header = scanned.header();
        if header.name.is_empty() {
            return Err(WireError::Malformed("an object has no name"));
        }
        if self.collection.shard().is_some_and(|shard| !shard.holds(&header.namespace, &header.uid)) {
            return Ok(Packed::Excluded(self.object(header, None)));
        }
        let encoding = scanned.raw().encoding();
        let bytes = scanned.trimmed(if self.rules.transforms.is_empty() {
            self.rules.trim
        } else {
            Trim::NOTHING
        })?;
        let raw = RawObject::new(encoding, &bytes);
        let object_type = &self.collection.object_type;
        object_type.check(raw)?;
        if !self.collection.local_fields().matches_after(&self.applied_by_server, |path| {
            object_type.select(scanned.raw(), path).unwrap_or_default()
        }) {
            return Ok(Packed::Excluded(self.object(header, None)));
        }
        // A server that cannot send metadata alone sends the whole object as JSON, so the body may have to be
        // removed here.
        let may_have_body = encoding == Encoding::Json || !self.collection.kept_fields().is_empty();
        let is_cut_down = self.collection.is_metadata_only() && may_have_body;
        if self.rules.transforms.is_empty() && self.rules.ignored_fields.is_empty() && !is_cut_down {
            return Ok(Packed::Kept(self.object(header, Some(raw))));
        }
        let object = self.rewrite(header, raw).unwrap_or_else(|problem| {
            let (key, namespace, name) = (self.collection.key(), &*header.namespace, &*header.name);
            let problem = self.collection.redact(problem);
            tracing::warn!(
                key,
                namespace,
                name,
                problem,
                "a transform failed; only the object's header is kept"
            );
            self.object(header, None)
        });
        Ok(Packed::Kept(object))
    }

    fn rewrite(&mut self, header: &Header<'_>, raw: RawObject<'_>) -> Result<Object, crate::CallbackError> {
        let json = transform::rewrite(&self.collection, &self.rules, header, raw)?;
        let scanned =
            RawObject::new(Encoding::Json, &json).scan().map_err(|_| "it left the metadata malformed")?;
        let trimmed = scanned.trimmed(self.rules.trim)?;
        Ok(self.object(scanned.header(), Some(RawObject::new(Encoding::Json, &trimmed))))
    }

    fn object(&mut self, header: &Header<'_>, raw: Option<RawObject<'_>>) -> Object {
        let body = raw.map(|raw| self.body(header, raw));
        Object::new(Record::new(
            header,
            self.shared_meta(header),
            raw.map(RawObject::encoding).unwrap_or_default(),
            body,
        ))
    }

    fn shared_meta(&mut self, header: &Header<'_>) -> Arc<SharedMeta> {
        self.scratch.set(header);
        let hash = self.hasher.hash_one(&self.scratch);
        self.shared_metas.get(hash).filter(|shared| shared.text == self.scratch).unwrap_or_else(|| {
            self.shared_metas.insert(hash, |listed| SharedMeta {
                collection: self.collection.clone(),
                text: self.scratch.clone(),
                _listed: listed,
            })
        })
    }

    fn body(&mut self, header: &Header<'_>, raw: RawObject<'_>) -> Arc<Body> {
        let bytes = raw.bytes();
        // A dictionary stays in memory after its object is deleted, and a Secret's bytes must not. So
        // sensitive objects are compressed on their own.
        if self.collection.is_sensitive() {
            return Arc::new(Body::compressed(bytes, None));
        }
        let controller = header.owners.iter().find(|owner| owner.controller);
        let controller = controller.map(|owner| self.hasher.hash_one((&owner.uid, raw.encoding())));
        if let Some(sibling) = controller.and_then(|controller| self.siblings.get(controller)) {
            return Arc::new(Body::compressed(bytes, Some(sibling)));
        }
        let can_be_base = bytes.len() <= LARGEST_DICTIONARY;
        let first = self.first.0.upgrade().filter(|_| self.first.1 == raw.encoding());
        let becomes_first = first.is_none() && can_be_base;
        let body = match first {
            Some(first) => Body::compressed(bytes, Some(first)),
            None if can_be_base => Body::plain(bytes),
            None => Body::compressed(bytes, None),
        };
        let body = match controller.filter(|_| can_be_base) {
            Some(controller) => self.siblings.insert(controller, |listed| body.listed_as_base(listed)),
            None => Arc::new(body),
        };
        if becomes_first {
            self.first = (Arc::downgrade(&body), raw.encoding());
        }
        body
    }
}

impl fmt::Debug for Packer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Packer").field("key", &self.collection.key()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use kubecache_diagnostics::Resource;
    use serde_json::json;

    use super::*;

    fn pack_siblings(kind: &str) -> [Object; 3] {
        let collection = Collection::new("test", Resource::namespaced("v1", kind, "things"));
        let mut packer = Packer::new(Arc::new(collection), Rules::default());
        let data: Vec<_> = (0..200_u64).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect();
        ["a", "b", "c"].map(|name| {
            let metadata = json!({"name": name, "ownerReferences": [{"uid": "owner", "controller": true}]});
            let text = json!({"metadata": metadata, "data": data}).to_string();
            packer
                .pack(&RawObject::new(Encoding::Json, text.as_bytes()).scan().unwrap())
                .unwrap()
                .into_object()
        })
    }

    #[test]
    fn a_dictionary_dies_with_its_last_user() {
        let [a, b, c] = pack_siblings("ConfigMap");
        assert!(b.packed_size() * 10 < a.packed_size());
        let dictionary = Arc::downgrade(a.record.body.as_ref().unwrap());
        drop((a, b));
        assert_eq!(c.field("metadata.ownerReferences[0].uid").unwrap(), Some(json!("owner")));
        drop(c);
        assert!(dictionary.upgrade().is_none());
    }

    #[test]
    fn a_secret_is_no_dictionary() {
        let [a, _b, _c] = pack_siblings("Secret");
        let bytes = Arc::downgrade(a.record.body.as_ref().unwrap());
        drop(a);
        assert!(bytes.upgrade().is_none());
    }
}
