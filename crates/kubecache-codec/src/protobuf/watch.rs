use super::wire::{bytes_field, open_envelope};
use crate::{Encoding, RawObject, WatchFrame, WireError, frame::within_limit};

const PREFIX: usize = 4;

/// Returns the length of the first frame, including its big-endian length prefix, or `None` if it has not
/// fully arrived.
pub(crate) fn frame_length(input: &[u8]) -> Result<Option<usize>, WireError> {
    let Some(prefix) = input.first_chunk::<PREFIX>() else { return Ok(None) };
    let length = PREFIX + within_limit(u32::from_be_bytes(*prefix).into())?;
    Ok((input.len() >= length).then_some(length))
}

/// Reads {1: type, 2: {1: an object in its envelope}}.
pub(crate) fn event(frame: &[u8]) -> Result<WatchFrame<'_>, WireError> {
    let event = &frame[PREFIX..];
    let object = open_envelope(bytes_field(bytes_field(event, 2)?, 1)?)?;
    WatchFrame::new(bytes_field(event, 1)?, RawObject::new(Encoding::Protobuf, object))
}
