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

/// Has `cache` save to its `file` before the process ends, and warns now if that is going to fail.
pub(crate) fn save_at_the_end(cache: &Cache, file: &StateFile) {
    // The cache itself tells of a file that it cannot use.
    if let Some(error) = file.check().err().filter(|error| error.kind() == StateFileErrorKind::Io) {
        output::note(format_args!("warning: {error}"));
    }
    SAVED_AT_THE_END.get_or_init(|| cache.clone());
}

async fn save() {
    // Two tasks come here. The second must not end the process before the first has told how the save went.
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

/// For a command that prints no results, and so needs no reader.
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

/// Asks the command to end, which also ends a credential plugin. It is a task of its own, and exits by force if
/// that takes long, since printing blocks while nobody reads.
async fn end_when_unwanted(tell: oneshot::Sender<()>, needs_reader: bool) {
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        Ok(()) = terminated() => {}
        Ok(()) = pipe_closed(), if needs_reader => {}
        else => return,
    }
    // The command may have ended already.
    let _ = tell.send(());
    // A second Ctrl-C does not wait for a slow disk. The last file then stays.
    tokio::select! {
        () = save() => {}
        Ok(()) = tokio::signal::ctrl_c() => {}
    }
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
