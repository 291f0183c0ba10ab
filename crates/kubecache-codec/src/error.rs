use kubecache_diagnostics::{Cause, CauseKind};

/// Bytes that cannot be framed or scanned. The message never quotes them, as they may be a Secret's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WireError {
    /// Not what the Kubernetes API sends.
    #[error(
        "the response is malformed ({0}); check that the server is a Kubernetes API and that no proxy rewrites it"
    )]
    Malformed(&'static str),
    /// The response ends in the middle of something.
    #[error("the response ended early")]
    Truncated,
    /// Past [`MAX_OBJECT_BYTES`](crate::MAX_OBJECT_BYTES).
    #[error("an object is larger than the limit of 64 MiB; shrink it, or leave it out with a selector")]
    TooLarge,
    /// An object's metadata has more labels, owners or fields than the API server can store.
    #[error(
        "an object has more than the limit of 262,144 labels, owners or metadata fields; mend it, or leave it out with a selector"
    )]
    MetadataTooLarge,
    /// Protobuf that the table cannot account for, so that decoding it would lose data. Ask again as JSON.
    #[error("field {number} of {message} is unknown to the protobuf table")]
    #[non_exhaustive]
    UnknownField {
        /// The protobuf message.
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

/// For types that hold wire bytes, which `Debug` must not show.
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
