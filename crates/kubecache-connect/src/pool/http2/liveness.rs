//! Finds a link that has gone silent, by pinging it.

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

/// Returns when nothing at all has come in answer to a ping. Any byte counts, since on a slow link the pong may be
/// far behind a list.
pub(super) async fn until_silent(mut pings: Option<PingPong>, last_heard: &Mutex<Instant>) -> Failure {
    loop {
        let heard = *last_heard.lock();
        sleep_until(heard + PING_AFTER).await;
        if *last_heard.lock() != heard {
            continue;
        }
        let Some(pings) = &mut pings else { return std::future::pending().await };
        // h2 takes no ping until the last pong has been collected. While that is on its way, it serves as well.
        let _ = pings.poll_pong(&mut Context::from_waker(std::task::Waker::noop()));
        let _ = pings.send_ping(Ping::opaque());
        sleep(PING_TIMEOUT).await;
        if *last_heard.lock() == heard {
            return Failure::silence("the link is silent, and a ping got no answer", PING_TIMEOUT);
        }
    }
}

/// A stream that notes when it last brought a byte.
pub(super) struct Monitored {
    stream: Stream,
    last_heard: Arc<Mutex<Instant>>,
}

impl Monitored {
    pub(super) fn new(stream: Stream) -> (Self, Arc<Mutex<Instant>>) {
        let last_heard = Arc::new(Mutex::new(Instant::now()));
        (Self { stream, last_heard: last_heard.clone() }, last_heard)
    }
}

impl AsyncRead for Monitored {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        if read.is_ready() {
            *self.last_heard.lock() = Instant::now();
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
