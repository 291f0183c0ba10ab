//! Certificates, made with `openssl` as people make them.
#![allow(clippy::missing_errors_doc, reason = "each fails as openssl does")]

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

/// Arguments of `openssl req` for a P-256 key.
pub const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
/// For a P-521 key.
pub const P521: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-521";

/// A folder of `NAME.crt` and `NAME.key`.
#[derive(Debug)]
pub struct Pki(tempfile::TempDir);

/// What goes into a certificate.
#[derive(Clone, Copy, Debug)]
pub struct Certificate<'a> {
    /// Of its files, and its common name.
    pub name: &'a str,
    /// `None` if it signs itself.
    pub issuer: Option<&'a str>,
    /// Such as [`P256`].
    pub key: &'a str,
    /// With none, it has expired a second later.
    pub days: u32,
    /// Lines of an OpenSSL extension file.
    pub extensions: &'a str,
}

impl<'a> Certificate<'a> {
    /// Valid for a day.
    pub fn new(name: &'a str, issuer: Option<&'a str>, extensions: &'a str) -> Self {
        Self { name, issuer, key: P256, days: 1, extensions }
    }

    /// A root.
    pub fn authority(name: &'a str) -> Self {
        Self::new(name, None, "basicConstraints=critical,CA:TRUE")
    }
}

impl Pki {
    /// An empty one.
    pub fn new() -> Result<Self> {
        Ok(Self(tempfile::tempdir()?))
    }

    /// Its folder.
    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    /// A file in it.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// The text of a file in it.
    pub fn read(&self, name: &str) -> Result<String> {
        Ok(std::fs::read_to_string(self.path(name))?)
    }

    /// Runs `openssl` there, and gives its output.
    pub fn openssl(&self, args: &str) -> Result<String> {
        let output =
            Command::new("openssl").args(args.split_whitespace()).current_dir(self.dir()).output()?;
        ensure!(output.status.success(), "openssl {args}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Writes a key and its certificate.
    pub fn issue(&self, Certificate { name, issuer, key, days, extensions }: Certificate<'_>) -> Result<()> {
        self.openssl(&format!("req -new -nodes {key} -subj /CN={name} -keyout {name}.key -out {name}.csr"))?;
        std::fs::write(self.path("extensions"), extensions)?;
        let signer = match issuer {
            Some(issuer) => format!("-CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial"),
            None => format!("-signkey {name}.key"),
        };
        self.openssl(&format!(
            "x509 -req -in {name}.csr {signer} -days {days} -extfile extensions -out {name}.crt"
        ))?;
        Ok(())
    }

    /// Writes an RSA key and its X.509 v1 certificate. OpenSSL makes those unasked before 3.2, and since on request.
    pub fn issue_v1(&self, name: &str, issuer: &str) -> Result<()> {
        let is_v1 = || {
            Ok::<_, anyhow::Error>(
                self.openssl(&format!("x509 -text -in {name}.crt"))?.contains("Version: 1 "),
            )
        };
        let signed = format!("-in {name}.csr -CA {issuer}.crt -CAkey {issuer}.key -out {name}.crt");
        self.openssl(&format!(
            "req -new -nodes -newkey rsa:2048 -subj /CN={name} -keyout {name}.key -out {name}.csr"
        ))?;
        self.openssl(&format!("x509 -req -CAcreateserial {signed}"))?;
        if !is_v1()? {
            self.openssl(&format!("req -x509v1 -config /dev/null {signed}"))?;
        }
        ensure!(is_v1()?, "this openssl makes no X.509 v1 certificate");
        Ok(())
    }
}
