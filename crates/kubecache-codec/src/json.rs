//! Finds the parts of JSON without building them. Whatever is skipped here is checked by serde_json
//! if it is ever read.

mod brackets;
pub(crate) mod header;
pub(crate) mod list;
mod scan;
pub(crate) mod watch;

pub(crate) use scan::path_at;
