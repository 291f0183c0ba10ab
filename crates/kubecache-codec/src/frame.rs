//! Cuts list and watch responses into objects, wherever the chunks happen to end.

use std::ops::Range;

use kubecache_diagnostics::Cause;

use crate::{Encoding, MAX_OBJECT_BYTES, RawObject, WireError, error::opaque_debug, json, protobuf, status};

/// A list's `metadata`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListMetadata {
    /// The version to watch from.
    pub resource_version: String,
    /// Asks for the next page. `None` on the last.
    pub continue_token: Option<String>,
    /// Objects on later pages, where the server says.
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

/// What a watch event says of its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventType {
    /// It exists, or has entered the selector.
    Added,
    /// It changed.
    Modified,
    /// It is gone, or has left the selector.
    Deleted,
    /// It is no real object, and only its header counts.
    Bookmark,
}

/// One event of a watch.
#[derive(Debug)]
pub enum WatchFrame<'a> {
    /// News of an object.
    Event(EventType, RawObject<'a>),
    /// The watch has failed.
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

/// What a list parser made of the front of its input.
pub(crate) enum Parsed {
    /// It needs more bytes.
    Nothing,
    /// So many bytes were only syntax.
    Skip(usize),
    Metadata(usize, ListMetadata),
    /// An object, with which the consumed bytes end.
    Item(Range<usize>),
}

/// The bytes that have arrived and are not yet framed.
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    /// An idle watch should not hold on to the room that one large object needed.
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

    /// Called when the pending bytes are only part of a frame.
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

/// Frames one list response. It holds no more than one object and one chunk.
pub struct ListFramer {
    buffer: Buffer,
    parser: ListParser,
    /// Bytes since the last frame, so that endless filler meets the limit too.
    skipped: u64,
}

enum ListParser {
    Json(json::list::Parser),
    Protobuf(protobuf::list::Parser),
}

impl ListFramer {
    /// A framer at the start of a response.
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

    /// The next frame, or `None` until more is pushed.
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

    /// Checks, once the response has ended and every frame is taken, that it was a whole list.
    ///
    /// # Errors
    /// If it was cut short.
    pub fn finish(&self) -> Result<(), WireError> {
        let whole = match &self.parser {
            ListParser::Json(parser) => parser.is_done(),
            ListParser::Protobuf(parser) => parser.is_done(),
        };
        if whole && self.buffer.pending().is_empty() { Ok(()) } else { Err(WireError::Truncated) }
    }
}

/// Frames one watch response.
pub struct WatchFramer {
    buffer: Buffer,
    encoding: Encoding,
    json: json::watch::Parser,
}

opaque_debug!(ListFramer, WatchFramer);

impl WatchFramer {
    /// A framer at the start of a response.
    pub fn new(encoding: Encoding) -> Self {
        Self { buffer: Buffer::default(), encoding, json: Default::default() }
    }

    /// Adds the next bytes of the response.
    pub fn push(&mut self, chunk: &[u8]) {
        self.buffer.push(chunk);
    }

    /// The next event, or `None` until more is pushed.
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

    /// Checks, once the response has ended and every frame is taken, that it ended between events.
    ///
    /// # Errors
    /// If it was cut inside one.
    pub fn finish(&self) -> Result<(), WireError> {
        let rest = self.buffer.pending();
        let rest = if self.encoding == Encoding::Protobuf { rest } else { rest.trim_ascii() };
        if rest.is_empty() { Ok(()) } else { Err(WireError::Truncated) }
    }
}
