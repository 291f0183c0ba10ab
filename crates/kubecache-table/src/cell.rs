//! One value in a table.

pub(crate) mod abbreviation;
mod order;
pub(crate) mod packed;
mod quantity;
mod text;

use std::{
    borrow::Cow,
    fmt,
    time::{Duration, SystemTime},
};

pub use quantity::ParsedQuantity;
use serde::{Serialize, Serializer};
pub use text::jsonpath_text;
pub(crate) use text::{parse_age, parse_time};

/// One typed value in a table. It prints as kubectl prints it, and compares by value: 10 comes after 9,
/// `node-10` after `node-9`, and 1Gi after 900Mi. An empty cell comes before all others.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Cell<'a> {
    /// There is no value. Its column may print a placeholder, such as `<none>`.
    #[default]
    Empty,
    /// Any text.
    Text(Cow<'a, str>),
    /// A whole number.
    Integer(i64),
    /// Any other number.
    Number(f64),
    /// True or false.
    Boolean(bool),
    /// A Kubernetes quantity, such as `900Mi` or `250m`.
    Quantity(ParsedQuantity<'a>),
    /// A moment that prints as the time since then, such as `5m`. The youngest comes first.
    Age(SystemTime),
    /// A moment that prints as a date and time. The earliest comes first.
    Time(SystemTime),
    /// A fixed length of time, such as the duration of a finished job.
    Duration(Duration),
    /// How often a pod's containers have restarted, and when they last did. It compares by the count.
    Restarts {
        /// The number of restarts.
        count: i64,
        /// The time of the last restart.
        last: SystemTime,
    },
}

impl Cell<'_> {
    /// Converts the cell into one that owns its text.
    pub fn into_owned(self) -> Cell<'static> {
        match self {
            Self::Empty => Cell::Empty,
            Self::Text(text) => Cell::Text(text.into_owned().into()),
            Self::Integer(number) => Cell::Integer(number),
            Self::Number(number) => Cell::Number(number),
            Self::Boolean(truth) => Cell::Boolean(truth),
            Self::Quantity(quantity) => Cell::Quantity(quantity.into_owned()),
            Self::Age(time) => Cell::Age(time),
            Self::Time(time) => Cell::Time(time),
            Self::Duration(duration) => Cell::Duration(duration),
            Self::Restarts { count, last } => Cell::Restarts { count, last },
        }
    }

    /// Formats the cell, with ages measured up to `now`. Text from the cluster is not escaped, so escape it
    /// before you show it in a terminal or on a web page.
    pub fn text_at(&self, now: SystemTime) -> Cow<'_, str> {
        match self {
            Self::Empty => "".into(),
            Self::Text(text) => Cow::Borrowed(text),
            Self::Integer(number) => number.to_string().into(),
            Self::Number(number) if is_whole(*number) => (*number as i64).to_string().into(),
            Self::Number(number) => text::float(*number).into(),
            Self::Boolean(truth) => truth.to_string().into(),
            Self::Quantity(quantity) => quantity.text().into(),
            Self::Age(time) => text::age(*time, now).into(),
            Self::Time(time) => text::time(*time).into(),
            Self::Duration(duration) => text::duration(*duration).into(),
            Self::Restarts { count, last } => format!("{count} ({} ago)", text::age(*last, now)).into(),
        }
    }

    /// The text that a search looks at. Cells of other types are not searched.
    pub(crate) fn searched_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Quantity(quantity) => Some(quantity.text()),
            _ => None,
        }
    }
}

/// Whether the server would write this number without a fraction, so that kubectl takes it for an integer.
pub(crate) fn is_whole(number: f64) -> bool {
    number.fract() == 0.0 && number.abs() < i64::MAX as f64
}

impl fmt::Display for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text_at(SystemTime::now()))
    }
}

/// An age or a time is written as in RFC 3339, a duration in seconds, restarts as their number, and an empty
/// cell as null.
impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Empty => serializer.serialize_none(),
            Self::Text(text) => serializer.serialize_str(text),
            Self::Integer(number) | Self::Restarts { count: number, .. } => serializer.serialize_i64(*number),
            Self::Number(number) => serializer.serialize_f64(*number),
            Self::Boolean(truth) => serializer.serialize_bool(*truth),
            Self::Quantity(quantity) => serializer.serialize_str(quantity.text()),
            Self::Age(time) | Self::Time(time) => serializer.serialize_str(&text::time(*time)),
            Self::Duration(duration) => serializer.serialize_u64(duration.as_secs()),
        }
    }
}

macro_rules! cell_from {
    ($($type:ty => $variant:ident,)+) => {$(
        impl<'a> From<$type> for Cell<'a> {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

cell_from! {
    &'a str => Text,
    String => Text,
    i32 => Integer,
    u32 => Integer,
    i64 => Integer,
    f64 => Number,
    bool => Boolean,
    ParsedQuantity<'a> => Quantity,
    Duration => Duration,
}

impl From<usize> for Cell<'_> {
    fn from(count: usize) -> Self {
        Self::Integer(count.try_into().unwrap_or(i64::MAX))
    }
}

impl<'a, T: Into<Cell<'a>>> From<Option<T>> for Cell<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Empty, Into::into)
    }
}
