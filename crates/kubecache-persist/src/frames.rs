//! The outermost layer of the format, in which all numbers are little-endian.
//!
//! ```text
//!   file    magic (16 bytes), version (u32), checksum, frames
//!   frame   type (u8), length (u32), that many bytes, checksum
//! ```
//!
//! Each checksum is the CRC-32 of all bytes before it, except for the earlier checksums. A missing or
//! reordered frame is therefore detected.

use std::io::{self, Read, Write};

use crc32fast::Hasher;

use crate::error::Problem;

const MAGIC: &[u8; 16] = b"kubecache state\n";
const VERSION: u32 = 1;
/// Twice the largest object that a server can send.
const LARGEST_FRAME: usize = 128 << 20;
/// JSON frames have a lower limit, because parsed JSON takes many times its size in memory.
const LARGEST_JSON_FRAME: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FrameType {
    Header = b'H' as isize,
    Entry = b'E' as isize,
    Partition = b'P' as isize,
    Objects = b'O' as isize,
    End = b'Z' as isize,
}

impl FrameType {
    fn of(byte: u8) -> Option<Self> {
        [Self::Header, Self::Entry, Self::Partition, Self::Objects, Self::End]
            .into_iter()
            .find(|&it| it as u8 == byte)
    }

    fn largest_length(self) -> usize {
        if self == Self::Objects { LARGEST_FRAME } else { LARGEST_JSON_FRAME }
    }
}

pub(crate) struct FrameWriter<W> {
    out: W,
    checksum: Hasher,
}

impl<W: Write> FrameWriter<W> {
    pub(crate) fn begin(out: W) -> io::Result<Self> {
        let mut writer = Self { out, checksum: Hasher::new() };
        writer.write_checked(&[MAGIC, &VERSION.to_le_bytes()])?;
        Ok(writer)
    }

    pub(crate) fn frame(&mut self, frame_type: FrameType, content: &[u8]) -> io::Result<()> {
        if content.len() > frame_type.largest_length() {
            return Err(io::Error::new(
                io::ErrorKind::FileTooLarge,
                "an object or an entry is too large for the format",
            ));
        }
        self.write_checked(&[&[frame_type as u8], &(content.len() as u32).to_le_bytes(), content])
    }

    pub(crate) fn json(&mut self, frame_type: FrameType, record: &impl serde::Serialize) -> io::Result<()> {
        self.frame(frame_type, &serde_json::to_vec(record)?)
    }

    pub(crate) fn end(mut self) -> io::Result<()> {
        self.frame(FrameType::End, &[])?;
        self.out.flush()
    }

    fn write_checked(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        for part in parts {
            self.checksum.update(part);
            self.out.write_all(part)?;
        }
        self.out.write_all(&self.checksum.clone().finalize().to_le_bytes())
    }
}

pub(crate) struct FrameReader<R> {
    input: R,
    /// The number of bytes in the file that have not been read yet.
    left: u64,
    checksum: Hasher,
}

impl<R: Read> FrameReader<R> {
    /// Reads and checks everything before the first frame. That part is the same in every version of the
    /// format.
    pub(crate) fn begin(input: R, length: u64) -> Result<Self, Problem> {
        let mut reader = Self { input, left: length, checksum: Hasher::new() };
        match reader.bytes(length.min(MAGIC.len() as u64) as usize)? {
            start if start.is_empty() => return Err(Problem::Missing),
            start if start != MAGIC => return Err(Problem::Foreign),
            _ => {}
        }
        let version = u32::from_le_bytes(reader.array()?);
        reader.verify()?;
        match version {
            VERSION => Ok(reader),
            0 => Err(Problem::Damaged("there is no format 0")),
            newer => Err(Problem::Newer(newer)),
        }
    }

    /// Reads the next frame. `None` at the end of the file.
    pub(crate) fn next(&mut self) -> Result<Option<(FrameType, Vec<u8>)>, Problem> {
        let ([frame_type], length) = (self.array()?, u32::from_le_bytes(self.array()?) as usize);
        let frame_type = FrameType::of(frame_type).filter(|known| length <= known.largest_length());
        let frame_type = frame_type.ok_or(Problem::Damaged("a frame has a wrong type or length"))?;
        let content = self.bytes(length)?;
        self.verify()?;
        match frame_type {
            FrameType::End if self.left > 0 => Err(Problem::Damaged("it goes on after its end")),
            FrameType::End => Ok(None),
            _ => Ok(Some((frame_type, content))),
        }
    }

    fn verify(&mut self) -> Result<(), Problem> {
        let before = self.checksum.clone();
        let stored = u32::from_le_bytes(self.array()?);
        self.checksum = before.clone();
        if stored == before.finalize() { Ok(()) } else { Err(Problem::Damaged("a checksum is wrong")) }
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Problem> {
        self.bytes(N)?.try_into().map_err(|_| Problem::Damaged("it was cut short"))
    }

    /// Checks `length` against the size of the file before allocating, so that a corrupt length cannot
    /// exhaust memory.
    fn bytes(&mut self, length: usize) -> Result<Vec<u8>, Problem> {
        self.left = self.left.checked_sub(length as u64).ok_or(Problem::Damaged("it was cut short"))?;
        let mut bytes = vec![0; length];
        self.input.read_exact(&mut bytes).map_err(Problem::of_reading)?;
        self.checksum.update(&bytes);
        Ok(bytes)
    }
}

/// Returns `file` with correct checksums, as far as its frames can be found. Without this, a fuzzer's inputs
/// would never get past the checksums.
pub fn with_right_checksums(file: &[u8]) -> Vec<u8> {
    let (mut mended, mut checksum) = (file.to_vec(), Hasher::new());
    let (mut rest, mut length) = (&mut mended[..], MAGIC.len() + 4);
    while let Some((checked, after)) = rest.split_at_mut_checked(length)
        && let Some((stored, after)) = after.split_first_chunk_mut::<4>()
    {
        checksum.update(checked);
        *stored = checksum.clone().finalize().to_le_bytes();
        let Some(&[_, a, b, c, d]) = after.first_chunk() else { break };
        (rest, length) = (after, (u32::from_le_bytes([a, b, c, d]) as usize).saturating_add(5));
    }
    mended
}
