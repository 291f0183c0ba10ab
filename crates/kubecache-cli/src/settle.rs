//! Waits for a cache to settle, with progress bars, and gives up at once where waiting cannot help.

use std::{
    io::IsTerminal,
    time::{Duration, Instant},
};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use kubecache::{
    Cache, Cause, CauseKind, State, Status, Verb,
    diagnostics::{EntryStatus, PartitionStatus, printable},
};

use crate::Failure;

const REDRAW_EVERY: Duration = Duration::from_millis(80);
/// Once the server has answered, a partition must fail this many times before the command gives up.
const FAILURES_TOLERATED: u64 = 3;

/// Starts the cache, and returns when it has settled or `timeout` has passed.
pub(crate) async fn settle(cache: &Cache, timeout: Option<Duration>) -> Result<(), Failure> {
    let (began, bars) = (Instant::now(), std::io::stderr().is_terminal().then(|| Bars::new(&cache.status())));
    cache.start();
    loop {
        let left = timeout.map_or(REDRAW_EVERY, |timeout| timeout.saturating_sub(began.elapsed()));
        if cache.settled().timeout(left.min(REDRAW_EVERY)).await.is_ok() {
            return Ok(());
        }
        let status = cache.status();
        match reason_to_give_up(&status) {
            Some(failure) => return Err(failure),
            None if left.is_zero() || waits_only_for_groups_that_are_down(&status) => return Ok(()),
            None => bars.iter().for_each(|bars| bars.draw(&status)),
        }
    }
}

pub(crate) fn of_connection(cause: &Cause) -> Option<Failure> {
    match cause.kind() {
        // The message from `connect` already names the server, the cause and the remedy.
        CauseKind::Unreachable => Some(Failure::general(cause.message())),
        CauseKind::Unauthorized => Some(Failure::general(format_args!(
            "the server refuses the credentials ({}); log in again, or check the kubeconfig's user",
            cause.message()
        ))),
        _ if matches!(cause.code(), Some(301..=308)) => Some(Failure::general(cause)),
        _ => None,
    }
}

/// Whether every pending entry is stuck on discovery of an API group that is down. A misspelt kind cannot be
/// ruled out while any group is down, and in some clusters one always is.
fn waits_only_for_groups_that_are_down(status: &Status) -> bool {
    let is_down = |partition: &PartitionStatus| {
        let cause = partition.health.cause().filter(|_| partition.errors >= FAILURES_TOLERATED);
        cause.is_some_and(|cause| (cause.verb(), cause.code()) == (Some(Verb::Discover), Some(503)))
    };
    status.pending().next().is_some() && status.pending().all(|entry| entry.partitions.iter().all(is_down))
}

fn reason_to_give_up(status: &Status) -> Option<Failure> {
    let has_answered =
        status.entries.iter().any(|entry| entry.state().is_settled() || entry.progress().objects > 0);
    let partitions =
        status.pending().flat_map(|entry| entry.partitions.iter().map(move |partition| (entry, partition)));
    partitions.filter(|(_, partition)| !partition.health.state().is_settled()).find_map(
        |(entry, partition)| {
            let cause = partition.health.cause()?;
            let unreadable =
                || Some(Failure::not_ready([format_args!("{} cannot be read: {cause}", entry.key)]));
            let persists = partition.errors >= FAILURES_TOLERATED;
            match cause.kind() {
                CauseKind::Rejected if cause.verb() == Some(Verb::List) => {
                    Some(Failure::usage(format_args!(
                        "the server rejects the list of {} ({}); check the selectors",
                        entry.key,
                        cause.message()
                    )))
                }
                CauseKind::Malformed if !has_answered && persists => Some(Failure::general(cause)),
                CauseKind::Malformed if persists => unreadable(),
                CauseKind::TooLarge => unreadable(),
                _ => of_connection(cause).filter(|_| !has_answered || persists),
            }
        },
    )
}

/// A bar for each entry that was there at the start, by key.
struct Bars(MultiProgress, Vec<(String, ProgressBar)>);

impl Bars {
    fn new(status: &Status) -> Self {
        let all = MultiProgress::new();
        let style = ProgressStyle::with_template("{prefix} {bar:24} {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let width = status.entries.iter().map(|entry| entry.key.len()).max().unwrap_or_default().min(60);
        let bar = |entry: &EntryStatus| {
            let prefix = format!("{:10} {:width$}", entry.tier.to_string(), printable(&entry.key));
            (entry.key.clone(), all.add(ProgressBar::new(1).with_style(style.clone()).with_prefix(prefix)))
        };
        let bars = crate::sync::by_tier(status).into_iter().map(bar).collect();
        Self(all, bars)
    }

    fn draw(&self, status: &Status) {
        for (key, bar) in &self.1 {
            let Some(entry) = status.entry(key) else {
                bar.finish_and_clear();
                continue;
            };
            let progress = entry.progress();
            let (position, length) = match progress.expected {
                _ if entry.state().is_synced() => (1, 1),
                Some(expected) if expected > 0 => (progress.objects, expected),
                _ => (0, 1),
            };
            bar.set_length(length);
            bar.set_position(position);
            bar.set_message(match (entry.state(), entry.health().and_then(|health| health.cause())) {
                (State::Loading, None) if progress.objects == 0 => "waiting".into(),
                (state, None) => format!("{state} {}", progress.objects),
                (state, Some(cause)) => format!("{state}: {cause}"),
            });
        }
    }
}

impl Drop for Bars {
    fn drop(&mut self) {
        self.1.iter().for_each(|(_, bar)| bar.finish_and_clear());
        let _ = self.0.clear();
    }
}
