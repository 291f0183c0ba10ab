//! ECDSA on the curve P-521, which Go has and ring lacks.

use std::sync::Arc;

use p521::{
    SecretKey,
    ecdsa::{
        Signature, SigningKey, VerifyingKey,
        signature::{Signer as _, hazmat::PrehashVerifier},
    },
    pkcs8::DecodePrivateKey,
};
use ring::digest::{self, SHA256, SHA384, SHA512};
use rustls::{
    SignatureAlgorithm, SignatureScheme,
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{
        AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm,
        SubjectPublicKeyInfoDer, alg_id,
    },
    sign,
};

const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;

/// A certificate may be signed with any of these hashes. A handshake is signed with the first.
static VERIFICATIONS: [&dyn SignatureVerificationAlgorithm; 3] = [
    &Verification(&SHA512, alg_id::ECDSA_SHA512),
    &Verification(&SHA384, alg_id::ECDSA_SHA384),
    &Verification(&SHA256, alg_id::ECDSA_SHA256),
];

/// Adds P-521 to `algorithms`. Call this only once: it leaks the lists, because rustls needs them to be
/// `'static`.
pub(super) fn added_to(algorithms: WebPkiSupportedAlgorithms) -> WebPkiSupportedAlgorithms {
    if algorithms.supported_schemes().contains(&SCHEME) {
        return algorithms;
    }
    WebPkiSupportedAlgorithms {
        all: [algorithms.all, &VERIFICATIONS].concat().leak(),
        mapping: [algorithms.mapping, &[(SCHEME, &VERIFICATIONS[..1])]].concat().leak(),
    }
}

#[derive(Debug)]
struct Verification(&'static digest::Algorithm, AlgorithmIdentifier);

impl SignatureVerificationAlgorithm for Verification {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let hash = digest::digest(self.0, message);
        // p521 rejects a hash that is shorter than half the field's length. Padding it with leading zeros
        // does not change its value.
        let mut padded = [0; digest::SHA512_OUTPUT_LEN];
        padded[digest::SHA512_OUTPUT_LEN - hash.as_ref().len()..].copy_from_slice(hash.as_ref());
        VerifyingKey::from_sec1_bytes(public_key)
            .and_then(|key| key.verify_prehash(&padded, &Signature::from_der(signature)?))
            .map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.1
    }
}

/// Loads a P-521 key. Returns `None` for any other kind of key.
pub(super) fn signing_key(der: &PrivateKeyDer<'_>) -> Option<Arc<dyn sign::SigningKey>> {
    let key = match der {
        PrivateKeyDer::Pkcs8(der) => SecretKey::from_pkcs8_der(der.secret_pkcs8_der()).ok(),
        PrivateKeyDer::Sec1(der) => SecretKey::from_sec1_der(der.secret_sec1_der()).ok(),
        _ => None,
    };
    Some(Arc::new(Key(key?.into())))
}

#[derive(Clone, Debug)]
struct Key(SigningKey);

impl sign::SigningKey for Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn sign::Signer>> {
        offered.contains(&SCHEME).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(sign::public_key_to_spki(&alg_id::ECDSA_P521, self.0.verifying_key().to_sec1_point(false)))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl sign::Signer for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signature: Signature = self
            .0
            .try_sign(message)
            .map_err(|_| rustls::Error::General("signing with P-521 failed".into()))?;
        Ok(signature.to_der().as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEME
    }
}
