//! Values as the API server and kubectl print them.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use kubecache_diagnostics::parse_duration;
use serde_json::Value;

/// Each unit's length in seconds, and its letter.
type Unit = (u64, char);

const SECOND: Unit = (1, 's');
const MINUTE: Unit = (60, 'm');
const HOUR: Unit = (3600, 'h');
const DAY: Unit = (24 * HOUR.0, 'd');
const YEAR: Unit = (365 * DAY.0, 'y');

/// For durations below each limit in seconds: the unit to print, and an optional smaller unit for the
/// remainder.
const PRECISIONS: [(u64, Unit, Option<Unit>); 8] = [
    (2 * MINUTE.0, SECOND, None),
    (10 * MINUTE.0, MINUTE, Some(SECOND)),
    (3 * HOUR.0, MINUTE, None),
    (8 * HOUR.0, HOUR, Some(MINUTE)),
    (2 * DAY.0, HOUR, None),
    (8 * DAY.0, DAY, Some(HOUR)),
    (2 * YEAR.0, DAY, None),
    (8 * YEAR.0, YEAR, Some(DAY)),
];

pub(super) fn duration(duration: Duration) -> String {
    // Clamp to about 292 years, the longest duration that Go can represent.
    let seconds = duration.as_secs().min(i64::MAX as u64 / 1_000_000_000);
    let precision = PRECISIONS.into_iter().find(|(limit, ..)| seconds < *limit);
    let (_, (length, letter), smaller) = precision.unwrap_or((0, YEAR, None));
    let whole = format!("{}{letter}", seconds / length);
    match smaller.map(|(smaller_length, letter)| (seconds % length / smaller_length, letter)) {
        Some((rest @ 1.., letter)) => format!("{whole}{rest}{letter}"),
        _ => whole,
    }
}

pub(super) fn age(time: SystemTime, now: SystemTime) -> String {
    match now.duration_since(time) {
        Ok(age) => duration(age),
        // Tolerate a little clock skew, as the server does.
        Err(ahead) if ahead.duration() < Duration::from_secs(2) => "0s".into(),
        Err(_) => "<invalid>".into(),
    }
}

/// Reads what [`duration`] prints, and whatever else Go takes as a duration.
pub(crate) fn parse_age(text: &str) -> Option<Duration> {
    let (mut rest, mut total) = (text.trim(), None);
    for (length, letter) in [YEAR, DAY] {
        if let Some((count, after)) = rest.split_once(letter) {
            *total.get_or_insert(Duration::ZERO) +=
                Duration::from_secs(length) * count.parse::<u32>().ok()?;
            rest = after;
        }
    }
    if rest.is_empty() { total } else { Some(total.unwrap_or_default() + parse_duration(rest).ok()?) }
}

pub(super) fn time(time: SystemTime) -> String {
    Timestamp::try_from(time).map_or_else(|_| "<invalid>".into(), |time| format!("{time:.0}"))
}

pub(crate) fn parse_time(text: &str) -> Option<SystemTime> {
    text.parse::<Timestamp>().ok().map(Into::into)
}

/// Formats a float as Go's `%v` does.
pub(super) fn float(number: f64) -> String {
    let scientific = format!("{number:e}");
    let parts =
        scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse().ok()?)));
    match parts {
        Some((digits, exponent @ (..-4_i32 | 6..))) => format!("{digits}e{exponent:+03}"),
        _ => number.to_string(),
    }
}

/// Formats a value as `kubectl -o jsonpath` and printer columns of type `string` do: text as it is, and a map
/// or a list as JSON.
pub fn jsonpath_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => float(number.as_f64().unwrap_or_default()),
        // Go escapes these characters in JSON. They can occur only inside strings, so a plain replace is
        // safe.
        other => other.to_string().replace('<', r"\u003c").replace('>', r"\u003e").replace('&', r"\u0026"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_gets_coarser_as_it_grows_and_can_be_read_back() {
        for (exact, printed) in [
            ("119s", "119s"),
            ("120s", "2m"),
            ("9m59s", "9m59s"),
            ("10m59s", "10m"),
            ("2h59m", "179m"),
            ("7h59m", "7h59m"),
            ("47h59m", "47h"),
            ("7d23h", "7d23h"),
            ("729d", "729d"),
            ("2y1d", "2y1d"),
            ("8y300d", "8y"),
            ("999y", "292y"),
        ] {
            assert_eq!(parse_age(exact).map(duration).as_deref(), Some(printed));
        }
        assert_eq!(["", "5", "d", "1d1y"].map(parse_age), [None; 4]);
    }
}
