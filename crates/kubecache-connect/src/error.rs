use std::fmt;

use kubecache_diagnostics::printable;

/// Why a client could not be built. The message never quotes a credential.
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
    /// The kubeconfig is missing or invalid, or so is a file or proxy that it names. The message says what to
    /// fix.
    Kubeconfig,
    /// A credential plugin or an OIDC issuer returned no credentials. Logging in again often helps.
    Credentials,
}

impl ConnectError {
    pub(crate) fn kubeconfig(problem: impl fmt::Display) -> Self {
        Self { kind: ConnectErrorKind::Kubeconfig, message: printable(&problem.to_string()).into() }
    }

    pub(crate) fn credentials(problem: impl fmt::Display) -> Self {
        Self { kind: ConnectErrorKind::Credentials, ..Self::kubeconfig(problem) }
    }

    /// Prefixes the message with `subject`.
    pub(crate) fn about(self, subject: impl fmt::Display) -> Self {
        Self { kind: self.kind, ..Self::kubeconfig(format_args!("{subject}: {self}")) }
    }

    /// The class of failure.
    pub fn kind(&self) -> ConnectErrorKind {
        self.kind
    }
}
