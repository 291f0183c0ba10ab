//! Objects as the LZ4 blocks that they are packed in, for a state file. Packing them anew would take most of the time
//! that the file saves.

use std::sync::Arc;

use kubecache_codec::{Encoding, MAX_OBJECT_BYTES, RawObject};

use super::{Packer, Rules};
use crate::{
    Collection, Object,
    object::{Body, Record},
};

/// LZ4 cannot make more bytes than this of one.
const HIGHEST_RATIO: usize = 255;
/// LZ4 looks no further back.
const LARGEST_DICTIONARY: usize = 64 << 10;

/// Some bytes, which are compressed unless they take their whole [length](Self::length).
#[derive(Clone)]
pub struct Block(Arc<Body>);

impl Block {
    /// `None` if only the object's header is held.
    pub fn of(object: &Object) -> Option<Self> {
        object.record.body.clone().map(Self)
    }

    /// No other block has this for as long as this one lives.
    pub fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// As it is stored.
    pub fn bytes(&self) -> &[u8] {
        self.0.packed()
    }

    /// Unpacked.
    pub fn length(&self) -> usize {
        self.0.length()
    }

    /// Its content.
    pub fn unpack(&self) -> std::borrow::Cow<'_, [u8]> {
        self.0.unpack()
    }

    /// It is compressed against that block's dictionary, followed by that block's content.
    pub fn dictionary(&self) -> Option<Self> {
        self.0.base().cloned().map(Self)
    }
}

/// Makes objects of blocks that nothing vouches for. Each error says what is wrong with them.
pub struct BlockReader {
    packer: Packer,
    /// An object mostly follows its block, which is then unpacked once.
    last: Option<Block>,
    last_unpacked: Vec<u8>,
    checks_fields: bool,
}

impl BlockReader {
    /// With `checks_fields`, an object with a field that the protobuf table lacks is an error.
    pub fn new(collection: Arc<Collection>, checks_fields: bool) -> Self {
        let packer = Packer::new(collection, Rules::default());
        Self { packer, last: None, last_unpacked: Vec::new(), checks_fields }
    }

    /// The block with these parts.
    ///
    /// # Errors
    /// Unless it unpacks to `length` bytes.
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

    /// The object that `block` holds. Without `keeps_body`, only its header is kept, as after a failed transform.
    ///
    /// # Errors
    /// If it holds none.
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
