//! How cells compare. The order is total, also in a column whose cells are of several types.

use std::cmp::Ordering;

use super::Cell;

/// The types whose cells compare by value, in the order in which they sort.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    Empty,
    Boolean,
    Number,
    Duration,
    Age,
    Time,
    Text,
}

impl Cell<'_> {
    pub(crate) fn is_comparable_with(&self, other: &Cell<'_>) -> bool {
        self.class() == other.class()
    }

    pub(super) fn class(&self) -> Class {
        match self {
            Self::Empty => Class::Empty,
            Self::Boolean(_) => Class::Boolean,
            Self::Integer(_) | Self::Number(_) | Self::Quantity(_) | Self::Restarts { .. } => Class::Number,
            Self::Duration(_) => Class::Duration,
            Self::Age(_) => Class::Age,
            Self::Time(_) => Class::Time,
            Self::Text(_) => Class::Text,
        }
    }

    /// The cell's numeric value. The integer breaks ties between integers that are too large for a float to
    /// tell apart.
    pub(super) fn number(&self) -> Option<(f64, i64)> {
        // Adding zero turns -0 into 0.
        let of_float = |number: f64| (number + 0.0, number as i64);
        match self {
            Self::Integer(number) | Self::Restarts { count: number, .. } => Some((*number as f64, *number)),
            Self::Number(number) => Some(of_float(*number)),
            Self::Quantity(quantity) => Some(of_float(quantity.value())),
            _ => None,
        }
    }
}

impl Ord for Cell<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Text(left), Self::Text(right)) => naturally(left, right),
            (Self::Boolean(left), Self::Boolean(right)) => left.cmp(right),
            (Self::Duration(left), Self::Duration(right)) => left.cmp(right),
            (Self::Age(left), Self::Age(right)) => right.cmp(left),
            (Self::Time(left), Self::Time(right)) => left.cmp(right),
            _ => match (self.number(), other.number()) {
                (Some(left), Some(right)) => left.0.total_cmp(&right.0).then(left.1.cmp(&right.1)),
                _ => self.class().cmp(&other.class()),
            },
        }
    }
}

impl PartialOrd for Cell<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cell<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cell<'_> {}

/// Compares in natural order: a run of digits counts as one number, which sorts before any other character.
fn naturally(left: &str, right: &str) -> Ordering {
    let (mut left, mut right) = (left.as_bytes(), right.as_bytes());
    loop {
        let (Some(first_left), Some(first_right)) = (left.first(), right.first()) else {
            return left.len().cmp(&right.len());
        };
        let (order, length) = match (first_left.is_ascii_digit(), first_right.is_ascii_digit()) {
            (true, true) => {
                let (left, right) = (leading_number(left), leading_number(right));
                (left.cmp(&right), left.2)
            }
            (false, false) => (first_left.cmp(first_right), 1),
            (left_is_digit, right_is_digit) => return right_is_digit.cmp(&left_is_digit),
        };
        if order.is_ne() {
            return order;
        }
        (left, right) = (&left[length..], &right[length..]);
    }
}

/// For the number at the start of `text`, returns the count of its significant digits, those digits, and its
/// length including leading zeros.
fn leading_number(text: &[u8]) -> (usize, &[u8], usize) {
    let length = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let zeros = text.iter().take_while(|&&byte| byte == b'0').count();
    (length - zeros, &text[zeros..length], length)
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;
    use crate::{ParsedQuantity, cell::abbreviation::Abbreviation};

    #[test]
    fn cells_sort_by_what_they_mean_and_their_abbreviations_agree() {
        let quantity = |text| Cell::Quantity(ParsedQuantity::parse(text).unwrap());
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let mut sorted =
            vec![Cell::Empty, false.into(), true.into(), (-1).into(), quantity("250m"), 0.5.into()];
        sorted.extend([
            Cell::Restarts { count: 9, last: at(1) },
            10.into(),
            quantity("900Mi"),
            quantity("1G"),
            quantity("1Gi"),
        ]);
        sorted
            .extend([1 << 52, (1 << 52) + 1, 1 << 53, (1 << 53) + 1, i64::MAX - 1, i64::MAX].map(Cell::from));
        sorted.extend([1000, 1001, 2000].map(|length| Cell::Duration(Duration::from_millis(length))));
        sorted.extend([Cell::Age(at(2)), Cell::Age(at(1)), Cell::Time(at(1)), Cell::Time(at(2))]);
        sorted.extend(
            ["", "9/9", "10/10", "\0", "\x02", "Runnin", "Running", "Running1", "Running-"].map(Cell::from),
        );
        sorted.extend(["a", "a1", "a01", "a2", "a10", "a\0z", "a\x01a", "a-", "b", "é"].map(Cell::from));
        for (position, cell) in sorted.iter().enumerate() {
            for (other_position, other) in sorted.iter().enumerate() {
                assert_eq!(cell.cmp(other), position.cmp(&other_position), "{cell:?} and {other:?}");
                let (short, other_short) = (Abbreviation::of(cell), Abbreviation::of(other));
                if short != other_short || short.is_whole() {
                    assert_eq!(short.cmp(&other_short), cell.cmp(other), "{cell:?} and {other:?}");
                }
            }
        }
    }
}
