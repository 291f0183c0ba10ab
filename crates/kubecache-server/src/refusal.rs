//! Errors, as the `Status` objects that clients expect.

use std::fmt::Display;

use http::{HeaderValue, Response, StatusCode, header::RETRY_AFTER};
use kubecache_codec::{Encoding, server};
use kubecache_diagnostics::{Cause, printable};
use kubecache_store::{ReadError, ReadErrorKind};
use serde_json::{Value, json};

use crate::{ReplyBody, reply, target::Target};

const RETRY_AFTER_SECONDS: u16 = 1;

/// Why a request is not answered.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub(crate) code: u16,
    pub(crate) message: String,
    details: Option<Box<Value>>,
    should_retry: bool,
}

impl Refusal {
    pub(crate) fn new(code: u16, message: impl Display) -> Self {
        Self { code, message: printable(&message.to_string()).into(), details: None, should_retry: false }
    }

    /// A temporary refusal. It carries `Retry-After`, so clients repeat the request by themselves.
    pub(crate) fn for_now(code: u16, message: impl Display) -> Self {
        Self { should_retry: true, ..Self::new(code, message) }
    }

    pub(crate) fn no_such_path() -> Self {
        Self::new(404, "the server could not find the requested resource")
    }

    /// A 404 with the same wording as the API server's, because kubectl prints it.
    pub(crate) fn no_such_object(target: &Target) -> Self {
        let mut details = json!({"name": target.name, "kind": target.plural});
        let mut resource = target.plural.clone();
        if !target.group.is_empty() {
            (details["group"], resource) = (json!(target.group), format!("{resource}.{}", target.group));
        }
        Self {
            details: Some(details.into()),
            ..Self::new(404, format_args!("{resource} {:?} not found", target.name))
        }
    }

    /// client-go recognizes this error by the reason in its `causes`.
    pub(crate) fn too_large_version(wanted: u64, current: &str) -> Self {
        let details = json!({"causes": [{"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}]});
        let message = format_args!("Timeout: Too large resource version: {wanted}, current: {current}");
        Self { details: Some(details.into()), ..Self::for_now(504, message) }
    }

    pub(crate) fn into_reply(self) -> Response<ReplyBody> {
        let mut status = status_json(self.code, reason_of(self.code), &self.message);
        self.details.into_iter().for_each(|details| status["details"] = *details);
        if self.should_retry {
            status["details"]["retryAfterSeconds"] = RETRY_AFTER_SECONDS.into();
        }
        let mut reply = reply::json(&status);
        *reply.status_mut() = StatusCode::from_u16(self.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        reply
            .headers_mut()
            .extend(self.should_retry.then(|| (RETRY_AFTER, HeaderValue::from(RETRY_AFTER_SECONDS))));
        reply
    }
}

impl From<Cause> for Refusal {
    fn from(cause: Cause) -> Self {
        // A 401 is about the cache's credentials, but the client would take it to be about its own.
        let code = cause.code().filter(|&code| code >= 400 && code != 401).unwrap_or(503);
        Self { should_retry: cause.retry_after().is_some(), ..Self::new(code, cause.message()) }
    }
}

impl From<ReadError> for Refusal {
    fn from(error: ReadError) -> Self {
        match error.kind() {
            ReadErrorKind::Loading | ReadErrorKind::Overdue => Self::for_now(503, error),
            // A 404 would wrongly tell the client that the object does not exist.
            ReadErrorKind::KindNotWatched
            | ReadErrorKind::NamespaceNotWatched
            | ReadErrorKind::ShardNotWatched => Self::new(403, error),
            _ => Self::new(error.http_hint(), error),
        }
    }
}

/// Builds a response whose body is a `Status` with this code and message.
pub fn refusal_reply(code: u16, message: &str) -> Response<ReplyBody> {
    Refusal::new(code, message).into_reply()
}

/// Returns the `reason` that the API server usually gives with this status code.
pub fn reason_of(code: u16) -> &'static str {
    match code {
        400 => "BadRequest",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        405 => "MethodNotAllowed",
        406 => "NotAcceptable",
        409 => "Conflict",
        410 => "Expired",
        413 => "RequestEntityTooLarge",
        415 => "UnsupportedMediaType",
        422 => "Invalid",
        429 => "TooManyRequests",
        500 => "InternalError",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "",
    }
}

fn status_json(code: u16, reason: &str, message: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure", "code": code, "reason": reason, "message": message})
}

/// Encodes a failure `Status`. In protobuf, that includes the envelope.
pub fn status_body(code: u16, reason: &str, message: &str, encoding: Encoding) -> Vec<u8> {
    match encoding {
        Encoding::Protobuf => server::status(code, reason, message),
        _ => status_json(code, reason, message).to_string().into(),
    }
}
