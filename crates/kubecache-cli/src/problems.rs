//! Explains why kinds are not ready, in as few lines as possible.

use kubecache::{Cache, ReadError, State, diagnostics::EntryStatus};

const FALLBACK: &str = "if you have rights in some namespaces only, name them with --fallback-namespaces";
/// Enough for the built-in kinds. With `--all-kinds` there may be hundreds.
const KEYS_SHOWN: usize = 28;

/// Returns a line for each kind that should be ready and is not. Forbidden kinds are grouped into one line
/// for the namespaced ones and one for the rest, or a user with few rights would get the same message 28
/// times.
pub(crate) fn of(cache: &Cache, suggests_fallback: bool) -> Vec<String> {
    let status = cache.status();
    let problem = |entry: &EntryStatus| {
        let error = cache.store_named(&entry.key).ok()?.count().err()?.to_string();
        // The warnings may hold the real cause, such as a failure to list namespaces.
        Some(entry.warnings.iter().fold(error, |text, warning| format!("{text}; also, {warning}")))
    };
    let unsatisfied = status.entries.iter().filter(|entry| !entry.is_satisfied());
    let (forbidden, others): (Vec<_>, Vec<_>) =
        unsatisfied.partition(|entry| entry.state() == State::Forbidden);

    let mut lines: Vec<_> = others.into_iter().filter_map(problem).collect();
    for is_namespaced in [true, false] {
        let mut alike = forbidden.iter().filter(|entry| entry.resource.is_namespaced() == is_namespaced);
        let Some(mut line) = alike.by_ref().find_map(|entry| problem(entry)) else { continue };
        let keys: Vec<_> = alike.map(|entry| entry.key.as_str()).collect();
        if !keys.is_empty() {
            line += &format!("; forbidden too: {}", keys[..keys.len().min(KEYS_SHOWN)].join(", "));
        }
        if keys.len() > KEYS_SHOWN {
            line += &format!(" and {} more", keys.len() - KEYS_SHOWN);
        }
        if is_namespaced && suggests_fallback {
            line += &format!("; {FALLBACK}");
        }
        lines.push(line);
    }
    lines
}

/// Returns a line for each kind of error, with the first such error in full and the entries of the others.
pub(crate) fn of_reads(errors: &[ReadError]) -> Vec<String> {
    let mut sorts = Vec::<(&ReadError, Vec<&str>)>::new();
    for error in errors {
        let is_alike = |first: &ReadError| {
            first.kind() == error.kind() && first.object().is_none() && error.object().is_none()
        };
        match sorts.iter_mut().find(|(first, _)| is_alike(first)) {
            Some((first, others)) if first.entry() == error.entry() || others.contains(&error.entry()) => {}
            Some((_, others)) => others.push(error.entry()),
            None => sorts.push((error, Vec::new())),
        }
    }
    let line = |(first, others): (&ReadError, Vec<&str>)| match others.is_empty() {
        true => first.to_string(),
        false => format!("{first}; likewise: {}", others.join(", ")),
    };
    sorts.into_iter().map(line).collect()
}

/// Warns of the kinds that are not ready after `--timeout`, for a command that then keeps running.
pub(crate) async fn warn_if_late(
    cache: Cache,
    timeout: Option<std::time::Duration>,
    suggests_fallback: bool,
) {
    if let Some(timeout) = timeout
        && tokio::time::timeout(timeout, cache.settled()).await.is_err()
    {
        warn(&cache, suggests_fallback);
    }
}

pub(crate) fn warn(cache: &Cache, suggests_fallback: bool) {
    of(cache, suggests_fallback)
        .iter()
        .for_each(|problem| crate::output::note(format_args!("warning: {problem}")));
}
