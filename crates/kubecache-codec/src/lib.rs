//! Turns the bytes of the Kubernetes API into objects, from JSON and protobuf alike, with no I/O.
//!
//! A [`ListFramer`] or [`WatchFramer`] cuts a response into [`RawObject`]s as its bytes arrive.
//! [`RawObject::scan`] reads the [`Header`] and can trim the object without decoding it. An
//! [`ObjectType`] decodes the result into any serde type, equally from both encodings.

mod decode;
mod error;
mod frame;
mod header;
mod json;
mod object_type;
mod path;
mod protobuf;
mod raw;
mod status;

pub use error::{Mismatch, WireError};
pub use frame::{EventType, ListFrame, ListFramer, ListMetadata, WatchFrame, WatchFramer};
pub use header::{Header, Owner, Trim};
pub use kubecache_diagnostics::Encoding;
pub use object_type::ObjectType;
pub use path::{FieldPath, PathError};
#[cfg(feature = "server")]
pub use protobuf::encode as server;
pub use raw::{RawObject, Scanned};
pub use status::cause_of_response;

/// What the other kubecache crates need, and users do not. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        path::{PathMismatch, retain_paths, text_if_missing, why_never_found},
        protobuf::schema::TEXT as PROTOBUF_TABLE,
    };
}

/// The largest object, in bytes on the wire, that a framer accepts.
pub const MAX_OBJECT_BYTES: usize = 64 << 20;
