//! What can go wrong, and with which requests.

use std::time::Duration;

use kubecache_diagnostics::Verb;

use crate::Served;

/// A way for [`FakeApi`](crate::FakeApi) to misbehave. It applies to every new read until it is narrowed
/// down, used up or lifted. It applies to writes only if it [says so](Self::writes), or names a write's verb. Of several that apply, the latest wins.
///
/// A rules review tells what the faults deny. It is itself denied, or uses up a fault, only if that names
/// [`Verb::Review`].
///
/// ```
/// # use kubecache_diagnostics::Verb;
/// # use kubecache_testkit::{FakeApi, Fault};
/// let api = FakeApi::new();
/// api.inject(Fault::status(503).kind("pods").verb(Verb::List).times(3));
/// api.inject(Fault::deny().kind("secrets").except_namespaces(["team-a"]));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Fault {
    pub(crate) effect: Effect,
    pub(crate) error_body: ErrorBody,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) times: Option<u32>,
    kind: Option<String>,
    verb: Option<Verb>,
    namespaces: Namespaces,
    later_pages: bool,
    streaming_lists: bool,
    writes: bool,
}

/// Names an injected [`Fault`], for lifting it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FaultId(pub(crate) u64);

/// How an error is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorBody {
    /// A `Status` in the encoding that was asked for first, as the real server does.
    #[default]
    Negotiated,
    /// A `Status` in indented JSON.
    Json,
    /// A `Status` in protobuf.
    Protobuf,
    /// Lines of plain text.
    Text,
    /// An HTML page, as from a proxy.
    Html,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    Status(u16),
    /// For a list, the same as `Status`.
    ErrorEvent(u16),
    Refuse,
    Delay(Duration),
    StallHeaders,
    After(usize, Ending),
    Trickle(usize, Duration),
    UnknownField,
    NoEndBookmark,
    LoseReply,
    CommitLate(Duration),
}

/// How a response stops.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    Clean,
    Broken,
    Silent,
}

#[derive(Clone, Debug)]
enum Namespaces {
    Any,
    Only(Option<String>),
    Except(Vec<String>),
}

impl Fault {
    fn new(effect: Effect) -> Self {
        Self {
            effect,
            error_body: ErrorBody::default(),
            retry_after: None,
            times: None,
            kind: None,
            verb: None,
            namespaces: Namespaces::Any,
            later_pages: false,
            streaming_lists: false,
            writes: false,
        }
    }

    /// Answers with this HTTP status.
    pub fn status(code: u16) -> Self {
        Self::new(Effect::Status(code))
    }

    /// Answers 403.
    pub fn deny() -> Self {
        Self::status(403)
    }

    /// Accepts a watch, and then sends an `ERROR` event with this code. Other requests get the status.
    pub fn error_event(code: u16) -> Self {
        Self::new(Effect::ErrorEvent(code))
    }

    /// Says that the version or page is too old: an [`error_event`](Self::error_event) of 410.
    pub fn expire() -> Self {
        Self::error_event(410)
    }

    /// Gives no response, as a server that is down.
    pub fn refuse() -> Self {
        Self::new(Effect::Refuse)
    }

    /// Answers properly, this much later.
    pub fn delay(delay: Duration) -> Self {
        Self::new(Effect::Delay(delay))
    }

    /// Never sends the headers.
    pub fn stall() -> Self {
        Self::new(Effect::StallHeaders)
    }

    /// Goes silent after so many bytes of the body.
    pub fn stall_after(bytes: usize) -> Self {
        Self::new(Effect::After(bytes, Ending::Silent))
    }

    /// Breaks the connection after so many bytes of the body.
    pub fn cut_after(bytes: usize) -> Self {
        Self::new(Effect::After(bytes, Ending::Broken))
    }

    /// Ends the body after so many bytes as if all were well. With 0, a watch closes at once.
    pub fn close_after(bytes: usize) -> Self {
        Self::new(Effect::After(bytes, Ending::Clean))
    }

    /// Sends the body so many bytes at a time, with a pause before each.
    pub fn trickle(bytes: usize, pause: Duration) -> Self {
        Self::new(Effect::Trickle(bytes.max(1), pause))
    }

    /// Adds a field to every protobuf object that no client knows, as a newer server would.
    pub fn unknown_field() -> Self {
        Self::new(Effect::UnknownField)
    }

    /// Leaves out the bookmark that ends a streaming list.
    pub fn no_end_bookmark() -> Self {
        Self::new(Effect::NoEndBookmark)
    }

    /// A write takes effect, and the connection breaks before the reply.
    pub fn lose_reply() -> Self {
        Self::new(Effect::LoseReply).writes()
    }

    /// The connection of a write breaks at once, and the write takes effect after `delay`, unless its own `timeout` is
    /// shorter.
    pub fn commit_late(delay: Duration) -> Self {
        Self::new(Effect::CommitLate(delay)).writes()
    }

    /// For writes, in place of reads.
    pub fn writes(mut self) -> Self {
        self.writes = true;
        self
    }

    /// Writes the error this way.
    pub fn with_body(mut self, body: ErrorBody) -> Self {
        self.error_body = body;
        self
    }

    /// Sends `Retry-After` with the error.
    pub fn with_retry_after(mut self, pause: Duration) -> Self {
        self.retry_after = Some(pause);
        self
    }

    /// Only for the resource with this plural.
    pub fn kind(mut self, plural: &str) -> Self {
        self.kind = Some(plural.into());
        self
    }

    /// Only for this verb.
    pub fn verb(mut self, verb: Verb) -> Self {
        self.verb = Some(verb);
        self
    }

    /// Only for requests within this namespace.
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespaces = Namespaces::Only(Some(namespace.into()));
        self
    }

    /// Only for requests that name no namespace.
    pub fn cluster_wide(mut self) -> Self {
        self.namespaces = Namespaces::Only(None);
        self
    }

    /// For all requests but those within these namespaces.
    pub fn except_namespaces(mut self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.namespaces = Namespaces::Except(namespaces.into_iter().map(Into::into).collect());
        self
    }

    /// Only for the pages of a list after the first.
    pub fn later_pages(mut self) -> Self {
        self.later_pages = true;
        self
    }

    /// Only for streaming lists.
    pub fn streaming_lists(mut self) -> Self {
        self.streaming_lists = true;
        self
    }

    /// Only for the next so many requests.
    pub fn times(mut self, times: u32) -> Self {
        self.times = Some(times);
        self
    }

    pub(crate) fn is_lasting_denial(&self) -> bool {
        self.effect == Effect::Status(403) && self.times.is_none()
    }

    pub(crate) fn applies_to(&self, request: &Served) -> bool {
        if request.verb == Verb::Review
            && self.verb.is_none()
            && (self.is_lasting_denial() || self.times.is_some())
        {
            return false;
        }
        if request.is_write() != self.writes && self.verb.is_none() {
            return false;
        }
        let in_namespace = match &self.namespaces {
            Namespaces::Any => true,
            Namespaces::Only(only) => *only == request.namespace,
            Namespaces::Except(spared) => {
                !request.namespace.as_ref().is_some_and(|namespace| spared.contains(namespace))
            }
        };
        in_namespace
            && self.times != Some(0)
            && self.kind.as_ref().is_none_or(|kind| *kind == request.kind)
            && self.verb.is_none_or(|verb| verb == request.verb)
            && (!self.later_pages || request.parameter("continue").is_some())
            && (!self.streaming_lists || request.parameter("sendInitialEvents").is_some())
    }
}
