use std::time::Duration;

use crate::printable;

/// A duration that [`parse_duration`] cannot read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{}` is not a duration; write a number with a unit, such as 250ms, 30s or 1h30m", printable(.0))]
pub struct DurationError(String);

/// Reads a duration as Go and kubectl write it: `250ms`, `1.5h`, `1m30s`, or a bare `0`.
///
/// # Errors
/// If a number has no unit or is negative, or the total exceeds Go's limit of about 292 years.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    let trimmed = text.trim();
    nanoseconds(trimmed.strip_prefix('+').unwrap_or(trimmed))
        .filter(|&nanos| nanos <= i64::MAX as f64)
        .map(|nanos| Duration::from_nanos(nanos.round() as u64))
        .ok_or_else(|| DurationError(crate::text::short_line(text)))
}

fn nanoseconds(mut rest: &str) -> Option<f64> {
    if rest == "0" {
        return Some(0.0);
    }
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = None;
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c| !in_number(c))?);
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1.0,
            "us" | "µs" | "μs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return None,
        };
        *total.get_or_insert(0.0) += number.parse::<f64>().ok()? * scale;
        rest = tail;
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_spellings_are_read() {
        for (text, millis) in
            [("0", 0), ("0s", 0), ("250ms", 250), ("1.5s", 1500), ("1m30s", 90_000), ("+.5h", 1_800_000)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "5", "-1s", "1d", "s", "1 s", "1..2s", "1s2", "9999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
