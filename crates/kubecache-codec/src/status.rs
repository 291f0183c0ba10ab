//! Error responses and `ERROR` events, in whichever encoding they come.

use std::time::Duration;

use kubecache_diagnostics::Cause;
use serde::Deserialize;

use crate::{
    Encoding, RawObject, WireError,
    protobuf::wire::{self, Fields, Payload},
};

/// Builds the cause of a failed response. The body may be a `Status` in either encoding, plain text, or
/// anything else. The cause has the HTTP status code even if the body cannot be read.
pub fn cause_of_response(code: u16, content_type: &str, body: &[u8]) -> Cause {
    let status = match Encoding::from_content_type(content_type) {
        Some(Encoding::Protobuf) => wire::open_envelope(body).and_then(Status::from_protobuf).ok(),
        Some(_) => Status::from_json(body).ok(),
        None if content_type.starts_with("text/plain") => {
            Some(Status { message: String::from_utf8_lossy(body).into(), ..Status::default() })
        }
        None => None,
    };
    Status { code, ..status.unwrap_or_default() }.into_cause()
}

pub(crate) fn cause_of_event(status: RawObject<'_>) -> Result<Cause, WireError> {
    let status = match status.encoding {
        Encoding::Protobuf => Status::from_protobuf(status.bytes),
        _ => Status::from_json(status.bytes),
    };
    status.map(Status::into_cause)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
    reason: String,
    message: String,
    details: Option<Details>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    retry_after_seconds: u64,
}

impl Status {
    fn from_json(bytes: &[u8]) -> Result<Self, WireError> {
        serde_json::from_slice(bytes).map_err(|_| WireError::Malformed("an error is not a Status"))
    }

    fn from_protobuf(bytes: &[u8]) -> Result<Self, WireError> {
        let mut status = Self::default();
        for field in Fields::new(bytes) {
            match field? {
                (3, Payload::Bytes(text)) => status.message = wire::text(text).into(),
                (4, Payload::Bytes(text)) => status.reason = wire::text(text).into(),
                (5, Payload::Bytes(details)) => {
                    status.details = Some(Details { retry_after_seconds: wire::varint_field(details, 5)? });
                }
                (6, Payload::Varint(code)) => status.code = code.try_into().unwrap_or_default(),
                _ => {}
            }
        }
        Ok(status)
    }

    fn into_cause(self) -> Cause {
        let code = match (self.code, self.reason.as_str()) {
            (0, "Expired" | "Gone") => 410,
            (0, _) => 500,
            (code, _) => code,
        };
        let cause =
            Cause::from_status(code, if self.message.is_empty() { self.reason } else { self.message });
        match self.details.unwrap_or_default().retry_after_seconds {
            0 => cause,
            seconds => cause.with_retry_after(Duration::from_secs(seconds)),
        }
    }
}
