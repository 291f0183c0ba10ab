use std::borrow::Cow;

use crate::{Encoding, Header, Trim, WireError, error::opaque_debug, json, protobuf};

/// One object's bytes, without a protobuf envelope.
#[derive(Clone, Copy)]
pub struct RawObject<'a> {
    pub(crate) encoding: Encoding,
    pub(crate) bytes: &'a [u8],
}

/// An object whose [`Header`] has been read.
pub struct Scanned<'a> {
    raw: RawObject<'a>,
    header: Header<'a>,
    /// The position of the metadata in a JSON object, so that trimming need not search for it again.
    layout: json::header::Layout<'a>,
}

opaque_debug!(RawObject<'_>, Scanned<'_>);

impl<'a> RawObject<'a> {
    /// Wraps an object's bytes without validating them.
    pub fn new(encoding: Encoding, bytes: &'a [u8]) -> Self {
        Self { encoding, bytes }
    }

    /// The encoding of the bytes.
    pub fn encoding(self) -> Encoding {
        self.encoding
    }

    /// The bytes.
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// Reads the header, and nothing past the metadata.
    ///
    /// # Errors
    /// If the metadata is missing or damaged, or has more than 262,144 labels, owners or fields.
    pub fn scan(self) -> Result<Scanned<'a>, WireError> {
        let (mut header, layout) = match self.encoding {
            Encoding::Protobuf => (protobuf::header::scan(self.bytes)?, Default::default()),
            _ => json::header::scan(self.bytes)?,
        };
        header.sort_labels();
        Ok(Scanned { raw: self, header, layout })
    }
}

impl<'a> Scanned<'a> {
    /// The header.
    pub fn header(&self) -> &Header<'a> {
        &self.header
    }

    /// The whole object.
    pub fn raw(&self) -> RawObject<'a> {
        self.raw
    }

    /// Returns the object's bytes in the same encoding, without the fields that `trim` drops.
    ///
    /// # Errors
    /// If the metadata is damaged.
    pub fn trimmed(&self, trim: Trim) -> Result<Cow<'a, [u8]>, WireError> {
        match self.raw.encoding {
            _ if trim == Trim::NOTHING => Ok(self.raw.bytes.into()),
            Encoding::Protobuf => protobuf::header::trim(self.raw.bytes, trim),
            _ => json::header::trim(self.raw.bytes, &self.layout, trim),
        }
    }
}
