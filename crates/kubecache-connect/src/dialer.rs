//! Opens one connection: TCP, then a proxy if there is one, then TLS.

use std::{
    error::Error,
    future::{Ready, ready},
    task::{Context, Poll},
    time::Duration,
};

use http::Uri;
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use kube_client::Config;
use tokio::io::{AsyncRead, AsyncWrite};
use tower::{Service, ServiceExt};

use crate::{
    ConnectError,
    environment::Environment,
    failure::Failure,
    proxy::{Address, proxy_for},
    socket::Socket,
    tls::{Identity, Trust},
};

/// HTTP/1.1 has no pings, so TCP keepalive has to detect a dead connection. After 10 s of silence it sends
/// two probes, 5 s apart.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(10);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_PROBES: u32 = 2;

const HTTP2: &[u8] = b"h2";
const HTTP1: &[u8] = b"http/1.1";

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Io for T {}

pub(crate) type Stream = Box<dyn Io>;

/// A new connection, on which no HTTP has been sent yet.
pub(crate) struct Dialed {
    pub(crate) stream: Stream,
    pub(crate) is_http2: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Offer {
    Http1,
    Http2OrHttp1,
}

#[derive(Clone)]
pub(crate) struct Dialer {
    pub(crate) server: Address,
    pub(crate) identity: Option<Identity>,
    pub(crate) connect_timeout: Option<Duration>,
    /// `None` for `http://`.
    trust: Option<Trust>,
    proxy: Option<Proxy>,
}

#[derive(Clone)]
struct Proxy {
    address: Address,
    /// `None` unless it is `https://`.
    trust: Option<Trust>,
}

impl Dialer {
    pub(crate) fn new(config: &Config, environment: &Environment) -> Result<Self, ConnectError> {
        let server = Address::of(&config.cluster_url);
        let trust = server.is_https().then(|| Trust::of_server(&server, config)).transpose()?;
        let proxy = match proxy_for(&server, config.proxy_url.as_ref(), environment)? {
            Some(address) => {
                let trust = address.is_https().then(|| Trust::of_proxy(&address, config)).transpose()?;
                Some(Proxy { address, trust })
            }
            None => None,
        };
        Ok(Self { server, identity: None, connect_timeout: config.connect_timeout, trust, proxy })
    }

    /// The proxy, if requests are sent to it directly instead of through a tunnel. That is the case for an
    /// `http://` server behind an HTTP proxy.
    pub(crate) fn forwarding_proxy(&self) -> Option<&Address> {
        let proxy = &self.proxy.as_ref()?.address;
        (!self.server.is_https() && !proxy.is_socks()).then_some(proxy)
    }

    pub(crate) async fn dial(&self, offer: Offer) -> Result<Dialed, Failure> {
        let stream = match &self.proxy {
            Some(proxy) => self.through(proxy).await.map_err(|failure| failure.at_proxy(&proxy.address))?,
            None => tcp(&self.server, self.connect_timeout).await?,
        };
        match &self.trust {
            Some(trust) => self.secure(stream, trust, offer).await,
            None => Ok(Dialed { stream, is_http2: false }),
        }
    }

    async fn through(&self, proxy: &Proxy) -> Result<Stream, Failure> {
        let mut stream = tcp(&proxy.address, self.connect_timeout).await?;
        if let Some(trust) = &proxy.trust {
            stream = self.secure(stream, trust, Offer::Http1).await?.stream;
        }
        if self.forwarding_proxy().is_some() {
            return Ok(stream);
        }
        let dialed = AlreadyDialed(Some(stream));
        let (proxy_url, server) = (proxy.address.url.clone(), with_port(&self.server)?);
        let tunnel = if proxy.address.is_socks() {
            let mut socks = SocksV5::new(proxy_url, dialed);
            if let Some((user, password)) = proxy.address.login.clone() {
                socks = socks.with_auth(user, password);
            }
            socks.call(server).await.map_err(|error| {
                Failure::new(format_args!(
                    "{error}; check the login in its URL, its rules, and that it speaks SOCKS 5"
                ))
            })?
        } else {
            let mut tunnel = Tunnel::new(proxy_url, dialed);
            if let Some(authorization) = proxy.address.authorization() {
                tunnel = tunnel.with_auth(authorization);
            }
            tunnel.call(server).await.map_err(failure)?
        };
        Ok(tunnel.into_inner())
    }

    async fn secure(&self, stream: Stream, trust: &Trust, offer: Offer) -> Result<Dialed, Failure> {
        let protocols: &[_] = match offer {
            Offer::Http1 => &[HTTP1],
            Offer::Http2OrHttp1 => &[HTTP2, HTTP1],
        };
        let connector = trust.connector(self.identity.as_ref(), protocols).map_err(failure)?;
        let stream = connector.connect(trust.name(), stream).await.map_err(failure)?;
        Ok(Dialed { is_http2: stream.get_ref().1.alpn_protocol() == Some(HTTP2), stream: Box::new(stream) })
    }
}

/// hyper-util's proxy connectors insist on opening the connection themselves, so this connector hands them
/// one that is already open.
struct AlreadyDialed(Option<Stream>);

impl Service<Uri> for AlreadyDialed {
    type Response = TokioIo<Stream>;
    type Error = Failure;
    type Future = Ready<Result<Self::Response, Failure>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        ready(self.0.take().map(TokioIo::new).ok_or_else(|| Failure::new("the connection is in use")))
    }
}

/// Gives up on `connecting` after `timeout`.
pub(crate) async fn in_time<T>(
    timeout: Option<Duration>,
    connecting: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let Some(timeout) = timeout else { return connecting.await };
    tokio::time::timeout(timeout, connecting)
        .await
        .map_err(|_| Failure::silence("no connection was made", timeout))?
}

async fn tcp(address: &Address, timeout: Option<Duration>) -> Result<Stream, Failure> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    // The connector divides this among the host's addresses, so that one that does not answer leaves time for
    // the others.
    connector.set_connect_timeout(timeout);
    // Keepalive probes are not sent while data is waiting to be acknowledged, so that case needs its own
    // timeout.
    #[cfg(target_os = "linux")]
    connector.set_tcp_user_timeout(Some(KEEPALIVE_IDLE + KEEPALIVE_INTERVAL * KEEPALIVE_PROBES));
    connector.set_keepalive(Some(KEEPALIVE_IDLE));
    connector.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
    connector.set_keepalive_retries(Some(KEEPALIVE_PROBES));
    match connector.oneshot(with_port(address)?).await {
        Ok(stream) => Ok(Box::new(Socket::new(stream.into_inner()))),
        // If the process is out of file descriptors, a DNS lookup fails as if the host did not exist. Try to
        // open a pipe to detect that, and report it instead.
        Err(error) => Err(std::io::pipe().map_or_else(failure, |_| failure(error))),
    }
}

fn with_port(address: &Address) -> Result<Uri, Failure> {
    format!("http://{}:{}", address.url.host().unwrap_or_default(), address.port()).parse().map_err(failure)
}

fn failure(error: impl Error + 'static) -> Failure {
    Failure::of(&error)
}
