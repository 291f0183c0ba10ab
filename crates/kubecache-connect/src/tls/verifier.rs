//! Decides whether a server's certificate is trusted. webpki checks the chain, and this module adds the other
//! checks that Go makes.

use std::{collections::BTreeMap, path::PathBuf, sync::OnceLock};

use kube_client::Config;
use parking_lot::Mutex;
use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use super::{PROVIDER, certificate::Certificate, certificates, read_pem};
use crate::ConnectError;

#[derive(Debug)]
pub(super) struct Verifier {
    skips_verification: bool,
    authorities: Option<Authorities>,
    /// Present if the system's CAs are trusted. They are loaded on first use, because that is slow.
    system: Option<OnceLock<Result<rustls_platform_verifier::Verifier, Error>>>,
}

/// The kubeconfig's certificate authorities.
#[derive(Debug)]
struct Authorities {
    /// The file is read again for every connection, so that the CA can be rotated.
    file: Option<PathBuf>,
    last_read: Mutex<Vec<CertificateDer<'static>>>,
}

impl Verifier {
    pub(super) fn new(config: &Config) -> Result<Self, ConnectError> {
        let skips_verification = config.accept_invalid_certs;
        let certificates = match (&config.root_cert_file, &config.root_cert) {
            _ if skips_verification => None,
            (Some(file), _) => Some(certificates(&read_pem(file, "certificate-authority")?)),
            (None, data) => data.as_ref().map(|data| data.iter().cloned().map(Into::into).collect()),
        };
        if certificates.as_deref().is_some_and(|certificates| !has_usable(certificates)) {
            return Err(ConnectError::kubeconfig(
                "the certificate authority holds no PEM certificate; check certificate-authority in the kubeconfig",
            ));
        }
        let authorities = certificates
            .map(|read| Authorities { file: config.root_cert_file.clone(), last_read: read.into() });
        Ok(Self { skips_verification, system: authorities.is_none().then(OnceLock::new), authorities })
    }

    pub(super) fn or_system(self) -> Self {
        Self { system: Some(OnceLock::new()), ..self }
    }
}

fn has_usable(certificates: &[CertificateDer<'_>]) -> bool {
    certificates.iter().any(|der| Certificate::parse(der).is_some())
}

impl Authorities {
    fn current(&self) -> Vec<CertificateDer<'static>> {
        let pem = self.file.as_ref().and_then(|file| read_pem(file, "certificate-authority").ok());
        let mut last_read = self.last_read.lock();
        // A file that is being replaced may be missing or empty for a moment.
        if let Some(read) = pem.map(|pem| certificates(&pem)).filter(|read| has_usable(read)) {
            *last_read = read;
        }
        last_read.clone()
    }

    fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let (authorities, parsed) = (self.current(), ParsedCertificate::try_from(leaf)?);
        if authorities.contains(leaf) {
            // The server's own certificate is pinned in the kubeconfig, so it needs no issuer. All other
            // checks still apply.
            Certificate::parse(leaf).ok_or(CertificateError::BadEncoding)?.check_for_servers(now)?;
            return verify_server_name(&parsed, name);
        }
        // webpki trusts any root that it is given, without checking its dates or constraints. So check them
        // here, or a pinned server certificate could be used to sign others.
        let mut roots_by_depth = BTreeMap::from([(usize::MAX, RootCertStore::empty())]);
        for der in authorities {
            let valid = Certificate::parse(&der).filter(|root| root.check_for_servers(now).is_ok());
            if let Some(depth) = valid.and_then(|root| root.most_intermediates()) {
                roots_by_depth
                    .entry(depth)
                    .or_insert_with(RootCertStore::empty)
                    .add_parsable_certificates([der]);
            }
        }
        let algorithms = PROVIDER.signature_verification_algorithms.all;
        let verdicts = roots_by_depth.iter().map(|(&depth, roots)| {
            let allowed = &intermediates[..depth.min(intermediates.len())];
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, allowed, now, algorithms)
        });
        verdicts.fold(Err(CertificateError::UnknownIssuer.into()), Result::or)?;
        verify_server_name(&parsed, name)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.skips_verification {
            return Ok(ServerCertVerified::assertion());
        }
        let verdict = match &self.authorities {
            Some(authorities) => authorities.verify(leaf, intermediates, name, now),
            None => Err(CertificateError::UnknownIssuer.into()),
        };
        match (verdict, &self.system) {
            (Ok(()), _) => Ok(ServerCertVerified::assertion()),
            (Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)), Some(system)) => {
                let system = system.get_or_init(|| rustls_platform_verifier::Verifier::new(PROVIDER.clone()));
                // If the system's CAs cannot be loaded, as when it has none, report an unknown issuer.
                let system = system.as_ref().map_err(|_| CertificateError::UnknownIssuer)?;
                system.verify_server_cert(leaf, intermediates, name, ocsp_response, now)
            }
            (Err(error), _) => Err(error),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // Skip this too: a signature by an unverified certificate proves nothing, and webpki may not even be
        // able to parse that certificate.
        if self.skips_verification {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, leaf, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.skips_verification {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, leaf, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
