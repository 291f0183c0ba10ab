//! `kubecache watch`

mod line;
mod selection;

use std::{collections::HashSet, io::Write, time::Duration};

use futures::StreamExt;
use kubecache::{
    Cache, CauseKind, Notice, Scope, State,
    changes::{DEFAULT_QUEUE, Differ},
};
use line::Line;
use selection::Selection;

use crate::{
    Failure,
    args::{Common, Format, WatchArgs},
    output, problems,
    session::Session,
    status_routes,
};

const EXPLAIN_EVERY: Duration = Duration::from_secs(1);

pub(crate) async fn run(args: WatchArgs, common: &Common) -> Result<(), Failure> {
    let mut session = Session::open_with(common, &args.breadth, &args.saving, false).await?;
    let Selection { entries, names } = Selection::of(&args.kinds, &mut session).await?;
    let cache = session.builder(entries, Scope::widest()).name("kubecache").build()?;
    session.state_file.iter().for_each(|file| crate::interrupt::save_at_the_end(&cache, file));
    if let Some(address) = args.listen {
        let listener = status_routes::bind(address).await?;
        output::note(format_args!(
            "serving /status, /metrics and /readyz on http://{}",
            listener.local_addr()?
        ));
        tokio::spawn(axum::serve(listener, status_routes::routes(cache.clone(), false)).into_future());
    }
    let mut subscribe = cache.subscribe().replay().states();
    if !names.is_empty() {
        subscribe = subscribe.matching(move |object| {
            names.get(object.entry()).is_none_or(|names| names.contains(object.name()))
        });
    }
    let mut notices =
        if args.unique { subscribe.unique() } else { subscribe.coalesce_after(DEFAULT_QUEUE) }.start();
    cache.start();
    tokio::spawn(problems::warn_if_late(cache.clone(), common.timeout(), args.breadth.can_fall_back(common)));

    let differ = args.diff.then(Differ::new);
    let (mut explained, mut ticks) = (HashSet::new(), tokio::time::interval(EXPLAIN_EVERY));
    ticks.reset();
    let mut is_synced = false;
    loop {
        tokio::select! {
            // Print waiting notices first, so that an explanation never overtakes older ones.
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

/// Prints why a kind is still `loading`, once for each kind of cause. Notices cannot do that, because they
/// come only when the state changes.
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
    // Stdout is line-buffered, so no flush is needed.
    Ok(std::io::stdout().write_all(&text)?)
}
