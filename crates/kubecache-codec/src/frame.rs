//! Splits list and watch responses into objects, no matter where one chunk of the body ends and the next
//! begins.

use std::ops::Range;

use kubecache_diagnostics::Cause;

use crate::{Encoding, MAX_OBJECT_BYTES, RawObject, WireError, error::opaque_debug, json, protobuf, status};

/// A list's `metadata`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListMetadata {
    /// The list's resourceVersion, from which a watch can start.
    pub resource_version: String,
    /// The token with which to request the next page. `None` on the last page.
    pub continue_token: Option<String>,
    /// The number of objects on later pages (`remainingItemCount`), if the server reports it.
    pub remaining: Option<u64>,
}

/// A part of a list. The metadata may come before or after the items.
#[derive(Debug)]
pub enum ListFrame<'a> {
    /// The list's own metadata.
    Metadata(ListMetadata),
    /// One object.
    Item(RawObject<'a>),
}

/// The `type` of a watch event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventType {
    /// The object was created, or has started to match the watch's selector.
    Added,
    /// The object changed.
    Modified,
    /// The object was deleted, or no longer matches the watch's selector.
    Deleted,
    /// The server reports the resourceVersion that the watch has reached. The event's object is a
    /// placeholder, so read only its header.
    Bookmark,
}

/// One event of a watch.
#[derive(Debug)]
pub enum WatchFrame<'a> {
    /// An event about one object, or a bookmark.
    Event(EventType, RawObject<'a>),
    /// The server sent an `ERROR` event: the watch has failed.
    Error(Cause),
}

impl<'a> WatchFrame<'a> {
    pub(crate) fn new(event_type: &[u8], object: RawObject<'a>) -> Result<Self, WireError> {
        let event_type = match event_type {
            b"ADDED" => EventType::Added,
            b"MODIFIED" => EventType::Modified,
            b"DELETED" => EventType::Deleted,
            b"BOOKMARK" => EventType::Bookmark,
            b"ERROR" => return status::cause_of_event(object).map(Self::Error),
            _ => return Err(WireError::Malformed("a watch event has an unknown type")),
        };
        Ok(Self::Event(event_type, object))
    }
}

/// What a list parser found at the start of its input. Each `usize` is the number of bytes to consume.
pub(crate) enum Parsed {
    /// The parser needs more bytes.
    Nothing,
    /// These bytes hold nothing that the caller needs, such as punctuation or an unknown field.
    Skip(usize),
    Metadata(usize, ListMetadata),
    /// The position of an object in the input. Everything up to the end of the range is consumed.
    Item(Range<usize>),
}

/// The bytes that have arrived and are not yet framed.
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    /// An empty buffer with more capacity than this is freed, so that an idle watch does not keep the memory
    /// that one large object needed.
    const IDLE_CAPACITY: usize = 16 << 10;

    fn push(&mut self, chunk: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.start));
        self.bytes.extend_from_slice(chunk);
    }

    fn pending(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    fn take(&mut self, length: usize) -> Result<&[u8], WireError> {
        within_limit(length as u64)?;
        self.start += length;
        Ok(&self.bytes[self.start - length..self.start])
    }

    /// Called when the pending bytes do not make a complete frame. Fails if they already exceed the size
    /// limit.
    fn wait<T>(&mut self) -> Result<Option<T>, WireError> {
        if within_limit(self.pending().len() as u64)? == 0 && self.bytes.capacity() > Self::IDLE_CAPACITY {
            *self = Self::default();
        }
        Ok(None)
    }
}

pub(crate) fn within_limit(length: u64) -> Result<usize, WireError> {
    usize::try_from(length).ok().filter(|&length| length <= MAX_OBJECT_BYTES).ok_or(WireError::TooLarge)
}

/// Splits one list response into its metadata and its objects.
///
/// After each [`push`](Self::push), call [`next_frame`](Self::next_frame) until it returns `None`. The framer
/// then buffers at most one object and one chunk. Call [`finish`](Self::finish) when the body ends, or a
/// truncated response will look like a shorter list.
pub struct ListFramer {
    buffer: Buffer,
    parser: ListParser,
    /// The bytes skipped since the last object. They count against the size limit, so that a response of
    /// endless white space or unknown fields fails too.
    skipped: u64,
}

enum ListParser {
    Json(json::list::Parser),
    Protobuf(protobuf::list::Parser),
}

impl ListFramer {
    /// Creates a framer for a response in this encoding.
    pub fn new(encoding: Encoding) -> Self {
        let parser = match encoding {
            Encoding::Protobuf => ListParser::Protobuf(Default::default()),
            _ => ListParser::Json(Default::default()),
        };
        Self { buffer: Buffer::default(), parser, skipped: 0 }
    }

    /// Adds the next bytes of the response.
    pub fn push(&mut self, chunk: &[u8]) {
        self.buffer.push(chunk);
    }

    /// Returns the next frame, or `None` if more bytes must be pushed first.
    ///
    /// # Errors
    /// If the response is not a list, or an object is too large.
    pub fn next_frame(&mut self) -> Result<Option<ListFrame<'_>>, WireError> {
        loop {
            let (encoding, parsed) = match &mut self.parser {
                ListParser::Json(parser) => (Encoding::Json, parser.step(self.buffer.pending())?),
                ListParser::Protobuf(parser) => (Encoding::Protobuf, parser.step(self.buffer.pending())?),
            };
            match parsed {
                Parsed::Nothing => return self.buffer.wait(),
                Parsed::Skip(length) => {
                    self.skipped += self.buffer.take(length)?.len() as u64;
                    within_limit(self.skipped)?;
                }
                Parsed::Metadata(length, metadata) => {
                    self.buffer.take(length)?;
                    return Ok(Some(ListFrame::Metadata(metadata)));
                }
                Parsed::Item(range) => {
                    self.skipped = 0;
                    let bytes = &self.buffer.take(range.end)?[range];
                    return Ok(Some(ListFrame::Item(RawObject::new(encoding, bytes))));
                }
            }
        }
    }

    /// Checks that the list was complete. Call it after the response has ended and every frame has been
    /// taken.
    ///
    /// # Errors
    /// [`WireError::Truncated`] if the response was cut short.
    pub fn finish(&self) -> Result<(), WireError> {
        let whole = match &self.parser {
            ListParser::Json(parser) => parser.is_done(),
            ListParser::Protobuf(parser) => parser.is_done(),
        };
        if whole && self.buffer.pending().is_empty() { Ok(()) } else { Err(WireError::Truncated) }
    }
}

/// Splits one watch response into events.
///
/// After each [`push`](Self::push), call [`next_frame`](Self::next_frame) until it returns `None`. Call
/// [`finish`](Self::finish) when the body ends, to learn whether the last event was cut short.
pub struct WatchFramer {
    buffer: Buffer,
    encoding: Encoding,
    json: json::watch::Parser,
}

opaque_debug!(ListFramer, WatchFramer);

impl WatchFramer {
    /// Creates a framer for a response in this encoding.
    pub fn new(encoding: Encoding) -> Self {
        Self { buffer: Buffer::default(), encoding, json: Default::default() }
    }

    /// Adds the next bytes of the response.
    pub fn push(&mut self, chunk: &[u8]) {
        self.buffer.push(chunk);
    }

    /// Returns the next event, or `None` if more bytes must be pushed first.
    ///
    /// # Errors
    /// If the response is not a watch, or an object is too large.
    pub fn next_frame(&mut self) -> Result<Option<WatchFrame<'_>>, WireError> {
        let is_protobuf = self.encoding == Encoding::Protobuf;
        let pending = self.buffer.pending();
        let length = if is_protobuf {
            protobuf::watch::frame_length(pending)?
        } else {
            self.json.frame_length(pending)?
        };
        let Some(length) = length else { return self.buffer.wait() };
        let frame = self.buffer.take(length)?;
        if is_protobuf { protobuf::watch::event(frame) } else { json::watch::event(frame) }.map(Some)
    }

    /// Checks that the response ended between two events. Call it after the response has ended and every
    /// frame has been taken.
    ///
    /// # Errors
    /// [`WireError::Truncated`] if it ended in the middle of an event.
    pub fn finish(&self) -> Result<(), WireError> {
        let rest = self.buffer.pending();
        let rest = if self.encoding == Encoding::Protobuf { rest } else { rest.trim_ascii() };
        if rest.is_empty() { Ok(()) } else { Err(WireError::Truncated) }
    }
}
