use super::wire::{self, BAD_PROTOBUF, BYTES, Fields, MAGIC, Payload, VARINT};
use crate::{
    ListMetadata, WireError,
    frame::{Parsed, within_limit},
};

/// Reads `k8s\0`, an envelope {1: type, 2: list}, and inside it {1: metadata, 2: item, 2: item, …}.
#[derive(Default)]
pub(crate) struct Parser {
    saw_magic: bool,
    /// How many bytes of the list are still to come. `None` until the list starts.
    remaining: Option<u64>,
}

impl Parser {
    pub(crate) fn is_done(&self) -> bool {
        self.remaining == Some(0)
    }

    pub(crate) fn step(&mut self, input: &[u8]) -> Result<Parsed, WireError> {
        if !self.saw_magic {
            self.saw_magic = input.starts_with(MAGIC);
            return match self.saw_magic {
                true => Ok(Parsed::Skip(MAGIC.len())),
                false if MAGIC.starts_with(input) => Ok(Parsed::Nothing),
                false => Err(BAD_PROTOBUF),
            };
        }
        let Some((tag, tag_length)) = wire::varint(input)? else { return Ok(Parsed::Nothing) };
        let Some((value, value_length)) = wire::varint(&input[tag_length..])? else {
            return Ok(Parsed::Nothing);
        };
        let start = tag_length + value_length;
        let end = match (tag >> 3, tag & 7) {
            (2, BYTES) if self.remaining.is_none() => {
                self.remaining = Some(value);
                return Ok(Parsed::Skip(start));
            }
            (_, BYTES) => start + within_limit(value)?,
            (_, VARINT) => start,
            _ => return Err(BAD_PROTOBUF),
        };
        let Some(payload) = input.get(start..end) else { return Ok(Parsed::Nothing) };
        match (&mut self.remaining, tag >> 3) {
            (None, 1) if !wire::bytes_field(payload, 2)?.ends_with(b"List") => {
                Err(WireError::Malformed("it is not a list"))
            }
            (None | Some(0), _) => Ok(Parsed::Skip(end)),
            (Some(remaining), number) => {
                *remaining = remaining.checked_sub(end as u64).ok_or(BAD_PROTOBUF)?;
                Ok(match number {
                    1 => Parsed::Metadata(end, metadata(payload)?),
                    2 => Parsed::Item(start..end),
                    _ => Parsed::Skip(end),
                })
            }
        }
    }
}

fn metadata(bytes: &[u8]) -> Result<ListMetadata, WireError> {
    let mut metadata = ListMetadata::default();
    for field in Fields::new(bytes) {
        match field? {
            (2, Payload::Bytes(version)) => metadata.resource_version = wire::text(version).into(),
            (3, Payload::Bytes(token)) if !token.is_empty() => {
                metadata.continue_token = Some(wire::text(token).into())
            }
            (4, Payload::Varint(count)) => metadata.remaining = (count as i64).try_into().ok(),
            _ => {}
        }
    }
    Ok(metadata)
}
