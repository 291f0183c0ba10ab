//! Explains why a request got no response, with a message that names the cause and a remedy.

use std::{error::Error, fmt, io, time::Duration};

use kubecache_diagnostics::{Cause, CauseKind};
use rustls::{AlertDescription, CertificateError};

use crate::proxy::Address;

/// A failure of a connection or a request. It holds text instead of the original error, so that it can be
/// cloned for every request that it affects.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub(crate) struct Failure {
    pub(crate) kind: FailureKind,
    text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureKind {
    /// Nothing arrived on the connection before a timeout.
    Silence,
    /// The other end closed the connection in the middle of a response.
    EarlyEnd,
    /// The handshake failed because of the client's certificate, so a newer one may help.
    CertificateRefused,
    Other,
}

impl Failure {
    pub(crate) fn new(text: impl fmt::Display) -> Self {
        Self { kind: FailureKind::Other, text: text.to_string() }
    }

    pub(crate) fn silence(what: &str, duration: Duration) -> Self {
        let text = format!("{what} within {duration:?}; check the network, and any VPN or firewall");
        Self { kind: FailureKind::Silence, text }
    }

    /// Explains the innermost error in the chain that we recognize. If there is none, quotes the innermost
    /// error.
    pub(crate) fn of(error: &(dyn Error + 'static)) -> Self {
        let chain: Vec<_> = std::iter::successors(Some(error), |&error| source_of(error)).collect();
        let explained = chain.iter().rev().find_map(|&error| {
            let own = error.downcast_ref::<Self>().cloned();
            own.or_else(|| error.downcast_ref().map(Self::of_tls))
                .or_else(|| error.downcast_ref().and_then(Self::of_io))
        });
        explained.unwrap_or_else(|| {
            let deepest = chain.last().unwrap_or(&error);
            // hyper-util does not export these errors, so only their text tells them apart.
            let has_link = |text: &str| chain.iter().any(|error| error.to_string().contains(text));
            Self::new(if has_link("dns error") {
                format!("its name cannot be resolved ({deepest}); check the address, and any VPN")
            } else if has_link("proxy authorization required") {
                "it wants a login; put the right user and password in its URL".into()
            } else if has_link("tunnel error: unsuccessful") {
                "it will not or cannot connect there; check its rules, the server's address, and that the server is running".into()
            } else {
                deepest.to_string()
            })
        })
    }

    fn of_io(error: &io::Error) -> Option<Self> {
        use io::ErrorKind::*;
        // EMFILE and ENFILE, for which `ErrorKind` has no name.
        if cfg!(unix) && matches!(error.raw_os_error(), Some(23 | 24)) {
            return Some(Self::new("this process is out of file descriptors; raise `ulimit -n`"));
        }
        let (kind, text) = match error.kind() {
            ConnectionRefused => {
                (FailureKind::Other, "the connection was refused; check the address, and that it is running")
            }
            HostUnreachable | NetworkUnreachable => {
                (FailureKind::Other, "there is no route to it; check the network, and any VPN")
            }
            TimedOut => {
                (FailureKind::Silence, "the connection timed out; check the network, and any VPN or firewall")
            }
            UnexpectedEof | BrokenPipe => (FailureKind::EarlyEnd, "the connection was closed"),
            ConnectionReset => (FailureKind::EarlyEnd, "the connection was reset"),
            _ => return None,
        };
        Some(Self { kind, text: text.into() })
    }

    fn of_tls(error: &rustls::Error) -> Self {
        use AlertDescription::*;
        match error {
            rustls::Error::InvalidCertificate(error) => Self::new(explain_certificate(error)),
            rustls::Error::AlertReceived(
                alert @ (BadCertificate
                | CertificateRequired
                | CertificateExpired
                | CertificateRevoked
                | CertificateUnknown
                | UnknownCA
                | UnsupportedCertificate),
            ) => Self {
                kind: FailureKind::CertificateRefused,
                text: format!(
                    "it wants a client certificate that it trusts ({alert:?}); check the kubeconfig's user"
                ),
            },
            rustls::Error::InvalidMessage(_) => {
                Self::new("it does not speak TLS; check the port, or write http://")
            }
            other => Self::new(format_args!(
                "TLS failed ({other}); it must offer TLS 1.2 or 1.3 with ECDHE and AEAD"
            )),
        }
    }

    pub(crate) fn at_proxy(self, proxy: &Address) -> Self {
        Self { text: format!("proxy {proxy}: {self}"), ..self }
    }

    /// Converts this to the error of a request that got no response.
    pub(crate) fn before_response(&self, server: &Address) -> Cause {
        Cause::new(CauseKind::Unreachable, format!("cannot reach the server {server}: {self}"))
    }

    /// Converts this to the error of a response's body. kube's watches use the `ErrorKind` to tell an early
    /// end from other failures.
    pub(crate) fn during_response(&self, server: &Address) -> io::Error {
        let (io_kind, kind) = match self.kind {
            FailureKind::Silence => (io::ErrorKind::TimedOut, CauseKind::Stalled),
            FailureKind::EarlyEnd => (io::ErrorKind::UnexpectedEof, CauseKind::Interrupted),
            _ => (io::ErrorKind::Other, CauseKind::Interrupted),
        };
        io::Error::new(io_kind, Cause::new(kind, format!("the response of {server} broke off: {self}")))
    }
}

/// Like `Error::source`, but does not skip the error inside an `io::Error`, or the `io::Error` inside an h2
/// error.
fn source_of<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    if let Some(error) = error.downcast_ref::<io::Error>() {
        error.get_ref().map(|inner| inner as _)
    } else if let Some(error) = error.downcast_ref::<h2::Error>() {
        error.get_io().map(|inner| inner as _)
    } else {
        error.source()
    }
}

fn explain_certificate(error: &CertificateError) -> String {
    use CertificateError::*;
    match error {
        UnknownIssuer | BadSignature => {
            "its certificate is not signed by a trusted authority; give the right certificate-authority, and check its dates"
                .into()
        }
        Expired | ExpiredContext { .. } => {
            "its certificate has expired; renew it, or check this machine's clock".into()
        }
        NotValidYet | NotValidYetContext { .. } => {
            "its certificate is not valid yet; check this machine's clock".into()
        }
        NotValidForNameContext { expected, presented } => {
            // webpki writes each name as `DnsName("api")` or `IpAddress(10.0.0.1)`.
            let bare = |name: &String| name.split(['(', ')']).nth(1).unwrap_or(name).replace('"', "");
            let names: Vec<_> = presented.iter().map(bare).collect();
            let remedy = match &names[..] {
                [] => "give it a subjectAltName".into(),
                names => format!("set tls-server-name to one of {}", names.join(", ")),
            };
            format!("its certificate is not for {}; {remedy}", expected.to_str())
        }
        NotValidForName => {
            "its certificate is for another name; check the address, or set tls-server-name".into()
        }
        InvalidPurpose | InvalidPurposeContext { .. } => {
            "its certificate is not meant for servers; issue one with the usage serverAuth".into()
        }
        Other(other) if other.to_string().contains("CaUsedAsEndEntity") => {
            "its certificate is itself an authority; give that very certificate as certificate-authority"
                .into()
        }
        Other(other) if other.to_string().contains("UnsupportedCertVersion") => {
            "its certificate is X.509 v1, which can name no server; issue one with a subjectAltName".into()
        }
        other => format!(
            "its certificate cannot be checked ({other}); issue one with RSA-2048 or P-256, and SHA-256"
        ),
    }
}
