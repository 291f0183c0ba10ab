//! Kubernetes' protobuf, read through a table of field numbers instead of generated types.

pub(crate) mod check;
pub(crate) mod de;
#[cfg(feature = "server")]
pub mod encode;
pub(crate) mod header;
pub(crate) mod list;
pub(crate) mod schema;
mod time;
pub(crate) mod watch;
pub(crate) mod wire;
