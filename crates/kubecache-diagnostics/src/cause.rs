use std::{fmt, sync::Arc, time::Duration};

use crate::text::short_line;

/// Why a request to the API server failed. Match on [`kind`](Self::kind), which comes from the status
/// code or the transport, and never on the text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    kind: CauseKind,
    verb: Option<Verb>,
    code: Option<u16>,
    retry_after_seconds: Option<u32>,
    message: Arc<str>,
}

/// The class of a [`Cause`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CauseKind {
    /// No response: the connection, the TLS handshake or fetching credentials failed.
    Unreachable,
    /// The response broke off, or a watch ended as soon as it began.
    Interrupted,
    /// Nothing arrived before the deadline.
    Stalled,
    /// 400 or 422: the server does not accept the request, such as its field selector.
    Rejected,
    /// 401: the credentials are wrong or have expired.
    Unauthorized,
    /// 403: the user lacks the right, or a rules review says so.
    Forbidden,
    /// 404, or discovery does not know the kind.
    NotServed,
    /// 405 or 406: the resource lacks the verb or the encoding.
    Unsupported,
    /// 410: the resourceVersion or continue token is too old for the server.
    Expired,
    /// 429: the server is limiting the rate of requests.
    Throttled,
    /// Any other status code.
    Server,
    /// The server lacks something that the cache has seen, as after restoring etcd.
    Rewound,
    /// The response is not what the Kubernetes API sends.
    Malformed,
    /// An object, its metadata, or the number of namespaces exceeds its limit.
    TooLarge,
    /// The name matches kinds in several API groups. Add the group to it.
    Ambiguous,
    /// No request has been sent, because the entry's tier has not started.
    WaitingForTier,
    /// The viewer of a restricted view lacks the right. The cache itself may well have it.
    ViewerDenied,
    /// The access review for a viewer failed. The viewer is denied until a later review succeeds.
    ReviewFailed,
    /// The server has not said yet whether the viewer of a restricted view has the right.
    WaitingForReview,
    /// The objects come from a state file, and the server has not confirmed them yet.
    FromStateFile,
}

/// The type of request that was sent to the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verb {
    /// Reading one object.
    Get,
    /// Listing a collection.
    List,
    /// Watching a collection for changes.
    Watch,
    /// Discovering which resources the server has.
    Discover,
    /// Asking which rights the user has in one namespace, with a SelfSubjectRulesReview.
    RulesReview,
    /// Creating an object. Like the other writes, the cache never sends this on its own.
    Create,
    /// Replacing an object.
    Update,
    /// Patching an object, which includes server-side apply.
    Patch,
    /// Deleting an object or a collection.
    Delete,
}

impl Cause {
    /// Creates a cause without a status code. The message is shortened to one line of at most 256 characters.
    pub fn new(kind: CauseKind, message: impl AsRef<str>) -> Self {
        let message = short_line(message.as_ref()).into();
        Self { kind, verb: None, code: None, retry_after_seconds: None, message }
    }

    /// Creates a cause from an HTTP status code, which determines its kind.
    pub fn from_status(code: u16, message: impl AsRef<str>) -> Self {
        let kind = match code {
            400 | 422 => CauseKind::Rejected,
            401 => CauseKind::Unauthorized,
            403 => CauseKind::Forbidden,
            404 => CauseKind::NotServed,
            405 | 406 => CauseKind::Unsupported,
            410 => CauseKind::Expired,
            429 => CauseKind::Throttled,
            _ => CauseKind::Server,
        };
        Self { code: Some(code), ..Self::new(kind, message) }
    }

    /// Records which request failed.
    #[must_use]
    pub fn with_verb(mut self, verb: Verb) -> Self {
        self.verb = Some(verb);
        self
    }

    /// Records the pause that the server asked for, in whole seconds.
    #[must_use]
    pub fn with_retry_after(mut self, pause: Duration) -> Self {
        self.retry_after_seconds = Some(pause.as_secs().try_into().unwrap_or(u32::MAX));
        self
    }

    /// The class of failure.
    pub fn kind(&self) -> CauseKind {
        self.kind
    }

    /// Which request failed.
    pub fn verb(&self) -> Option<Verb> {
        self.verb
    }

    /// The HTTP status code, if the server sent one.
    pub fn code(&self) -> Option<u16> {
        self.code
    }

    /// How long the server asked the client to wait before retrying, if it did.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after_seconds.map(|seconds| Duration::from_secs(seconds.into()))
    }

    /// The explanation for people to read. Control characters are escaped, so it is safe to print.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Whether the server refused the credentials or the right: 401 or 403.
    pub fn is_denial(&self) -> bool {
        matches!(self.kind, CauseKind::Unauthorized | CauseKind::Forbidden)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match (self.verb, self.code) {
            // The review succeeded and found no right, so "rules review failed" would be misleading.
            (Some(Verb::RulesReview), None) if self.kind == CauseKind::Forbidden => {
                return f.write_str(&self.message);
            }
            (Some(verb), Some(code)) => format!("{verb} failed with {code}"),
            (Some(verb), None) => format!("{verb} failed"),
            (None, Some(code)) => format!("failed with {code}"),
            (None, None) => return f.write_str(&self.message),
        };
        if self.message.is_empty() { f.write_str(&what) } else { write!(f, "{what}: {}", self.message) }
    }
}

impl std::error::Error for Cause {}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Discover => "discovery",
            Self::RulesReview => "rules review",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_decides_the_kind_whatever_the_text_says() {
        let cause = Cause::from_status(500, "forbidden: unauthorized");
        assert_eq!(cause.kind(), CauseKind::Server);
        assert!(!cause.is_denial());
        assert!(Cause::from_status(401, "").is_denial());
    }

    #[test]
    fn the_text_names_verb_and_code() {
        let cause = Cause::from_status(429, "slow\ndown").with_verb(Verb::Watch);
        assert_eq!(cause.to_string(), "watch failed with 429: slow down");
    }
}
