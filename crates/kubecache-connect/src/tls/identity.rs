use std::sync::Arc;

use rustls::{
    client::ResolvesClientCert,
    pki_types::{PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::{PROVIDER, certificate::Certificate, certificates, p521};

/// A client certificate with its key.
#[derive(Clone)]
pub(crate) struct Identity(Arc<CertifiedKey>);

impl Identity {
    /// Loads a certificate chain and its key. The error quotes neither of them.
    pub(crate) fn from_pem(certificate: &[u8], key: &[u8]) -> Result<Self, &'static str> {
        let chain = certificates(certificate);
        // Compare the public keys here. rustls could do that, but it rejects X.509 v1 certificates, which
        // Go's servers accept.
        let leaf = chain.first().and_then(|der| Certificate::parse(der));
        let leaf = leaf.ok_or("the client certificate is no PEM certificate")?;
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| "the client key is no PEM key, or is encrypted")?;
        let key =
            PROVIDER.key_provider.load_private_key(key.clone_key()).ok().or_else(|| p521::signing_key(&key));
        let key =
            key.ok_or("the client key is neither RSA of 2048 to 4096 bits, P-256, P-384, P-521 nor Ed25519")?;
        if key.public_key().is_some_and(|public| *public != *leaf.public_key()) {
            return Err("the client key does not belong to the client certificate");
        }
        Ok(Self(Arc::new(CertifiedKey::new(chain, key))))
    }

    /// The certificate's subject, which holds the user's name and groups. It stays the same when the
    /// certificate is renewed.
    pub(crate) fn subject(&self) -> Vec<u8> {
        self.0
            .cert
            .first()
            .and_then(|der| Certificate::parse(der))
            .map(|leaf| leaf.subject())
            .unwrap_or_default()
    }

    pub(super) fn resolver(&self) -> Arc<dyn ResolvesClientCert> {
        Arc::new(SingleCertAndKey::from(self.0.clone()))
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }
}
