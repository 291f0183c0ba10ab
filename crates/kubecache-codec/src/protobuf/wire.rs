//! The protobuf wire format, as far as Kubernetes uses it.

use std::borrow::Cow;

use crate::WireError;

pub(crate) const MAGIC: &[u8] = b"k8s\0";
pub(crate) const BAD_PROTOBUF: WireError = WireError::Malformed("invalid protobuf");
pub(crate) const VARINT: u64 = 0;
pub(crate) const BYTES: u64 = 2;

#[derive(Clone, Copy)]
pub(crate) enum Payload<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
    /// A fixed-width value of 32 or 64 bits. No field in the table has such a type, so the value is not kept.
    Fixed,
}

/// The varint at the front and its length, or `None` if the input ends inside it.
#[inline]
pub(crate) fn varint(input: &[u8]) -> Result<Option<(u64, usize)>, WireError> {
    if let Some(&byte @ ..0x80) = input.first() {
        return Ok(Some((byte.into(), 1)));
    }
    let mut value = 0;
    for (index, &byte) in input.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok(Some((value, index + 1)));
        }
    }
    if input.len() < 10 { Ok(None) } else { Err(BAD_PROTOBUF) }
}

#[inline(never)]
fn long_varint(input: &[u8]) -> Option<(u64, &[u8])> {
    let (value, length) = varint(input).ok()??;
    Some((value, &input[length..]))
}

/// The fields of one complete message.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a> {
    rest: &'a [u8],
}

impl<'a> Fields<'a> {
    pub(crate) fn new(message: &'a [u8]) -> Self {
        Self { rest: message }
    }

    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Has fast paths for varints of one or two bytes, which nearly all tags and lengths are.
    #[inline(always)]
    fn varint(&mut self) -> Option<u64> {
        let (value, rest) = match *self.rest {
            [low @ ..0x80, ref rest @ ..] => (low.into(), rest),
            [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
            _ => long_varint(self.rest)?,
        };
        self.rest = rest;
        Some(value)
    }

    #[inline]
    fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        let (taken, rest) = self.rest.split_at_checked(length.try_into().ok()?)?;
        self.rest = rest;
        Some(taken)
    }

    #[inline(always)]
    fn read(&mut self) -> Option<(u32, Payload<'a>)> {
        let tag = self.varint()?;
        // A `match` would compile to a jump table, which the CPU predicts worse than these branches.
        let payload = if tag & 7 == BYTES {
            let length = self.varint()?;
            Payload::Bytes(self.take(length)?)
        } else if tag & 7 == VARINT {
            Payload::Varint(self.varint()?)
        } else if tag & 3 == 1 {
            self.take(if tag & 4 == 0 { 8 } else { 4 }).map(|_| Payload::Fixed)?
        } else {
            return None;
        };
        Some(((tag >> 3).try_into().ok()?, payload))
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<(u32, Payload<'a>), WireError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        Some(self.read().ok_or_else(|| {
            self.rest = &[];
            BAD_PROTOBUF
        }))
    }
}

/// A length-delimited field of `message`; empty if absent.
pub(crate) fn bytes_field(message: &[u8], number: u32) -> Result<&[u8], WireError> {
    match find(message, number)? {
        Some(Payload::Bytes(bytes)) => Ok(bytes),
        Some(_) => Err(BAD_PROTOBUF),
        None => Ok(&[]),
    }
}

/// The key and the value of one entry of a map. Either is empty if it is absent.
#[inline]
pub(crate) fn map_entry(entry: &[u8]) -> Result<(&[u8], &[u8]), WireError> {
    let (mut key, mut value) = (&[][..], &[][..]);
    for part in Fields::new(entry) {
        match part? {
            (1, Payload::Bytes(bytes)) => key = bytes,
            (2, Payload::Bytes(bytes)) => value = bytes,
            (1 | 2, _) => return Err(BAD_PROTOBUF),
            _ => {}
        }
    }
    Ok((key, value))
}

/// A varint field of `message`; 0 if absent.
pub(crate) fn varint_field(message: &[u8], number: u32) -> Result<u64, WireError> {
    match find(message, number)? {
        Some(Payload::Varint(value)) => Ok(value),
        Some(_) => Err(BAD_PROTOBUF),
        None => Ok(0),
    }
}

pub(crate) fn find(message: &[u8], number: u32) -> Result<Option<Payload<'_>>, WireError> {
    for field in Fields::new(message) {
        let (found, payload) = field?;
        if found == number {
            return Ok(Some(payload));
        }
    }
    Ok(None)
}

/// Returns the object inside a body's envelope, which is `k8s\0` followed by a `runtime.Unknown`.
pub(crate) fn open_envelope(body: &[u8]) -> Result<&[u8], WireError> {
    bytes_field(body.strip_prefix(MAGIC).ok_or(BAD_PROTOBUF)?, 2)
}

/// Converts bytes to a string as Go's JSON encoder does, with one U+FFFD for each invalid byte.
/// `from_utf8_lossy` would write one for each invalid sequence.
#[inline]
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    }
    let repaired = bytes.utf8_chunks().flat_map(|chunk| {
        chunk.valid().chars().chain(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER))
    });
    Cow::Owned(repaired.collect())
}

pub(crate) fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Writes the tag and length of a field whose `length` bytes follow.
pub(crate) fn put_prefix(out: &mut Vec<u8>, number: u32, length: usize) {
    put_varint(out, u64::from(number) << 3 | BYTES);
    put_varint(out, length as u64);
}
