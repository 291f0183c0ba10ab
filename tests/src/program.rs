//! Runs a program as its user would.

use std::{
    ffi::OsStr,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Command, Stdio},
    sync::mpsc::{Receiver, RecvTimeoutError, channel},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

/// A generous timeout, which only keeps a failing test from hanging.
const PATIENCE: Duration = Duration::from_secs(120);

/// A running program, which ends when this is dropped.
#[derive(Debug)]
pub struct Program {
    child: Child,
    lines: Receiver<String>,
    seen: String,
}

impl Program {
    /// Starts the program, with stdout and stderr merged into one stream of lines.
    ///
    /// # Errors
    /// If it cannot be started.
    pub fn start(program: &str, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Self> {
        let (output, both) = std::io::pipe()?;
        let child = Command::new(program)
            .args(args)
            .stdin(Stdio::null())
            .stdout(both.try_clone()?)
            .stderr(both)
            .spawn()?;
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Ok(Self { child, lines, seen: String::new() })
    }

    /// The next line that contains `text`.
    ///
    /// # Errors
    /// If no such line comes. The message includes the lines that did.
    pub fn line_with(&mut self, text: &str) -> Result<String> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let line = self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            let line = line.with_context(|| format!("no further `{text}` in:\n{}", self.seen))?;
            self.seen.extend([&line, "\n"]);
            if line.contains(text) {
                return Ok(line);
            }
        }
    }

    /// The host and port in the next line that has an `http://` URL.
    ///
    /// # Errors
    /// As [`line_with`](Self::line_with).
    pub fn served_address(&mut self) -> Result<String> {
        let line = self.line_with("http://")?;
        let address = line.split("http://").nth(1).and_then(|rest| rest.split('/').next());
        Ok(address.context("the URL has no address")?.trim().into())
    }

    /// All the lines that have been read so far.
    pub fn seen(&self) -> &str {
        &self.seen
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends SIGINT, as Ctrl-C would, and returns the exit code.
    ///
    /// # Errors
    /// If there is no `sh`, or if something that it started lives on and holds its output.
    pub fn interrupt(mut self) -> Result<Option<i32>> {
        Command::new("sh").args(["-c", &format!("kill -INT {}", self.child.id())]).status()?;
        let code = self.child.wait()?.code();
        loop {
            match self.lines.recv_timeout(PATIENCE) {
                Ok(_) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(code),
                Err(RecvTimeoutError::Timeout) => anyhow::bail!("a process that it started has outlived it"),
            }
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// Sends a `GET`, and returns the status code and the raw response. It reads until the response contains
/// `until`, or to the end if `until` is empty.
///
/// # Errors
/// If there is no such response.
pub fn http_get(address: &str, path: &str, until: &str) -> Result<(u16, String)> {
    let mut socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    write!(socket, "GET {path} HTTP/1.0\r\n\r\n")?;
    let (mut response, mut chunk) = (String::new(), [0; 4096]);
    while until.is_empty() || !response.contains(until) {
        match socket.read(&mut chunk)? {
            0 if until.is_empty() => break,
            0 => anyhow::bail!("no `{until}` in {response}"),
            length => response += &String::from_utf8_lossy(&chunk[..length]),
        }
    }
    Ok((response.split(' ').nth(1).context("no status line")?.parse()?, response))
}
