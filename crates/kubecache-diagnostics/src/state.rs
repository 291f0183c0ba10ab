use std::fmt;

use serde::{Deserialize, Serialize};

/// The state of one partition. States are ordered from best to worst, and an entry shows the worst of its
/// partitions. The cache keeps retrying in every state but [`Stopped`](Self::Stopped), so the others can
/// recover without your help.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// Listed and watching.
    Ready,
    /// Readable, but possibly behind: the watch could not be resumed, or the kind is polled.
    Stale,
    /// Not readable yet: it is waiting for its tier to start, or for its first list to finish.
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
    /// Whether reads return data, which they do when it is ready or stale.
    pub fn is_synced(self) -> bool {
        matches!(self, Self::Ready | Self::Stale)
    }

    /// Whether loading has ended, in success or failure. That is every state but loading and overdue.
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
    /// Starts at once. First paint, the moment when a program should show what it has, waits for this tier.
    #[default]
    Critical,
    /// Starts at first paint, or when the schedule's `patience` has passed if only failing kinds are delaying
    /// first paint. It becomes overdue after the schedule's `deferred_deadline`.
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
    /// The critical entries are loading, and first paint has not come yet.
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
    /// One of the subscription's noise filters matched it.
    Noisy,
    /// It changed only trimmed or ignored fields.
    Unchanged,
    /// It was caused by the subscriber's own write.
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
