//! Lists and watches Kubernetes resources into stores.
//!
//! A [`Source`] sends requests and returns the bytes of the responses; [`ClientSource`] does so with kube's
//! client. A [`Lister`] reads one collection from a source, and a [`Reflector`] keeps one partition of that
//! collection in sync with the server. [`Discovery`] finds out which resources the server has.

mod client;
mod discovery;
#[doc(hidden)]
pub mod internal;
mod limiter;
mod lister;
mod options;
mod reflector;
mod reply;
mod request;
mod review;
mod source;

pub use client::ClientSource;
pub use discovery::{Discovery, ServedResource};
pub use limiter::ListLimiter;
pub use lister::Lister;
pub use options::{ListOptions, ListStrategy};
pub use reflector::{Backoff, Reflector};
pub use source::{Request, Response, Source};

/// Compares two resourceVersions of the same resource. Returns `None` unless both are numbers. Those of
/// kube-apiserver are, but an aggregated API may use any text.
pub fn compare_versions(a: &str, b: &str) -> Option<std::cmp::Ordering> {
    Some(a.parse::<u128>().ok()?.cmp(&b.parse().ok()?))
}
