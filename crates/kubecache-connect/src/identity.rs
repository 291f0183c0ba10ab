//! Determines who a client is, in a form that stays the same when its token is renewed and reveals nothing of
//! the token.

use std::time::Duration;

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use http::{HeaderMap, HeaderValue, Request, header::CONTENT_TYPE};
use kube_client::{Client, Config};
use kubecache_diagnostics::{Identity, internal::IdentityParts};
use ring::digest::{Context, SHA256};
use serde_json::{Value, json};

use crate::{ConnectError, credentials::Credential, impersonation, proxy::Address, tls};

/// Short, because a start from a state file must not wait long for a server that is down.
const REVIEW_TIMEOUT: Duration = Duration::from_secs(2);

/// The parts of an identity that come from the configuration, and are known before there is a credential.
pub(crate) struct Configured {
    authority: String,
    impersonation: Vec<u8>,
}

impl Configured {
    pub(crate) fn of(config: &Config) -> Result<Self, ConnectError> {
        let mut parts = match (&config.root_cert_file, &config.root_cert) {
            _ if config.accept_invalid_certs => vec![b"any".to_vec()],
            (Some(file), _) => {
                let pem = tls::read_pem(file, "certificate-authority")?;
                tls::certificates(&pem).iter().map(|der| der.to_vec()).collect()
            }
            (None, certificates) => certificates.clone().unwrap_or_default(),
        };
        // The TLS server name and the proxy are included, because either can lead to another cluster at the
        // same address.
        parts.push(config.tls_server_name.clone().unwrap_or_default().into());
        parts.extend(
            config.proxy_url.as_ref().map(|url| format!("{:?}{:?}", url.host(), url.port_u16()).into()),
        );
        Ok(Self {
            authority: digest(parts),
            impersonation: sorted(&impersonation::headers(&config.auth_info)?),
        })
    }

    /// Completes the identity. The server is asked only if the credential does not name its user.
    pub(crate) async fn identity(
        self,
        server: &Address,
        credential: &Credential,
        client: &Client,
    ) -> Identity {
        let subject = credential.identity.as_ref().map(tls::Identity::subject);
        let authorization = credential.authorization.clone().or_else(|| server.authorization());
        let holder = authorization.as_ref().and_then(holder_of);
        let is_named = holder.is_some() || (subject.is_some() && authorization.is_none());
        let token = holder.or_else(|| authorization.map(|header| header.as_bytes().to_vec()));
        let confirmed = if is_named { None } else { ask_server(client).await };
        let parts = IdentityParts {
            server: server.to_string(),
            authority: self.authority,
            user: digest([&self.impersonation, &subject.unwrap_or_default(), &token.unwrap_or_default()]),
            confirmed_user: confirmed.map(|user| digest([&self.impersonation, &user])),
        };
        parts.into_identity()
    }
}

/// Returns the user name of Basic authentication, or the issuer and subject of a JSON Web Token.
fn holder_of(authorization: &HeaderValue) -> Option<Vec<u8>> {
    match authorization.to_str().ok()?.split_once(' ')? {
        ("Basic", login) => {
            BASE64_STANDARD.decode(login).ok()?.split(|&byte| byte == b':').next().map(<[u8]>::to_vec)
        }
        (_, token) => {
            let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
            let claims: Value = serde_json::from_slice(&claims).ok()?;
            Some(json!([claims["iss"], claims["sub"].as_str()?]).to_string().into())
        }
    }
}

/// Asks for the user's name and uid with a SelfSubjectReview, which servers support since 1.28.
async fn ask_server(client: &Client) -> Option<Vec<u8>> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let request = Request::post("/apis/authentication.k8s.io/v1/selfsubjectreviews")
        .header(CONTENT_TYPE, "application/json")
        .body(review.to_string().into_bytes());
    let review: Value =
        tokio::time::timeout(REVIEW_TIMEOUT, client.request(request.ok()?)).await.ok()?.ok()?;
    let user = &review["status"]["userInfo"];
    Some(json!([user["username"].as_str()?, user["uid"]]).to_string().into())
}

fn sorted(headers: &HeaderMap) -> Vec<u8> {
    let line = |(name, value): (&http::HeaderName, &HeaderValue)| {
        [name.as_ref(), &b":"[..], value.as_bytes(), b"\n"].concat()
    };
    let mut lines: Vec<_> = headers.iter().map(line).collect();
    lines.sort();
    lines.concat()
}

fn digest(parts: impl IntoIterator<Item: AsRef<[u8]>>) -> String {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.as_ref().len() as u64).to_le_bytes());
        context.update(part.as_ref());
    }
    BASE64_URL_SAFE_NO_PAD.encode(context.finish())
}
