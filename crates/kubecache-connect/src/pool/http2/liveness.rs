//! Detects a dead connection by pinging it.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use h2::{Ping, PingPong};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, sleep, sleep_until},
};

use crate::{dialer::Stream, failure::Failure};

const PING_AFTER: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns once nothing at all has arrived after a ping. Any byte counts as an answer, because on a slow link
/// the pong may be queued far behind a list.
pub(super) async fn until_silent(mut pings: Option<PingPong>, heard: &Mutex<Heard>) -> Failure {
    loop {
        let last_at = heard.lock().last_at;
        sleep_until(last_at + PING_AFTER).await;
        if heard.lock().last_at != last_at {
            continue;
        }
        let Some(pings) = &mut pings else { return std::future::pending().await };
        // h2 sends no new ping until the previous pong has been collected. If that pong is still on its way,
        // it serves as the answer.
        let _ = pings.poll_pong(&mut Context::from_waker(std::task::Waker::noop()));
        let _ = pings.send_ping(Ping::opaque());
        sleep(PING_TIMEOUT).await;
        if heard.lock().last_at == last_at {
            return Failure::silence("the link is silent, and a ping got no answer", PING_TIMEOUT);
        }
    }
}

/// When a connection last received something, and its first read error.
pub(super) struct Heard {
    last_at: Instant,
    /// Kept here because h2 turns a read error into text, which would hide that our certificate was refused.
    pub(super) failure: Option<Failure>,
}

/// A stream that records its reads in a `Heard`.
pub(super) struct Monitored {
    stream: Stream,
    heard: Arc<Mutex<Heard>>,
}

impl Monitored {
    pub(super) fn new(stream: Stream) -> (Self, Arc<Mutex<Heard>>) {
        let heard = Arc::new(Mutex::new(Heard { last_at: Instant::now(), failure: None }));
        (Self { stream, heard: heard.clone() }, heard)
    }
}

impl AsyncRead for Monitored {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        match &read {
            Poll::Ready(Ok(())) => self.heard.lock().last_at = Instant::now(),
            Poll::Ready(Err(error)) => _ = self.heard.lock().failure.get_or_insert(Failure::of(error)),
            Poll::Pending => {}
        }
        read
    }
}

impl AsyncWrite for Monitored {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
