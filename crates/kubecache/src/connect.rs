//! A client that suits a cache.

mod kubeconfig;
mod transport;

use std::{fmt, path::PathBuf};

use kube_client::Client;
use kubecache_diagnostics::printable;

/// A client from `$KUBECONFIG`, or else `~/.kube/config`, or else the pod's service account. See [`Connect`].
///
/// # Errors
/// If there is no usable configuration.
pub async fn connect() -> Result<Client, ConnectError> {
    Connect::new().client().await
}

/// Builds a client that suits a cache: no retries of its own, TCP keepalive, a user agent, no compression on
/// loopback, and proxy variables as kubectl treats them. It installs ring as rustls's provider if there is
/// none. Nothing is sent.
///
/// Only the context in use is checked, so a broken entry elsewhere in the kubeconfig does no harm.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Connect {
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
}

/// Why there is no client. It never quotes a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ConnectError {
    kind: ConnectErrorKind,
    message: String,
}

/// The class of a [`ConnectError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConnectErrorKind {
    /// The kubeconfig is missing or wrong, or so is a file or proxy that it names.
    Kubeconfig,
    /// A credential plugin gave no credentials.
    Credentials,
}

impl Connect {
    /// As kubectl without flags.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads this file, and no other.
    pub fn kubeconfig(mut self, path: impl Into<PathBuf>) -> Self {
        self.kubeconfig = Some(path.into());
        self
    }

    /// Uses this context in place of the current one.
    pub fn context(mut self, name: impl Into<String>) -> Self {
        self.context = Some(name.into());
        self
    }

    /// The client.
    ///
    /// # Errors
    /// If there is no usable configuration.
    pub async fn client(self) -> Result<Client, ConnectError> {
        let paths = self.kubeconfig.map_or_else(kubeconfig::default_paths, |path| vec![path]);
        let config = if paths.is_empty() {
            // A pod's account is not the context that was asked for.
            let own = self.context.is_none().then(kube_client::Config::incluster).and_then(Result::ok);
            own.ok_or_else(|| ConnectError::new("there is no kubeconfig; name one, or set KUBECONFIG"))?
        } else {
            kubeconfig::load(&paths, self.context.as_deref()).await?
        };
        Self::client_for(config).await
    }

    /// A client for a configuration from elsewhere. Unless that names a proxy, the environment's applies.
    ///
    /// # Errors
    /// If its certificates, credentials or proxy cannot be used.
    pub async fn client_for(config: kube_client::Config) -> Result<Client, ConnectError> {
        // A credential plugin runs here, and may wait for a person.
        let built = tokio::task::spawn_blocking(move || transport::client(&config)).await;
        built.map_err(|_| {
            ConnectError::new("the TLS or credential set-up failed; check the kubeconfig's user and cluster")
        })?
    }
}

impl ConnectError {
    fn new(problem: impl fmt::Display) -> Self {
        Self { kind: ConnectErrorKind::Kubeconfig, message: printable(&problem.to_string()).into() }
    }

    /// The class of failure.
    pub fn kind(&self) -> ConnectErrorKind {
        self.kind
    }
}
