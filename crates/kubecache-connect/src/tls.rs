//! TLS as Go does it, on rustls.

mod certificate;
mod identity;
mod p521;
mod verifier;

use std::{
    fs::File,
    io::Read,
    path::Path,
    sync::{Arc, LazyLock},
};

pub(crate) use identity::Identity;
use kube_client::Config;
use rustls::{
    ClientConfig,
    client::Resumption,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use tokio_rustls::TlsConnector;
use verifier::Verifier;

use crate::{ConnectError, proxy::Address};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// The process's crypto provider, with P-521 added if it lacks that.
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    #[allow(deprecated, reason = "ring is kube's default too, and needs no CMake")]
    let ring = rustls::crypto::ring::default_provider;
    // Install a default, because if the build has two providers and none is chosen, the program's other TLS
    // clients would panic. A provider that is already installed is kept.
    let _ = ring().install_default();
    let mut provider = CryptoProvider::get_default().map_or_else(ring, |installed| (**installed).clone());
    provider.signature_verification_algorithms = p521::added_to(provider.signature_verification_algorithms);
    Arc::new(provider)
});

/// How one host is authenticated: the verifier, and the name that its certificate must have.
#[derive(Clone)]
pub(crate) struct Trust {
    verifier: Arc<Verifier>,
    name: ServerName<'static>,
}

impl Trust {
    pub(crate) fn of_server(server: &Address, config: &Config) -> Result<Self, ConnectError> {
        let name = config.tls_server_name.as_deref().unwrap_or(server.host());
        Self::new(name, Verifier::new(config)?)
    }

    /// Go checks a proxy's certificate against the cluster's CA. The system's CAs are accepted too, because
    /// proxies usually have certificates from those.
    pub(crate) fn of_proxy(proxy: &Address, config: &Config) -> Result<Self, ConnectError> {
        Self::new(proxy.host(), Verifier::new(config)?.or_system())
    }

    fn new(name: &str, verifier: Verifier) -> Result<Self, ConnectError> {
        let name = ServerName::try_from(name.to_owned()).map_err(|_| {
            ConnectError::kubeconfig(format_args!(
                "`{name}` is no name that a certificate can have; check the server and tls-server-name"
            ))
        })?;
        Ok(Self { verifier: Arc::new(verifier), name })
    }

    pub(crate) fn name(&self) -> ServerName<'static> {
        self.name.clone()
    }

    pub(crate) fn connector(
        &self,
        identity: Option<&Identity>,
        protocols: &[&[u8]],
    ) -> Result<TlsConnector, rustls::Error> {
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(self.verifier.clone());
        let mut config = match identity {
            Some(identity) => builder.with_client_cert_resolver(identity.resolver()),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        // Each connection has a configuration of its own, so no session could be resumed.
        config.resumption = Resumption::disabled();
        Ok(Arc::new(config).into())
    }
}

/// Installs the crypto provider even if this client needs no TLS, because the program's own kube clients may
/// rely on it.
pub(crate) fn install_provider() {
    LazyLock::force(&PROVIDER);
}

/// Reads the file that a kubeconfig's `field` names.
pub(crate) fn read_pem(path: &Path, field: &str) -> Result<Vec<u8>, ConnectError> {
    let fail = |problem: &dyn std::fmt::Display| {
        ConnectError::kubeconfig(format_args!(
            "{field} {} cannot be read ({problem}); check the path",
            path.display()
        ))
    };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| fail(&error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES { Err(fail(&"it is larger than 16 MiB")) } else { Ok(bytes) }
}

/// Returns the certificates among the PEM blocks. Anything else is skipped, as it is in Go.
pub(crate) fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).filter_map(Result::ok).collect()
}
