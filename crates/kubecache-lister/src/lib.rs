//! Lists and watches Kubernetes resources into stores.
//!
//! A [`Source`] fetches bytes; [`ClientSource`] does so with kube's client. A [`Lister`] reads one
//! collection from it, and a [`Reflector`] keeps one partition of that collection equal to the server.
//! [`Discovery`] tells which resources there are.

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

/// Orders two resourceVersions of one resource, if both are numbers, as those of the API server are.
pub fn compare_versions(a: &str, b: &str) -> Option<std::cmp::Ordering> {
    Some(a.parse::<u128>().ok()?.cmp(&b.parse().ok()?))
}
