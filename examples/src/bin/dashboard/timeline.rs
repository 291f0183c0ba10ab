//! The latest changes to all kinds.

use std::{collections::VecDeque, time::SystemTime};

use futures::StreamExt;
use kubecache::{
    Cache, Notice,
    changes::{DEFAULT_QUEUE, Differ, Subscription},
};

const MOST_LINES: usize = 200;

pub(crate) struct Timeline {
    notices: Subscription,
    /// The newest first. Only their text is kept, so that no old version of an object stays alive.
    pub(crate) lines: VecDeque<(SystemTime, String)>,
}

impl Timeline {
    pub(crate) fn new(cache: &Cache) -> Self {
        let changes = cache.subscribe().skip_initial().skip_heartbeats().every_change(DEFAULT_QUEUE);
        Self { notices: changes.start(), lines: VecDeque::new() }
    }

    /// Waits for a change, and takes all that have come with it.
    pub(crate) async fn next_changes(&mut self) {
        let Some(first) = self.notices.next().await else { return std::future::pending().await };
        let notices: Vec<_> = [first].into_iter().chain(self.notices.drain()).collect();
        for line in notices[notices.len().saturating_sub(MOST_LINES)..].iter().filter_map(line) {
            self.lines.push_front(line);
        }
        self.lines.truncate(MOST_LINES);
    }
}

fn line(notice: &Notice) -> Option<(SystemTime, String)> {
    let change = match notice {
        Notice::Change(change) => change,
        Notice::Missed(count) => return Some((SystemTime::now(), format!("{count} changes were missed"))),
        _ => return None,
    };
    let object = change.object();
    let what = change.reason().map_or_else(|| change.operation().to_string(), |reason| reason.to_string());
    let details = Differ::new().diff(change).map(|diff| diff.to_string()).unwrap_or_default();
    Some((change.seen_at()?, format!("{what:9} {} {}   {details}", object.kind(), object.key())))
}
