use std::borrow::Cow;

use super::brackets::Brackets;
use crate::WireError;

pub(super) const BAD_JSON: WireError = WireError::Malformed("invalid JSON");

/// Finds the end of one JSON value. It can resume where it stopped when more of the value arrives.
#[derive(Default)]
pub(super) struct ValueScanner {
    /// How many bytes of a string or a scalar have been scanned so far.
    offset: usize,
    brackets: Brackets,
}

impl ValueScanner {
    /// Returns the length of the value that `bytes` starts with, or `None` if it is incomplete. In that case,
    /// call again with the same bytes plus those that have arrived since.
    pub(super) fn length(&mut self, bytes: &[u8]) -> Option<usize> {
        let length = match bytes.first()? {
            b'{' | b'[' => self.brackets.length(bytes),
            b'"' => self.string(bytes),
            _ => self.scalar(bytes),
        };
        if length.is_some() {
            *self = Self::default();
        }
        length
    }

    fn scalar(&mut self, bytes: &[u8]) -> Option<usize> {
        let from = std::mem::replace(&mut self.offset, bytes.len());
        let end = bytes
            .get(from..)?
            .iter()
            .position(|b| matches!(b, b',' | b'}' | b']') || b.is_ascii_whitespace());
        Some(from + end?)
    }

    fn string(&mut self, bytes: &[u8]) -> Option<usize> {
        self.offset = self.offset.max(1);
        loop {
            self.offset += plain_run(bytes.get(self.offset..)?);
            if *bytes.get(self.offset)? == b'"' {
                return Some(self.offset + 1);
            }
            // The escaped byte is skipped even if it has not arrived yet.
            self.offset += 2;
        }
    }
}

/// How many bytes come before the first quote or backslash.
fn plain_run(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let matches = |word: u64, byte: u8| {
        let differs = word ^ (ONES * u64::from(byte));
        differs.wrapping_sub(ONES) & !differs & (ONES << 7)
    };
    // Most strings are so short that checking their first 32 bytes here is cheaper than calling memchr.
    let mut at = 0;
    for word in bytes.as_chunks::<8>().0.iter().take(4) {
        let word = u64::from_le_bytes(*word);
        let found = matches(word, b'"') | matches(word, b'\\');
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    memchr::memchr2(b'"', b'\\', &bytes[at..]).map_or(bytes.len(), |found| at + found)
}

/// One member of an object. Array elements have an empty key.
#[derive(Clone)]
pub(super) struct Member<'a> {
    pub(super) key: Cow<'a, str>,
    /// From the key's opening quote to the value's end.
    pub(super) text: &'a [u8],
    pub(super) value: &'a [u8],
}

/// Walks the members of a complete object, or the elements of an array.
pub(super) struct Members<'a> {
    rest: &'a [u8],
    close: u8,
}

impl<'a> Members<'a> {
    /// Starts walking an object. `null` is treated as an empty one.
    pub(super) fn of_object(bytes: &'a [u8]) -> Result<Self, WireError> {
        Self::open(bytes, b"{}")
    }

    pub(super) fn of_array(bytes: &'a [u8]) -> Result<Self, WireError> {
        Self::open(bytes, b"[]")
    }

    fn open(bytes: &'a [u8], brackets: &'static [u8; 2]) -> Result<Self, WireError> {
        let close = brackets[1];
        match bytes.trim_ascii_start() {
            b"null" => Ok(Self { rest: &brackets[1..], close }),
            [first, rest @ ..] if *first == brackets[0] => Ok(Self { rest, close }),
            _ => Err(BAD_JSON),
        }
    }

    /// The next member's key, leaving its value unscanned.
    pub(super) fn next_key(&mut self) -> Result<Option<Cow<'a, str>>, WireError> {
        self.skip_separator();
        if self.rest.first() == Some(&self.close) {
            return Ok(None);
        }
        if self.close == b']' {
            return Ok(Some(Cow::default()));
        }
        let key = string(self.skip_value()?)?;
        self.rest = self.rest.trim_ascii_start().strip_prefix(b":").ok_or(BAD_JSON)?.trim_ascii_start();
        Ok(Some(key))
    }

    fn skip_separator(&mut self) {
        let rest = self.rest.trim_ascii_start();
        self.rest = rest.strip_prefix(b",").unwrap_or(rest).trim_ascii_start();
    }

    pub(super) fn skip_value(&mut self) -> Result<&'a [u8], WireError> {
        let length =
            ValueScanner::default().length(self.rest).filter(|&length| length > 0).ok_or(BAD_JSON)?;
        let (value, rest) = self.rest.split_at(length);
        self.rest = rest;
        Ok(value)
    }

    pub(super) fn next_member(&mut self) -> Result<Option<Member<'a>>, WireError> {
        self.skip_separator();
        let start = self.rest;
        let Some(key) = self.next_key()? else { return Ok(None) };
        let value = self.skip_value()?;
        Ok(Some(Member { key, text: &start[..start.len() - self.rest.len()], value }))
    }

    /// What has not been walked yet.
    pub(super) fn rest(&self) -> &'a [u8] {
        self.rest
    }
}

/// The text of a JSON string. `null` counts as empty.
pub(super) fn string(value: &[u8]) -> Result<Cow<'_, str>, WireError> {
    match value {
        [b'"', text @ .., b'"'] if !text.contains(&b'\\') => {
            str::from_utf8(text).map(Cow::Borrowed).map_err(|_| BAD_JSON)
        }
        b"null" => Ok(Cow::default()),
        _ => serde_json::from_slice(value).map(Cow::Owned).map_err(|_| BAD_JSON),
    }
}

/// Returns the path of the innermost value that contains, or ends at, byte `offset`. The JSON must be
/// compact. This turns the column of a serde_json error into a field path.
pub(crate) fn path_at(json: &[u8], offset: usize) -> String {
    let mut path = String::new();
    let (mut value, mut end) = (json, json.len());
    'descend: while let Ok(mut members) = Members::of_object(value).or_else(|_| Members::of_array(value)) {
        let mut index = 0;
        while let Ok(Some(member)) = members.next_member() {
            let member_end = end - members.rest.len();
            if (member_end - member.text.len()..=member_end).contains(&offset) {
                match members.close {
                    b']' => path += &format!("[{index}]"),
                    _ => path += &format!("{}{}", if path.is_empty() { "" } else { "." }, member.key),
                }
                (value, end) = (member.value, member_end);
                continue 'descend;
            }
            index += 1;
        }
        break;
    }
    path
}
