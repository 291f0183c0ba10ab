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

/// The most that the server may send of a response before it is read. It is Go's figure.
const STREAM_WINDOW: u32 = 4 << 20;
/// The protocol's maximum. It is no buffer: only the streams' windows bound the memory.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
/// So many unread responses fill under half of the connection's window, so they can never stall another.
const MOST_STREAMS: usize = 250;
/// What kube-apiserver allows. It is assumed until the server has said.
const USUAL_STREAMS: usize = 100;
const MAX_FRAME_BYTES: u32 = 256 << 10;
const MAX_HEADER_BYTES: u32 = 1 << 20;
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);

/// `None` if the server picked HTTP/1.1.
type Opened = Result<Option<SendRequest<Bytes>>, Failure>;

/// When it is dropped, the connection ends with its last stream.
pub(super) struct Connection {
    opened: Shared<BoxFuture<'static, Opened>>,
    usage: Arc<Mutex<Usage>>,
}

struct Usage {
    reserved: usize,
    last_release: Instant,
    /// It takes no more requests.
    is_retired: bool,
    /// Why it ended. h2 tells its streams less than that.
    failure: Option<Failure>,
}

/// The right to one stream.
pub(super) struct Reservation {
    opened: Shared<BoxFuture<'static, Opened>>,
    usage: Arc<Mutex<Usage>>,
    /// How many streams were reserved with this one.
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
        // Its task cannot retire it if that has ended with its runtime.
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

/// A server may allow no streams for a while. A request then waits there, since new connections would fare no better.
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
    // Nobody may be waiting any more, in which case the connection serves the next request.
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
        // What has arrived is read before the link is called silent.
        biased;
        ended = &mut driver => ended.err().map(|error| failure_of(&error, &heard)),
        silence = until_silent(pings, &heard) => Some(silence),
        () = until_idle(&usage) => None,
    };
    let mut usage = usage.lock();
    (usage.is_retired, usage.failure) = (true, failure);
    // Dropping the driver now fails the streams that are left, which then find the reason.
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
        // Dropping many watches at once is ordinary here, and no attack by the server.
        .max_local_error_reset_streams(None)
        // The limit leaves zero when the server's settings arrive.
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

/// Retires the connection under the same lock that finds it unused, so that no request can slip in.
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
