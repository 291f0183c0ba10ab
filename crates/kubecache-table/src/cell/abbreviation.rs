//! Abbreviated sort keys: eight bytes that decide most comparisons without unpacking the cells.

use std::time::SystemTime;

use super::Cell;

/// A sort key for a cell. If two abbreviations differ, their cells compare the same way. If they are equal,
/// the cells themselves must be compared, unless the abbreviation [is whole](Self::is_whole).
///
/// From the most significant bit: three bits for the cell's class, sixty for the start of its value, and one
/// that is set if the value did not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Abbreviation(u64);

impl Abbreviation {
    pub(crate) fn of(cell: &Cell<'_>) -> Self {
        let (start, is_whole) = match cell {
            Cell::Empty => (0, true),
            Cell::Boolean(truth) => (u64::from(*truth), true),
            Cell::Text(text) => of_text(text),
            Cell::Duration(length) => (length.as_secs().min(1 << 59), false),
            Cell::Age(time) => (of_number(-unix_seconds(*time)).0, false),
            Cell::Time(time) => (of_number(unix_seconds(*time)).0, false),
            number => of_number(number.number().unwrap_or_default().0),
        };
        Self((cell.class() as u64) << 61 | start << 1 | u64::from(!is_whole))
    }

    /// Whether all cells with this abbreviation are equal.
    pub(crate) fn is_whole(self) -> bool {
        self.0 & 1 == 0
    }
}

fn of_number(number: f64) -> (u64, bool) {
    // This puts the bits in the order of `total_cmp`.
    let bits = if number.is_sign_negative() { !number.to_bits() } else { number.to_bits() | 1 << 63 };
    // Beyond this, different integers become the same float.
    let is_precise = number.abs() < 2_f64.powi(53);
    (bits >> 4, is_precise && bits & 0xf == 0)
}

fn unix_seconds(time: SystemTime) -> f64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH);
    since.map_or_else(|before| -before.duration().as_secs_f64(), |after| after.as_secs_f64())
}

/// Abbreviates text to its first seven bytes, stopping at the first digit. A run of digits compares as a
/// number, which may be too long to fit.
fn of_text(text: &str) -> (u64, bool) {
    const DIGIT: u8 = 1;
    const LOWEST_OTHER: u8 = 2;
    let mut start = [0; 8];
    for (place, byte) in start[1..].iter_mut().zip(text.bytes()) {
        *place = if byte.is_ascii_digit() { DIGIT } else { byte.max(LOWEST_OTHER) };
        if *place <= LOWEST_OTHER {
            return (u64::from_be_bytes(start), false);
        }
    }
    (u64::from_be_bytes(start), text.len() <= 7)
}
