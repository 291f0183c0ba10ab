//! Where a user's credential comes from, in kubectl's order of precedence.

use std::{path::PathBuf, time::Duration};

use http::HeaderValue;
use kube_client::config::AuthInfo;
use parking_lot::Mutex;
use secrecy::ExposeSecret;

use super::{Credential, bearer, oidc::Oidc, plugin::Plugin, provider::KubeProvider};
use crate::{
    ConnectError,
    environment::Environment,
    kubeconfig::decode_data,
    proxy::basic_authorization,
    settings::Settings,
    tls::{Identity, read_pem},
};

const MAX_TOKEN_BYTES: usize = 1 << 20;

pub(super) struct Source {
    certificate: Option<CertificateSource>,
    token: TokenSource,
    timeout: Duration,
}

enum TokenSource {
    Fixed(Option<HeaderValue>),
    /// A `tokenFile`. `fallback` is the kubeconfig's inline token, which is used only until the file has been
    /// read successfully once.
    File {
        path: PathBuf,
        fallback: Mutex<Option<HeaderValue>>,
    },
    /// A plugin may return a client certificate too.
    Plugin(Box<Plugin>),
    Oidc(Box<Oidc>),
    Provider(KubeProvider),
}

struct CertificateSource {
    certificate: Pem,
    key: Pem,
}

enum Pem {
    Data(Vec<u8>),
    File { path: PathBuf, field: &'static str },
}

impl Source {
    pub(super) fn new(
        settings: &Settings,
        timeout: Duration,
        environment: &Environment,
    ) -> Result<Self, ConnectError> {
        let user = &settings.config.auth_info;
        let certificate = CertificateSource::of(user)?;
        let inline_token = user
            .token
            .as_ref()
            .map(ExposeSecret::expose_secret)
            .filter(|token| !token.is_empty())
            .map(bearer)
            .transpose();
        let inline_token = inline_token.map_err(|problem| {
            ConnectError::kubeconfig(format_args!("the token {problem}; check the kubeconfig's user"))
        })?;
        let token = if let Some(path) = user.token_file.as_ref().filter(|path| !path.is_empty()) {
            TokenSource::File { path: path.into(), fallback: inline_token.into() }
        } else if inline_token.is_some() {
            TokenSource::Fixed(inline_token)
        } else if let Some(name) = user.username.as_ref().filter(|name| !name.is_empty()) {
            let password = user.password.as_ref().map(ExposeSecret::expose_secret).unwrap_or_default();
            TokenSource::Fixed(basic_authorization(name, password))
        } else if let Some(provider) = &user.auth_provider {
            match provider.name.as_str() {
                "oidc" => {
                    TokenSource::Oidc(Box::new(Oidc::new(provider, settings.user_entry.clone(), environment)))
                }
                _ => TokenSource::Provider(KubeProvider::new(provider)?),
            }
        } else if let (Some(plugin), None) = (&user.exec, &certificate) {
            TokenSource::Plugin(Box::new(Plugin::new(plugin)?))
        } else {
            TokenSource::Fixed(None)
        };
        Ok(Self { certificate, token, timeout })
    }

    pub(super) fn is_reread(&self) -> bool {
        let is_file = |pem: &Pem| matches!(pem, Pem::File { .. });
        matches!(self.token, TokenSource::File { .. } | TokenSource::Provider(_))
            || self
                .certificate
                .as_ref()
                .is_some_and(|source| is_file(&source.certificate) || is_file(&source.key))
    }

    pub(super) async fn fetch(&self, was_refused: bool) -> Result<Credential, ConnectError> {
        let identity = self.certificate.as_ref().map(CertificateSource::read).transpose()?;
        let credential =
            tokio::time::timeout(self.timeout, self.token.fetch(was_refused)).await.map_err(|_| {
                let asked = match self.token {
                    TokenSource::Oidc(_) => "the OIDC issuer",
                    _ => "the credential plugin",
                };
                ConnectError::credentials(format_args!(
                    "{asked} has not answered within {:?}; log in with kubectl first, or allow more time",
                    self.timeout
                ))
            })??;
        Ok(Credential { identity: identity.or(credential.identity), ..credential })
    }
}

impl TokenSource {
    async fn fetch(&self, was_refused: bool) -> Result<Credential, ConnectError> {
        let authorization = match self {
            Self::Fixed(authorization) => authorization.clone(),
            Self::File { path, fallback } => {
                let read = kubecache_yaml::internal::read_text(path, MAX_TOKEN_BYTES).and_then(|text| {
                    bearer(&text).map_err(|problem| format!("it {problem}; put one token in it"))
                });
                Some(read.inspect(|_| *fallback.lock() = None).or_else(|problem| {
                    let error =
                        || ConnectError::kubeconfig(format_args!("tokenFile {}: {problem}", path.display()));
                    fallback.lock().clone().ok_or_else(error)
                })?)
            }
            Self::Plugin(plugin) => return plugin.run().await,
            Self::Oidc(oidc) => return oidc.fetch(was_refused).await,
            Self::Provider(provider) => provider.fetch().await?,
        };
        Ok(Credential { authorization, ..Credential::default() })
    }
}

impl CertificateSource {
    fn of(user: &AuthInfo) -> Result<Option<Self>, ConnectError> {
        let certificate_data = user.client_certificate_data.as_deref();
        let certificate =
            Pem::of(certificate_data, user.client_certificate.as_deref(), "client-certificate")?;
        // A key without a certificate is ignored, as it is by kubectl.
        let Some(certificate) = certificate else { return Ok(None) };
        let key_data = user.client_key_data.as_ref().map(ExposeSecret::expose_secret);
        let key = Pem::of(key_data, user.client_key.as_deref(), "client-key")?.ok_or_else(|| {
            ConnectError::kubeconfig("the client certificate has no key; add client-key or client-key-data")
        })?;
        Ok(Some(Self { certificate, key }))
    }

    fn read(&self) -> Result<Identity, ConnectError> {
        Identity::from_pem(&self.certificate.read()?, &self.key.read()?).map_err(|problem| {
            ConnectError::kubeconfig(format_args!("{problem}; check the kubeconfig's user"))
        })
    }
}

impl Pem {
    fn of(data: Option<&str>, path: Option<&str>, field: &'static str) -> Result<Option<Self>, ConnectError> {
        match data {
            Some(data) => {
                let bytes = decode_data(data, &format!("{field}-data")).map_err(ConnectError::kubeconfig)?;
                Ok(Some(Self::Data(bytes)))
            }
            None => Ok(path.map(|path| Self::File { path: path.into(), field })),
        }
    }

    fn read(&self) -> Result<Vec<u8>, ConnectError> {
        match self {
            Self::Data(bytes) => Ok(bytes.clone()),
            Self::File { path, field } => read_pem(path, field),
        }
    }
}
