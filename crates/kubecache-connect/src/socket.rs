//! A TCP socket that reads a large response in batches.
//!
//! kube-apiserver writes each object of a list separately. A reader that keeps up is woken for every object,
//! and those wake-ups cost more than decrypting and storing the objects.
//!
//! So while a large response is arriving, a reader that has drained the socket sleeps for a millisecond, and
//! then reads what has accumulated in large pieces. During that time the socket is deregistered from tokio's
//! poller, which would otherwise wake a thread for every packet, even if no task is waiting. Single watch
//! events and small responses are read immediately, as on any socket.

use std::{
    io::{self, Read, Write},
    pin::Pin,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    runtime::Handle,
    task::JoinHandle,
    time::Instant,
};

/// If this many bytes arrive within [`WINDOW`], with no write in between, a large response is assumed to be
/// arriving.
const BULK_BYTES: usize = 64 << 10;
const WINDOW: Duration = Duration::from_millis(10);
const PAUSE: Duration = Duration::from_millis(1);

pub(crate) struct Socket {
    mode: Mode,
    /// Needed to register the socket and to time pauses, because an upgraded connection may be used from a
    /// thread outside the runtime.
    runtime: Handle,
    /// The number of bytes read recently. It is reset by a write, and when a new window or a pause begins.
    received: usize,
    window_began: Instant,
    /// Only the poller can wake a blocked writer, so the socket must stay registered while this is set.
    has_waiting_writer: bool,
    /// The buffer for batched reads. rustls reads only 4 KiB at a time, so this saves many system calls. It
    /// is freed when the socket goes quiet.
    read_ahead: io::Cursor<Vec<u8>>,
}

enum Mode {
    /// The socket is registered with the poller, which wakes the reader as soon as a byte arrives.
    Polled(TcpStream),
    /// The socket is not registered with the poller. During a pause this holds the timer and the reader's
    /// waker, so that a write can wake the reader before the timer does.
    ///
    /// The timer is a task, because an upgraded connection can outlive its runtime. A task then simply ends,
    /// whereas polling one of tokio's timers would panic.
    Batched(std::net::TcpStream, Option<(JoinHandle<()>, Waker)>),
    /// Deregistering the socket or registering it again has failed. All further reads and writes fail.
    Lost,
}

/// The result of a read in batched mode.
#[derive(PartialEq)]
enum Batch {
    Read,
    /// The server has slowed down, so the socket should be registered with the poller again.
    Quiet,
    End,
}

impl Socket {
    pub(crate) fn new(stream: TcpStream) -> Self {
        Self {
            mode: Mode::Polled(stream),
            runtime: Handle::current(),
            received: 0,
            window_began: Instant::now(),
            has_waiting_writer: false,
            read_ahead: io::Cursor::default(),
        }
    }

    /// Returns the tokio stream. In batched mode, this first ends any pause and registers the socket again.
    fn polled(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        if let Mode::Batched(..) = self.mode
            && let Mode::Batched(stream, pause) = std::mem::replace(&mut self.mode, Mode::Lost)
        {
            if let Some((_, reader)) = pause {
                reader.wake();
            }
            let _runtime = self.runtime.enter();
            self.mode = Mode::Polled(TcpStream::from_std(stream)?);
        }
        match &mut self.mode {
            Mode::Polled(stream) => Ok(Pin::new(stream)),
            _ => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    fn is_bulk_arriving(&mut self) -> bool {
        if self.received < BULK_BYTES {
            return false;
        }
        let is_fast = self.window_began.elapsed() <= WINDOW;
        (self.received, self.window_began) = (0, Instant::now());
        is_fast && !self.has_waiting_writer
    }

    /// Fills `read_ahead`, if the socket is in batched mode.
    fn poll_batch(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Batch>> {
        let Mode::Batched(stream, pause) = &mut self.mode else { return Poll::Ready(Ok(Batch::Quiet)) };
        loop {
            // These reads bypass tokio, so charge them to the task's cooperative budget here. Otherwise a
            // fast server would keep this task from ever yielding.
            let budget = ready!(tokio::task::coop::poll_proceed(cx));
            if let Some((timer, reader)) = pause {
                reader.clone_from(cx.waker());
                // If the runtime has shut down, registering the socket again will report that.
                let _ = ready!(Pin::new(timer).poll(cx));
            }
            let has_paused = pause.take().is_some();
            self.read_ahead.set_position(0);
            let room = self.read_ahead.get_mut();
            room.resize(BULK_BYTES, 0);
            let result = stream.read(room);
            room.truncate(*result.as_ref().unwrap_or(&0));
            match result {
                Ok(0) => return Poll::Ready(Ok(Batch::End)),
                Ok(length) => {
                    budget.made_progress();
                    self.received += length;
                    return Poll::Ready(Ok(Batch::Read));
                }
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Poll::Ready(Err(error)),
                Err(_) if has_paused || self.received < BULK_BYTES / 4 => {
                    return Poll::Ready(Ok(Batch::Quiet));
                }
                Err(_) => {
                    self.received = 0;
                    let timer = self.runtime.spawn(async { tokio::time::sleep(PAUSE).await });
                    *pause = Some((timer, cx.waker().clone()));
                }
            }
        }
    }

    fn has_read_ahead(&self) -> bool {
        self.read_ahead.position() < self.read_ahead.get_ref().len() as u64
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.has_read_ahead() {
            if matches!(self.mode, Mode::Polled(_))
                && self.is_bulk_arriving()
                && let Mode::Polled(stream) = std::mem::replace(&mut self.mode, Mode::Lost)
            {
                (self.mode, self.received) = (Mode::Batched(stream.into_std()?, None), BULK_BYTES);
            }
            if ready!(self.poll_batch(cx))? == Batch::End {
                return Poll::Ready(Ok(()));
            }
        }
        if self.has_read_ahead() {
            return Pin::new(&mut self.read_ahead).poll_read(cx, buffer);
        }
        self.read_ahead = io::Cursor::default();
        let before = buffer.filled().len();
        ready!(self.polled()?.poll_read(cx, buffer))?;
        self.received += buffer.filled().len() - before;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
    }

    /// A write ends batched mode. It may be a request, whose response must not be delayed by a pause.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // tokio treats a newly registered socket as not writable until the poller has run. To avoid that
        // delay, try the write before registering the socket again.
        let at_once = match &mut self.mode {
            Mode::Batched(stream, _) => Some(stream.write_vectored(parts)),
            _ => None,
        };
        let stream = self.polled()?;
        let written = match at_once {
            Some(Ok(length)) => Poll::Ready(Ok(length)),
            Some(Err(error)) if error.kind() != io::ErrorKind::WouldBlock => Poll::Ready(Err(error)),
            _ => stream.poll_write_vectored(cx, parts),
        };
        (self.received, self.has_waiting_writer) = (0, written.is_pending());
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// TCP has nothing to flush.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.polled()?.poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::{
            Arc,
            atomic::{AtomicBool, Ordering::SeqCst},
        },
        task::Wake,
    };

    use futures::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    async fn connected() -> io::Result<(Socket, std::net::TcpStream)> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        let client = TcpStream::connect(listener.local_addr()?).await?;
        Ok((Socket::new(client), listener.accept()?.0))
    }

    #[derive(Default)]
    struct WasWoken(AtomicBool);

    impl Wake for WasWoken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
        }
    }

    /// Puts the socket into a pause, as if it had just read a large batch. Returns the waiting reader's
    /// waker.
    fn pause(socket: &mut Socket) -> Arc<WasWoken> {
        socket.received = BULK_BYTES;
        let reader = Arc::<WasWoken>::default();
        let waker = Waker::from(reader.clone());
        let read =
            Pin::new(&mut *socket).poll_read(&mut Context::from_waker(&waker), &mut ReadBuf::new(&mut [0]));
        assert!(read.is_pending() && matches!(socket.mode, Mode::Batched(_, Some(_))));
        reader
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_response_arrives_whole_and_in_order() -> io::Result<()> {
        let (mut socket, mut server) = connected().await?;
        let sent: Vec<u8> = (0..1_000_000_u32).flat_map(u32::to_le_bytes).collect();
        let writer = std::thread::spawn({
            let sent = sent.clone();
            move || sent.chunks(9_601).try_for_each(|object| server.write_all(object))
        });
        let (mut received, mut piece, mut was_batched) = (Vec::new(), [0; 4096], false);
        while let length @ 1.. = socket.read(&mut piece).await? {
            received.extend_from_slice(&piece[..length]);
            was_batched |= matches!(socket.mode, Mode::Batched(..));
        }
        assert!(was_batched && received == sent);
        writer.join().expect("the writer does not panic")
    }

    #[tokio::test(start_paused = true)]
    async fn the_end_of_the_stream_is_seen_right_after_a_large_response() -> io::Result<()> {
        let (mut socket, server) = connected().await?;
        pause(&mut socket);
        drop(server);
        socket.received = BULK_BYTES;
        assert_eq!(socket.read(&mut [0]).await?, 0);
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_goes_out_at_once_and_ends_the_pause() -> io::Result<()> {
        let (mut socket, _server) = connected().await?;
        let reader = pause(&mut socket);
        assert_eq!(socket.write(b"GET").now_or_never().transpose()?, Some(3));
        assert!(reader.0.load(SeqCst) && matches!(socket.mode, Mode::Polled(_)));
        Ok(())
    }

    #[test]
    fn a_read_fails_without_a_panic_if_the_runtime_has_shut_down_during_a_pause() -> io::Result<()> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build()?;
        let (mut socket, _server) = runtime.block_on(connected())?;
        runtime.block_on(async { pause(&mut socket) });
        let handle = runtime.handle().clone();
        drop(runtime);
        assert!(handle.block_on(socket.read_u8()).is_err());
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn a_quiet_socket_returns_to_the_poller_and_frees_its_buffer() -> io::Result<()> {
        let (mut socket, mut server) = connected().await?;
        pause(&mut socket);
        assert!(tokio::time::timeout(PAUSE * 5, socket.read_u8()).await.is_err());
        assert!(matches!(socket.mode, Mode::Polled(_)) && socket.read_ahead.get_ref().capacity() == 0);
        server.write_all(&[7])?;
        assert_eq!(socket.read_u8().await?, 7);
        Ok(())
    }
}
