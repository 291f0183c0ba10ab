//! Ends a command that runs for ever, on Ctrl-C, on SIGTERM, or when nobody reads its output any more.

use std::{sync::OnceLock, time::Duration};

use kubecache::{
    Cache,
    persist::{StateFile, StateFileErrorKind},
};
use tokio::sync::{OnceCell, oneshot};

use crate::{Failure, output};

const EXIT_PATIENCE: Duration = Duration::from_millis(250);

static SAVED_AT_THE_END: OnceLock<Cache> = OnceLock::new();

/// Makes `cache` save to `file` before the process ends, and warns now if that is going to fail.
pub(crate) fn save_at_the_end(cache: &Cache, file: &StateFile) {
    // Warn only of I/O errors. The cache itself reports a file whose contents it cannot use.
    if let Some(error) = file.check().err().filter(|error| error.kind() == StateFileErrorKind::Io) {
        output::note(format_args!("warning: {error}"));
    }
    SAVED_AT_THE_END.get_or_init(|| cache.clone());
}

async fn save() {
    // Both the command and the signal task call this. The second must wait, or it could end the process
    // before the first has reported the result of the save.
    static HAS_SAVED: OnceCell<()> = OnceCell::const_new();
    if let Some(cache) = SAVED_AT_THE_END.get() {
        HAS_SAVED.get_or_init(|| cache.shutdown()).await;
    }
}

pub(crate) async fn until_unwanted(
    command: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    run(command, true).await
}

/// Like `until_unwanted`, but keeps running when stdout is closed. For a command that prints no results.
pub(crate) async fn until_interrupted(
    command: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    run(command, false).await
}

async fn run(command: impl Future<Output = Result<(), Failure>>, needs_reader: bool) -> Result<(), Failure> {
    let (tell, unwanted) = oneshot::channel();
    tokio::spawn(end_when_unwanted(tell, needs_reader));
    let outcome = tokio::select! {
        biased;
        Ok(()) = unwanted => Ok(()),
        outcome = command => outcome,
    };
    save().await;
    outcome
}

/// Waits for a signal or a closed pipe, and then asks the command to end, which also ends any credential
/// plugin. The command may be blocked printing to a pipe that nobody reads, so this runs as its own task and
/// exits by force after a short wait.
async fn end_when_unwanted(tell: oneshot::Sender<()>, needs_reader: bool) {
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        Ok(()) = terminated() => {}
        Ok(()) = pipe_closed(), if needs_reader => {}
        else => return,
    }
    // The command may have ended already.
    let _ = tell.send(());
    // A second Ctrl-C stops waiting for the save. The previous state file then stays in place.
    tokio::select! {
        () = save() => {}
        Ok(()) = tokio::signal::ctrl_c() => {}
    }
    tokio::time::sleep(EXIT_PATIENCE).await;
    // Exit while holding the stdout lock, so that no line is left half written.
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

/// Returns when the reader closes stdout. In a quiet cluster there may be no write that would fail and reveal
/// it.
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
