//! Exposes the LZ4 blocks in which objects are packed, so that a state file can save and load them as they
//! are. Compressing them again would take most of the time that the file saves.

use std::sync::Arc;

use kubecache_codec::{Encoding, MAX_OBJECT_BYTES, RawObject};

use super::{Packer, Rules};
use crate::{
    Collection, Object,
    object::{Body, Record},
};

/// LZ4 cannot expand one byte into more than this many.
const HIGHEST_RATIO: usize = 255;
/// LZ4 cannot refer further back than this, so a longer dictionary is of no use.
const LARGEST_DICTIONARY: usize = 64 << 10;

/// The stored body of one object. It is compressed, unless its size equals its unpacked
/// [length](Self::length).
#[derive(Clone)]
pub struct Block(Arc<Body>);

impl Block {
    /// Returns the object's block, or `None` if only its header is held.
    pub fn of(object: &Object) -> Option<Self> {
        object.record.body.clone().map(Self)
    }

    /// Identifies the block. No other block has the same address while this one is alive.
    pub fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The bytes as they are stored.
    pub fn bytes(&self) -> &[u8] {
        self.0.packed()
    }

    /// The length after unpacking.
    pub fn length(&self) -> usize {
        self.0.length()
    }

    /// Returns the unpacked bytes.
    pub fn unpack(&self) -> std::borrow::Cow<'_, [u8]> {
        self.0.unpack()
    }

    /// The block that this one was compressed against. The full dictionary is that block's own dictionary,
    /// followed by its content.
    pub fn dictionary(&self) -> Option<Self> {
        self.0.base().cloned().map(Self)
    }
}

/// Builds objects from untrusted blocks, such as those of a state file. Each error says what is wrong with
/// the block.
pub struct BlockReader {
    packer: Packer,
    /// The block that was validated last. Its object is usually requested next, so keeping its bytes in
    /// `last_unpacked` saves unpacking it twice.
    last: Option<Block>,
    last_unpacked: Vec<u8>,
    checks_fields: bool,
}

impl BlockReader {
    /// Creates a reader. If `checks_fields` is set, an object with a field that the protobuf table lacks is
    /// an error.
    pub fn new(collection: Arc<Collection>, checks_fields: bool) -> Self {
        let packer = Packer::new(collection, Rules::default());
        Self { packer, last: None, last_unpacked: Vec::new(), checks_fields }
    }

    /// Validates these parts, and builds a block from them.
    ///
    /// # Errors
    /// If the bytes do not unpack to exactly `length` bytes, or the dictionary is not allowed.
    pub fn block(
        &mut self,
        bytes: &[u8],
        length: usize,
        dictionary: Option<&Block>,
    ) -> Result<Block, &'static str> {
        let base = dictionary.map(|Block(base)| base.clone());
        if bytes.len() == length && base.is_none() {
            return Ok(Block(Arc::new(Body::plain(bytes))));
        }
        if length > bytes.len().saturating_mul(HIGHEST_RATIO).min(MAX_OBJECT_BYTES) {
            return Err("a block claims a length that it cannot have");
        }
        let is_too_deep = |base: &Arc<Body>| base.base().is_some_and(|below| below.base().is_some());
        if base.as_ref().is_some_and(|base| {
            is_too_deep(base) || base.length() > LARGEST_DICTIONARY || self.packer.collection.is_sensitive()
        }) {
            return Err("a block has a dictionary that it may not have");
        }
        self.last = None;
        self.last_unpacked.resize(length, 0);
        let body = Body::checked(bytes, base, &mut self.last_unpacked).ok_or("a block does not unpack")?;
        Ok(self.last.insert(Block(Arc::new(body))).clone())
    }

    /// Builds the object that `block` holds. Unless `keeps_body` is set, only its header is kept, as after a
    /// failed transform.
    ///
    /// # Errors
    /// If the block holds no object, or holds protobuf that this release cannot decode.
    pub fn object(
        &mut self,
        block: &Block,
        encoding: Encoding,
        keeps_body: bool,
    ) -> Result<Object, &'static str> {
        let unpacked = match self.last.as_ref().is_some_and(|last| last.address() == block.address()) {
            true => self.last_unpacked.as_slice().into(),
            false => block.0.unpack(),
        };
        let raw = RawObject::new(encoding, &unpacked);
        let scanned = raw.scan().ok().filter(|scanned| !scanned.header().name.is_empty());
        let scanned = scanned.ok_or("a block holds no object")?;
        let collection = &self.packer.collection;
        let is_known = || {
            collection.reads_protobuf() && (!self.checks_fields || collection.object_type.check(raw).is_ok())
        };
        if encoding != Encoding::Json && !is_known() {
            return Err("an object has a field that this release does not know");
        }
        let shared = self.packer.shared_meta(scanned.header());
        Ok(Object::new(Record::new(scanned.header(), shared, encoding, keeps_body.then(|| block.0.clone()))))
    }
}

impl std::fmt::Debug for Block {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Block").field("length", &self.length()).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for BlockReader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("BlockReader").field(&self.packer).finish()
    }
}
