//! Relays between a client and a server, acting as a load balancer, a proxy or a TLS terminator. All listen
//! on loopback, and connect only to the addresses that they were given.
#![allow(clippy::missing_errors_doc, reason = "each fails only if it cannot listen")]

use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Result, bail};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{JoinHandle, JoinSet},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig,
        crypto::CryptoProvider,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::{WebPkiClientVerifier, danger::ClientCertVerifier},
    },
};

use crate::pki::Pki;

/// The handshake that the relay expects before it forwards a client's bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Greeting {
    /// No handshake, as with a load balancer.
    None,
    /// `CONNECT`, or a request with a whole URL. The login must be `me:word`.
    HttpProxy,
    /// SOCKS 5. The login must be `me:word`.
    Socks5,
}

/// A running relay. Dropping it closes its listener and its connections.
#[derive(Debug)]
pub struct Relay {
    /// Where it listens.
    pub address: SocketAddr,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

#[derive(Debug, Default)]
struct Shared {
    upstreams: Mutex<Vec<SocketAddr>>,
    is_silent: watch::Sender<bool>,
    connections: AtomicUsize,
    bytes_to_clients: AtomicUsize,
}

impl Relay {
    /// Starts a relay to `upstream`. If `tls` gives a PKI and the name of a certificate in it, the relay
    /// speaks TLS to its clients, without offering HTTP/2.
    pub async fn start(upstream: SocketAddr, greeting: Greeting, tls: Option<(&Pki, &str)>) -> Result<Self> {
        let acceptor = tls.map(|(pki, name)| acceptor(pki, name)).transpose()?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let shared = Arc::new(Shared { upstreams: vec![upstream].into(), ..Shared::default() });
        let (address, for_task) = (listener.local_addr()?, shared.clone());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((near, _)) = listener.accept().await {
                let (shared, acceptor) = (for_task.clone(), acceptor.clone());
                connections.spawn(async move {
                    near.set_nodelay(true)?;
                    match acceptor {
                        Some(acceptor) => shared.serve(acceptor.accept(near).await?, greeting).await,
                        None => shared.serve(near, greeting).await,
                    }
                });
            }
        });
        Ok(Self { address, shared, task })
    }

    /// New connections go to the first of these that accepts.
    pub fn set_upstreams(&self, upstreams: &[SocketAddr]) {
        *self.shared.upstreams.lock().expect("nothing panics under this lock") = upstreams.into();
    }

    /// While the relay is silent, connections stay open but carry nothing. Those that were open when it fell
    /// silent never recover.
    pub fn set_silent(&self, is_silent: bool) {
        self.shared.is_silent.send_replace(is_silent);
    }

    /// How many connections it has passed on.
    pub fn connections(&self) -> usize {
        self.shared.connections.load(Ordering::Relaxed)
    }

    /// How many bytes servers have sent through it.
    pub fn bytes_to_clients(&self) -> usize {
        self.shared.bytes_to_clients.load(Ordering::Relaxed)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn acceptor(pki: &Pki, name: &str) -> Result<TlsAcceptor> {
    Ok(Arc::new(server_config(pki, name, WebPkiClientVerifier::no_client_auth())?).into())
}

fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring is the only provider in the build")]
    Arc::new(tokio_rustls::rustls::crypto::ring::default_provider())
}

fn server_config(pki: &Pki, name: &str, clients: Arc<dyn ClientCertVerifier>) -> Result<ServerConfig> {
    let certificate = CertificateDer::from_pem_file(pki.path(&format!("{name}.crt")))?;
    let key = PrivateKeyDer::from_pem_file(pki.path(&format!("{name}.key")))?;
    let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(config.with_client_cert_verifier(clients).with_single_cert(vec![certificate], key)?)
}

/// Starts a TLS server that offers HTTP/2 with the certificate `name`, and refuses clients without a
/// certificate signed by it.
pub async fn front_that_demands_a_certificate(pki: &Pki, name: &str) -> Result<SocketAddr> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(pki.path(&format!("{name}.crt")))?)?;
    let mut config = server_config(
        pki,
        name,
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?,
    )?;
    config.alpn_protocols = vec![b"h2".into()];
    let (acceptor, listener) = (TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await?);
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        let mut refused = Vec::new();
        while let Ok((socket, _)) = listener.accept().await {
            // Keep the socket open: closing could reset it before the client has read the TLS alert.
            refused.extend(acceptor.accept(socket).into_fallible().await.err());
        }
    });
    Ok(address)
}

impl Shared {
    async fn serve(&self, near: impl AsyncRead + AsyncWrite + Unpin, greeting: Greeting) -> Result<()> {
        let (mut near, mut is_silent) = (BufReader::new(near), self.is_silent.subscribe());
        is_silent.wait_for(|&is_silent| !is_silent).await?;
        let already_read = match greeting {
            Greeting::None => String::new(),
            Greeting::HttpProxy => greet_as_http_proxy(&mut near).await?,
            Greeting::Socks5 => greet_as_socks(&mut near).await.map(|()| String::new())?,
        };
        let upstreams = self.upstreams.lock().expect("nothing panics under this lock").clone();
        let mut far = TcpStream::connect(&upstreams[..]).await?;
        far.set_nodelay(true)?;
        far.write_all(already_read.as_bytes()).await?;
        self.connections.fetch_add(1, Ordering::Relaxed);
        let ((mut from_near, mut to_near), (from_far, mut to_far)) = (tokio::io::split(near), far.split());
        let mut counted = tokio_util::io::InspectReader::new(from_far, |bytes: &[u8]| {
            self.bytes_to_clients.fetch_add(bytes.len(), Ordering::Relaxed);
        });
        tokio::select! {
            biased;
            _ = async { is_silent.wait_for(|&is_silent| is_silent).await.map(drop) } => std::future::pending().await,
            _ = tokio::io::copy(&mut from_near, &mut to_far) => Ok(()),
            _ = tokio::io::copy(&mut counted, &mut to_near) => Ok(()),
        }
    }
}

/// Answers the proxy handshake. Returns the request head if it must be forwarded, or an empty string for
/// `CONNECT`.
async fn greet_as_http_proxy(near: &mut BufReader<impl AsyncRead + AsyncWrite + Unpin>) -> Result<String> {
    let mut head = String::new();
    while near.read_line(&mut head).await? > 2 {}
    if !head.contains("Basic bWU6d29yZA==") {
        near.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n").await?;
        bail!("the login is wrong");
    }
    if head.starts_with("GET http://") {
        return Ok(head);
    }
    near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    near.flush().await?;
    Ok(String::new())
}

async fn greet_as_socks(near: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> Result<()> {
    async fn counted(near: &mut (impl AsyncRead + Unpin)) -> Result<Vec<u8>> {
        let mut bytes = vec![0; near.read_u8().await?.into()];
        near.read_exact(&mut bytes).await?;
        Ok(bytes)
    }
    let (_version, _methods) = (near.read_u8().await?, counted(near).await?);
    // "Log in with a password."
    near.write_all(&[5, 2]).await?;
    let (_version, user, password) = (near.read_u8().await?, counted(near).await?, counted(near).await?);
    near.write_all(&[1, u8::from(user != b"me" || password != b"word")]).await?;
    let (_request, _host, _port) = (near.read_u32().await?, counted(near).await?, near.read_u16().await?);
    // "Connected, from 0.0.0.0:0."
    Ok(near.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?)
}
