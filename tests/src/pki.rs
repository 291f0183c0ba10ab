//! Certificates, made with `openssl` as people make them.
#![allow(clippy::missing_errors_doc, reason = "each fails as openssl does")]

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

/// Arguments of `openssl req` for a P-256 key.
pub const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
/// Arguments of `openssl req` for a P-521 key.
pub const P521: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-521";

/// A folder of `NAME.crt` and `NAME.key`.
#[derive(Debug)]
pub struct Pki(tempfile::TempDir);

/// What goes into a certificate.
#[derive(Clone, Copy, Debug)]
pub struct Certificate<'a> {
    /// The certificate's common name, and the base name of its files.
    pub name: &'a str,
    /// The issuer's name, or `None` for a self-signed certificate.
    pub issuer: Option<&'a str>,
    /// The `openssl req` arguments for its key, such as [`P256`].
    pub key: &'a str,
    /// How many days it is valid. With 0, it expires within a second.
    pub days: u32,
    /// Lines of an OpenSSL extension file.
    pub extensions: &'a str,
}

impl<'a> Certificate<'a> {
    /// A certificate with a P-256 key that is valid for a day.
    pub fn new(name: &'a str, issuer: Option<&'a str>, extensions: &'a str) -> Self {
        Self { name, issuer, key: P256, days: 1, extensions }
    }

    /// A self-signed root authority.
    pub fn authority(name: &'a str) -> Self {
        Self::new(name, None, "basicConstraints=critical,CA:TRUE")
    }
}

impl Pki {
    /// Creates an empty temporary folder.
    pub fn new() -> Result<Self> {
        Ok(Self(tempfile::tempdir()?))
    }

    /// The folder's path.
    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    /// The path of a file in the folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// Reads a file in the folder.
    pub fn read(&self, name: &str) -> Result<String> {
        Ok(std::fs::read_to_string(self.path(name))?)
    }

    /// Runs `openssl` in the folder, and returns its output.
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

    /// Writes an RSA key and its X.509 v1 certificate. OpenSSL makes v1 by default before 3.2, and needs
    /// `-x509v1` from then on.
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
