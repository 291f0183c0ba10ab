//! `kubecache watch`

mod line;
mod listen;

use std::{io::Write, time::Duration};

use futures::StreamExt;
use kubecache::{
    Cache, Scope,
    changes::{DEFAULT_QUEUE, Differ},
};
use line::Line;

use crate::{
    Failure,
    args::{Common, Format, WatchArgs},
    output,
    session::{Offline, Session},
};

pub(crate) async fn run(args: WatchArgs, common: &Common) -> Result<(), Failure> {
    tokio::spawn(exit_when_unwanted());
    let mut session = Session::open(common).await?;
    let entries = session.entries(&args.kinds, Offline::KeepTrying).await?;
    let cache = session.builder(entries, Scope::widest()).name("kubecache").build()?;
    if let Some(address) = args.listen {
        listen::serve(address, cache.clone()).await?;
    }
    let subscribe = cache.subscribe().replay().states();
    let mut notices =
        if args.unique { subscribe.unique() } else { subscribe.coalesce_after(DEFAULT_QUEUE) }.start();
    cache.start();
    tokio::spawn(warn_if_late(cache.clone(), common.timeout()));

    let differ = args.diff.then(Differ::new);
    while let Some(notice) = notices.next().await {
        let Some(line) = Line::of(&notice, differ.as_ref()) else { continue };
        let mut text = Vec::new();
        match args.output {
            Format::Json => output::json_line(&mut text, &line)?,
            Format::Table => writeln!(text, "{} {line}", jiff::Timestamp::now().strftime("%H:%M:%SZ"))?,
        }
        // Stdout passes each whole line on at once.
        std::io::stdout().write_all(&text)?;
    }
    Ok(())
}

async fn warn_if_late(cache: Cache, timeout: Option<Duration>) {
    if let Some(timeout) = timeout
        && cache.settled().timeout(timeout).await.is_err()
    {
        crate::sync::problems(&cache)
            .iter()
            .for_each(|problem| output::note(format_args!("warning: {problem}")));
    }
}

/// On a task of its own, since printing blocks while nobody reads.
async fn exit_when_unwanted() {
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        Ok(()) = terminated() => {}
        Ok(()) = pipe_closed() => {}
        else => return,
    }
    // Holding stdout means that no line is half written.
    let between_lines = tokio::task::spawn_blocking(|| {
        let _stdout = std::io::stdout().lock();
        std::process::exit(0)
    });
    let _ = tokio::time::timeout(Duration::from_millis(500), between_lines).await;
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
