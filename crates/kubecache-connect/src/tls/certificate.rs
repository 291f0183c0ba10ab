//! Reads the parts of a certificate that Go checks, and that webpki does not expose.

use der::{Any, Decode, Encode, Sequence, asn1::BitString, oid::AssociatedOid, oid::db::rfc5280};
use rustls::{CertificateError, pki_types::UnixTime};
use x509_cert::{
    Version,
    ext::{
        Extensions,
        pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage},
    },
    time::Time,
};

/// A certificate in which only the fields that we need are decoded. x509-cert's own type rejects some
/// certificates that Go writes, such as one dated in the year 1.
#[derive(Sequence)]
pub(super) struct Certificate {
    content: Content,
    signature_algorithm: Any,
    signature: Any,
}

#[derive(Sequence)]
struct Content {
    #[asn1(context_specific = "0", default = "Default::default")]
    version: Version,
    serial_number: Any,
    signature_algorithm: Any,
    issuer: Any,
    validity: Validity,
    subject: Any,
    public_key: Any,
    #[asn1(context_specific = "1", tag_mode = "IMPLICIT", optional = "true")]
    issuer_id: Option<BitString>,
    #[asn1(context_specific = "2", tag_mode = "IMPLICIT", optional = "true")]
    subject_id: Option<BitString>,
    #[asn1(context_specific = "3", tag_mode = "EXPLICIT", optional = "true")]
    extensions: Option<Extensions>,
}

#[derive(Sequence)]
struct Validity {
    not_before: Any,
    not_after: Any,
}

impl Certificate {
    pub(super) fn parse(der: &[u8]) -> Option<Self> {
        Self::from_der(der).ok()
    }

    /// Its SubjectPublicKeyInfo.
    pub(super) fn public_key(&self) -> Vec<u8> {
        self.content.public_key.to_der().unwrap_or_default()
    }

    pub(super) fn subject(&self) -> Vec<u8> {
        self.content.subject.to_der().unwrap_or_default()
    }

    /// Checks that the certificate is valid now, and may be part of a server's chain.
    pub(super) fn check_for_servers(&self, now: UnixTime) -> Result<(), CertificateError> {
        // `Time` cannot represent dates before 1970, so those count as 0.
        let seconds = |date: &Any| {
            date.to_der()
                .and_then(|der| Time::from_der(&der))
                .map_or(0, |time| time.to_unix_duration().as_secs())
        };
        let Validity { not_before, not_after } = &self.content.validity;
        let allows_servers = self.extension()?.is_none_or(|ExtendedKeyUsage(purposes)| {
            purposes.contains(&rfc5280::ID_KP_SERVER_AUTH)
                || purposes.contains(&rfc5280::ANY_EXTENDED_KEY_USAGE)
        });
        if now.as_secs() < seconds(not_before) {
            Err(CertificateError::NotValidYet)
        } else if now.as_secs() > seconds(not_after) {
            Err(CertificateError::Expired)
        } else if !allows_servers {
            Err(CertificateError::InvalidPurpose)
        } else {
            Ok(())
        }
    }

    /// The most intermediate certificates that may come below this one in a chain. `None` if it may not sign
    /// certificates at all.
    pub(super) fn most_intermediates(&self) -> Option<usize> {
        let signs_certificates = self.extension::<KeyUsage>().ok()?.is_none_or(|usage| usage.key_cert_sign());
        let most = match self.extension().ok()? {
            Some(BasicConstraints { ca, path_len_constraint }) => ca.then_some(path_len_constraint),
            None => (self.content.version != Version::V3).then_some(None),
        };
        Some(most.filter(|_| signs_certificates)?.map_or(usize::MAX, usize::from))
    }

    fn extension<T: for<'a> Decode<'a> + AssociatedOid>(&self) -> Result<Option<T>, CertificateError> {
        let found = self.content.extensions.iter().flatten().find(|extension| extension.extn_id == T::OID);
        found
            .map(|it| T::from_der(it.extn_value.as_bytes()))
            .transpose()
            .map_err(|_| CertificateError::BadEncoding)
    }
}
