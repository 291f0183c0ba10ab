use std::fmt;

use serde::{Deserialize, Serialize};

/// What is known about one partition. States are ordered from best to worst, and an entry shows the
/// worst of its partitions. Every state but [`Stopped`](Self::Stopped) can heal by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// Listed and watching.
    Ready,
    /// Readable, but possibly behind: the watch could not be resumed, or the kind is polled.
    Stale,
    /// Waiting for its tier, or on its first list.
    #[default]
    Loading,
    /// Still loading past its tier's deadline. It keeps trying.
    Overdue,
    /// The server has no such resource.
    NotServed,
    /// The server refuses to list it.
    Forbidden,
    /// Shut down or removed.
    Stopped,
}

impl State {
    /// Whether reads give data: ready or stale.
    pub fn is_synced(self) -> bool {
        matches!(self, Self::Ready | Self::Stale)
    }

    /// Whether there is an answer, good or bad: neither loading nor overdue.
    pub fn is_settled(self) -> bool {
        !matches!(self, Self::Loading | Self::Overdue)
    }

    /// Whether a person should be told: overdue, forbidden or not served.
    pub fn is_failed(self) -> bool {
        matches!(self, Self::Overdue | Self::Forbidden | Self::NotServed)
    }

    /// The HTTP status that a server in front of the cache should answer with.
    pub fn http_hint(self) -> u16 {
        match self {
            Self::Ready | Self::Stale => 200,
            Self::Forbidden => 403,
            Self::NotServed => 404,
            Self::Loading | Self::Overdue | Self::Stopped => 503,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// When an entry starts loading, and who waits for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Tier {
    /// Starts at once, and first paint waits for it.
    #[default]
    Critical,
    /// Starts at first paint, or after the patience if only failing kinds hold that up. It is overdue after the
    /// deferred deadline.
    Deferred,
    /// Starts with the deferred tier, and has no deadline.
    Background,
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How far a cache's start-up has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// It has not been started.
    #[default]
    NotStarted,
    /// Before first paint.
    SyncingCritical,
    /// After first paint, while a critical or deferred entry has not settled.
    SyncingDeferred,
    /// Every critical and deferred entry has settled.
    Complete,
}

/// Why a change did not reach a subscriber.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DropReason {
    /// A later change to the object took its place.
    Coalesced,
    /// The queue of an every-change subscription was full.
    Overflow,
    /// It came from a first list, which the subscription skips.
    Initial,
    /// The subscription's noise filter said so.
    Noisy,
    /// It touched only trimmed fields.
    Unchanged,
    /// It was the echo of the subscriber's own write.
    SelfWrite,
}

impl DropReason {
    /// Every reason, in order.
    pub const ALL: &[Self] =
        &[Self::Coalesced, Self::Overflow, Self::Initial, Self::Noisy, Self::Unchanged, Self::SelfWrite];
}

impl fmt::Display for DropReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How objects are written on the wire and in the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Encoding {
    /// `application/json`
    #[default]
    Json,
    /// `application/vnd.kubernetes.protobuf`
    Protobuf,
}

impl Encoding {
    /// The media type, without parameters.
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Protobuf => "application/vnd.kubernetes.protobuf",
        }
    }

    /// The encoding that a `Content-Type` header names, if it is one of ours.
    pub fn from_content_type(content_type: &str) -> Option<Self> {
        let media_type = content_type.split(';').next().unwrap_or_default().trim();
        [Self::Json, Self::Protobuf].into_iter().find(|e| e.media_type().eq_ignore_ascii_case(media_type))
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::{State::*, *};

    #[test]
    fn the_worst_state_is_the_greatest() {
        assert!([Ready, Stale, Loading, Overdue, NotServed, Forbidden, Stopped].is_sorted());
    }

    #[test]
    fn a_state_prints_in_snake_case_and_can_be_padded() {
        assert_eq!(format!("{NotServed:11}|"), "not_served |");
    }

    #[test]
    fn content_type_parameters_and_case_are_ignored() {
        let of = Encoding::from_content_type;
        assert_eq!(of("application/vnd.kubernetes.protobuf;stream=watch"), Some(Encoding::Protobuf));
        assert_eq!(of("Application/JSON ; charset=utf-8"), Some(Encoding::Json));
        assert_eq!(of("text/html"), None);
    }
}
