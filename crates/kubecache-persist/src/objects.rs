//! Encodes a partition's objects as a sequence of two kinds of items. An item never spans two frames.
//!
//! ```text
//!   block    'B', dictionary (u32), length (u32), stored length (u32), the stored bytes
//!   object   'J', 'P' or 'M', block (u32)
//! ```
//!
//! A block holds compressed bytes, and may name another block as its dictionary; 0 means none. Blocks are
//! numbered from 1 within a partition, and come before their first use.

use std::{
    collections::HashMap,
    io::{self, Write},
    sync::Arc,
};

use jiff::Timestamp;
use kubecache_diagnostics::Encoding;
use kubecache_store::{
    Collection, Object,
    internal::{Block, BlockReader},
};
use serde_json::{Value, json};

use crate::frames::{FrameType, FrameWriter};

const BLOCK: u8 = b'B';
const JSON: u8 = b'J';
const PROTOBUF: u8 = b'P';
/// The metadata, as JSON, of an object whose transform has failed.
const METADATA: u8 = b'M';
const USUAL_FRAME: usize = 1 << 20;

pub(crate) fn write<'o>(
    out: &mut FrameWriter<impl Write>,
    objects: impl Iterator<Item = &'o Object>,
) -> io::Result<()> {
    let mut items = Items::default();
    for object in objects {
        let (item_type, number) = match (Block::of(object), object.encoding()) {
            (Some(block), Encoding::Protobuf) => (PROTOBUF, items.number_of(&block)),
            (Some(block), _) => (JSON, items.number_of(&block)),
            (None, _) => {
                let metadata = metadata_of(object).to_string();
                (METADATA, items.push_block(0, metadata.len(), metadata.as_bytes()))
            }
        };
        items.frame.push(item_type);
        items.frame.extend(number.to_le_bytes());
        if items.frame.len() >= USUAL_FRAME {
            out.frame(FrameType::Objects, &items.frame)?;
            items.frame.clear();
        }
    }
    if items.frame.is_empty() { Ok(()) } else { out.frame(FrameType::Objects, &items.frame) }
}

#[derive(Default)]
struct Items {
    frame: Vec<u8>,
    blocks: u32,
    /// The number of each written block, by its address. The objects outlive this map, so no address is
    /// reused.
    numbers: HashMap<usize, u32>,
}

impl Items {
    /// Returns the block's number. If the block has not been written yet, this writes it, after its
    /// dictionary.
    fn number_of(&mut self, block: &Block) -> u32 {
        if let Some(&number) = self.numbers.get(&block.address()) {
            return number;
        }
        let dictionary = block.dictionary().map_or(0, |dictionary| self.number_of(&dictionary));
        let number = self.push_block(dictionary, block.length(), block.bytes());
        self.numbers.insert(block.address(), number);
        number
    }

    fn push_block(&mut self, dictionary: u32, length: usize, stored: &[u8]) -> u32 {
        self.frame.push(BLOCK);
        self.frame
            .extend([dictionary, length as u32, stored.len() as u32].into_iter().flat_map(u32::to_le_bytes));
        self.frame.extend_from_slice(stored);
        self.blocks += 1;
        self.blocks
    }
}

fn metadata_of(object: &Object) -> Value {
    let time = |time: Option<std::time::SystemTime>| time.and_then(|time| Timestamp::try_from(time).ok());
    let owners = object.owners().map(|owner| {
        json!({"apiVersion": owner.api_version(), "kind": owner.kind(), "name": owner.name(), "uid": owner.uid(), "controller": owner.is_controller()})
    });
    json!({"metadata": {
        "namespace": object.namespace(), "name": object.name(), "uid": object.uid(), "resourceVersion": object.resource_version(),
        "generation": object.generation(), "creationTimestamp": time(object.created_at()), "deletionTimestamp": time(object.deleted_at()),
        "labels": object.labels(), "ownerReferences": Vec::from_iter(owners),
    }})
}

/// Decodes the objects in `frames`, and passes each to `take`. An error says what is wrong with the items.
pub(crate) fn read(
    frames: &[Vec<u8>],
    collection: Arc<Collection>,
    checks_fields: bool,
    mut take: impl FnMut(Object) -> Result<(), &'static str>,
) -> Result<(), &'static str> {
    let (mut reader, mut blocks) = (BlockReader::new(collection, checks_fields), Vec::new());
    for frame in frames {
        let mut rest = &frame[..];
        while let Some(&item_type) = rest.split_off_first() {
            let number = take_number(&mut rest)?;
            let block = number
                .checked_sub(1)
                .map(|position| blocks.get(position).ok_or("a block is used before it comes"));
            match (item_type, block.transpose()?) {
                (BLOCK, dictionary) => {
                    let (length, stored) = (take_number(&mut rest)?, take_number(&mut rest)?);
                    let block =
                        reader.block(rest.split_off(..stored).ok_or(CUT_SHORT)?, length, dictionary)?;
                    blocks.push(block);
                }
                (PROTOBUF, Some(block)) => take(reader.object(block, Encoding::Protobuf, true)?)?,
                (JSON | METADATA, Some(block)) => {
                    take(reader.object(block, Encoding::Json, item_type == JSON)?)?
                }
                _ => return Err("an item is neither a block nor an object"),
            }
        }
    }
    Ok(())
}

const CUT_SHORT: &str = "an item is cut short";

fn take_number(bytes: &mut &[u8]) -> Result<usize, &'static str> {
    let (number, rest) = bytes.split_first_chunk().ok_or(CUT_SHORT)?;
    *bytes = rest;
    Ok(u32::from_le_bytes(*number) as usize)
}
