//! Builds a kube [`Client`](kube_client::Client) from a kubeconfig. It can reach any cluster that kubectl
//! can.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = kubecache_connect::Connect::new().context("staging").client().await?;
//! println!("{}", client.apiserver_version().await?.git_version);
//! # Ok(()) }
//! ```
//!
//! Unlike kube's own client, it shares HTTP/2 connections between watches, notices a dead connection within
//! 20 seconds, renews credentials that the server refuses, and does not silently retry when the server is
//! busy. It does not depend on the cache, so any kube-rs program can use it.
//!
//! ```text
//! kubeconfig → transport → credentials
//!                        → pool (HTTP/2, HTTP/1.1) → dialer → proxy, tls
//! ```

mod builder;
mod credentials;
mod dialer;
mod environment;
mod error;
mod failure;
mod identity;
mod impersonation;
#[doc(hidden)]
pub mod internal;
mod kubeconfig;
mod pool;
mod proxy;
mod settings;
mod socket;
mod tls;
mod transport;

pub use builder::{Connect, connect};
pub use error::{ConnectError, ConnectErrorKind};
pub use kubecache_diagnostics::Identity;
