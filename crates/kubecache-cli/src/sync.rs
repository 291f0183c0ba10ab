//! `kubecache sync`

use std::{
    io::{self, Write},
    path::Path,
    time::Duration,
};

use kubecache::{
    Cache, Scope, State, Status,
    diagnostics::EntryStatus,
    persist::{SavedState, StateFile, StateFileErrorKind},
};

use crate::{
    Failure,
    args::{Common, Format, SyncArgs},
    output, problems,
    session::{Session, Unreachable},
    settle::settle,
};

pub(crate) async fn run(args: SyncArgs, common: &Common) -> Result<(), Failure> {
    let mut session = Session::open_with(common, &args.breadth, &args.saving, false).await?;
    session.state_file = session.state_file.take().map(to_be_written).transpose()?.flatten();
    let entries = session.entries(&args.kinds, Unreachable::Fail).await?;
    let cache = session.builder(entries, Scope::widest()).build()?;
    settle(&cache, common.timeout()).await?;
    let (status, problems, mut out) =
        (cache.status(), problems::of(&cache, args.breadth.can_fall_back(common)), output::stdout());
    match args.output {
        Format::Json => output::pretty_json(&mut out, &status)?,
        Format::Table => table(&mut out, &cache, &status)?,
    }
    out.flush()?;
    if let Some(path) = args.saving.state_file.as_deref().filter(|_| session.state_file.is_some()) {
        save(&cache, &status, path, !problems.is_empty()).await?;
    }
    // Skip freeing the objects one by one: the process is about to exit, which is much faster.
    std::mem::forget(cache);
    if problems.is_empty() { Ok(()) } else { Err(Failure::not_ready(problems)) }
}

/// Saves the state file, and warns of anything that the previous one had and this one lacks. `has_problems`
/// means that the command is going to fail anyway.
async fn save(cache: &Cache, status: &Status, path: &Path, has_problems: bool) -> Result<(), Failure> {
    let last = SavedState::read(path);
    let is_misspelt = |entry: &EntryStatus| entry.state() == State::NotServed && !entry.is_satisfied();
    if last.is_ok() && (status.pending().next().is_some() || status.entries.iter().any(is_misspelt)) {
        output::note("warning: some kinds have not loaded, so the last state file stays");
        return Ok(());
    }
    match cache.save_state().await {
        Err(error) if error.kind() == StateFileErrorKind::NothingToSave && has_problems => {
            output::note(format_args!("warning: {error}"));
            return Ok(());
        }
        saved => saved.map_err(Failure::general)?,
    }
    match last {
        Ok(last) => {
            let dropped: Vec<_> = last.keys().filter(|key| cache.store_named(key).is_err()).collect();
            if !dropped.is_empty() {
                output::note(format_args!("warning: the state file no longer has {}", dropped.join(", ")));
            }
        }
        Err(error) if error.kind() == StateFileErrorKind::Damaged => {
            output::note("warning: the last state file was damaged, and is replaced");
        }
        Err(_) => {}
    }
    Ok(())
}

/// Prepares the state file for `sync`. Returns `None`, so that it is left alone, if a later release wrote it.
fn to_be_written(file: StateFile) -> Result<Option<StateFile>, Failure> {
    match file.check() {
        // Save only at the end. An earlier save would replace the previous file with only some of the kinds.
        Ok(()) => Ok(Some(file.start_cold().save_every(Duration::MAX))),
        Err(error) if error.kind() == StateFileErrorKind::Newer => {
            output::note(format_args!("warning: {error}"));
            Ok(None)
        }
        Err(error) => Err(Failure::usage(error)),
    }
}

pub(crate) fn by_tier(status: &Status) -> Vec<&EntryStatus> {
    let mut entries: Vec<_> = status.entries.iter().collect();
    entries.sort_by_key(|entry| entry.tier);
    entries
}

fn table(out: &mut impl Write, cache: &Cache, status: &Status) -> io::Result<()> {
    let mut rows = vec![
        ["KIND", "TIER", "STATE", "OBJECTS", "SIZE", "ENCODING", "TIME", "SCOPE"].map(String::from).into(),
    ];
    for entry in by_tier(status) {
        let if_synced = |text: String| if entry.state().is_synced() { text } else { "-".into() };
        let took =
            entry.synced_at().zip(status.started_at).and_then(|(end, start)| end.duration_since(start).ok());
        rows.push(vec![
            entry.key.clone(),
            if entry.promoted { "promoted".into() } else { entry.tier.to_string() },
            entry.state().to_string(),
            if_synced(entry.items().to_string()),
            if_synced(output::size(entry.bytes())),
            if_synced(entry.encoding.to_string()),
            if_synced(format!("{:.2}s", took.unwrap_or_default().as_secs_f64())),
            match cache.store_named(&entry.key).ok().and_then(|store| store.collection().shard()) {
                Some(shard) => format!("{}, shard {shard}", scope(entry)),
                None => scope(entry),
            },
        ]);
    }
    output::table(out, &rows)?;
    let synced = status.entries.iter().filter(|entry| entry.state().is_synced());
    let paint = cache.first_paint().check().and_then(Result::ok);
    writeln!(
        out,
        "\n{} of {} kinds ready in {:.2}s{}: {} objects in {}",
        synced.clone().count(),
        status.entries.len(),
        status.elapsed.as_secs_f64(),
        paint.map(|paint| format!(", first paint at {:.2}s", paint.after.as_secs_f64())).unwrap_or_default(),
        synced.clone().map(EntryStatus::items).sum::<usize>(),
        output::size(synced.map(EntryStatus::bytes).sum()),
    )
}

fn scope(entry: &EntryStatus) -> String {
    const NAMES_SHOWN: usize = 4;
    let names = |excluded| {
        let partitions = entry.partitions.iter().filter(|partition| partition.excluded == excluded);
        let names: Vec<_> = partitions.filter_map(|partition| partition.namespace.as_deref()).collect();
        if names.len() > NAMES_SHOWN { format!("{} namespaces", names.len()) } else { names.join(",") }
    };
    match (names(false), names(true)) {
        _ if entry.partitions.iter().all(|partition| partition.namespace.as_deref() == Some("")) => {
            "no namespace matches".into()
        }
        (watched, _) if watched.is_empty() => "cluster".into(),
        (watched, denied) if denied.is_empty() => watched,
        (watched, denied) => format!("{watched} (forbidden: {denied})"),
    }
}
