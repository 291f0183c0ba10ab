//! Finds where JSON values start and end, without parsing them. Values that are skipped here are not
//! validated: serde_json does that if they are ever decoded.

mod brackets;
pub(crate) mod header;
pub(crate) mod list;
mod scan;
pub(crate) mod watch;

pub(crate) use scan::path_at;
