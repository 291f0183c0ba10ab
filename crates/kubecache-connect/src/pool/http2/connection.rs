//! One HTTP/2 connection, the task that drives it, and the count of its streams.

use std::{pin::Pin, sync::Arc, task::Poll, time::Duration};

use bytes::Bytes;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use h2::client::SendRequest;
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

use super::{
    Dialing,
    liveness::{Heard, Monitored, until_silent},
};
use crate::{dialer::in_time, failure::Failure};

/// How much of a response the server may send before it is read. Go uses the same value.
const STREAM_WINDOW: u32 = 4 << 20;
/// The protocol's maximum. This allocates nothing: memory is bounded by the windows of the streams.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
/// This many unread responses fill less than half of the connection's window, so they can never stall another
/// response.
const MOST_STREAMS: usize = 250;
/// kube-apiserver's stream limit, which is assumed until the server announces its own.
const USUAL_STREAMS: usize = 100;
const MAX_FRAME_BYTES: u32 = 256 << 10;
const MAX_HEADER_BYTES: u32 = 1 << 20;
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);

/// `None` if the server picked HTTP/1.1.
type Opened = Result<Option<SendRequest<Bytes>>, Failure>;

/// After this is dropped, the connection closes when its last stream has ended.
pub(super) struct Connection {
    opened: Shared<BoxFuture<'static, Opened>>,
    usage: Arc<Mutex<Usage>>,
}

struct Usage {
    reserved: usize,
    last_release: Instant,
    /// Whether the connection takes no more requests.
    is_retired: bool,
    /// Why the connection ended. The error that h2 gives its streams has less detail.
    failure: Option<Failure>,
}

/// The right to one stream.
pub(super) struct Reservation {
    opened: Shared<BoxFuture<'static, Opened>>,
    usage: Arc<Mutex<Usage>>,
    /// How many streams were reserved, including this one, when this one was reserved.
    rank: usize,
}

impl Connection {
    /// Starts connecting, and reserves the first stream.
    pub(super) fn open(dialing: Dialing, timeout: Option<Duration>) -> (Self, Reservation) {
        let usage = Usage { reserved: 0, last_release: Instant::now(), is_retired: false, failure: None };
        let (usage, (tell, told)) = (Arc::new(Mutex::new(usage)), oneshot::channel());
        let opened = told.map(|told| told.unwrap_or_else(|_| Err(Failure::new("the runtime has shut down"))));
        let connection = Self { opened: opened.boxed().shared(), usage: usage.clone() };
        let reservation = connection.reserve_in(&mut usage.lock());
        tokio::spawn(run(dialing, timeout, usage, tell));
        (connection, reservation)
    }

    pub(super) fn is_retired(&self) -> bool {
        // If its runtime shut down, the task ended without setting `is_retired`, so check the result of
        // opening too.
        self.usage.lock().is_retired || matches!(self.opened.peek(), Some(Err(_)))
    }

    pub(super) fn reserve(&self) -> Option<Reservation> {
        let limit = match self.opened.peek() {
            Some(Ok(Some(sender))) => limit_of(sender),
            _ => USUAL_STREAMS,
        };
        let mut usage = self.usage.lock();
        (!usage.is_retired && usage.reserved < limit).then(|| self.reserve_in(&mut usage))
    }

    fn reserve_in(&self, usage: &mut Usage) -> Reservation {
        usage.reserved += 1;
        Reservation { opened: self.opened.clone(), usage: self.usage.clone(), rank: usage.reserved }
    }
}

/// The stream limit, but at least 1. A server may allow no streams for a while, and a request should then
/// wait on this connection, because a new one would do no better.
fn limit_of(sender: &SendRequest<Bytes>) -> usize {
    sender.current_max_send_streams().clamp(1, MOST_STREAMS)
}

impl Reservation {
    /// Waits until the connection is made.
    pub(super) async fn sender(&self) -> Opened {
        self.opened.clone().await
    }

    pub(super) fn is_within_limit(&self, sender: &SendRequest<Bytes>) -> bool {
        self.rank <= limit_of(sender)
    }

    pub(super) fn retire_connection(&self) {
        self.usage.lock().is_retired = true;
    }

    pub(super) fn explain(&self, error: &h2::Error) -> Failure {
        let of_connection = self.usage.lock().failure.clone().filter(|_| error.is_io());
        of_connection.unwrap_or_else(|| Failure::of(error))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut usage = self.usage.lock();
        usage.reserved -= 1;
        usage.last_release = Instant::now();
    }
}

type Driver = h2::client::Connection<Monitored, Bytes>;

async fn run(
    dialing: Dialing,
    timeout: Option<Duration>,
    usage: Arc<Mutex<Usage>>,
    tell: oneshot::Sender<Opened>,
) {
    // A failed `send` is ignored. If nobody is waiting any more, the connection serves the next request.
    let (mut driver, heard) = match in_time(timeout, Box::pin(handshake(dialing))).await {
        Ok(Some((sender, driver, heard))) => {
            let _ = tell.send(Ok(Some(sender)));
            (driver, heard)
        }
        unusable => {
            usage.lock().is_retired = true;
            let _ = tell.send(unusable.map(|_| None));
            return;
        }
    };
    let pings = driver.ping_pong();
    let failure = tokio::select! {
        // Read whatever has arrived before deciding that the connection is silent.
        biased;
        ended = &mut driver => ended.err().map(|error| failure_of(&error, &heard)),
        silence = until_silent(pings, &heard) => Some(silence),
        () = until_idle(&usage) => None,
    };
    let mut usage = usage.lock();
    (usage.is_retired, usage.failure) = (true, failure);
    // The driver is dropped only now. That fails the remaining streams, which then find the reason in
    // `usage`.
}

async fn handshake(
    dialing: Dialing,
) -> Result<Option<(SendRequest<Bytes>, Driver, Arc<Mutex<Heard>>)>, Failure> {
    let Some(stream) = dialing.await? else { return Ok(None) };
    let (stream, heard) = Monitored::new(stream);
    let (sender, mut driver) = h2::client::Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME_BYTES)
        .max_header_list_size(MAX_HEADER_BYTES)
        .enable_push(false)
        // Turn off h2's protection against floods of resets, because dropping many watches at once is normal
        // here.
        .max_local_error_reset_streams(None)
        // Start at zero, so that a nonzero limit shows that the server's settings have arrived.
        .initial_max_send_streams(0)
        .handshake(stream)
        .await
        .map_err(|error| Failure::of(&error))?;
    std::future::poll_fn(|cx| match Pin::new(&mut driver).poll(cx) {
        Poll::Ready(Err(error)) => Poll::Ready(Err(failure_of(&error, &heard))),
        Poll::Ready(Ok(())) => Poll::Ready(Err(Failure::new("the connection was closed at once"))),
        Poll::Pending if driver.max_concurrent_send_streams() > 0 => Poll::Ready(Ok(())),
        Poll::Pending => Poll::Pending,
    })
    .await?;
    Ok(Some((sender, driver, heard)))
}

fn failure_of(error: &h2::Error, heard: &Mutex<Heard>) -> Failure {
    heard.lock().failure.clone().unwrap_or_else(|| Failure::of(error))
}

/// Waits until the connection has been unused for `IDLE_TIMEOUT`, and retires it. Both happen under one lock,
/// so that no request can reserve a stream in between.
async fn until_idle(usage: &Mutex<Usage>) {
    loop {
        let next_look = {
            let mut usage = usage.lock();
            let since = if usage.reserved == 0 { usage.last_release } else { Instant::now() };
            if since.elapsed() >= IDLE_TIMEOUT {
                usage.is_retired = true;
                return;
            }
            since + IDLE_TIMEOUT
        };
        tokio::time::sleep_until(next_look).await;
    }
}
