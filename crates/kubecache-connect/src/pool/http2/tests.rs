//! The pool against h2's own server, in memory and in paused time.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use futures::{FutureExt, future::try_join_all};
use h2::{SendStream, server::SendResponse};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex, split},
    time::{Instant, sleep, timeout},
};

use super::*;
use crate::failure::FailureKind;

/// A test server. The path of a request decides how it responds.
#[derive(Default)]
struct Server {
    stream_limit: u32,
    dialed: AtomicUsize,
    open: AtomicUsize,
    requests: AtomicUsize,
    is_silent: AtomicBool,
    /// If set, the server sends only a kilobyte a second.
    is_slow: AtomicBool,
    watches: Mutex<Vec<SendStream<Bytes>>>,
}

impl Server {
    fn with_limit(stream_limit: u32) -> (Arc<Self>, Http2) {
        let server = Arc::new(Self { stream_limit, ..Self::default() });
        let dialed = server.clone();
        let dial = move || {
            let ((client, near), (far, served)) = (duplex(1 << 16), duplex(1 << 20));
            tokio::spawn(dialed.clone().link(near, far));
            tokio::spawn(dialed.clone().serve(served));
            async { Ok(Some(Box::new(client) as Stream)) }.boxed()
        };
        (server, Http2::new(dial, Some(Duration::from_secs(30))))
    }

    async fn link(self: Arc<Self>, near: DuplexStream, far: DuplexStream) {
        let ((mut from_near, mut to_near), (mut from_far, mut to_far)) = (split(near), split(far));
        let downwards = async {
            let mut chunk = vec![0; 1 << 16];
            loop {
                let room = if self.is_slow.load(Relaxed) { 1024 } else { chunk.len() };
                let length = from_far.read(&mut chunk[..room]).await.ok().filter(|&length| length > 0)?;
                if self.is_slow.load(Relaxed) {
                    sleep(Duration::from_secs(1)).await;
                }
                if !self.is_silent.load(Relaxed) {
                    to_near.write_all(&chunk[..length]).await.ok()?;
                }
            }
        };
        let _: Option<()> = tokio::select! {
            ended = downwards => ended,
            _ = tokio::io::copy(&mut from_near, &mut to_far) => None,
        };
    }

    async fn serve(self: Arc<Self>, stream: DuplexStream) {
        let number = self.dialed.fetch_add(1, Relaxed);
        let handshake =
            h2::server::Builder::new().max_concurrent_streams(self.stream_limit).handshake(stream);
        let mut connection = handshake.await.unwrap();
        self.open.fetch_add(1, Relaxed);
        while let Some(Ok((request, mut reply))) = connection.accept().await {
            self.requests.fetch_add(1, Relaxed);
            let begin =
                |reply: &mut SendResponse<Bytes>| reply.send_response(Response::new(()), false).unwrap();
            match request.uri().path() {
                "/refuse-at-first" if number == 0 => reply.send_reset(Reason::REFUSED_STREAM),
                "/refuse" => reply.send_reset(Reason::REFUSED_STREAM),
                "/crash" => break,
                "/fault" => connection.abrupt_shutdown(Reason::INTERNAL_ERROR),
                "/watch" => self.watches.lock().push(begin(&mut reply)),
                "/drain" => {
                    self.watches.lock().push(begin(&mut reply));
                    connection.graceful_shutdown();
                }
                "/flood" => begin(&mut reply).send_data(vec![0; 5 << 20].into(), true).unwrap(),
                "/list" => begin(&mut reply).send_data(vec![0; 200 << 10].into(), true).unwrap(),
                _ => begin(&mut reply).send_data("ok".into(), true).unwrap(),
            }
        }
        self.open.fetch_sub(1, Relaxed);
    }
}

async fn post(pool: &Http2, path: &str) -> Result<Body, Failure> {
    let request = Request::post(format!("https://api.invalid{path}")).body(Bytes::from("{}")).unwrap();
    match pool.send(&request).await? {
        Sent::Answered(response) => Ok(response.into_body()),
        Sent::NotSpoken => panic!("it speaks HTTP/2"),
    }
}

async fn length(body: Body) -> usize {
    timeout(Duration::from_secs(999), body.collect()).await.unwrap().unwrap().to_bytes().len()
}

#[tokio::test(start_paused = true)]
async fn another_connection_is_opened_at_the_limit_and_idle_ones_are_closed() {
    for (limit, needed) in [(7, 43), (100, 3), (9999, 2)] {
        let (server, pool) = Server::with_limit(limit);
        // Make one request first to learn the limit. Before it is known, a burst opens a connection for every
        // hundred requests.
        post(&pool, "/").await.unwrap();
        let watches = try_join_all((0..300).map(|_| post(&pool, "/watch"))).await;
        assert_eq!(server.dialed.load(Relaxed), needed, "{limit}");
        sleep(Duration::from_secs(600)).await;
        assert_eq!(server.open.load(Relaxed), needed);
        drop(watches.unwrap());
        sleep(Duration::from_secs(89)).await;
        assert_eq!(server.open.load(Relaxed), needed);
        sleep(Duration::from_secs(2)).await;
        assert_eq!(server.open.load(Relaxed), 0);
        assert_eq!(length(post(&pool, "/").await.unwrap()).await, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn responses_that_nobody_reads_stall_no_other() {
    let (server, pool) = Server::with_limit(100);
    let _unread = try_join_all((0..8).map(|_| post(&pool, "/flood"))).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(length(post(&pool, "/flood").await.unwrap()).await, 5 << 20);
    assert_eq!(server.dialed.load(Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn a_silent_link_fails_all_its_responses_after_twenty_seconds() {
    let (server, pool) = Server::with_limit(2);
    let watches = try_join_all((0..5).map(|_| post(&pool, "/watch"))).await.unwrap();
    sleep(Duration::from_secs(95)).await;
    server.watches.lock().iter_mut().for_each(|watch| watch.send_data("event".into(), false).unwrap());
    sleep(Duration::from_millis(1)).await;
    server.is_silent.store(true, Relaxed);
    let began = Instant::now();
    for watch in watches {
        assert_eq!(watch.collect().await.unwrap_err().kind, FailureKind::Silence);
        assert_eq!(began.elapsed().as_millis(), 19_999);
    }
    assert!(post(&pool, "/").await.unwrap_err().to_string().contains("no connection was made within 30s"));
    server.is_silent.store(false, Relaxed);
    assert_eq!(length(post(&pool, "/").await.unwrap()).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_slow_link_is_not_silent_although_no_pong_gets_through() {
    let (server, pool) = Server::with_limit(100);
    server.is_slow.store(true, Relaxed);
    assert_eq!(length(post(&pool, "/list").await.unwrap()).await, 200 << 10);
}

#[tokio::test(start_paused = true)]
async fn after_goaway_new_requests_take_a_new_connection_and_watches_go_on() {
    let (server, pool) = Server::with_limit(100);
    let watch = post(&pool, "/drain").await.unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(length(post(&pool, "/").await.unwrap()).await, 2);
    assert_eq!((server.dialed.load(Relaxed), server.requests.load(Relaxed)), (2, 2));
    sleep(Duration::from_secs(60)).await;
    server.watches.lock()[0].send_data("event".into(), true).unwrap();
    assert_eq!(length(watch).await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_write_is_sent_again_only_if_the_server_has_turned_it_away() {
    for (path, succeeds, sent) in [
        ("/refuse-at-first", true, 2),
        ("/refuse", false, MOST_ATTEMPTS),
        ("/crash", false, 1),
        ("/fault", false, 1),
    ] {
        let (server, pool) = Server::with_limit(100);
        assert_eq!(
            (post(&pool, path).await.is_ok(), server.requests.load(Relaxed)),
            (succeeds, sent),
            "{path}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_pool_closes_each_connection_after_its_last_response() {
    let (server, pool) = Server::with_limit(100);
    let watch = post(&pool, "/watch").await.unwrap();
    drop(pool);
    sleep(Duration::from_secs(200)).await;
    assert_eq!(server.open.load(Relaxed), 1);
    drop(watch);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(server.open.load(Relaxed), 0);
}
