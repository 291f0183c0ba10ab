//! Parses responses of the Kubernetes API, in JSON or protobuf, into objects. It does no I/O.
//!
//! A [`ListFramer`] or [`WatchFramer`] splits a response into [`RawObject`]s as its bytes arrive.
//! [`RawObject::scan`] reads the object's [`Header`], and its result can be trimmed without decoding the
//! rest. An [`ObjectType`] decodes an object into any serde type, with the same result from both encodings.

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

/// The size of the largest object that a framer accepts, in bytes on the wire. A larger one fails with
/// [`WireError::TooLarge`].
pub const MAX_OBJECT_BYTES: usize = 64 << 20;
