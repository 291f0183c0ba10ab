use kubecache_diagnostics::{Cause, CauseKind};

/// An error in the bytes of a response, found while splitting it into objects or reading their metadata. The
/// message never quotes the bytes, because they may belong to a Secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WireError {
    /// The response is not in a form that the Kubernetes API sends. Check that the server is an API server,
    /// and that no proxy rewrites its responses.
    #[error(
        "the response is malformed ({0}); check that the server is a Kubernetes API and that no proxy rewrites it"
    )]
    Malformed(&'static str),
    /// The response ended in the middle of a list or a watch event. Repeat the request.
    #[error("the response ended early")]
    Truncated,
    /// An object is larger than [`MAX_OBJECT_BYTES`](crate::MAX_OBJECT_BYTES). Shrink it, or leave it out
    /// with a selector.
    #[error("an object is larger than the limit of 64 MiB; shrink it, or leave it out with a selector")]
    TooLarge,
    /// An object's metadata has more labels, owners or fields than the API server can store.
    #[error(
        "an object has more than the limit of 262,144 labels, owners or metadata fields; mend it, or leave it out with a selector"
    )]
    MetadataTooLarge,
    /// The object has a field that this crate's table of protobuf fields does not describe, so decoding it
    /// would lose data. This is expected from a server that is newer than the table. Repeat the request as
    /// JSON.
    #[error("field {number} of {message} is unknown to the protobuf table")]
    #[non_exhaustive]
    UnknownField {
        /// The name of the protobuf message that has the field.
        message: &'static str,
        /// The field's number.
        number: u32,
    },
}

impl From<WireError> for Cause {
    fn from(error: WireError) -> Self {
        let kind = match error {
            WireError::Truncated => CauseKind::Interrupted,
            WireError::TooLarge | WireError::MetadataTooLarge => CauseKind::TooLarge,
            WireError::Malformed(_) | WireError::UnknownField { .. } => CauseKind::Malformed,
        };
        Cause::new(kind, error.to_string())
    }
}

/// An object that does not fit the Rust type it was read as.
///
/// It has no `Display`, because [`detail`](Self::detail) may quote a secret value and the caller must
/// decide whether to show it.
pub struct Mismatch {
    pub(crate) path: String,
    pub(crate) detail: String,
}

impl Mismatch {
    /// The field that does not fit, such as `spec.ports[0].port`. Empty for the object as a whole.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// serde's explanation, which may quote the field's value.
    pub fn detail(&self) -> &str {
        &self.detail
    }
}

impl std::fmt::Debug for Mismatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Mismatch").field("path", &self.path).finish_non_exhaustive()
    }
}

/// Implements `Debug` with only the type's name, for types that hold bytes of a response. Those may belong to
/// a Secret.
macro_rules! opaque_debug {
    ($($type:ty),+) => {$(
        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($type)).finish_non_exhaustive()
            }
        }
    )+};
}
pub(crate) use opaque_debug;
