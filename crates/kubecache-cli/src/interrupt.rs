//! Ends a command that runs for ever, on Ctrl-C, on SIGTERM, or when nobody reads its output any more.

use std::time::Duration;

use tokio::sync::oneshot;

use crate::Failure;

const EXIT_PATIENCE: Duration = Duration::from_millis(250);

pub(crate) async fn until_unwanted(
    command: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    let (tell, unwanted) = oneshot::channel();
    tokio::spawn(end_when_unwanted(tell));
    tokio::select! {
        biased;
        Ok(()) = unwanted => Ok(()),
        outcome = command => outcome,
    }
}

/// Asks the command to end, which also ends a credential plugin. It is a task of its own, and exits by force if
/// that takes long, since printing blocks while nobody reads.
async fn end_when_unwanted(tell: oneshot::Sender<()>) {
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        Ok(()) = terminated() => {}
        Ok(()) = pipe_closed() => {}
        else => return,
    }
    // The command may have ended already.
    let _ = tell.send(());
    tokio::time::sleep(EXIT_PATIENCE).await;
    // Holding stdout means that no line is half written.
    let between_lines = tokio::task::spawn_blocking(|| {
        let _stdout = std::io::stdout().lock();
        std::process::exit(0)
    });
    let _ = tokio::time::timeout(EXIT_PATIENCE, between_lines).await;
    std::process::exit(0)
}

#[cfg(unix)]
async fn terminated() -> std::io::Result<()> {
    tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?.recv().await;
    Ok(())
}

/// In a quiet cluster, no failing write would tell.
#[cfg(unix)]
async fn pipe_closed() -> std::io::Result<()> {
    use std::os::fd::AsFd;

    let pipe = tokio::net::unix::pipe::Sender::from_owned_fd_unchecked(
        std::io::stdout().as_fd().try_clone_to_owned()?,
    )?;
    pipe.ready(tokio::io::Interest::ERROR).await.map(drop)
}

#[cfg(not(unix))]
use std::future::{pending as pipe_closed, pending as terminated};
