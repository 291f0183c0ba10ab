//! Passes TCP between a contender and the server, and notes when the server's bytes went through. A delay that is counted
//! from then leaves out the server's own work.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::Result;
use kubecache_bench::microseconds_now;

/// It listens until the process ends.
pub(crate) struct Relay {
    pub(crate) address: String,
    passed_at: Arc<AtomicU64>,
}

impl Relay {
    /// A relay to the server at `host:port`.
    pub(crate) fn to(server: String) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let relay = Self { address: listener.local_addr()?.to_string(), passed_at: Arc::default() };
        let passed_at = relay.passed_at.clone();
        std::thread::spawn(move || -> std::io::Result<()> {
            loop {
                let (client, server) = (listener.accept()?.0, TcpStream::connect(&server)?);
                pass_on(client.try_clone()?, server.try_clone()?, Arc::default());
                pass_on(server, client, passed_at.clone());
            }
        });
        Ok(relay)
    }

    /// When the server's latest bytes were handed to a contender's socket, in microseconds.
    pub(crate) fn passed_at(&self) -> u64 {
        self.passed_at.load(Ordering::SeqCst)
    }
}

fn pass_on(mut from: TcpStream, mut to: TcpStream, passed_at: Arc<AtomicU64>) {
    std::thread::spawn(move || {
        to.set_nodelay(true)?;
        let mut buffer = vec![0; 256 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            passed_at.store(microseconds_now(), Ordering::SeqCst);
            to.write_all(&buffer[..length])?;
        }
        to.shutdown(Shutdown::Write)
    });
}
