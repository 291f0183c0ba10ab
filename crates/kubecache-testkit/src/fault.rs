//! The faults that can be injected, and the requests that each applies to.

use std::time::Duration;

use kubecache_diagnostics::Verb;

use crate::Served;

/// A failure to [inject](crate::FakeApi::inject) into a [`FakeApi`](crate::FakeApi).
///
/// A constructor such as [`deny`](Self::deny) says what goes wrong, and methods such as [`kind`](Self::kind)
/// and [`times`](Self::times) limit the requests that are affected. Without limits, a fault affects every new
/// read until it is lifted. If several faults apply to a request, the one that was injected last wins.
///
/// ```
/// use k8s_openapi::api::core::v1::Secret;
/// use kube_client::{Api, Error};
/// use kubecache_testkit::{FakeApi, Fault};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let api = FakeApi::new();
/// let denial = api.inject(Fault::deny().kind("secrets").except_namespaces(["team-a"]));
///
/// let (everywhere, options) = (Api::<Secret>::all(api.client()), Default::default());
/// assert!(matches!(everywhere.list(&options).await, Err(Error::Api(status)) if status.code == 403));
/// assert!(Api::<Secret>::namespaced(api.client(), "team-a").list(&options).await.is_ok());
///
/// api.lift(denial);
/// assert!(everywhere.list(&options).await.is_ok());
/// # Ok(())
/// # }
/// ```
///
/// # If a fault seems to have no effect
///
/// - Open watches are not affected. Call [`break_watches`](crate::FakeApi::break_watches) to make the client
///   reconnect.
/// - Writes are affected only if you call [`writes`](Self::writes), or pass a write verb to
///   [`verb`](Self::verb).
/// - A SelfSubjectRulesReview reports what the faults deny. It is not itself denied, and does not count
///   towards [`times`](Self::times), unless the fault names [`Verb::RulesReview`].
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

/// Identifies an injected [`Fault`], for [`FakeApi::lift`](crate::FakeApi::lift).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FaultId(pub(crate) u64);

/// The format of the body of an error response.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorBody {
    /// A `Status` in the encoding that was asked for first, as the real server does.
    #[default]
    Negotiated,
    /// A `Status` in JSON, whatever was asked for.
    Json,
    /// A `Status` in protobuf, whatever was asked for.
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

/// The way in which a response body ends.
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

    /// Reports that the resourceVersion or continue token is too old. This is an
    /// [`error_event`](Self::error_event) with code 410.
    pub fn expire() -> Self {
        Self::error_event(410)
    }

    /// Refuses the connection, as a server that is down does.
    pub fn refuse() -> Self {
        Self::new(Effect::Refuse)
    }

    /// Answers normally, but only after `delay`.
    pub fn delay(delay: Duration) -> Self {
        Self::new(Effect::Delay(delay))
    }

    /// Accepts the request, but never sends a response.
    pub fn stall() -> Self {
        Self::new(Effect::StallHeaders)
    }

    /// Sends the first `bytes` bytes of the body, and then keeps the connection open without sending more.
    pub fn stall_after(bytes: usize) -> Self {
        Self::new(Effect::After(bytes, Ending::Silent))
    }

    /// Breaks the connection after `bytes` bytes of the body.
    pub fn cut_after(bytes: usize) -> Self {
        Self::new(Effect::After(bytes, Ending::Broken))
    }

    /// Ends the body cleanly after `bytes` bytes. With 0, a watch closes at once.
    pub fn close_after(bytes: usize) -> Self {
        Self::new(Effect::After(bytes, Ending::Clean))
    }

    /// Sends the body in chunks of `bytes` bytes, with a pause before each.
    pub fn trickle(bytes: usize, pause: Duration) -> Self {
        Self::new(Effect::Trickle(bytes.max(1), pause))
    }

    /// Adds a field that no client knows to every protobuf object, as a newer server would.
    pub fn unknown_field() -> Self {
        Self::new(Effect::UnknownField)
    }

    /// Leaves out the bookmark that ends a streaming list.
    pub fn no_end_bookmark() -> Self {
        Self::new(Effect::NoEndBookmark)
    }

    /// Performs a write, and then breaks the connection before the response is sent.
    pub fn lose_reply() -> Self {
        Self::new(Effect::LoseReply).writes()
    }

    /// Breaks the connection of a write at once, and performs the write after `delay`. If the request's own
    /// `timeout` parameter is shorter than that, the write never happens.
    pub fn commit_late(delay: Duration) -> Self {
        Self::new(Effect::CommitLate(delay)).writes()
    }

    /// Applies the fault to writes instead of reads.
    pub fn writes(mut self) -> Self {
        self.writes = true;
        self
    }

    /// Sets the format of the error response.
    pub fn with_body(mut self, body: ErrorBody) -> Self {
        self.error_body = body;
        self
    }

    /// Sends `Retry-After` with the error.
    pub fn with_retry_after(mut self, pause: Duration) -> Self {
        self.retry_after = Some(pause);
        self
    }

    /// Limits the fault to the resource with this plural.
    pub fn kind(mut self, plural: &str) -> Self {
        self.kind = Some(plural.into());
        self
    }

    /// Limits the fault to requests with this verb.
    pub fn verb(mut self, verb: Verb) -> Self {
        self.verb = Some(verb);
        self
    }

    /// Limits the fault to requests within this namespace.
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespaces = Namespaces::Only(Some(namespace.into()));
        self
    }

    /// Limits the fault to requests that name no namespace.
    pub fn cluster_wide(mut self) -> Self {
        self.namespaces = Namespaces::Only(None);
        self
    }

    /// Exempts the requests within these namespaces. Cluster-wide requests are still affected.
    pub fn except_namespaces(mut self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.namespaces = Namespaces::Except(namespaces.into_iter().map(Into::into).collect());
        self
    }

    /// Limits the fault to the second and later pages of a list.
    pub fn later_pages(mut self) -> Self {
        self.later_pages = true;
        self
    }

    /// Limits the fault to streaming lists, which are watches with `sendInitialEvents`.
    pub fn streaming_lists(mut self) -> Self {
        self.streaming_lists = true;
        self
    }

    /// Ends the fault once it has affected this many requests.
    pub fn times(mut self, times: u32) -> Self {
        self.times = Some(times);
        self
    }

    pub(crate) fn is_lasting_denial(&self) -> bool {
        self.effect == Effect::Status(403) && self.times.is_none()
    }

    pub(crate) fn applies_to(&self, request: &Served) -> bool {
        if request.verb == Verb::RulesReview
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
