use jiff::{SignedDuration, civil::DateTime, fmt::temporal::DateTimePrinter};

use super::wire::{self, BAD_PROTOBUF};
use crate::WireError;

// Civil time, because jiff's timestamps stop a day short of the "9999-12-31" that people write for never.
pub(super) const EPOCH: DateTime = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0);

/// A `Time` in Unix seconds. Only an empty message is unset: the epoch is a real time.
pub(super) fn seconds(time: &[u8]) -> Result<Option<i64>, WireError> {
    Ok((!time.is_empty()).then_some(wire::varint_field(time, 1)? as i64))
}

/// A set `Time`, or `MicroTime`, as JSON shows it.
pub(super) fn format(time: &[u8], micro: bool) -> Result<String, WireError> {
    let since_epoch = SignedDuration::from_secs(wire::varint_field(time, 1)? as i64);
    let civil = EPOCH.checked_add(since_epoch).map_err(|_| BAD_PROTOBUF)?;
    // A pod has a dozen times, so they are written without the machinery of `format!`.
    let mut text = String::with_capacity(27);
    DateTimePrinter::new().print_datetime(&civil, &mut text).map_err(|_| BAD_PROTOBUF)?;
    if micro {
        text += &format!(".{:06}", wire::varint_field(time, 2)? % 1_000_000_000 / 1000);
    }
    text.push('Z');
    Ok(text)
}
