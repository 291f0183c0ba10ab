//! `kubecache watch`

mod line;
mod listen;

use std::{collections::HashSet, io::Write, time::Duration};

use futures::StreamExt;
use kubecache::{
    Cache, CauseKind, Notice, Scope, State,
    changes::{DEFAULT_QUEUE, Differ},
};
use line::Line;

use tokio::sync::oneshot;

use crate::{
    Failure,
    args::{Common, Format, WatchArgs},
    output,
    session::{Offline, Session},
};

const EXPLAIN_EVERY: Duration = Duration::from_secs(1);
const EXIT_PATIENCE: Duration = Duration::from_millis(250);

pub(crate) async fn run(args: WatchArgs, common: &Common) -> Result<(), Failure> {
    let (tell, unwanted) = oneshot::channel();
    tokio::spawn(end_when_unwanted(tell));
    tokio::select! {
        biased;
        Ok(()) = unwanted => Ok(()),
        outcome = print_changes(args, common) => outcome,
    }
}

async fn print_changes(args: WatchArgs, common: &Common) -> Result<(), Failure> {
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
    let (mut explained, mut ticks) = (HashSet::new(), tokio::time::interval(EXPLAIN_EVERY));
    ticks.reset();
    let mut is_synced = false;
    loop {
        tokio::select! {
            // An explanation must not come before the notices that are older.
            biased;
            notice = notices.next() => {
                let Some(notice) = notice else { return Ok(()) };
                is_synced |= matches!(notice, Notice::Synced(_));
                Line::of(&notice, differ.as_ref()).iter().try_for_each(|line| print(line, args.output))?;
            }
            _ = ticks.tick(), if !is_synced => explain_loading(&cache, &mut explained, args.output)?,
        }
    }
}

/// A notice comes only when a state changes. This tells why a kind stays `loading`, once for each class of cause.
fn explain_loading(
    cache: &Cache,
    explained: &mut HashSet<(String, CauseKind)>,
    format: Format,
) -> Result<(), Failure> {
    for entry in &cache.status().entries {
        for partition in
            entry.partitions.iter().filter(|partition| partition.health.state() == State::Loading)
        {
            if let Some(cause) = partition.health.cause()
                && explained.insert((entry.key.clone(), cause.kind()))
            {
                let (key, kind, namespace) =
                    (&entry.key, entry.resource.kind(), partition.namespace.as_deref());
                print(
                    &Line::State {
                        key,
                        kind,
                        namespace,
                        state: State::Loading,
                        cause: Some(cause.to_string()),
                    },
                    format,
                )?;
            }
        }
    }
    Ok(())
}

fn print(line: &Line<'_>, format: Format) -> Result<(), Failure> {
    let mut text = Vec::new();
    match format {
        Format::Json => output::json_line(&mut text, line)?,
        Format::Table => writeln!(text, "{} {line}", jiff::Timestamp::now().strftime("%H:%M:%SZ"))?,
    }
    // Stdout passes each whole line on at once.
    Ok(std::io::stdout().write_all(&text)?)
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
