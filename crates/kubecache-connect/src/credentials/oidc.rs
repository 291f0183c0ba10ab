//! `auth-provider: oidc`: an ID token, which is refreshed at its issuer.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::{
    Request, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE},
    request::Builder,
};
use http_body_util::{BodyExt, Limited};
use kube_client::{Config, config::AuthProviderConfig};
use parking_lot::Mutex;
use serde_json::Value;

use super::{Credential, bearer};
use crate::{
    ConnectError,
    dialer::Dialer,
    environment::Environment,
    kubeconfig::{decode_data, provider_config, update_provider_config},
    pool::{Pool, PoolOptions},
    proxy::{Address, basic_authorization},
    settings::UserEntry,
    tls,
};

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
/// A token is refreshed this long before it expires, to allow for clock skew. kubectl does the same.
const EXPIRY_MARGIN: Duration = Duration::from_secs(10);
const TIME_TO_SAVE: Duration = Duration::from_millis(500);
const MAX_REPLY_BYTES: usize = 1 << 20;
/// The error codes of RFC 6749. Nothing else from a response is quoted in errors, because an issuer may echo
/// the token.
const ERROR_CODES: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

pub(super) struct Oidc {
    settings: HashMap<String, String>,
    tokens: Mutex<Tokens>,
    /// The tokens that the kubeconfig held when it was last read or written.
    in_kubeconfig: Mutex<Tokens>,
    user_entry: Option<UserEntry>,
    environment: Environment,
}

#[derive(Clone, PartialEq)]
struct Tokens {
    id: String,
    refresh: String,
}

impl Oidc {
    pub(super) fn new(
        provider: &AuthProviderConfig,
        user_entry: Option<UserEntry>,
        environment: &Environment,
    ) -> Self {
        let field = |name| provider.config.get(name).cloned().unwrap_or_default();
        let tokens = Tokens { id: field(ID_TOKEN), refresh: field(REFRESH_TOKEN) };
        Self {
            settings: provider.config.clone(),
            in_kubeconfig: tokens.clone().into(),
            tokens: tokens.into(),
            user_entry,
            environment: environment.clone(),
        }
    }

    pub(super) async fn fetch(&self, was_refused: bool) -> Result<Credential, ConnectError> {
        let last_id = self.tokens.lock().id.clone();
        self.adopt_tokens_of_kubectl();
        let tokens = self.tokens.lock().clone();
        let is_refused = was_refused && tokens.id == last_id;
        match credential_of(&tokens.id) {
            // Without a refresh token there is no way to get a better one, so send this one and let the
            // server decide.
            Ok(credential) if tokens.refresh.is_empty() || !(is_refused || credential.has_expired()) => {
                Ok(credential)
            }
            _ => {
                let refreshed = match self.refresh(&tokens.refresh).await {
                    Ok(refreshed) => {
                        self.keep(&refreshed);
                        refreshed
                    }
                    Err(problem) => self.tokens_of_a_faster_process(&tokens).await.ok_or_else(|| {
                        ConnectError::credentials(format_args!(
                            "the OIDC token cannot be refreshed: {problem}"
                        ))
                    })?,
                };
                credential_of(&refreshed.id).map_err(|problem| {
                    ConnectError::credentials(format_args!(
                        "the OIDC issuer's id_token {problem}; log in again"
                    ))
                })
            }
        }
    }

    /// Picks up new tokens from the kubeconfig. kubectl may have refreshed them since we last looked, which
    /// can invalidate our refresh token.
    fn adopt_tokens_of_kubectl(&self) {
        let Some(config) = self.user_entry.as_ref().and_then(provider_config) else { return };
        // If the kubeconfig's user now has another issuer or client, its tokens are not meant for this
        // cluster.
        if ["idp-issuer-url", "client-id"]
            .into_iter()
            .any(|name| config[name].as_str() != self.setting(name).ok())
        {
            return;
        }
        let field = |name: &str| config[name].as_str().unwrap_or_default().to_owned();
        let found = Tokens { id: field(ID_TOKEN), refresh: field(REFRESH_TOKEN) };
        if std::mem::replace(&mut *self.in_kubeconfig.lock(), found.clone()) != found {
            *self.tokens.lock() = found;
        }
    }

    /// After a failed refresh, waits briefly and looks for new tokens in the kubeconfig. If several programs
    /// refresh at once, the issuer may serve only one of them, which then saves its tokens there.
    async fn tokens_of_a_faster_process(&self, spent: &Tokens) -> Option<Tokens> {
        self.user_entry.as_ref()?;
        tokio::time::sleep(TIME_TO_SAVE).await;
        self.adopt_tokens_of_kubectl();
        Some(self.tokens.lock().clone()).filter(|found| found.id != spent.id)
    }

    fn keep(&self, tokens: &Tokens) {
        *self.tokens.lock() = tokens.clone();
        let Some(user) = &self.user_entry else { return };
        match update_provider_config(user, &[(ID_TOKEN, &tokens.id), (REFRESH_TOKEN, &tokens.refresh)]) {
            Ok(()) => *self.in_kubeconfig.lock() = tokens.clone(),
            Err(problem) => tracing::warn!(
                kubeconfig = ?user.file,
                problem,
                "the refreshed OIDC tokens are not saved, so the next start may need a new login"
            ),
        }
    }

    fn setting(&self, name: &str) -> Result<&str, String> {
        self.settings.get(name).map(String::as_str).ok_or_else(|| format!("there is no {name}; log in again"))
    }

    async fn refresh(&self, refresh_token: &str) -> Result<Tokens, String> {
        if refresh_token.is_empty() {
            return Err(format!("there is no {REFRESH_TOKEN}; log in again"));
        }
        let issuer = self.setting("idp-issuer-url")?.trim_end_matches('/');
        let discovery = Request::get(format!("{issuer}/.well-known/openid-configuration"));
        let (code, document) = self.ask(discovery, String::new()).await?;
        let endpoint = document["token_endpoint"].as_str().filter(|_| code.is_success());
        let endpoint = endpoint
            .ok_or_else(|| format!("the issuer names no token_endpoint ({code}); check idp-issuer-url"))?;

        let (client_id, secret) =
            (self.setting("client-id")?, self.setting("client-secret").unwrap_or_default());
        let grant = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        let post = || Request::post(endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        // Issuers differ in where they expect the client id and secret. Like kubectl, try the `Authorization`
        // header first and then the form.
        let escaped = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let login = basic_authorization(&escaped(client_id), &escaped(secret))
            .ok_or("the client-id cannot be sent")?;
        let (mut code, mut reply) = self.ask(post().header(AUTHORIZATION, login), form(&grant)).await?;
        if code.is_client_error() {
            let login = [("client_id", client_id), ("client_secret", secret)];
            (code, reply) = self.ask(post(), form(&[grant, login].concat())).await?;
        }
        if !code.is_success() {
            let reason = ERROR_CODES.into_iter().find(|known| reply["error"] == *known);
            return Err(format!("the issuer answers {}; log in again", reason.unwrap_or(code.as_str())));
        }
        let field = |name: &str| reply[name].as_str().filter(|text| !text.is_empty());
        Ok(Tokens {
            id: field("id_token")
                .ok_or("the issuer sent no id_token; log in again with the scope `openid`")?
                .into(),
            refresh: field("refresh_token").unwrap_or(refresh_token).into(),
        })
    }

    /// Sends a request to the issuer. Returns the status code and the body, which is null unless it is JSON.
    async fn ask(&self, request: Builder, body: String) -> Result<(StatusCode, Value), String> {
        let request = request.header(ACCEPT, "application/json").body(Bytes::from(body)).ok();
        let request = request.filter(|request| request.uri().host().is_some());
        let request = request.ok_or("the issuer has no usable URL; check idp-issuer-url")?;
        let mut config = Config::new(request.uri().clone());
        if let Ok(data) = self.setting("idp-certificate-authority-data") {
            let pem = decode_data(data, "idp-certificate-authority-data")?;
            config.root_cert = Some(tls::certificates(&pem).iter().map(|der| der.to_vec()).collect());
        } else {
            config.root_cert_file = self.setting("idp-certificate-authority").ok().map(Into::into);
        }
        let issuer = Address::of(request.uri());
        let unreachable = |problem: &dyn std::fmt::Display| {
            let problem = problem.to_string().replace("certificate-authority", "idp-certificate-authority");
            format!("cannot reach {}:{}: {problem}", issuer.host(), issuer.port())
        };
        let dialer = Dialer::new(&config, &self.environment).map_err(|error| unreachable(&error))?;
        let pool = Pool::new(dialer, PoolOptions { allows_http2: true, write_timeout: None });
        let (head, body) = pool.send(request).await.map_err(|failure| unreachable(&failure))?.into_parts();
        let body =
            Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(|error| unreachable(&error))?;
        Ok((head.status, serde_json::from_slice(&body.to_bytes()).unwrap_or_default()))
    }
}

fn form(fields: &[(&str, &str)]) -> String {
    let filled = fields.iter().filter(|(_, value)| !value.is_empty());
    form_urlencoded::Serializer::new(String::new()).extend_pairs(filled).finish()
}

/// Builds a credential from an ID token. Only its expiry is read; checking the signature is the server's job.
fn credential_of(id_token: &str) -> Result<Credential, &'static str> {
    let claims = id_token
        .split('.')
        .nth(1)
        .and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).ok());
    let expiry = claims.and_then(|claims| serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64());
    let since_epoch = expiry.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
    let expires =
        since_epoch.and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time.saturating_sub(EXPIRY_MARGIN)));
    Ok(Credential { authorization: Some(bearer(id_token)?), identity: None, expires })
}
