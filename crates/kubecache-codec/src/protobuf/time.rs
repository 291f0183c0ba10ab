use jiff::{SignedDuration, civil::DateTime, fmt::temporal::DateTimePrinter};

use super::wire::{self, BAD_PROTOBUF};
use crate::WireError;

// This is a civil time because jiff's `Timestamp` ends a day before 9999-12-31, which people use to mean
// "never".
pub(super) const EPOCH: DateTime = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0);

/// Reads a `Time` as Unix seconds. Only an empty message means unset: zero seconds is a real time.
pub(super) fn seconds(time: &[u8]) -> Result<Option<i64>, WireError> {
    Ok((!time.is_empty()).then_some(wire::varint_field(time, 1)? as i64))
}

/// Formats a `Time` or `MicroTime` as it appears in JSON. The time must be set.
pub(super) fn format(time: &[u8], micro: bool) -> Result<String, WireError> {
    let since_epoch = SignedDuration::from_secs(wire::varint_field(time, 1)? as i64);
    let civil = EPOCH.checked_add(since_epoch).map_err(|_| BAD_PROTOBUF)?;
    // A pod has about a dozen timestamps, so this avoids the overhead of `format!`.
    let mut text = String::with_capacity(27);
    DateTimePrinter::new().print_datetime(&civil, &mut text).map_err(|_| BAD_PROTOBUF)?;
    if micro {
        text += &format!(".{:06}", wire::varint_field(time, 2)? % 1_000_000_000 / 1000);
    }
    text.push('Z');
    Ok(text)
}
