//! The tower service behind kube's client. It adds credentials and headers to each request, and picks the
//! connection pool.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Request, Response, StatusCode, Version,
    header::{ACCEPT_ENCODING, AUTHORIZATION, USER_AGENT},
};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use kube_client::{
    Client,
    client::{Body, ConfigExt},
};
use kubecache_diagnostics::{Cause, CauseKind, Identity, internal::Peer};
use parking_lot::Mutex;
use tower::{BoxError, ServiceBuilder};

use crate::{
    ConnectError,
    credentials::{Credential, Credentials},
    dialer::Dialer,
    environment::Environment,
    failure::{Failure, FailureKind},
    identity::Configured,
    impersonation,
    pool::{self, Pool, PoolOptions},
    proxy::Address,
    settings::{Settings, Timeouts},
    tls,
};

const AGENT: HeaderValue = HeaderValue::from_static(concat!("kubecache/", env!("CARGO_PKG_VERSION")));

pub(crate) struct Transport {
    server: Arc<Address>,
    peer: Arc<Peer>,
    credentials: Arc<Credentials>,
    /// The connections that use the latest client certificate.
    pool: Mutex<Arc<Pool>>,
    pool_options: PoolOptions,
    user_agent: HeaderValue,
    /// Headers that are added to every request.
    headers: HeaderMap,
    compresses: bool,
    response_timeout: Option<Duration>,
}

impl Transport {
    pub(crate) async fn start(
        mut settings: Settings,
        timeouts: Timeouts,
        environment: &Environment,
    ) -> Result<(Client, Arc<Self>), ConnectError> {
        tls::install_provider();
        let dialer = Dialer::new(&settings.config, environment)?;
        let mut headers = HeaderMap::from_iter(std::mem::take(&mut settings.config.headers));
        headers.extend(impersonation::headers(&settings.config.auth_info)?);
        let user_agent = headers.remove(USER_AGENT).unwrap_or(AGENT);
        let server = dialer.server.clone();
        let credentials = Credentials::start(&settings, timeouts.credential, environment)
            .await
            .map_err(|error| naming_the_server(error, &server))?;

        let Settings { mut config, user_entry } = settings;
        config.cluster_url = server.url.clone();
        let allows_http2 = environment.variable("DISABLE_HTTP2").is_none();
        let pool_options = PoolOptions { allows_http2, write_timeout: config.write_timeout };
        let user = config.auth_info.impersonate.clone().or(user_entry.map(|entry| entry.name));
        let transport = Arc::new(Self {
            peer: Arc::new(Peer { url: server.to_string(), user }),
            credentials,
            pool: Arc::new(Pool::new(dialer, pool_options)).into(),
            pool_options,
            user_agent,
            headers,
            // On loopback, compressing takes longer than sending.
            compresses: !config.disable_compression && !server.is_loopback(),
            response_timeout: timeouts.response,
            server: Arc::new(server),
        });
        let sender = transport.clone();
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .service_fn(move |request| sender.clone().send(request));
        Ok((Client::new(service, &config.default_namespace), transport))
    }

    /// Determines the client's identity. `client` must be the one that sends through this transport.
    pub(crate) async fn identity(
        &self,
        configured: Configured,
        client: &Client,
    ) -> Result<Identity, ConnectError> {
        let credential =
            self.credentials.current().await.map_err(|error| naming_the_server(error, &self.server))?;
        Ok(configured.identity(&self.server, &credential, client).await)
    }

    async fn send(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> Result<Response<UnsyncBoxBody<Bytes, io::Error>>, BoxError> {
        let (mut head, body) = request.into_parts();
        head.headers.entry(USER_AGENT).or_insert_with(|| self.user_agent.clone());
        for (name, value) in &self.headers {
            head.headers.append(name, value.clone());
        }
        if !self.compresses {
            head.headers.remove(ACCEPT_ENCODING);
        }
        if let Some(login) = self.server.authorization() {
            head.headers.entry(AUTHORIZATION).or_insert(login);
        }
        let request = Request::from_parts(head, body.collect_bytes().await?);
        let mut response = self.send_with_renewal(&request).await?;
        // A Go server answers plain HTTP on a TLS port with a bare HTTP/1.0 400. The API server's own 400
        // uses HTTP/1.1 and has a content type.
        let is_bare_refusal = response.status() == StatusCode::BAD_REQUEST
            && response.version() == Version::HTTP_10
            && response.headers().is_empty();
        if is_bare_refusal && !self.server.is_https() {
            return Err(Failure::new("it expects TLS; write https:// before its address")
                .before_response(&self.server)
                .into());
        }
        response.extensions_mut().insert(self.peer.clone());
        let server = self.server.clone();
        Ok(response.map(|body| body.map_err(move |failure| failure.during_response(&server)).boxed_unsync()))
    }

    /// Sends a request. If the credential is refused, a read is retried once with a renewed one. A write is
    /// not retried, because the 401 may have come from a proxy or an aggregated API after the server had
    /// acted.
    async fn send_with_renewal(&self, request: &Request<Bytes>) -> Result<Response<pool::Body>, Cause> {
        let credential = self.credentials.current().await.map_err(|error| self.cause_of(error))?;
        let (mut result, was_refused) = self.send_with(&credential, request).await;
        if was_refused && request.method().is_safe() {
            let renewed = self.credentials.current().await.map_err(|error| self.cause_of(error))?;
            if !renewed.is_same_as(&credential) {
                (result, _) = self.send_with(&renewed, request).await;
            } else if let Some(error) = self.credentials.renewal_failure() {
                return Err(self.cause_of(error));
            }
        }
        result.map_err(|failure| failure.before_response(&self.server))
    }

    /// The outcome, and whether the credential was refused.
    async fn send_with(
        &self,
        credential: &Arc<Credential>,
        request: &Request<Bytes>,
    ) -> (Result<Response<pool::Body>, Failure>, bool) {
        // A request's own `Authorization` header takes precedence, and the response then says nothing about
        // our credential.
        let has_own_authorization = request.headers().contains_key(AUTHORIZATION);
        let mut request = request.clone();
        if let Some(authorization) = &credential.authorization {
            request.headers_mut().entry(AUTHORIZATION).or_insert_with(|| authorization.clone());
        }
        let pool = self.pool_for(credential);
        let result = match self.response_timeout {
            Some(timeout) => tokio::time::timeout(timeout, pool.send(request)).await.unwrap_or_else(|_| {
                Err(Failure::new(format_args!("it has not answered within {timeout:?}; allow more time")))
            }),
            None => pool.send(request).await,
        };
        let was_refused = match &result {
            Ok(_) if has_own_authorization => false,
            Ok(response) if response.status() == StatusCode::UNAUTHORIZED => true,
            Ok(_) => {
                self.credentials.note_accepted(credential);
                false
            }
            Err(failure) => failure.kind == FailureKind::CertificateRefused,
        };
        if was_refused {
            self.credentials.note_refused(credential);
        }
        (result, was_refused)
    }

    /// Returns the pool for this credential. A client certificate is presented during the TLS handshake, so a
    /// new one needs new connections.
    fn pool_for(&self, credential: &Credential) -> Arc<Pool> {
        let mut pool = self.pool.lock();
        if pool.dialer().identity != credential.identity {
            let mut dialer = pool.dialer().clone();
            dialer.identity.clone_from(&credential.identity);
            *pool = Arc::new(Pool::new(dialer, self.pool_options));
        }
        pool.clone()
    }

    fn cause_of(&self, error: ConnectError) -> Cause {
        Cause::new(CauseKind::Unreachable, naming_the_server(error, &self.server).to_string())
    }
}

fn naming_the_server(error: ConnectError, server: &Address) -> ConnectError {
    error.about(format_args!("no credentials for the server {server}"))
}
