//! Encodes objects, watch events and errors for a response.

use std::sync::Arc;

use bytes::Bytes;
use kubecache_codec::{Encoding, ObjectType, server};
use kubecache_diagnostics::{Cause, Resource};
use kubecache_lister::Response;
use kubecache_server::internal::{reason_of, status_body, watch_frame};
use serde_json::{Value, json};

use super::{
    Served,
    storage::{Stored, Table},
    write::text,
};
use crate::ErrorBody;

const PARTIAL: (&str, &str) = ("meta.k8s.io/v1", "PartialObjectMetadata");
/// A protobuf field that no Kubernetes type defines: number 9999, with the varint 1.
const UNKNOWN_FIELD: [u8; 4] = [0xf8, 0xf0, 0x04, 0x01];

pub(super) fn stored(object_type: &Arc<ObjectType>, object: &Value) -> Result<Stored, Cause> {
    let bytes = match object_type.reads_protobuf() {
        true => server::object(object_type, object)
            .map_err(|error| Cause::from_status(400, format!("{}: {}", error.path(), error.detail())))?,
        false => object.to_string().into(),
    };
    Ok(Stored {
        key: (text(object, "/metadata/namespace").into(), text(object, "/metadata/name").into()),
        labels: serde_json::from_value::<Option<_>>(object["metadata"]["labels"].clone())
            .map_err(|_| Cause::from_status(400, "labels must be strings"))?
            .unwrap_or_default(),
        object_type: object_type.clone(),
        bytes: bytes.into_boxed_slice().into(),
    })
}

fn asks_for_protobuf(accept: &str) -> bool {
    Encoding::from_content_type(accept.split(',').next().unwrap_or_default()) == Some(Encoding::Protobuf)
}

/// The encoding and shape that were negotiated for one response.
#[derive(Clone)]
pub(super) struct Form {
    pub(super) encoding: Encoding,
    resource: Resource,
    object_type: Arc<ObjectType>,
    metadata_only: bool,
    unknown_field: bool,
}

impl Form {
    pub(super) fn negotiate(request: &Served, table: &Table, unknown_field: bool) -> Self {
        let metadata_only = request.accept.contains("as=PartialObjectMetadata");
        let object_type = if metadata_only {
            Arc::new(ObjectType::new(PARTIAL.0, PARTIAL.1))
        } else {
            table.object_type.clone()
        };
        let encoding = if asks_for_protobuf(&request.accept) && object_type.reads_protobuf() {
            Encoding::Protobuf
        } else {
            Encoding::Json
        };
        Self { encoding, resource: table.served.resource.clone(), object_type, metadata_only, unknown_field }
    }

    pub(super) fn type_names(&self) -> (&str, &str) {
        if self.metadata_only { PARTIAL } else { (self.resource.api_version(), self.resource.kind()) }
    }

    /// Built-in kinds have no `apiVersion` and `kind` on their list items.
    pub(super) fn is_built_in(&self) -> bool {
        self.object_type.reads_protobuf() && !self.metadata_only
    }

    /// Encodes an object without the protobuf envelope.
    pub(super) fn object(&self, stored: &Stored, as_list_item: bool) -> Bytes {
        let bytes = match stored.raw().encoding() == self.encoding && !self.metadata_only {
            true => stored.bytes.clone(),
            false if self.metadata_only => self.encode(json!({"metadata": stored.json()["metadata"]}), true),
            false => self.encode(stored.json(), !as_list_item),
        };
        if self.unknown_field && self.encoding == Encoding::Protobuf {
            [&bytes, &UNKNOWN_FIELD[..]].concat().into()
        } else {
            bytes
        }
    }

    fn encode(&self, mut object: Value, with_type: bool) -> Bytes {
        if self.encoding == Encoding::Protobuf {
            return server::object(&self.object_type, &object).unwrap_or_default().into();
        }
        let (api_version, kind) = self.type_names();
        if let Some(members) = object.as_object_mut() {
            for (field, value) in [("apiVersion", api_version), ("kind", kind)] {
                if with_type {
                    members.insert(field.into(), value.into())
                } else {
                    members.remove(field)
                };
            }
        }
        object.to_string().into()
    }

    pub(super) fn enveloped(&self, object: Bytes) -> Bytes {
        let (api_version, kind) = self.type_names();
        if self.encoding == Encoding::Protobuf {
            server::envelope(api_version, kind, &object).into()
        } else {
            object
        }
    }

    pub(super) fn event(&self, event_type: &str, stored: &Stored) -> Vec<u8> {
        self.frame(event_type, &self.enveloped(self.object(stored, false)))
    }

    pub(super) fn bookmark(&self, version: u64, ends_initial_events: bool) -> Vec<u8> {
        let mut bookmark = json!({"metadata": {"resourceVersion": version.to_string()}});
        if ends_initial_events {
            bookmark["metadata"]["annotations"] = json!({"k8s.io/initial-events-end": "true"});
        }
        self.frame("BOOKMARK", &self.enveloped(self.encode(bookmark, true)))
    }

    pub(super) fn error_event(&self, cause: &Cause) -> Vec<u8> {
        self.frame("ERROR", &status(cause, self.encoding))
    }

    fn frame(&self, event_type: &str, object: &[u8]) -> Vec<u8> {
        watch_frame(self.encoding, event_type, object)
    }
}

fn status(cause: &Cause, encoding: Encoding) -> Vec<u8> {
    let code = cause.code().unwrap_or(500);
    let reason = if code == 409 && cause.message().ends_with("already exists") {
        "AlreadyExists"
    } else {
        reason_of(code)
    };
    status_body(code, reason, cause.message(), encoding)
}

pub(super) fn whole(code: u16, content_type: &str, body: impl Into<Bytes>) -> Response {
    Response::new(code, content_type, futures::stream::iter([Ok(body.into())]))
}

pub(super) fn error(cause: &Cause, form: ErrorBody, accept: &str) -> Response {
    let code = cause.code().unwrap_or(500);
    let encoding = match form {
        ErrorBody::Text => {
            return whole(
                code,
                "text/plain; charset=utf-8",
                format!("{}\nPlease try again later.\n", cause.message()),
            );
        }
        ErrorBody::Html => return whole(code, "text/html", format!("<html>\n<h1>{code}</h1>\n</html>\n")),
        ErrorBody::Protobuf => Encoding::Protobuf,
        ErrorBody::Negotiated if asks_for_protobuf(accept) => Encoding::Protobuf,
        _ => Encoding::Json,
    };
    whole(code, encoding.media_type(), status(cause, encoding))
}
