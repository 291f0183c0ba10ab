//! The certificate and the token of one run. The key never leaves memory.

use std::{net::IpAddr, sync::Arc};

use axum::http::{HeaderMap, header::AUTHORIZATION};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use ring::rand::SystemRandom;
use rustls::ServerConfig;
use subtle::ConstantTimeEq;

use crate::Failure;

/// Identifies a kubeconfig that `serve` wrote, even after kubectl has rewritten the file.
pub(super) const TOKEN_PREFIX: &str = "kubecache-serve-";

pub(super) struct Credentials {
    pub(super) tls: Arc<ServerConfig>,
    pub(super) authority_pem: String,
    pub(super) token: String,
}

impl Credentials {
    pub(super) fn new(address: IpAddr) -> Result<Self, Failure> {
        Self::generate(address)
            .map_err(|error| Failure::general(format_args!("cannot make a certificate and a token: {error}")))
    }

    fn generate(address: IpAddr) -> Result<Self, Box<dyn std::error::Error>> {
        // Some clients refuse a server whose certificate is its own authority.
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
        authority.distinguished_name.push(DnType::CommonName, "kubecache serve authority");
        let (authority, key) =
            (CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?, KeyPair::generate()?);
        let mut server = CertificateParams::new([address.to_string(), "localhost".into()])?;
        server.distinguished_name.push(DnType::CommonName, "kubecache serve");
        server.use_authority_key_identifier_extension = true;
        let certificate = server.signed_by(&key, &authority)?;

        #[allow(deprecated, reason = "the client uses ring too, which needs no CMake")]
        let ring = rustls::crypto::ring::default_provider();
        let mut tls = ServerConfig::builder_with_provider(ring.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key.into())?;
        tls.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
        let secret: [u8; 32] =
            ring::rand::generate(&SystemRandom::new()).map_err(|_| "the system has no randomness")?.expose();
        let token = format!("{TOKEN_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(secret));
        Ok(Self { tls: tls.into(), authority_pem: authority.pem(), token })
    }

    pub(super) fn admit(&self, headers: &HeaderMap) -> bool {
        let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        given.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && token.as_bytes().ct_eq(self.token.as_bytes()).into()
        })
    }
}
