//! A row's cells in one small allocation.
//!
//! Each cell is a tag, followed by its numbers and then its text. A number uses six bits of each byte, and
//! the seventh bit says that more bytes follow. Everything except the texts is therefore ASCII, so the row is
//! a valid `str`, and a text can be sliced out of it without UTF-8 validation.

use std::time::{Duration, SystemTime};

use super::{Cell, ParsedQuantity};

const MORE: u8 = 0x40;

const EMPTY: u64 = 0;
const TEXT: u64 = 1;
const INTEGER: u64 = 2;
const NUMBER: u64 = 3;
const BOOLEAN: u64 = 4;
const QUANTITY: u64 = 5;
const AGE: u64 = 6;
const TIME: u64 = 7;
const DURATION: u64 = 8;
const RESTARTS: u64 = 9;

#[derive(PartialEq)]
pub(crate) struct PackedCells(Box<str>);

impl PackedCells {
    pub(crate) fn iter(&self) -> Unpacker<'_> {
        Unpacker(&self.0)
    }

    pub(crate) fn get(&self, position: usize) -> Cell<'_> {
        let mut cells = self.iter();
        for _ in 0..position {
            cells.skip_cell();
        }
        cells.next().unwrap_or_default()
    }

    /// The raw packed row. It contains every cell's text, so a search can rule out most rows with one scan.
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

pub(crate) struct Packer(String);

impl Packer {
    pub(crate) fn new() -> Self {
        Self(String::with_capacity(256))
    }

    /// This copies the buffer, because shrinking it in place would leave a small hole in the heap beside
    /// every row.
    pub(crate) fn finish(self) -> PackedCells {
        PackedCells(self.0.as_str().into())
    }

    pub(crate) fn push(&mut self, cell: &Cell<'_>) {
        match cell {
            Cell::Empty => self.numbers([EMPTY]),
            Cell::Text(text) => self.numbers([TEXT, text.len() as u64]),
            Cell::Integer(number) => self.numbers([INTEGER, *number as u64]),
            Cell::Number(number) => self.numbers([NUMBER, number.to_bits()]),
            Cell::Boolean(truth) => self.numbers([BOOLEAN, u64::from(*truth)]),
            Cell::Quantity(ParsedQuantity { text, value }) => {
                self.numbers([QUANTITY, value.to_bits(), text.len() as u64])
            }
            Cell::Age(time) => self.numbers([AGE, to_microseconds(*time)]),
            Cell::Time(time) => self.numbers([TIME, to_microseconds(*time)]),
            Cell::Duration(length) => {
                self.numbers([DURATION, length.as_micros().try_into().unwrap_or(u64::MAX)])
            }
            Cell::Restarts { count, last } => self.numbers([RESTARTS, *count as u64, to_microseconds(*last)]),
        }
        self.0.push_str(cell.searched_text().unwrap_or_default());
    }

    fn numbers<const N: usize>(&mut self, numbers: [u64; N]) {
        for mut number in numbers {
            while number >= u64::from(MORE) {
                self.0.push(char::from((number as u8 % MORE) | MORE));
                number /= u64::from(MORE);
            }
            self.0.push(char::from(number as u8));
        }
    }
}

pub(crate) struct Unpacker<'a>(&'a str);

impl<'a> Unpacker<'a> {
    #[inline]
    fn number(&mut self) -> u64 {
        let mut number = 0;
        for (position, byte) in self.0.bytes().enumerate() {
            number |= u64::from(byte % MORE) << (6 * position);
            if byte < MORE {
                self.0 = &self.0[position + 1..];
                break;
            }
        }
        number
    }

    #[inline]
    fn text(&mut self) -> &'a str {
        let (length, text) = (self.number() as usize, self.0);
        self.0 = &text[length..];
        &text[..length]
    }

    fn skip_cell(&mut self) {
        match self.number() {
            EMPTY => {}
            TEXT => _ = self.text(),
            QUANTITY => _ = (self.number(), self.text()),
            RESTARTS => _ = (self.number(), self.number()),
            _ => _ = self.number(),
        }
    }
}

impl<'a> Iterator for Unpacker<'a> {
    type Item = Cell<'a>;

    fn next(&mut self) -> Option<Cell<'a>> {
        if self.0.is_empty() {
            return None;
        }
        Some(match self.number() {
            TEXT => Cell::Text(self.text().into()),
            INTEGER => Cell::Integer(self.number() as i64),
            NUMBER => Cell::Number(f64::from_bits(self.number())),
            BOOLEAN => Cell::Boolean(self.number() != 0),
            QUANTITY => Cell::Quantity(ParsedQuantity {
                value: f64::from_bits(self.number()),
                text: self.text().into(),
            }),
            AGE => Cell::Age(from_microseconds(self.number())),
            TIME => Cell::Time(from_microseconds(self.number())),
            DURATION => Cell::Duration(Duration::from_micros(self.number())),
            RESTARTS => {
                Cell::Restarts { count: self.number() as i64, last: from_microseconds(self.number()) }
            }
            _ => Cell::Empty,
        })
    }
}

/// Microseconds since 1970, in two's complement.
fn to_microseconds(time: SystemTime) -> u64 {
    let saturated = |distance: Duration| i64::try_from(distance.as_micros()).unwrap_or(i64::MAX);
    match time.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(after) => saturated(after) as u64,
        Err(before) => -saturated(before.duration()) as u64,
    }
}

fn from_microseconds(microseconds: u64) -> SystemTime {
    let (epoch, signed) = (SystemTime::UNIX_EPOCH, microseconds as i64);
    let distance = Duration::from_micros(signed.unsigned_abs());
    if signed < 0 { epoch.checked_sub(distance) } else { epoch.checked_add(distance) }.unwrap_or(epoch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cell_comes_back_as_it_went_in() {
        let (long, before_1970) = ("é\0".repeat(99), SystemTime::UNIX_EPOCH - Duration::from_secs(5));
        let cells = [
            Cell::Empty,
            long.as_str().into(),
            i64::MIN.into(),
            f64::NEG_INFINITY.into(),
            true.into(),
            ParsedQuantity::parse("1Gi").into(),
            Cell::Age(before_1970),
            Cell::Restarts { count: 64, last: before_1970 },
            Cell::Time(SystemTime::UNIX_EPOCH),
            Duration::from_secs(90).into(),
            "".into(),
        ];
        let mut packer = Packer::new();
        cells.iter().for_each(|cell| packer.push(cell));
        let packed = packer.finish();
        let by_position = Vec::from_iter((0..cells.len()).map(|position| packed.get(position)));
        assert_eq!(format!("{:?}", Vec::from_iter(packed.iter())), format!("{cells:?}"));
        assert_eq!(format!("{by_position:?}"), format!("{cells:?}"));
    }
}
